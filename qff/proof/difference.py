"""Bounds the difference between the board and the float network, over a batch of boxes of inputs.

Two sets of forms go through the layers: the float network's ``value``, and the ``error``, which is what the board's
integer stands for, less that value. With ``W`` the float weights and ``Q`` the real worth of the integer ones,

    through a dense stage:  error' = Q error + (Q - W) value + (difference of the biases) + rounding
    through an activation:  error' = (some slope of the activation) * error + the curve's own error
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.activations import Ramp
from qff.arrays import Floats
from qff.network import Layer, Network
from qff.overflow import OverflowRisk, check_overflow
from qff.program import Program
from qff.proof import softmax, sources
from qff.proof.curves import CurveError
from qff.proof.forms import LONGEST_SUM, Forms, Matrix, Span, Unprovable, slack
from qff.proof.outputs import OutputError
from qff.proof.shapes import Shape, shape_of
from qff.stages import MAX_INPUT_STEPS, Curve, Softmax

_MOST_TERMS = 1 << 22  # In one array, for one box.
_MOST_PRODUCTS = 1 << 36  # For one box.
_CACHED_TERMS = 1 << 19


class Verdicts(NamedTuple):
    """One row for each box."""

    bound: Floats  # On each output's error at status 0.
    may_clip: NDArray[np.bool_]
    blame: Floats  # How much each input's width seems to loosen the bound. Only a guide.
    work: float


@dataclass(frozen=True, eq=False)
class Step:
    """One layer of both networks, in the float network's units."""

    exact: Matrix
    bias: Floats
    board: Matrix
    drift: Matrix
    drift_bias: Floats
    rounding: Span
    shape: Shape | None
    curve: CurveError | None


def weight_error(layer: Layer, board: sources.Line) -> tuple[Floats, Floats]:
    return board.gain - layer.weights, board.offset - layer.bias


