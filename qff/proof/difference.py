"""Bounds the difference between the board and the float network, over a batch of boxes of inputs.

Two sets of forms go through the layers: the float network's ``value``, and the ``error``, which is what the board's
integer stands for, less that value. With ``W`` the float weights and ``Q`` the real worth of the integer ones,

    through a dense stage:  error' = Q error + (Q - W) value + (difference of the biases) + rounding
    through an activation:  error' = (some slope of the activation) * error + the curve's own error
"""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.program import Program
from qff.program.stages import Softmax
from qff.proof import softmax, sources
from qff.proof.blame import blame, influences
from qff.proof.chain import dense_of
from qff.proof.curves import CurveError
from qff.proof.forms import LONGEST_SUM, Flags, Forms, Span, Unprovable, slack
from qff.proof.outputs import OutputError
from qff.proof.sectors import Sectors, certificate_work
from qff.proof.steps import Step, Visit, check_assumptions, paired

_MOST_TERMS = 1 << 22  # In one array for one box, and four times that in all its layers.
_MOST_PRODUCTS = 1 << 35  # For one box.
_CACHED_TERMS = 1 << 19


class Verdicts(NamedTuple):
    """One row for each box."""

    bound: Floats  # On each output's error at status 0.
    may_clip: Flags
    blame: Floats  # How much each input's width seems to loosen the bound.
    work: float


class _Activated(NamedTuple):
    value: Forms
    error: Forms
    slopes: Span
    may_clip: Flags
    must_clip: Flags


