"""What the proof needs to know about a float activation: its slopes, and how far it strays from a line."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from qff.arrays import Floats, Interval
from qff.network.activations import Activation, wave_interval
from qff.proof.sound.span import TINY, ZERO, Span, slack
from qff.proof.sound.unprovable import Unprovable

_FLAT_BEYOND = 30.0
_TANGENTS = 2049  # To choose from, on each piece.


class Shape:
    """An activation as pieces, each of them straight, convex or concave."""

    def __init__(self, activation: Activation) -> None:
        self.function = activation
        self.straight = bool(activation.ramp) or activation.name in ("leaky_relu", "abs")
        self.derivative = activation.derivative
        if ramp := activation.ramp:
            joints = tuple(filter(math.isfinite, ramp.corners))
            self._offset = abs(ramp.offset) + sum(
                abs(limit) for limit in ramp[:2] if math.isfinite(limit) and ramp.offset
            )
        elif activation.smooth:
            joints = activation.smooth.joints
            self._offset = 0.0 if self.straight else 1.0
        else:
            raise Unprovable(f"a table cannot stand for {activation.name}")
        self.pieces = [_Piece(self.derivative, *ends) for ends in pairwise((-math.inf, *joints, math.inf))]
        self._steepest = max(1.0, *(np.abs(piece.slopes).max() for piece in self.pieces))

    def slopes(self, z: Span) -> Span:
        """Bounds on ``(f(a) - f(b)) / (a - b)`` for any two points of ``z``."""
        low, high = np.full(z.low.shape, np.inf), np.full(z.low.shape, -np.inf)
        for piece in self.pieces:
            met = (z.low <= piece.end) & (z.high >= piece.start)
            for slope in piece.slopes[:1] if self.straight else (self.derivative(piece.inside(end)) for end in z):
                low, high = np.where(met, np.minimum(low, slope), low), np.where(met, np.maximum(high, slope), high)
        return Span(low, high) if self.straight else Span(low, high).padded(slack(np.array(self._steepest)))

    def chord(self, z: Span) -> Floats:
        """The slope of a good line through the function over ``z``."""
        return (self.function(z.high) - self.function(z.low)) / np.maximum(z.high - z.low, TINY)

    def strays(self, z: Span, slope: Floats) -> Span:
        """Bounds on ``f(z) - slope * z``. A curved piece lies between its chord and any one of its tangents."""
        points = [z.low, *(np.clip(piece.end, *z) for piece in self.pieces[:-1]), z.high]
        values = [self.function(point) for point in points]
        gaps = [value - slope * point for value, point in zip(values, points, strict=True)]
        for piece, ends in zip(() if self.straight else self.pieces, pairwise(points), strict=False):
            touch = np.clip(np.interp(slope, piece.slopes, piece.places), *ends)
            gap, tilt = self.function(touch) - slope * touch, self.derivative(piece.inside(touch)) - slope
            gaps += [gap + tilt * (end - touch) for end in ends]
        size = self.rounding_size(z.size) + np.abs(slope) * z.size + np.abs(values[0])
        return Span(np.min(gaps, axis=0), np.max(gaps, axis=0)).padded(slack(size))

    def image(self, z: Span) -> Span:
        return self.strays(z, ZERO)

    def most_apart(self, z: Span, distance: Floats) -> Floats | None:
        """A bound on ``|f(a) - f(b)|`` for points of ``z`` this close together, where slopes give a poor one."""
        return None

    def rounding_size(self, size: Floats) -> Floats:
        """What the rounding of ``f(z)`` is in proportion to, where that of ``z`` is in proportion to ``size``."""
        return self._steepest * size + self._offset


class Wave(Shape):
    """Sine or cosine. Its slope is the same wave a quarter earlier, and its curvature is its own negative."""

    def __init__(self, activation: Activation, crest: float) -> None:
        self.function, self.straight, self._crest = activation, False, crest

    def slopes(self, z: Span) -> Span:
        return _wave(z, self._crest - math.pi / 2)

    def image(self, z: Span) -> Span:
        return _wave(z, self._crest)

    def strays(self, z: Span, slope: Floats) -> Span:
        image, gaps = self.image(z), Span.between(*(self.function(end) - slope * end for end in z))
        low, high = wave_bulge(z, image)
        bulging = Span(gaps.low + low, gaps.high + high).padded(slack(1 + (1 + np.abs(slope)) * z.size + high - low))
        return bulging.within(image.minus(z.scaled(slope, ZERO)))


def _wave(z: Span, crest: float) -> Span:
    return Span(*wave_interval(Interval(*z), crest)).padded(slack(z.size + 2 * math.pi))


def wave_bulge(z: Span, image: Span) -> Span:
    """How far a wave can lie from its chord."""
    return Span(np.minimum(image.low, 0) * z.half**2 / 2, np.maximum(image.high, 0) * z.half**2 / 2)


class Bow(Shape):
    """Monotonic, and convex or concave, over its domain, and flat outside. Its slope has no bound of its own."""

    def __init__(self, activation: Activation, domain: tuple[float, float]) -> None:
        self.function, self.straight, self._domain = activation, False, domain
        self._inner = math.nextafter(domain[0], math.inf), math.nextafter(domain[1], -math.inf)

    def _slope(self, z: Floats) -> Floats:
        return self.function.derivative(np.clip(z, *self._inner))

    def slopes(self, z: Span) -> Span:
        low, high = Span.between(*map(self._slope, z))
        leaves = (z.low <= self._domain[0]) | (z.high >= self._domain[1])
        slopes = Span(np.where(leaves, np.minimum(low, 0), low), np.where(leaves, np.maximum(high, 0), high))
        return slopes.padded(slack(slopes.size))

    def image(self, z: Span) -> Span:
        ends = Span.between(*map(self.function, z))
        return ends.padded(slack(ends.size))

    def strays(self, z: Span, slope: Floats) -> Span:
        """Inside the domain, it lies between its chord and its tangent in the middle."""
        inside = Span(*(np.clip(np.clip(end, *self._domain), *z) for end in z))
        gaps = [self.function(point) - slope * point for point in (*z, *inside)]
        gap, steepness = self.function(inside.middle) - slope * inside.middle, self._slope(inside.middle)
        gaps += [gap + (steepness - slope) * (end - inside.middle) for end in inside]
        image, tangent_size = self.image(z), np.abs(steepness) * inside.half
        strays = Span(np.min(gaps, axis=0), np.max(gaps, axis=0))
        return strays.padded(slack(image.size + np.abs(slope) * z.size + tangent_size))

    def most_apart(self, z: Span, distance: Floats) -> Floats | None:
        """A steep function moves most at the low end of its domain."""
        if not self.function.is_steep:
            return None
        start = np.maximum(z.low, self._domain[0])
        ends = self.image(Span(start, start + distance + slack(start + distance)))
        return ends.high - ends.low + slack(ends.size)


class _Piece:
    def __init__(self, derivative: Callable[[Floats], Floats], start: float, end: float) -> None:
        self.start, self.end = start, end
        # A kink has two slopes. Staying just inside the piece picks its own.
        self._inner = math.nextafter(start, end) + TINY, math.nextafter(end, start) - TINY
        first, last = np.clip([start, end], -_FLAT_BEYOND, _FLAT_BEYOND)
        places = self.inside(np.linspace(first, last, _TANGENTS))
        slopes = derivative(places)
        order = np.argsort(slopes, kind="stable")
        self.slopes, self.places = slopes[order], places[order]

    def inside(self, z: Floats) -> Floats:
        return np.clip(z, *self._inner)


@cache
def shape_of(activation: Activation) -> Shape:
    smooth = activation.smooth
    if smooth and smooth.crest is not None:
        return Wave(activation, smooth.crest)
    return Bow(activation, smooth.domain) if smooth and smooth.domain else Shape(activation)
