"""The array types and helpers that every module shares."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Interval(NamedTuple):
    """A low and a high limit for each value."""

    low: Floats
    high: Floats

    @classmethod
    def spanning(cls, rows: Floats) -> "Interval":
        return cls(rows.min(axis=0), rows.max(axis=0))

    def stretched(self, factor: float) -> "Interval":
        """That many times as wide, about the same centre."""
        extra = (self.high - self.low) * (factor - 1) / 2
        return Interval(self.low - extra, self.high + extra)
