"""From the user's floats or counts to codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.program.stages.stage import LARGEST_CODE, Result, WritesMemory, padded
from uqff.layout import CLIPPED, NOT_FINITE, OUT_OF_RANGE

MAX_INPUT_STEPS = 1 << 28


@dataclass(frozen=True, eq=False)
class Inputs(WritesMemory):
    """From the user's values to codes: ``saturate16(steps << boost) >> narrow``.

    For floats, ``steps`` is ``x / 2**exponent`` rounded half away from zero, less ``offset``. Exponents lie in
    -100..90, and ``offset`` at least 2**16 inside ``MAX_INPUT_STEPS`` either way.
    For counts, ``steps`` is ``(x - offset) >> exponent``, with exponents in 0..13.
    Nothing from ``low`` to ``high`` may saturate.
    """

    counts: bool
    low: Floats  # Exact float32 values, or whole counts.
    high: Floats
    exponent: Ints
    offset: Ints
    boost: Ints  # 0..14: lets an input with few distinct values fill its codes.
    narrow: int = 0  # Bits given up so that a wide first layer cannot overflow.

    def stride(self, neurons: int) -> int:
        return padded(neurons, 2)

    def run(self, operand: NDArray[Any]) -> Result:
        """From (rows, inputs) to the same."""
        if self.counts:
            values = operand.astype(np.int64)
            finite: Any = True
            steps = (values - self.offset) >> self.exponent
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                values = operand.astype(np.float32).astype(np.float64)
            finite = np.isfinite(values).all(axis=1)
            values[~finite] = 0
            magnitude = np.minimum(np.floor(np.abs(values) * 2.0**-self.exponent + 0.5), MAX_INPUT_STEPS)
            steps = np.copysign(magnitude, values).astype(np.int64) - self.offset
        boosted = steps << self.boost
        codes = np.clip(boosted, -LARGEST_CODE, LARGEST_CODE - 1)
        status = OUT_OF_RANGE * ((values < self.low) | (values > self.high)).any(axis=1)
        status |= CLIPPED * (codes != boosted).any(axis=1)
        return Result(codes >> self.narrow, np.where(finite, status, NOT_FINITE))

    def bounds(self, operand: Ints) -> Ints:
        return np.tile([[-LARGEST_CODE], [LARGEST_CODE - 1]], len(self.low)) >> self.narrow
