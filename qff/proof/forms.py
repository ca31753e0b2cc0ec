"""Affine forms for a batch of boxes, whose every operation allows for its own floating-point rounding."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints

Flags = NDArray[np.bool_]

LONGEST_SUM = 1 << 14
# A sum of LONGEST_SUM products errs by 2**-39 of their sizes. The other half is for the few operations around it.
ROUNDING = 2.0**-38
_UNDERFLOW = 1e-150


class Unprovable(Exception):
    """The program breaks an assumption of the proof, so there is no bound."""


def slack(size: Floats) -> Floats:
    """More than float64 can lose in one step of the proof whose operands add up to ``size`` in magnitude."""
    return ROUNDING * size + _UNDERFLOW


class Span(NamedTuple):
    low: Floats
    high: Floats

    @classmethod
    def between(cls, one: Floats, other: Floats) -> "Span":
        return cls(np.minimum(one, other), np.maximum(one, other))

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

    def within(self, other: "Span") -> "Span":
        """The intersection. Where there is none, a point of ``other``."""
        return Span(*(np.minimum(np.maximum(end, other.low), other.high) for end in self))


class Matrix:
    """Weights with one row for each input. Only small ones are worth the memory of copies."""

    def __init__(self, columns: Floats) -> None:
        small = columns.size <= 1 << 18
        self.columns = np.ascontiguousarray(columns) if small else columns
        self._sizes = np.abs(self.columns) if small else None

    @property
    def sizes(self) -> Floats:
        return np.abs(self.columns) if self._sizes is None else self._sizes


@dataclass(frozen=True, eq=False)
class Forms:
    """Each value is ``centre + sum(term * symbol) ± radius`` for some symbols in -1..1, and lies in ``span``.

    Arrays are (box, neuron), and terms are (symbol, box, neuron). A value and its error use the same ``shared``
    symbols. ``private`` ones are the error's alone.
    """

    centre: Floats
    shared: Floats
    private: Floats
    radius: Floats
    span: Span
    size: Floats  # At least abs(centre) + sum(abs(term)) + radius.

    @classmethod
    def of(cls, span: Span) -> "Forms":
        none = np.empty((0, *span.low.shape))
        return cls(span.middle, none, none, span.half + slack(span.size), span, span.size + slack(span.size))

    def promoted(self, wanted: Floats, limit: int) -> "Promotion":
        """Choose the radii that become symbols: all where ``wanted`` is positive, or its ``limit`` largest."""
        boxes, neurons = self.radius.shape
        count = min(int(np.count_nonzero(wanted, axis=1).max()), limit)
        if count == neurons:
            chosen = np.broadcast_to(np.arange(neurons)[:, None], (neurons, boxes))
        else:
            chosen = np.argsort(-wanted, axis=1, kind="stable")[:, :count].T
        rest = self.radius.copy()
        rest[np.arange(boxes), chosen] = 0
        return Promotion(chosen, self.radius[np.arange(boxes), chosen], rest)

    def mapped(
        self, matrix: Matrix, bias: Floats | float = 0.0, fresh: "Promotion | None" = None, private: bool = False
    ) -> "Forms":
        """``values @ matrix + bias``. The ``fresh`` symbols join the shared ones, or the private ones."""
        sizes = matrix.sizes
        size = (self.size + self.span.size) @ sizes + np.abs(bias)
        middle = self.span.middle @ matrix.columns + bias
        return Forms(
            self.centre @ matrix.columns + bias,
            _product(self.shared, matrix, None if private else fresh),
            _product(self.private, matrix, fresh if private else None),
            (fresh.rest if fresh else self.radius) @ sizes + slack(size),
            Span(middle, middle).padded(self.span.half @ sizes + slack(size)),
            size + slack(size),
        )

    def plus(self, other: "Forms") -> "Forms":
        """The sum with forms that have no private symbols, and at least these shared ones."""
        shared = other.shared.copy()
        shared[: len(self.shared)] += self.shared
        size = self.size + other.size
        radius = self.radius + other.radius + slack(size)
        span = self.span.plus(other.span)
        return Forms(self.centre + other.centre, shared, self.private, radius, span, size + slack(size))

    def shifted(self, by: Span) -> "Forms":
        """These values plus anything in ``by``."""
        size = self.size + by.size
        radius = self.radius + by.half + slack(size)
        return Forms(self.centre + by.middle, self.shared, self.private, radius, self.span.plus(by), size + slack(size))

    def times(self, gain: Floats) -> "Forms":
        size = np.abs(gain) * self.size
        radius = np.abs(gain) * self.radius + slack(size)
        span = self.span.scaled(gain, np.zeros(1))
        return Forms(gain * self.centre, gain * self.shared, gain * self.private, radius, span, size + slack(size))

    def tightened(self) -> "Forms":
        """The same forms, with the span and size that their terms give."""
        reach = np.abs(self.shared).sum(axis=0) + np.abs(self.private).sum(axis=0) + self.radius
        size = np.abs(self.centre) + reach
        if not np.isfinite(size + self.span.size).all():
            raise Unprovable
        span = Span(self.centre, self.centre).padded(reach + slack(size))
        return replace(self, span=span.within(self.span), size=size + slack(size))

    def within(self, span: Span) -> "Forms":
        return replace(self, span=self.span.within(span))


class Promotion(NamedTuple):
    neurons: Ints  # (symbol, box)
    radii: Floats  # (symbol, box)
    rest: Floats  # The radii that stay intervals.

    def of_neurons(self) -> Floats:
        radii = np.zeros_like(self.rest)
        radii[np.arange(len(radii)), self.neurons] = self.radii
        return radii


def _product(terms: Floats, matrix: Matrix, fresh: Promotion | None) -> Floats:
    (old, boxes, inputs), outputs = terms.shape, matrix.columns.shape[1]
    result = np.empty((old + (len(fresh.radii) if fresh else 0), boxes, outputs))
    np.matmul(terms.reshape(-1, inputs), matrix.columns, out=result[:old].reshape(-1, outputs))
    if fresh:
        np.multiply(matrix.columns[fresh.neurons], fresh.radii[..., None], out=result[old:])
    return result
