"""Fits the piecewise-linear table of a smooth activation."""

import math
from typing import NamedTuple

import numpy as np

from qff.activations import Activation
from qff.arrays import Floats
from qff.program import Scale
from qff.quantizer.extents import Extent, Interval, image
from qff.quantizer.rescale import least_step
from qff.stages import Curve
from uqff.layout import TABLE_FRACTION_BITS

SEGMENT = 1 << TABLE_FRACTION_BITS
MAX_SEGMENTS = 512  # Exactly this many, with no tail and no flags, is the kernels' fast path.
_SATURATING = {"tanh": (6.0, -1.0), "sigmoid": (12.0, 0.0)}  # Half the domain, and the lower limit.
_CURVED_WITHIN = 24.0
_MAX_ZOOM_BITS = 24


class Encoding(NamedTuple):
    curve: Curve
    before: Scale
    after: Scale


def smooth_curve(activation: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    least = float(least_step(reach, 0.0).max())
    if activation.name in _SATURATING:
        shared = _saturating(activation, least, top)
    else:
        shared = _rectifying(activation, extent.wanted, least, top)
    zoom = _zoom(activation, shared, extent.proven, reach)
    _, before, after = shared
    pivot = activation(np.zeros(1))
    return Encoding(
        shared.curve,
        Scale(before.step / zoom, before.zero / zoom),
        Scale(after.step / zoom, pivot + (after.zero - pivot) / zoom),
    )


def _saturating(activation: Activation, least: float, top: int) -> Encoding:
    half, low = _SATURATING[activation.name]
    # Values too large for the usual step take fewer segments, and at worst a wider domain.
    segments = int(np.clip(half / SEGMENT / max(least, 1e-30), 1, MAX_SEGMENTS // 2)) * 2
    step = max(2 * half / SEGMENT / segments, least)
    # Even, so that the middle is a level. 65,528 x 8,193 is 2**29 to 8 digits, which lets Finish reach 1 exactly.
    levels = top + 1 - max(2, (top + 1) >> 13)
    knots = np.linspace(-1, 1, segments + 1) * (segments // 2 * SEGMENT * step)
    table = np.rint((_knot_values(activation, knots) - low) / (1 - low) * levels).clip(0, levels).astype(np.int64)
    table[0], table[-1] = 0, levels
    curve = Curve(top, (top + 1) // 2, flag_above=False, table=table)
    return Encoding(curve, _scale(step, knots[0]), _scale((1 - low) / levels, low))


def _rectifying(activation: Activation, wanted: Interval, least: float, top: int) -> Encoding:
    """The table spans the part that is neither flat nor the line ``y = z``, to within half a level."""
    lowest = min(float(wanted[0].min()), 0.0)
    flat = activation(np.array([-2 * _CURVED_WITHIN]))
    low, high = image(activation, (np.array([2 * lowest]), np.maximum(wanted[1].max(keepdims=True), 0)))
    # A power of two, so that layers often share a table.
    step = 2.0 ** math.ceil(math.log2(max(1.05 * float((high - low)[0]) / top, 4 * least, 2.0**-24)))
    z = np.linspace(0, _CURVED_WITHIN, 97)
    start = -z[np.abs(activation(-z) - flat) > step / 4].max(initial=0) - z[1]
    end = z[np.abs(activation(z) - z) > step / 4].max(initial=-z[1]) + z[1]
    cut_below, cut_above = 2 * lowest > start, end > low[0] + step * top
    start, end = max(start, 2 * lowest), min(end, low[0] + step * top)
    for shift in range(int(min(20, math.log2(step / max(2 * least, 1e-30)))), 0, -1):
        width = step * SEGMENT / 2**shift
        first, last = math.floor(start / width) - 1, math.ceil(end / width) + cut_above
        if last - first <= MAX_SEGMENTS and width**2 >= step:
            break
    return tailed_table(activation, step, shift, first, last, top, flag_below=bool(cut_below))


def tailed_table(
    activation: Activation, step: float, shift: int, first: int, last: int, top: int, flag_below: bool
) -> Encoding:
    """Knots ``first`` to ``last``, counted in segments from zero, and then the line ``y = z``."""
    fine = step / 2**shift
    # The tail floors, so the knots sit about half a level early, which makes it round to nearest.
    knots = (np.arange(first, last + 1) * SEGMENT + 1 - (2**shift - 1) / 2) * fine
    levels = np.rint(_knot_values(activation, knots) / step)
    levels[-1] = np.rint(activation(np.array([last * SEGMENT * fine]))[0] / step)
    table = (levels - levels.min()).astype(np.int64)
    if table[-1] > top:  # The codes end inside the table: the tail starts there, to raise the flag.
        table = table[: max(2, np.flatnonzero(table <= top)[-1] + 1)]
    curve = Curve(top, (top + 1) // 2, flag_below, True, np.minimum(table, top), shift)
    return Encoding(curve, _scale(fine, knots[0]), _scale(step, levels.min() * step))


def _knot_values(activation: Activation, knots: Floats) -> Floats:
    """A chord lies to one side of a curve. Moving each knot by two thirds of that gap leaves no mean error."""
    values = activation(knots)
    if activation.name == "leaky_relu":
        return values
    gaps = activation((knots[1:] + knots[:-1]) / 2) - (values[1:] + values[:-1]) / 2
    fitted = values + np.pad(gaps[1:] + gaps[:-1], 1) / 3
    if (np.diff(values) >= 0).all():
        return np.maximum.accumulate(np.clip(fitted, values[0], values[-1]))
    return fitted


def _zoom(activation: Activation, shared: Encoding, proven: Interval, reach: Interval) -> Floats:
    """Magnifies neurons that stay close to zero, where the curve is all but straight, so that they get more levels."""
    zooms = 2.0 ** np.arange(_MAX_ZOOM_BITS)[:, None]
    z = np.linspace(*proven, 5)[:, None]
    pivot = activation(np.zeros(1))
    bend = np.abs(pivot + (activation(z * zooms) - pivot) / zooms - activation(z)).max(axis=0)
    error = bend + shared.after.step / 2 / zooms
    values = (z * zooms - shared.before.zero) / shared.before.step
    levels = shared.curve.levels(np.clip(values, 0, 1 << 30).astype(np.int64))
    fits = (values >= 0).all(axis=0) & (levels < shared.curve.top).all(axis=0)
    fits &= 2 * least_step(reach, 0.0) * zooms < shared.before.step
    # Only for a clear gain: every distinct scale takes room in the file.
    return zooms[np.where(fits & (error < error[0] / 3), error, np.inf).argmin(axis=0), 0]


def _scale(step: float, zero: float) -> Scale:
    return Scale(np.array([step]), np.array([zero]))
