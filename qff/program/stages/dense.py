"""The multiply-add of a dense layer or a convolution."""

from dataclasses import dataclass, field

import numpy as np

from qff.arrays import Ints
from qff.program.stages.rescale import Rescale
from qff.program.stages.stage import Operation, Result, require

_WORD = 1 << 31


@dataclass(frozen=True, eq=False)
class Dense(Operation):
    """From codes to wide values. A 16-bit weight, -32768..32639, is ``256 * high + low`` in signed bytes."""

    weights: Ints  # One row for each neuron.
    bits: int = field()
    rescale: Rescale

    @property
    def neurons(self) -> int:
        return len(self.weights)

    def byte_rows(self) -> tuple[Ints, Ints]:
        """The high and the low bytes of 16-bit weights."""
        high = (self.weights + 128) >> 8
        return high, self.weights - (high << 8)

    def run(self, operand: Ints) -> Result:
        # high + (low >> 8) equals the whole sum >> 8.
        return Result(self.rescale.run(_sums(operand, self.weights) >> (self.bits - 8)))

    def bounds(self, operand: Ints) -> Ints:
        if self.bits == 16:
            high_bytes, low_bytes = self.byte_rows()
            require(total_bounds(high_bytes, operand))
            require(total_bounds(low_bytes, operand), _WORD)  # The Python kernel sums these in blocks.
        return self.rescale.bounds(total_bounds(self.weights, operand) >> (self.bits - 8))


def total_bounds(weights: Ints, codes: Ints) -> Ints:
    """Bounds on each row's sum. With the codes' bounds stretched to 0, they hold for every partial sum too."""
    codes = np.array([np.minimum(codes[0], 0), np.maximum(codes[1], 0)])
    return _sums(codes, np.maximum(weights, 0)) + _sums(codes[::-1], np.minimum(weights, 0))


def _sums(codes: Ints, weights: Ints) -> Ints:
    # float64 holds these sums exactly, and has BLAS.
    sums = codes.reshape(-1, weights.shape[1]).astype(np.float64) @ weights.T.astype(np.float64)
    return sums.astype(np.int64).reshape(*codes.shape[:2], len(weights))
