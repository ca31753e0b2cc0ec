"""The linear maps that forms go through."""

from dataclasses import replace

import numpy as np

from qff.arrays import Floats, Ints
from qff.network.operations import Dense, Sum
from qff.proof.sound.forms import NewSymbols
from qff.proof.sound.span import ZERO

_WORTH_A_COPY = 1 << 18  # Weights.
_CELLS_AT_ONCE = 1 << 17  # Keeps the gathered windows in cache.


class Matrix:
    """Weights with one row for each input."""

    def __init__(self, columns: Floats) -> None:
        small = columns.size <= _WORTH_A_COPY
        self._columns = np.ascontiguousarray(columns) if small else columns
        self._sizes = np.abs(self._columns) if small else None

    def apply(self, values: Floats) -> Floats:
        return _times(values, self._columns)

    def apply_sizes(self, sizes: Floats) -> Floats:
        return _times(sizes, np.abs(self._columns) if self._sizes is None else self._sizes)

    def apply_new(self, symbols: NewSymbols) -> Floats:
        return self._columns[symbols.neurons] * symbols.radii[..., None]


def _times(values: Floats, columns: Floats) -> Floats:
    return (values.reshape(-1, len(columns)) @ columns).reshape(*values.shape[:-1], columns.shape[1])


class OverWindows:
    """An operation without its bias. ``cells``, (positions, taps, channels), say which value each window holds."""

    def __init__(self, operation: Dense | Sum, cells: Ints) -> None:
        self._operation, self._cells = replace(operation, bias=ZERO), cells
        self._width = len(cells) * operation.neurons(cells.shape[2])

    def apply(self, values: Floats) -> Floats:
        return self._forward(self._operation, values)

    def apply_sizes(self, sizes: Floats) -> Floats:
        return self._forward(replace(self._operation, weights=np.abs(self._operation.weights)), sizes)

    def apply_new(self, symbols: NewSymbols) -> Floats:
        return self.apply(symbols.terms(np.arange(symbols.rest.shape[1])))

    def _forward(self, operation: Dense | Sum, values: Floats) -> Floats:
        rows, at_once = values.reshape(-1, values.shape[-1]), 1 + _CELLS_AT_ONCE // max(self._cells.size, 1)
        results = np.empty((len(rows), self._width))
        for start in range(0, len(rows), at_once):
            windows = rows[start : start + at_once].take(self._cells, axis=1)
            results[start : start + at_once] = operation.forward(windows).reshape(-1, self._width)
        return results.reshape(*values.shape[:-1], self._width)