class Difference:
    def __init__(self, network: Network, program: Program) -> None:
        check_assumptions(network, program)
        reals = list(sources.real_layers(program))
        self._steps = [paired(*parts) for parts in zip(network.layers, program.layers, reals, strict=True)]
        self._outputs = OutputError(network, program, reals[-1])
        self._units = sources.units(program.input_counts, network.inputs)
        self._float32_rounding = sources.float32_rounding(program.inputs)
        self._input_error = sources.input_rounding(program.inputs).padded(self._float32_rounding)
        self._influences = influences(network)
        self._softmax = isinstance(program.layers[-1].activation, Softmax)
        self._paired = self._softmax and 1 < network.outputs <= softmax.MOST_PAIRED_CLASSES

        # Wide networks get fewer symbols. What has no symbol is carried as an interval.
        *widths, outputs = [network.inputs, *(len(dense_of(layer).bias) for layer in network.layers)]
        targets = outputs * (outputs - 1) // 2 if self._paired else outputs
        widest, weights = (
            max(*widths[1:], outputs, targets),
            sum(dense_of(layer).weights.size for layer in network.layers),
        )
        symbols = min(LONGEST_SUM // 4, _MOST_TERMS // max(widest, sum(widths) // 4), _MOST_PRODUCTS // weights)
        self._quota = symbols if sum(widths) <= symbols else symbols // len(widths)
        self.splittable = network.inputs <= self._quota
        self.batch = min(max(1, _CACHED_TERMS // (sum(widths) * widest + 4 * outputs**2 * self._softmax)), 1024)
        self.certificate_work = targets * certificate_work([2 * width for width in widths], sum(widths[1:]))
        if not self.splittable or len(widths) == 1 or self._softmax != self._paired:
            self.certificate_work = np.inf

    def over(self, boxes: Span, certified: bool = False) -> Verdicts:
        """``boxes`` hold floats or counts, as the board takes them. A ``certified`` bound is slower and tighter."""
        zeros = np.zeros(boxes.low.shape)
        value = Forms.of(boxes.padded(self._float32_rounding).scaled(self._units.gain, self._units.offset))
        error = Forms.of(self._input_error.scaled(self._units.gain, zeros))
        slopes = Span(zeros, zeros + 1)  # Gives every input its symbols.
        may_clip, must_clip = np.zeros((2, len(zeros)), bool)
        trail: list[Visit] = []
        work = 0.0
        for step in self._steps:
            visit = self._dense(step, value, error, slopes)
            value, error, work = visit.value, visit.error, work + _work(step, visit.error)
            trail += [visit] * self.splittable
            if step is self._steps[-1] and certified:
                sectors = Sectors(trail)
                error = error if self._paired else sectors.narrowed(error)
            if step.curve:
                value, error, slopes, may, must = _activate(step.curve, value, error)
                may_clip, must_clip = may_clip | may, must_clip | must

        if self._softmax:
            leads = softmax.leads(value), softmax.leads(error, sectors.narrowed if certified else None)
            distance = softmax.probability_error(*leads)
            bound = self._outputs.bound(Span(0 * distance, 0 * distance + 1), Span(-distance, distance))
            work += 2 * error.shared.size * min(len(error.centre.T), 16) + 200 * leads[0].size
        else:
            bound = self._outputs.bound(value.span, error.span)
        if not np.isfinite(bound).all():
            raise Unprovable
        blames = blame(self._steps, trail, self._influences, self._softmax) if trail else zeros
        work += sum(visit.value.centre.size for visit in trail) * len(zeros.T) * 6
        return Verdicts(np.where(must_clip[:, None], 0, bound), may_clip, blames, work + (certified and sectors.work))

    def _dense(self, step: Step, value: Forms, error: Forms, slopes: Span) -> Visit:
        # A neuron that is straight across the box needs no new symbol for its value, nor a flat one for its error.
        fresh_values = value.promoted((slopes.half > 0) * value.radius, self._quota)
        fresh_errors = error.promoted((slopes.size > 0) * error.radius, self._quota)
        carried = error.mapped(step.board, fresh=fresh_errors, private=True)
        error = carried.plus(value.mapped(step.drift, step.drift_bias, fresh_values)).shifted(step.rounding)
        value = value.mapped(step.exact, step.bias, fresh_values)
        return Visit(value.tightened(), error.tightened(), slopes, fresh_values, fresh_errors)


def _activate(curve: CurveError, value: Forms, error: Forms) -> _Activated:
    reached = curve.integers(value.span.plus(error.span))
    allowed = Span(np.maximum(reached.low, curve.unflagged[0]), np.minimum(reached.high, curve.unflagged[1]))
    may_clip = np.logical_or.reduce((reached.low < allowed.low) | (reached.high > allowed.high), axis=1)
    must_clip = np.logical_or.reduce(allowed.low > allowed.high, axis=1)

    # From here on, only the rows that raise no flag count.
    board = curve.real(allowed)
    exact = value.span.within(board.minus(error.span))
    slopes = curve.shape.slopes(Span(np.minimum(exact.low, board.low), np.maximum(exact.high, board.high)))
    chord = curve.shape.chord(exact)
    value = value.times(chord).shifted(curve.shape.strays(exact, chord)).within(curve.shape.image(exact))
    error = through_slopes(error, slopes).shifted(curve.over(allowed)).within(curve.levels.minus(value.span))
    return _Activated(value, error, slopes, may_clip, must_clip)


def through_slopes(error: Forms, slopes: Span) -> Forms:
    """The error times any slope in ``slopes``. ``Sectors`` relies on the form of ``doubt``."""
    doubt = slopes.half * error.span.size + slack(slopes.size * error.span.size)
    ends = [slope * end for slope in slopes for end in error.span]
    products = Span(np.min(ends, axis=0), np.max(ends, axis=0))
    return error.times(slopes.middle).shifted(Span(-doubt, doubt)).within(products.padded(slack(products.size)))


def _work(step: Step, error: Forms) -> float:
    terms = 3 * error.shared.size + error.private.size
    each_neuron = 150 if not step.curve or step.curve.shape.straight else 400
    return 5e5 + terms * (1.5 + len(step.exact.columns) / 40) + error.centre.size * each_neuron
