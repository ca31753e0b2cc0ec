"""From a neuron's total to its value."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.stage import require


@dataclass(frozen=True, eq=False)
class Rescale:
    """``((total >> first_shift) * multiplier + bias) >> last_shift`` for each neuron. Rounding is part of ``bias``."""

    first_shift: Ints  # 0..30
    multiplier: Ints  # Signed, 16 bits.
    bias: Ints
    last_shift: Ints  # 0..30

    def run(self, totals: Ints) -> Ints:
        values = self._product(totals)
        values += self.bias
        values >>= self.last_shift
        return values

    def bounds(self, totals: Ints) -> Ints:
        require(require(self._product(require(totals))) + require(self.bias))
        return np.sort(self.run(totals), axis=0)

    def _product(self, totals: Ints) -> Ints:
        return (totals >> self.first_shift) * self.multiplier
