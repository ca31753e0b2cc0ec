"""Guesses which input of a box is best halved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.network.operations import Dense, Sum
from qff.proof.sound.difference import Difference, TurnSummary
from qff.proof.sound.readings import START_ORDER, Reading
from qff.proof.sound.rules.linear import LinearRule
from qff.proof.sound.span import TINY

_LEAST_DOUBT = 0.01  # Even where a slope is certain, a narrower span meets less of a table's error.
_DOUBT_OF_AN_OPERATION = 0.5  # That is not linear.


def influences(network: Network) -> list[Floats]:
    """For each turn, roughly how far the output layers move with each of its neurons."""
    squares = {
        source: np.full((1, width), float(source in network.output_layers)) for source, width in network.widths.items()
    }
    for index, view, elements in reversed(network.schedule):
        operation, own = network.layers[index].operation, squares[index][:, elements].reshape(1, view.positions, -1)
        if isinstance(operation, Dense | Sum):
            by_windows = replace(operation, weights=operation.weights**2).backward(np.empty((1, *view.shape)), own)
        else:
            by_windows = np.broadcast_to(own[:, :, None], (1, *view.shape))
        view.spread(by_windows / 2, squares)
    return [np.sqrt(squares[turn.layer][0, turn.elements]) for turn in network.schedule]


def blame(difference: Difference, turns: Sequence[TurnSummary], influence: Sequence[Floats]) -> Floats:
    """Shares out the cost of each neuron's uncertain slope among the inputs that make its span wide."""
    inputs, boxes = len(difference.start.steps), len(turns[0].value.low)
    total = np.zeros((boxes, inputs))
    # Both are (input, box, neuron). What curves added to a span is the inputs' doing too.
    shares = {START_ORDER: np.broadcast_to(np.eye(inputs)[:, None], (inputs, boxes, inputs))}
    added: dict[int, Floats] = {}
    for reading, turn, weight in zip(difference.readings, turns, influence, strict=True):
        layer = difference.layers[reading.layer]
        if isinstance(layer.rule, LinearRule):
            widths = np.zeros((inputs, *turn.value.low.shape)) if turn.by_inputs is None else np.abs(turn.by_inputs)
            if added.keys() & reading.pieces.keys():
                widths += layer.rule.maps(reading.cells)[0].apply_sizes(_read(reading, added, inputs, boxes))
        else:
            widths = _read(reading, shares, inputs, boxes)[..., reading.cells].sum(axis=3).reshape(inputs, boxes, -1)
        shares[reading.order] = own = widths / (widths.sum(axis=0) + TINY)
        if turn.new_radii is None:
            curved = bool(layer.integer.activation)
            doubt = np.minimum(turn.value.half, 1) / 2 * curved + _LEAST_DOUBT
        else:
            doubt = (
                turn.slopes.half + (_LEAST_DOUBT if layer.rule.linear else _DOUBT_OF_AN_OPERATION) * turn.slopes.size
            )
            added[reading.order] = own * turn.new_radii
        total += np.einsum("ibn,bn->bi", own, doubt * turn.error.size * weight)
    return total


def _read(reading: Reading, results: Mapping[int, Floats], inputs: int, boxes: int) -> Floats:
    pieces = [
        results[order].take(neurons, axis=2) if order in results else np.zeros((inputs, boxes, len(neurons)))
        for order, neurons in reading.pieces.items()
    ]
    return np.concatenate(pieces, axis=2)
