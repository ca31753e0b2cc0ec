"""Layers whose order is not settled. Each value has a number of its own, so that they merge and move freely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Floats, Ints
from qff.importers.record.nodes import Values
from qff.network import View
from qff.network.activations import Activation
from qff.network.operations import Operation, Sum
from qff.network.view import CONSTANTS

# A cell's number is made of its source's, its position and its channel. A constant's is negative.
_POSITION_STEP = limits.MAX_INPUTS
_SOURCE_STEP = _POSITION_STEP * limits.MAX_VIEW_CELLS


@dataclass(frozen=True, eq=False)
class Draft:
    cells: Ints  # (positions, taps, channels)
    operation: Operation
    activation: Activation
    own: Ints  # (positions, neurons)
    loop: int | None = None  # The same for all the layers of one.

    @property
    def only_copies(self) -> bool:
        """Before its activation."""
        operation = self.operation
        if not (isinstance(operation, Sum) and len(operation.weights) == 1):
            return False
        return bool(np.all(operation.weights == 1)) and not operation.bias.any()


class Sources:
    """Hands out the numbers of cells."""

    def __init__(self) -> None:
        self.givens: dict[int, Ints] = {}
        self._count = 0
        self._constants: dict[float, int] = {}

    def new(self, positions: int, neurons: int) -> Ints:
        self._count += 1
        return self._count * _SOURCE_STEP + _POSITION_STEP * np.arange(positions)[:, None] + np.arange(neurons)

    def given(self, source: int, width: int) -> Ints:
        self.givens[source] = self.new(1, width)[0]
        return self.givens[source]

    def constants(self, numbers: Floats) -> Ints:
        """Equal numbers share a cell."""
        distinct, places = np.unique(numbers, return_inverse=True)
        indices = [self._constants.setdefault(number, len(self._constants)) for number in distinct.tolist()]
        return -1 - np.array(indices, np.int64)[places]

    def numbers(self, constants: Values) -> Floats:
        return np.array(list(self._constants))[-1 - constants.cells] * constants.scale + constants.offset


def parameters(operation: Any) -> Iterator[Floats]:
    """All of an operation's numbers."""
    for value in (getattr(operation, field.name) for field in fields(operation)):
        yield from parameters(value) if isinstance(value, Operation) else [np.asarray(value, np.float64)]


def channel_of(cells: Ints) -> Ints:
    """A number that the cells of one channel of one source share."""
    return np.where(cells < 0, -1, cells - cells % _SOURCE_STEP + cells % _POSITION_STEP)


class Index:
    """Finds cells among drafts."""

    def __init__(self, drafts: Sequence[Draft], givens: dict[int, Ints] | None = None) -> None:
        owned = {CONSTANTS: np.array([-1])} | (givens or {}) | {i: draft.own.ravel() for i, draft in enumerate(drafts)}
        cells = np.concatenate(list(owned.values()))
        order = np.argsort(cells, kind="stable")
        self._cells = cells[order]
        self._source = np.repeat(list(owned), list(map(len, owned.values())))[order]
        self._element = np.concatenate([np.arange(len(own)) for own in owned.values()])[order]

    def __call__(self, cells: Ints) -> View:
        """Cells that it does not have go as constants."""
        places = np.searchsorted(self._cells, cells).clip(0, len(self._cells) - 1)
        places = np.where(self._cells[places] == cells, places, 0)
        return View(self._source[places], self._element[places])

    def layers(self, cells: Ints) -> list[int]:
        """The drafts that hold any of them."""
        return [source for source in np.unique(self(cells).source).tolist() if source >= 0]


def without_unread(drafts: Sequence[Draft], ends: Ints) -> list[Draft]:
    """A layer loses its readers if they turn out to multiply it by 0."""
    index = Index(drafts)
    read = set(index.layers(ends))
    for number in reversed(range(len(drafts))):
        if number in read:
            read.update(index.layers(drafts[number].cells))
    return [drafts[number] for number in sorted(read)]
