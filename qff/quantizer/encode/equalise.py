"""Trades spare bits of the codes for bits of the 8-bit weights that read them.

A neuron's weights share one scale, so a column of small weights keeps few bits. A coarser step for that column's
codes makes its weights larger by the same factor, at no cost on the board.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.quantizer.sharing import Ties

MIN_CODES = 1 << 11  # Across a value's extent.
MOST_FOR_OTHER_READERS = 4.0  # Only 8-bit weights have a use for coarse codes, and a state adds up their rounding.
ROUNDS = 12
POWER = 8  # The largest weight of a row is stood in for by this norm, which has a gradient.
FEEDBACK = 0.1  # About how much of the variance of rounded weights is left after error feedback.


class OtherColumns(NamedTuple):
    """Of the same readers, with steps that are not being chosen."""

    effects: Floats  # Weight times step.
    deviations: Floats  # In steps.

    @classmethod
    def stacked(cls, parts: Sequence["OtherColumns"]) -> "OtherColumns":
        """Each reader's columns, with no effect on the other readers."""
        ends = np.cumsum([len(part.deviations) for part in parts])
        rows = [
            np.pad(part.effects, [(0, 0), (end - len(part.deviations), ends[-1] - end)])
            for part, end in zip(parts, ends, strict=True)
        ]
        return cls(np.vstack(rows), np.concatenate([part.deviations for part in parts]))


class Readers(NamedTuple):
    """The layers that read some codes."""

    weights: Floats  # Each row times the root of its importance.
    bits: int  # 8 if coarser codes could help them.
    code_bits: int  # Fewer than 16 where their sums could overflow.
    ties: Ties | None = None
    others: OtherColumns | None = None
    most_factor: float = math.inf
    centred: bool = False  # The code 0 should stand for 0.

    @property
    def top(self) -> int:
        return (1 << self.code_bits) - 1


def equalised(finest: Floats, deviation: Floats, readers: Readers) -> Floats:
    """The steps, none below ``finest``, that minimise the readers' error from rounded weights and codes together."""
    ties, others = readers.ties, readers.others
    if readers.bits == 16 or not (ties and others and readers.weights.any()):
        return finest
    own = ties.of_groups(np.maximum, np.abs(readers.weights) * finest)
    effects = np.hstack([own, others.effects])
    effects /= effects.max()
    effects = effects[effects.max(axis=1) > 1e-6]
    powers, squares = effects**POWER, (effects**2).sum(axis=0)
    in_steps = np.append(ties.of_groups(np.maximum, deviation / finest), others.deviations)
    variance = FEEDBACK * (in_steps**2 + 1) / 127**2
    factor, most = np.ones((2, len(variance)))
    most[: own.shape[1]] = np.clip((readers.top + 1) / MIN_CODES / 2, 1, readers.most_factor)
    for _ in range(ROUNDS):
        norms = (powers @ factor**POWER) ** (1 / POWER)
        # A larger factor shrinks its own column's error, but coarsens its codes and the rows that it comes to lead.
        gain = (norms**2).sum() * variance / factor**2
        loss = (variance / factor**2).sum() * (norms ** (2 - POWER) @ powers) * factor**POWER + squares * factor**2
        factor = np.clip(factor * (gain / np.maximum(loss, 1e-30)) ** (1 / POWER), 1, most)
    return finest * factor[ties.groups]
