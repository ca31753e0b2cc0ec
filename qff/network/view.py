"""A view only moves values: it is any slice, concatenation, transpose, window or padding of earlier ones."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.gather import Overlap, as_slice, columns

# A source is the index of a layer, or one of these.
INPUTS, STATE, CONSTANTS = -1, -2, -3


class Part(NamedTuple):
    """The cells of a flattened view that one source fills, and with which of its values."""

    source: int
    cells: Ints | slice
    elements: Ints | slice


@dataclass(frozen=True, eq=False)
class View:
    """Both arrays are (positions, taps, channels). An operation does the same to the window at each position."""

    source: Ints
    element: Ints  # In that source's flat values. A layer's are its positions in turn, each with its channels.

    @classmethod
    def of(cls, source: int, width: int) -> "View":
        """All the values of a source, as the channels of one position."""
        return cls(np.full((1, 1, width), source), np.arange(width).reshape(1, 1, width))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.element.shape

    @property
    def positions(self) -> int:
        return self.shape[0]

    @cached_property
    def by_position(self) -> list["View"]:
        return [View(self.source[at : at + 1], self.element[at : at + 1]) for at in range(self.positions)]

    @cached_property
    def parts(self) -> list[Part]:
        source, element = self.source.ravel(), self.element.ravel()
        cells = {int(each): np.flatnonzero(source == each) for each in np.unique(source)}
        return [Part(each, as_slice(own), as_slice(element[own])) for each, own in cells.items()]

    @cached_property
    def _shared(self) -> tuple[Overlap, "View"] | None:
        overlap = Overlap.of(self.source, self.element, self.source == CONSTANTS)
        return overlap and (overlap, View(overlap.picked(self.source), overlap.picked(self.element)))

    def read(self, values: Mapping[int, Any]) -> Any:
        """From each source's (rows, width) to (rows, positions, taps, channels)."""
        if self._shared:
            overlap, distinct = self._shared
            return overlap.copied(distinct.read(values))
        pieces = [columns(values[part.source], part.elements) for part in self.parts]
        if len(pieces) == 1:
            return pieces[0].reshape(len(pieces[0]), *self.shape)
        windows = np.empty((len(pieces[0]), self.element.size), np.result_type(*pieces))
        for part, piece in zip(self.parts, pieces, strict=True):
            windows[:, part.cells] = piece
        return windows.reshape(len(windows), *self.shape)

    def spread(self, gradient: Floats, gradients: MutableMapping[int, Floats]) -> None:
        """The reverse of ``read``: adds a gradient by the windows to those by each source, which are (..., width)."""
        flat = gradient.reshape(*gradient.shape[:-3], -1)
        for part in self.parts:
            piece, total = flat[..., part.cells], gradients[part.source]
            if isinstance(part.elements, slice):
                total[..., part.elements] += piece
            else:
                first, last = part.elements.min(), part.elements.max()
                total[..., first : last + 1] += _summed(piece, part.elements - first)


def _summed(terms: Floats, bins: Ints) -> Floats:
    """Along the last axis, into the bin of each."""
    rows, width = terms.reshape(-1, len(bins)), bins.max() + 1
    own_bins = bins + width * np.arange(len(rows))[:, None]
    sums: Any = np.bincount(own_bins.ravel(), rows.ravel(), width * len(rows))
    return sums.reshape(*terms.shape[:-1], width)
