"""Gathers windows from rows of values, which is most of the host's work on a convolution."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Flags, Ints


def as_slice(indices: Ints) -> Ints | slice:
    """A run of neighbours needs no copy."""
    first = int(indices[0])
    return slice(first, first + len(indices)) if (np.diff(indices) == 1).all() else indices


def columns(rows: NDArray[Any], which: Ints | slice) -> NDArray[Any]:
    """``rows[:, which]``, which NumPy would lay out by column, so that the next reshape copies it slowly."""
    return rows[:, which] if isinstance(which, slice) else rows.take(which, axis=1)


class Overlap(NamedTuple):
    """Windows share blocks of cells, such as a tap's channels. Each is gathered once, and then copied as a whole."""

    shape: tuple[int, ...]  # (positions, taps, channels)
    distinct: Ints  # Indices of blocks.
    copies: Ints  # For each block, its place among the distinct ones.

    @classmethod
    def of(cls, origin: Ints, place: Ints, is_padding: Flags) -> "Overlap | None":
        """Cells with the same ``origin`` and ``place`` in it hold the same value. None if no block is shared."""
        positions, taps, block = place.shape
        if positions == 1:
            return None
        cells = (origin.astype(np.int64) << 32) + place
        if taps == 1:  # Several windows may have been joined into one.
            breaks = (np.diff(cells) != 1) & ~(is_padding[..., 1:] & is_padding[..., :-1])
            block = int(np.gcd.reduce(np.nonzero(breaks)[2] + 1, initial=block))
        _, distinct, copies = np.unique(cells.reshape(-1, block), axis=0, return_index=True, return_inverse=True)
        return cls(place.shape, distinct, copies) if len(distinct) < len(copies) else None

    def picked(self, cells: Ints) -> Ints:
        """The distinct blocks, as the taps of one position."""
        return cells.reshape(1, len(self.copies), -1)[:, self.distinct]

    def copied(self, picked: NDArray[Any]) -> NDArray[Any]:
        """From (rows, 1, distinct, block) to (rows, positions, taps, channels)."""
        return picked[:, 0].take(self.copies, axis=1).reshape(len(picked), *self.shape)
