"""Trades spare bits of the codes for bits of the 8-bit weights that read them.

A neuron's weights share one scale, so a column of small weights keeps few bits. A coarser step for that column's
codes makes its weights larger by the same factor, at no cost on the board.
"""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats

MIN_CODES = 1 << 11  # Across a value's extent.
ROUNDS = 12
POWER = 8  # The largest weight of a row is stood in for by this norm, which has a gradient.
FEEDBACK = 0.1  # About how much of the variance of rounded weights is left after error feedback.


class Reader(NamedTuple):
    """The layer that reads some codes."""

    weights: Floats  # Each row times the root of its importance.
    bits: int
    code_bits: int  # Fewer than 16 where its sums could overflow.

    @property
    def top(self) -> int:
        return (1 << self.code_bits) - 1


def equalised(finest: Floats, deviation: Floats, reader: Reader) -> Floats:
    """The steps, none below ``finest``, that minimise the reader's error from rounded weights and codes together."""
    effects = np.abs(reader.weights) * finest
    if reader.bits == 16 or not effects.any():
        return finest
    effects /= effects.max()
    effects = effects[effects.max(axis=1) > 1e-6]
    powers, squares = effects**POWER, (effects**2).sum(axis=0)
    variance = FEEDBACK * ((deviation / finest) ** 2 + 1) / 127**2
    factor = np.ones_like(finest)
    for _ in range(ROUNDS):
        norms = (powers @ factor**POWER) ** (1 / POWER)
        # A larger factor shrinks its own column's error, but coarsens its codes and the rows that it comes to lead.
        gain = (norms**2).sum() * variance / factor**2
        loss = (variance / factor**2).sum() * (norms ** (2 - POWER) @ powers) * factor**POWER + squares * factor**2
        factor *= (gain / np.maximum(loss, 1e-30)) ** (1 / POWER)
        factor = np.clip(factor, 1, max(1, (reader.top + 1) / MIN_CODES / 2))
    return finest * factor
