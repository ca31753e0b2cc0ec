"""The softmax, by a table of powers of two."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.stage import Result, Stage, require
from uqff.layout import EXP_INDEX_BITS

PROBABILITY_BITS = 23
LOGIT_LIMIT = 1 << 29
EXP_TABLE: Ints = np.rint(2.0 ** (20 - np.linspace(0, 1, (1 << EXP_INDEX_BITS) + 1))).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Softmax(Stage):
    """From logits to probabilities in units of ``2**-PROBABILITY_BITS``, for up to 1,024 classes.

    A logit that is larger by ``2**(EXP_INDEX_BITS + fraction_bits)`` is twice as likely.
    """

    fraction_bits: int  # 0..11

    def run(self, operand: Ints) -> Result:
        below = operand.max(axis=-1, keepdims=True) - operand
        segment, fraction = below >> self.fraction_bits, below & ((1 << self.fraction_bits) - 1)
        index, halvings = segment & ((1 << EXP_INDEX_BITS) - 1), np.minimum(segment >> EXP_INDEX_BITS, 30)
        powers = EXP_TABLE[index] - ((-np.diff(EXP_TABLE)[index] * fraction) >> self.fraction_bits)
        powers = ((powers >> halvings) + 1) >> 1
        total = powers.sum(axis=-1, keepdims=True)
        excess = np.frexp(total)[1] - 20
        reciprocal = (1 << 39) // (total >> excess)
        return Result((powers * reciprocal) >> (39 - PROBABILITY_BITS + excess))

    def bounds(self, operand: Ints) -> Ints:
        return np.array([0, 1 << PROBABILITY_BITS])[:, None, None] + 0 * require(operand, LOGIT_LIMIT)
