"""Integer counts at either end of a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats


@dataclass(frozen=True, eq=False)
class Counts:
    """Physical value = ``gain * count + offset``, for each input or each output."""

    gain: Floats
    offset: Floats

    def physical(self, counts: Floats) -> Floats:
        return self.gain * counts + self.offset

    def unrounded(self, physical: Floats) -> Floats:
        return (physical - self.offset) / self.gain


def in_physical_units(values: NDArray[Any], counts: Counts | None) -> Floats:
    """What a side of the board holds, floats or counts, in float64."""
    exact = np.asarray(values, np.float64)
    return counts.physical(exact) if counts else exact
