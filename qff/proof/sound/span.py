"""Intervals whose arithmetic allows for its own floating-point rounding."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats

LONGEST_SUM = 1 << 14
# A sum of LONGEST_SUM products errs by 2**-39 of their sizes. The other half is for the few operations around it.
ROUNDING = 2.0**-38
UNDERFLOW = 1e-150
TINY = 1e-300  # Keeps a divisor from being 0.
ZERO = np.zeros(1)


def slack(size: Floats) -> Floats:
    """More than float64 can lose in one step of the proof whose operands add up to ``size`` in magnitude."""
    return ROUNDING * size + UNDERFLOW


class Span(NamedTuple):
    low: Floats
    high: Floats

    @classmethod
    def between(cls, one: Floats, other: Floats) -> "Span":
        return cls(np.minimum(one, other), np.maximum(one, other))

    @classmethod
    def around(cls, middle: Floats, half: Floats) -> "Span":
        return cls(middle - half, middle + half)

    @property
    def middle(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def half(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def size(self) -> Floats:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def padded(self, by: Floats) -> "Span":
        return Span(self.low - by, self.high + by)

    def plus(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high).padded(slack(self.size + other.size))

    def minus(self, other: "Span") -> "Span":
        return self.plus(Span(-other.high, -other.low))

    def scaled(self, gain: Floats, offset: Floats) -> "Span":
        ends = Span.between(gain * self.low + offset, gain * self.high + offset)
        return ends.padded(slack(np.abs(gain) * self.size + np.abs(offset)))

    def times(self, other: "Span") -> "Span":
        corners = [ours * theirs for ours in self for theirs in other]
        ends = Span(np.min(corners, axis=0), np.max(corners, axis=0))
        return ends.padded(slack(ends.size))

    def hull(self, other: "Span") -> "Span":
        return Span(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def within(self, other: "Span") -> "Span":
        """The intersection. Where there is none, a point of ``other``."""
        return Span(*(np.minimum(np.maximum(end, other.low), other.high) for end in self))
