"""Integer counts at either end of a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Counts:
    """Physical value = ``gain * count + offset``, for each input or each output."""

    gain: Floats
    offset: Floats

    def physical(self, counts: Floats) -> Floats:
        gain, offset = self._for(counts)
        return gain * counts + offset

    def unrounded(self, physical: Floats) -> Floats:
        gain, offset = self._for(physical)
        return (physical - offset) / gain

    def nearest(self, physical: Floats) -> Floats:
        counts = self.unrounded(physical)
        counts[..., : len(self.gain)] = np.rint(counts[..., : len(self.gain)])
        return counts

    def __getitem__(self, values: slice | Ints) -> "Counts":
        return Counts(self.gain[values], self.offset[values])

    def _for(self, rows: Floats) -> tuple[Floats, Floats]:
        """A row of inputs may go on with the state, which is no count."""
        more = (0, max(np.shape(rows)[-1] - len(self.gain), 0))
        return np.pad(self.gain, more, constant_values=1), np.pad(self.offset, more)


def in_physical_units(values: NDArray[Any], counts: Counts | None) -> Floats:
    """What a side of the board holds, floats or counts, in float64."""
    exact = np.asarray(values, np.float64)
    return counts.physical(exact) if counts else exact
