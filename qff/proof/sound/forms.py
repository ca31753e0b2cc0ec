"""Affine forms for a batch of boxes, whose every operation allows for its own floating-point rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.proof.sound.span import ZERO, Span, slack
from qff.proof.sound.unprovable import assume

TOO_LARGE = "its values could grow too large to compute with"


class Name(NamedTuple):
    """Of a group of symbols. Wherever two forms use a name, it stands for the same unknown numbers."""

    order: int  # Of the values that the symbols were made for: 0 for the inputs, then one for each turn of a layer.
    of_error: bool


class NewSymbols(NamedTuple):
    """Symbols that each stand for the radius of one neuron."""

    name: Name
    neurons: Ints  # (symbol, box)
    radii: Floats  # (symbol, box)
    rest: Floats  # (box, neuron): the radii that stay intervals.

    def terms(self, neurons: Ints) -> Floats:
        return (self.neurons[..., None] == neurons) * self.radii[..., None]


class Doubt(NamedTuple):
    """A part of a radius that stands for some other ``forms`` times anything within ``±gain``.

    That is at most ``gain * abs(centre + sum(term * symbol))`` of those forms, plus ``gain`` times their own radius.
    The radius had to allow for ``gain`` times their whole span instead, which is ``excess`` more than the second part.
    """

    forms: "Forms"
    gain: Floats
    excess: Floats

    def times(self, size: Floats) -> "Doubt":
        return Doubt(self.forms, size * self.gain, size * self.excess)


class LinearMap(Protocol):
    """Acts along the last axis."""

    def apply(self, values: Floats) -> Floats: ...

    def apply_sizes(self, sizes: Floats) -> Floats:
        """The same, with the magnitudes of the weights."""

    def apply_new(self, symbols: NewSymbols) -> Floats:
        """To the terms of these symbols."""


@dataclass(frozen=True, eq=False)
class Forms:
    """Each value is ``centre + sum(term * symbol) ± radius`` for some symbols in -1..1, and lies in ``span``.

    Arrays are (box, neuron), and terms are (symbol, box, neuron).
    """

    centre: Floats
    terms: dict[Name, Floats]
    radius: Floats
    span: Span
    size: Floats  # At least abs(centre) + sum(abs(term)) + radius.
    # Both of these say more about the radius. To ignore them is sound too.
    doubts: tuple[Doubt, ...] = ()
    new: NewSymbols | None = None  # They may take its place.

    @classmethod
    def of(cls, span: Span) -> "Forms":
        return cls(span.middle, {}, span.half + slack(span.size), span, span.size + slack(span.size))

    @classmethod
    def joined(cls, parts: Sequence["Forms"]) -> "Forms":
        """Their neurons, side by side."""
        if len(parts) == 1:
            return parts[0]
        centre, radius, low, high, size = map(
            np.hstack, zip(*((part.centre, part.radius, *part.span, part.size) for part in parts), strict=True)
        )
        terms: dict[Name, Floats] = {}
        start = 0
        for part in parts:
            for name, own in part.terms.items():
                if name not in terms:
                    terms[name] = np.zeros((len(own), *centre.shape))
                terms[name][..., start : start + own.shape[2]] = own
            start += part.centre.shape[1]
        return cls(centre, terms, radius, Span(low, high), size)

    def named(self, name: Name, wanted: Flags, most: int) -> "Forms":
        """With symbols for the ``wanted`` radii, or for the ``most`` largest of them. The name must be unused."""
        boxes, neurons = self.radius.shape
        count = min(int(np.count_nonzero(wanted, axis=1).max()), most)
        if count == neurons:
            chosen = np.broadcast_to(np.arange(neurons)[:, None], (neurons, boxes))
        else:
            chosen = np.argsort(-self.radius * wanted, axis=1, kind="stable")[:, :count].T
        rest = self.radius.copy()
        rest[np.arange(boxes), chosen] = 0
        return replace(self, new=NewSymbols(name, chosen, self.radius[np.arange(boxes), chosen], rest))

    def taken(self, neurons: Ints) -> "Forms":
        terms, radius = {name: own.take(neurons, axis=2) for name, own in self.terms.items()}, self.radius
        if self.new:
            terms[self.new.name], radius = self.new.terms(neurons), self.new.rest
        centre, radius, low, high, size = (part[:, neurons] for part in (self.centre, radius, *self.span, self.size))
        return Forms(centre, terms, radius, Span(low, high), size)

    def mapped(self, linear: LinearMap, bias: Floats | float = 0.0) -> "Forms":
        terms, radius = {name: linear.apply(own) for name, own in self.terms.items()}, self.radius
        if self.new:
            terms[self.new.name], radius = linear.apply_new(self.new), self.new.rest
        size = linear.apply_sizes(self.size + self.span.size) + np.abs(bias)
        span = Span.around(linear.apply(self.span.middle) + bias, linear.apply_sizes(self.span.half) + slack(size))
        radius = linear.apply_sizes(radius) + slack(size)
        return Forms(linear.apply(self.centre) + bias, terms, radius, span, size + slack(size))

    def plus(self, other: "Forms") -> "Forms":
        common = {name: own + other.terms[name] for name, own in self.terms.items() if name in other.terms}
        size = self.size + other.size
        radius = self.radius + other.radius + slack(size)
        span = self.span.plus(other.span)
        terms, doubts = self.terms | other.terms | common, self.doubts + other.doubts
        return Forms(self.centre + other.centre, terms, radius, span, size + slack(size), doubts)

    def minus(self, other: "Forms") -> "Forms":
        return self.plus(other.times(-np.ones(1)))

    def shifted(self, by: Span) -> "Forms":
        """These values plus anything in ``by``."""
        size = self.size + by.size
        radius = self.radius + by.half + slack(size)
        return Forms(self.centre + by.middle, self.terms, radius, self.span.plus(by), size + slack(size), self.doubts)

    def times(self, gain: Floats) -> "Forms":
        size = np.abs(gain) * self.size
        radius = np.abs(gain) * self.radius + slack(size)
        terms = {name: gain * own for name, own in self.terms.items()}
        doubts = tuple(doubt.times(np.abs(gain)) for doubt in self.doubts)
        return Forms(gain * self.centre, terms, radius, self.span.scaled(gain, ZERO), size + slack(size), doubts)

    def times_any(self, gains: Span) -> "Forms":
        """These values times anything in ``gains``."""
        reach = gains.half * self.span.size + slack(gains.size * self.span.size)
        forms = self.times(gains.middle).shifted(Span(-reach, reach)).within(gains.times(self.span))
        earlier = (doubt.times(gains.size) for doubt in self.doubts)  # Their radius met the middle and the half.
        return replace(forms, doubts=(*earlier, Doubt(self, gains.half, gains.half * (self.span.size - self.radius))))

    def product(self, other: "Forms") -> "Forms":
        """With ``a`` and ``b`` the middles of the spans, ``x * y = b * x + a * y - a * b + (x - a) * (y - b)``."""
        ours, theirs = self.span, other.span
        rest = Span.around(-ours.middle * theirs.middle, ours.half * theirs.half + slack(ours.size * theirs.size))
        return self.times(theirs.middle).plus(other.times(ours.middle)).shifted(rest).within(ours.times(theirs))

    def square(self) -> "Forms":
        """As a product, but ``(x - a) ** 2`` is never negative, and nor is the result."""
        span, margin = self.span, slack(self.span.size**2)
        rest = Span(-(span.middle**2), span.half**2 - span.middle**2).padded(margin)
        image = Span(np.clip(0, *span) ** 2, span.size**2).padded(margin)
        return self.times(2 * span.middle).shifted(rest).within(image)

    def tightened(self) -> "Forms":
        """The same forms, with the span and size that their terms give."""
        reach = sum(np.abs(own).sum(axis=0) for own in self.terms.values()) + self.radius
        size = np.abs(self.centre) + reach
        assume(np.isfinite(size + self.span.size).all(), TOO_LARGE)
        span = Span.around(self.centre, reach + slack(size))
        return replace(self, span=span.within(self.span), size=size + slack(size))

    def within(self, span: Span) -> "Forms":
        return replace(self, span=self.span.within(span))

    def or_span(self) -> "Forms":
        """A neuron whose radius alone is as wide as its span gains nothing from its terms, and so drops them."""
        plain, kept = Forms.of(self.span), self.radius < self.span.half
        if kept.all():
            return self
        pairs = (self.centre, plain.centre), (self.radius, plain.radius), (self.size, plain.size)
        centre, radius, size = (np.where(kept, *pair) for pair in pairs)
        terms = {name: own * kept for name, own in self.terms.items()} if kept.any() else {}
        return Forms(centre, terms, radius, self.span, size)

    def without_symbols_before(self, order: int) -> "Forms":
        """Those become part of the radius."""
        kept = {name: own for name, own in self.terms.items() if name.order >= order}
        dropped = sum(np.abs(own).sum(axis=0) for name, own in self.terms.items() if name not in kept)
        return Forms(
            self.centre, kept, self.radius + dropped + slack(self.size), self.span, self.size + slack(self.size)
        )


class Paired(NamedTuple):
    """Some of the float network's values, and their errors: what the board's integers stand for, less the values."""

    value: Forms
    error: Forms

    @property
    def board(self) -> Span:
        return self.value.span.plus(self.error.span)
