"""From the last values to the user's floats or counts."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.rescale import Rescale
from qff.program.stages.stage import Result, Stage, require

EXACT_IN_FLOAT32 = 1 << 24


@dataclass(frozen=True, eq=False)
class Finish(Stage):
    """The model's own scaling and clipping of each output, where the last layer cannot absorb them. Never flags."""

    rescale: Rescale
    low: Ints  # Within ±(2**30 - 1).
    high: Ints

    def run(self, operand: Ints) -> Result:
        return Result(np.clip(self.rescale.run(operand), self.low, self.high))

    def bounds(self, operand: Ints) -> Ints:
        return np.clip(self.rescale.bounds(operand), require(self.low), require(self.high))


@dataclass(frozen=True, eq=False)
class Outputs(Stage):
    """Counts as they are, or floats ``value * 2**exponent``: exact, because ``|value| < 2**24``.

    It fills the next of the model's outputs, after those of any earlier stage of this kind.
    """

    exponent: Ints | None  # -126..103, or None for counts.

    def run(self, operand: Ints) -> Result:
        if self.exponent is None:
            return Result(operand.astype(np.int32))
        return Result((operand * 2.0**self.exponent).astype(np.float32))

    def bounds(self, operand: Ints) -> Ints:
        return operand if self.exponent is None else require(operand, EXACT_IN_FLOAT32)
