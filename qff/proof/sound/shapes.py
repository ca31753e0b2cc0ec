"""What the proof needs to know about a float activation: its slopes, and how far it strays from a line."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from qff.arrays import Floats
from qff.network.activations import Activation
from qff.proof.sound.span import TINY, ZERO, Span, slack
from qff.proof.sound.unprovable import Unprovable

_FLAT_BEYOND = 30.0
_TANGENTS = 2049  # To choose from, on each piece.


class Shape:
    """An activation as pieces, each of them straight, convex or concave."""

    def __init__(self, activation: Activation) -> None:
        self.function = activation
        self.straight = bool(activation.ramp) or activation.name == "leaky_relu"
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

    def rounding_size(self, size: Floats) -> Floats:
        """What the rounding of ``f(z)`` is in proportion to, where that of ``z`` is in proportion to ``size``."""
        return self._steepest * size + self._offset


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
    return Shape(activation)
