"""Where in the board's memory of codes a stage finds its operand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.gather import Overlap, as_slice, columns

PADDING = -1


@dataclass(frozen=True, eq=False)
class Windows:
    addresses: Ints  # (positions, taps, channels). Each is a cell of the memory, or PADDING.
    padding: Ints | None = None  # (taps, channels): the code that stands in wherever an address is PADDING.

    @classmethod
    def at_start(cls, codes: int) -> "Windows":
        """In a chain, each layer finds its codes at the start of the memory, and leaves its own there."""
        return cls(np.arange(codes).reshape(1, 1, codes))

    @property
    def positions(self) -> int:
        return len(self.addresses)

    @cached_property
    def _cells(self) -> Ints | slice:
        return as_slice(self.addresses.ravel()) if self.padding is None else self.addresses.ravel()

    @cached_property
    def _shared(self) -> tuple[Overlap, "Windows"] | None:
        is_padding = self.addresses == PADDING
        codes = is_padding * (0 if self.padding is None else self.padding)
        if not (overlap := Overlap.of(codes, self.addresses, is_padding)):
            return None
        padding = None if self.padding is None else overlap.picked(codes)[0]
        return overlap, Windows(overlap.picked(self.addresses), padding)

    def read(self, memory: Any, further: int = 0) -> Any:
        """From (rows, cells) to (rows, positions, taps, channels), with every address moved on by ``further``."""
        if self._shared:
            overlap, distinct = self._shared
            return overlap.copied(distinct.read(memory, further))
        cells = np.maximum(self.addresses.ravel() + further, 0) if further else self._cells
        codes = columns(memory, cells).reshape(len(memory), *self.addresses.shape)
        return codes if self.padding is None else np.where(self.addresses == PADDING, self.padding, codes)
