"""Fits the piecewise-linear table of a smooth activation."""

import math

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.network.activations import Activation
from qff.program import Scale
from qff.program.stages import Curve
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.fit.rescale import least_step
from uqff.layout import S_CURVE_SEGMENTS, TABLE_FRACTION_BITS

SEGMENT = 1 << TABLE_FRACTION_BITS
MAX_SEGMENTS = S_CURVE_SEGMENTS  # Exactly this many, with no tail and no flags, is the kernels' fast path.
_FEW_SEGMENTS = 64
_CURVED_WITHIN = 24.0
_MAX_ZOOM_BITS = 24


def smooth_curve(activation: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    least = float(least_step(reach, 0.0).max())
    if activation.smooth and activation.smooth.saturation:
        shared = _saturating(activation, *activation.smooth.saturation, least, top)
    else:
        shared = _rectifying(activation, extent.wanted, least, top)
    zoom = _zoom(activation, shared, extent.proven, reach)
    before, after = shared.before, shared.after
    pivot = activation(np.zeros(1))
    return Encoding(
        shared.activation,
        Scale(before.step / zoom, before.zero / zoom),
        Scale(after.step / zoom, pivot + (after.zero - pivot) / zoom),
    )


def _saturating(activation: Activation, half: float, low: float, least: float, top: int) -> Encoding:
    # Values too large for the usual step take fewer segments, and at worst a wider domain.
    segments = int(np.clip(half / SEGMENT / max(least, 1e-30), 1, MAX_SEGMENTS // 2)) * 2
    step = max(2 * half / SEGMENT / segments, least)
    # Even, so that the middle is a level. 65,528 x 8,193 is 2**29 to 8 digits, which lets Finish reach 1 exactly.
    levels = top + 1 - max(2, (top + 1) >> 13)
    knots = np.linspace(-1, 1, segments + 1) * (segments // 2 * SEGMENT * step)
    table = np.rint((knot_values(activation, knots) - low) / (1 - low) * levels).clip(0, levels).astype(np.int64)
    table[0], table[-1] = 0, levels
    curve = Curve(top, (top + 1) // 2, flag_above=False, table=table)
    return Encoding(curve, _scale(step, knots[0]), _scale((1 - low) / levels, low))


def _rectifying(activation: Activation, wanted: Interval, least: float, top: int) -> Encoding:
    """Takes the finest power of two for a step that holds the values, so that layers often share a table."""
    domain = min(float(wanted[0].min()), 0.0), max(float(wanted[1].max()), 0.0)
    low, high = activation.interval(Interval(np.array(domain[:1]), np.array(domain[1:])))
    step = 2.0 ** math.ceil(math.log2(max(1.01 * float((high - low)[0]) / top, 4 * least, 2.0**-24)))
    while not (encoding := _rectifying_at(activation, domain, step, least, top)):
        step *= 2
    return encoding


def _rectifying_at(
    activation: Activation, domain: tuple[float, float], step: float, least: float, top: int
) -> Encoding | None:
    """The table spans the part of ``domain`` that is neither flat nor the line ``y = z``. Past a cut, it flags."""
    z = np.linspace(0, _CURVED_WITHIN, 97)
    flat = activation(np.array([-2 * _CURVED_WITHIN]))
    start = -z[np.abs(activation(-z) - flat) > step / 4].max(initial=0) - z[1]
    end = z[np.abs(activation(z) - z) > step / 4].max(initial=-z[1]) + z[1]
    cut_below, cut_above = bool(domain[0] > start), bool(domain[1] < end)
    for shift in range(int(min(20, math.log2(step / max(2 * least, 1e-30)))), 0, -1):
        width = step * SEGMENT / 2**shift
        first, last = math.floor(max(start, domain[0]) / width) - 1, math.ceil(min(end, domain[1]) / width) + cut_above
        # Segments as wide as the root of a level are straight to within a fraction of one.
        if last - first <= (MAX_SEGMENTS if width**2 >= step else _FEW_SEGMENTS):
            break
    table, before, zero = tailed_table(activation, step, shift, first, last)
    if len(table) > MAX_SEGMENTS + 1 or table.max() > top or (domain[1] - zero) / step > top:
        return None
    lift = top - table.max() if cut_above else 0  # The tail would be wrong there, so it must pass the top at once.
    curve = Curve(top, (top + 1) // 2, cut_below, True, table + lift, shift)
    return Encoding(curve, before, _scale(step, zero - lift * step))


def tailed_table(activation: Activation, step: float, shift: int, first: int, last: int) -> tuple[Ints, Scale, float]:
    """The levels of knots ``first`` to ``last``, counted from zero; the values' scale; and what level 0 stands for."""
    fine = step / 2**shift
    # The tail floors, so the knots sit about half a level early, which makes it round to nearest.
    knots = (np.arange(first, last + 1) * SEGMENT + 1 - (2**shift - 1) / 2) * fine
    levels = np.rint(knot_values(activation, knots) / step)
    levels[-1] = np.rint(activation(np.array([last * SEGMENT * fine]))[0] / step)
    return (levels - levels.min()).astype(np.int64), _scale(fine, knots[0]), float(levels.min() * step)


def knot_values(activation: Activation, knots: Floats) -> Floats:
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
    assert isinstance(shared.activation, Curve)
    zooms = 2.0 ** np.arange(_MAX_ZOOM_BITS)[:, None]
    z = np.linspace(*proven, 5)[:, None]
    pivot = activation(np.zeros(1))
    bend = np.abs(pivot + (activation(z * zooms) - pivot) / zooms - activation(z)).max(axis=0)
    error = bend + shared.after.step / 2 / zooms
    values = (z * zooms - shared.before.zero) / shared.before.step
    levels = shared.activation.levels(np.clip(values, 0, 1 << 30).astype(np.int64))
    fits = (values >= 0).all(axis=0) & (levels < shared.activation.top).all(axis=0)
    fits &= 2 * least_step(reach, 0.0) * zooms < shared.before.step
    # Only for a clear gain: every distinct scale takes room in the file.
    return zooms[np.where(fits & (error < error[0] / 2), error, np.inf).argmin(axis=0), 0]


def _scale(step: float, zero: float) -> Scale:
    return Scale(np.array([step]), np.array([zero]))
