"""Bounds the difference between the board and the float network, over a batch of boxes of inputs.

Two sets of forms go through the layers: the float network's values, and their errors. A rule takes them through each
operation, and then

    through an activation:  error' = (some slope of the activation) * error + the curve's own error
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Floats
from qff.network import Network
from qff.program import Program
from qff.program.stages import Curve, Softmax
from qff.proof.sound import softmax
from qff.proof.sound.certificate import Certifier, Proposer
from qff.proof.sound.curves import Activated, CurveError
from qff.proof.sound.forms import TOO_LARGE, Forms, Name, Paired
from qff.proof.sound.outputs import OutputError
from qff.proof.sound.pairing import PairedLayer, pair_layers
from qff.proof.sound.readings import CONSTANTS_ORDER, START_ORDER, Reading, readings
from qff.proof.sound.span import LONGEST_SUM, Span
from qff.proof.sound.start import Start
from qff.proof.sound.unprovable import assume

_ROUNDS_REMEMBERED = 2  # Of a loop. Older symbols join the radius, or each round would cost more than the last.


class TurnSummary(NamedTuple):
    """All that the heuristics learn of a turn. Values and errors are from before the activation."""

    value: Span
    error: Span
    by_inputs: Floats | None  # The values' terms in the inputs' symbols.
    symbols: dict[Name, int]  # How many the errors have.
    slopes: Span
    new_radii: Floats | None  # Of the activated values, where they became symbols.


class BoxBounds(NamedTuple):
    """One row for each box."""

    bound: Floats  # On each output's error at status 0.
    may_clip: Flags
    turns: list[TurnSummary]


class Difference:
    """Each result gets at most ``quota`` new symbols for its values, and as many for their errors."""

    def __init__(self, network: Network, program: Program, quota: int) -> None:
        self.network, self.layers, self.readings = network, pair_layers(network, program), readings(network)
        self.start, self._quota = Start(program), quota
        self._last_reader = {order: reading.order for reading in self.readings for order in reading.pieces}
        widths = [len(self.start.steps), *(turn.elements.stop - turn.elements.start for turn in network.schedule)]
        symbols = 2 * sum(min(widths[order], quota) for order in self._last_reader if order >= START_ORDER)
        assume(symbols < LONGEST_SUM, "it takes too many symbols")

        self._loop_lengths = {index: len(loop) for loop in network.loops for index in loop}
        self._curves = {
            index: CurveError(curve, layer, 1 if index in self._loop_lengths else layer.exact.view.positions)
            for index, layer in enumerate(self.layers)
            if isinstance(curve := layer.integer.activation, Curve)
        }
        self._outputs = {
            index: OutputError(self.layers[index], network.output_map[own], program.output_counts, own)
            for index, own in network.outputs_of.items()
        }

    def over(self, boxes: Span, proposer: Proposer | None = None) -> BoxBounds:
        """With a ``proposer`` of certificates, the bounds are slower and tighter."""
        count, everything = len(boxes.low), np.ones(boxes.low.shape, bool)
        constants = np.tile(self.network.constants, (count, 1))
        results = {
            CONSTANTS_ORDER: Paired(Forms.of(Span(constants, constants)), Forms.of(Span(0 * constants, 0 * constants))),
            START_ORDER: self._named(START_ORDER, self.start.over(boxes), everything, everything),
        }
        with_symbols, turns = [results[START_ORDER]], []
        bound = np.empty((count, self.network.outputs))
        may_clip, must_clip = np.zeros((2, count), bool)
        for reading in self.readings:
            layer, own = self.layers[reading.layer], self.network.outputs_of.get(reading.layer)
            before = self._operated(reading, results)
            certifier = Certifier(with_symbols, proposer) if proposer and own else None
            after = self._activated(reading, before, certifier)
            may_clip, must_clip = may_clip | after.may_clip, must_clip | after.must_clip
            if own:
                bound[:, own] = self._output_bound(reading.layer, after.result, certifier)

            result = after.result
            if reading.order in self._last_reader:
                # A neuron that is straight across the box needs no new symbol for its value, nor a flat one any.
                rises = after.slopes.size > 0
                bends = after.slopes.half > 0 if layer.rule.linear else rises
                result = self._named(reading.order, result, bends, rises)
                if proposer:
                    with_symbols.append(result)
                results[reading.order] = Paired(result.value, replace(result.error, doubts=()))  # Frees memory.
            turns.append(_summary(before, after.slopes, result))
            for order in reading.pieces:
                if self._last_reader[order] == reading.order:
                    del results[order]

        assume(np.isfinite(bound).all(), TOO_LARGE)
        return BoxBounds(np.where(must_clip[:, None], 0, bound), may_clip, turns)

    def _named(self, order: int, result: Paired, values: Flags, errors: Flags) -> Paired:
        """Once and for all its readers, so that they know they read the same."""
        return Paired(
            result.value.named(Name(order, of_error=False), values, self._quota),
            result.error.named(Name(order, of_error=True), errors, self._quota),
        )

    def _operated(self, reading: Reading, results: dict[int, Paired]) -> Paired:
        layer = self.layers[reading.layer]
        value, error = layer.rule.apply(reading.operand(results, layer.misreading))
        if reading.layer in self._loop_lengths:
            oldest = reading.order - _ROUNDS_REMEMBERED * self._loop_lengths[reading.layer]
            value, error = value.without_symbols_before(oldest), error.without_symbols_before(oldest)
        return Paired(value.tightened(), error.tightened())

    def _activated(self, reading: Reading, before: Paired, certifier: Certifier | None) -> Activated:
        if certifier and not _is_softmax(self.layers[reading.layer]):
            before = Paired(before.value, certifier.narrowed(before.error))
        curve = self._curves.get(reading.layer)
        return curve.activated(before) if curve else Activated.unchanged(before)

    def _output_bound(self, index: int, last: Paired, certifier: Certifier | None) -> Floats:
        if not _is_softmax(self.layers[index]):
            return self._outputs[index].bound(last.value.span, last.error.span)
        leads = softmax.leads(last.value), softmax.leads(last.error, certifier.narrowed if certifier else None)
        distance = softmax.probability_error(*leads)
        return self._outputs[index].bound(Span(0 * distance, 0 * distance + 1), Span(-distance, distance))


def _is_softmax(layer: PairedLayer) -> bool:
    return isinstance(layer.integer.activation, Softmax)


def _summary(before: Paired, slopes: Span, result: Paired) -> TurnSummary:
    by_inputs, new = before.value.terms.get(Name(START_ORDER, of_error=False)), result.value.new
    symbols = {name: len(terms) for name, terms in before.error.terms.items()}
    new_radii = result.value.radius - new.rest if new else None
    return TurnSummary(before.value.span, before.error.span, by_inputs, symbols, slopes, new_radii)