class Difference:
    def __init__(self, network: Network, program: Program) -> None:
        _check(network, program)
        self._program, self.steps = program, list[Step]()
        ramp = Ramp(-np.inf, np.inf)
        for layer, integer, real in zip(network.layers, program.layers, sources.real_layers(program), strict=True):
            stage, line, shape, curve = integer.activation, real.line, None, None
            if isinstance(stage, Curve):
                shape = shape_of(layer.activation)
                curve = CurveError(stage, shape, real.before, real.after)
            elif stage is None and layer.activation.ramp:
                ramp = layer.activation.ramp
            elif stage is None or layer.activation.name != "softmax":
                raise Unprovable
            drift, drift_bias = weight_error(layer, line)
            exact, board, drifts = (Matrix(np.ascontiguousarray(w.T, float)) for w in (layer.weights, line.gain, drift))
            self.steps.append(Step(exact, layer.bias, board, drifts, drift_bias, line.noise, shape, curve))
        self._softmax = isinstance(stage, Softmax)
        self._outputs = OutputError(program, network.output_map, ramp, real)

        # Wide networks get fewer symbols. What has no symbol is carried as an interval.
        widths = [len(layer.bias) for layer in network.layers]
        weights = sum(layer.weights.size for layer in network.layers)
        widest = max(*widths, min(widths[-1], softmax.MOST_PAIRED_CLASSES) ** 2 // 2 * self._softmax)
        self._quota = min(LONGEST_SUM // 2, _MOST_TERMS // widest, _MOST_PRODUCTS // weights) // len(widths)
        self.splittable = network.inputs <= self._quota
        terms = (network.inputs + sum(widths[:-1])) * widest + widths[-1] ** 2 * self._softmax
        self.batch = max(1, min(_CACHED_TERMS // terms, 1024))
        self._influence = _influence(network)

    def over(self, boxes: Span) -> Verdicts:
        """``boxes`` are in the board's own units: floats, or counts."""
        count, inputs = boxes.low.shape
        unit = sources.units(self._program.input_counts, inputs)
        value = Forms.of(boxes.scaled(unit.gain, unit.offset))
        error = Forms.of(sources.input_rounding(self._program.inputs).scaled(unit.gain, np.zeros((count, inputs))))
        bent = live = np.ones((count, inputs))
        may_clip, empty = np.zeros((2, count), bool)
        blame, work = np.zeros((count, inputs)), 0.0
        self.record = []
        for step, influence in zip(self.steps, self._influence, strict=True):
            fresh = value.promoted(bent * value.radius, self._quota)
            fresh_errors = error.promoted(live * error.radius, self._quota)
            error = error.mapped(step.board, fresh=fresh_errors, private=True)
            error = error.plus(value.mapped(step.drift, step.drift_bias, fresh)).shifted(step.rounding).tightened()
            value = value.mapped(step.exact, step.bias, fresh).tightened()
            work += _work(step, error)
            shares = (
                np.abs(value.shared[:inputs]) / value.size.clip(1e-300)
                if not self.splittable
                else np.abs(value.shared[:inputs]) / (np.abs(value.shared[:inputs]).sum(axis=0) + 1e-300)
            )
            doubt = error.span.size * influence * 0.02
            if step.curve and step.shape:
                curve, shape = step.curve, step.shape
                reached = curve.integers(value.span.plus(error.span))
                may_clip |= ((reached.low < curve.unflagged[0]) | (reached.high > curve.unflagged[1])).any(axis=1)
                allowed = Span(
                    np.maximum(reached.low, curve.unflagged[0]), np.minimum(reached.high, curve.unflagged[1])
                )
                empty |= (allowed.low > allowed.high).any(axis=1)
                board = curve.real(allowed)
                value = value.within(board.minus(error.span))
                slopes = shape.slopes(
                    Span(np.minimum(value.span.low, board.low), np.maximum(value.span.high, board.high))
                )
                bent, live = slopes.half > 0, slopes.size > 0
                doubt = slopes.half * error.span.size
                error = _through_slopes(error, slopes).shifted(curve.over(allowed))
                chord = shape.chord(value.span)
                value = value.times(chord).shifted(shape.strays(value.span, chord)).within(shape.image(value.span))
                error = error.within(curve.levels.minus(value.span))
                doubt = doubt * influence
            elif self._softmax:
                doubt = error.span.size * influence * np.minimum(value.span.half, 1) * 0.5
            if self.splittable:
                blame += np.einsum("ibn,bn->bi", shares, doubt)
        if self._softmax:
            distance = softmax.probability_error(softmax.leads(value), softmax.leads(error))
            bound = self._outputs.bound(
                Span(np.zeros_like(distance), np.ones_like(distance)), Span(-distance, distance)
            )
        else:
            bound = self._outputs.bound(value.span, error.span)
        if not np.isfinite(bound).all():
            raise Unprovable
        return Verdicts(np.where(empty[:, None], 0, bound), may_clip, blame, work)


def _through_slopes(error: Forms, slopes: Span) -> Forms:
    doubt = slopes.half * error.span.size + slack(slopes.size * error.span.size)
    ends = [slope * end for slope in slopes for end in error.span]
    products = Span(np.min(ends, axis=0), np.max(ends, axis=0))
    return error.times(slopes.middle).shifted(Span(-doubt, doubt)).within(products.padded(slack(products.size)))


def _work(step: Step, error: Forms) -> float:
    inputs, _ = step.exact.columns.shape
    terms = 3 * error.shared.size + error.private.size
    return (
        3e5 + terms * (1.5 + inputs / 30) + error.centre.size * (250 if step.shape and not step.shape.straight else 120)
    )


def _influence(network: Network) -> list[Floats]:
    """Roughly how far the outputs move with each neuron."""
    influence = [np.ones(network.outputs)]
    for layer in network.layers[:0:-1]:
        influence.insert(0, np.sqrt(influence[0] ** 2 @ layer.weights**2 / 2))
    return influence


def _check(network: Network, program: Program) -> None:
    shapes = [layer.weights.shape for layer in network.layers]
    if shapes != [layer.dense.weights.shape for layer in program.layers] or np.max(shapes) > LONGEST_SUM:
        raise Unprovable
    if not all(isinstance(layer.activation, Curve) for layer in program.layers[:-1]):
        raise Unprovable
    if not program.inputs.counts and np.abs(program.inputs.offset).max() > MAX_INPUT_STEPS - 2 * sources.LARGEST_CODE:
        raise Unprovable  # A huge input could then pass for a smaller one without a flag.
    try:
        check_overflow(program)
    except OverflowRisk:
        raise Unprovable from None
