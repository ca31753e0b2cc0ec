"""What becomes of the last layers' values: the user's units, and a class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qff.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class OutputMap:
    """``clip(scale * a + offset, low, high)`` after the last activation. Each field has one value for each output."""

    scale: Floats
    offset: Floats
    low: Floats
    high: Floats

    @classmethod
    def identity(cls, outputs: int) -> "OutputMap":
        return cls(np.ones(outputs), np.zeros(outputs), np.full(outputs, -np.inf), np.full(outputs, np.inf))

    def __call__(self, values: Floats) -> Floats:
        return np.clip(self.scale * values + self.offset, self.low, self.high)

    def __getitem__(self, outputs: slice) -> "OutputMap":
        return OutputMap(self.scale[outputs], self.offset[outputs], self.low[outputs], self.high[outputs])


@dataclass(frozen=True)
class Decision:
    """How outputs become a class. ``threshold`` has one score and two classes, and picks the second above it."""

    classes: tuple[str, ...]
    rule: Literal["highest", "lowest", "threshold"] = "highest"
    threshold: float = 0.5
    first: int = 0  # The output that is the first score.

    @property
    def scores(self) -> slice:
        return slice(self.first, self.first + (1 if self.rule == "threshold" else len(self.classes)))

    def labels(self, outputs: Floats) -> Ints:
        scores = outputs[:, self.scores]
        if self.rule == "threshold":
            return (scores[:, 0] > self.threshold).astype(np.int64)
        return scores.argmax(axis=1) if self.rule == "highest" else scores.argmin(axis=1)
