"""The float network's schedule, with where each turn finds what it reads.

Results are known by their order: the inputs with the state come first, then each turn of a layer.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qff.arrays import Ints
from qff.network import Network
from qff.network.view import CONSTANTS, INPUTS, STATE
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.rules import Operand
from qff.proof.sound.span import Span
from qff.proof.sound.unprovable import assume
from qff.proof.sound.wiring import Numbering

CONSTANTS_ORDER, START_ORDER = -1, 0


class Reading(NamedTuple):
    """What a turn reads."""

    order: int
    layer: int
    positions: slice
    pieces: dict[int, Ints]  # Which neurons of which earlier results.
    cells: Ints  # (positions, taps, channels), into those pieces side by side.

    def operand(self, results: Mapping[int, Paired], misreading: Span | None) -> Operand:
        (order, neurons), *others = self.pieces.items()
        value, error = results[order]
        if others or len(neurons) < value.centre.shape[1]:
            value = Forms.joined([results[order].value.taken(neurons) for order, neurons in self.pieces.items()])
            error = Forms.joined([results[order].error.taken(neurons) for order, neurons in self.pieces.items()])
        misread = Span(*(end[self.positions] for end in misreading)) if misreading else None
        return Operand(value, error, self.cells, misread)


def readings(network: Network) -> list[Reading]:
    numbering = Numbering(network)
    start = np.append(numbering.of_source(INPUTS), numbering.of_source(STATE))
    made = [numbering.of_source(CONSTANTS), start]
    made += [numbering.of_source(turn.layer)[turn.elements] for turn in network.schedule]
    # Each value's place, if the results lay side by side.
    place, starts = np.argsort(np.concatenate(made)), np.cumsum([0, *map(len, made)])

    found = []
    for order, (layer, view, elements) in enumerate(network.schedule, START_ORDER + 1):
        places, cells = np.unique(place[numbering.of_view(view)], return_inverse=True)
        owners = np.searchsorted(starts, places, side="right") - 1
        pieces = {int(each) + CONSTANTS_ORDER: places[owners == each] - starts[each] for each in np.unique(owners)}
        assume(max(pieces) < order, "the float network reads a value before computing it")
        first = elements.start // network.layers[layer].neurons
        found.append(Reading(order, layer, slice(first, first + view.positions), pieces, cells.reshape(view.shape)))
    return found
