"""Fits the table of an activation that never becomes flat or straight, over the span that its value can take."""

import math
from collections.abc import Callable

import numpy as np

from qff.arrays import Floats, Interval
from qff.network.activations import Activation
from qff.program import Scale
from qff.program.stages import Curve
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.encode.tables import MAX_SEGMENTS, SEGMENT, knot_values
from qff.quantizer.fit.rescale import least_step

_MOST_SEGMENTS = 4096
_MOST_BULGE = 8  # In 65,536ths of the results' span: a curve that lies further from its chords gets more segments.
_WORTH_NO_FLAGS = 2.5  # A table this many times as wide is the price of the kernels' fast path.
_NARROWEST = 1e-6  # Of a span, beside its distance from 0.
_SMALLEST_STEP = 1e-60


def _absolute(_: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    """The table is exact. Scaling the value scales the result, so each neuron has a step of its own."""
    proven, wanted = np.abs(extent.proven).max(axis=0), np.abs(extent.wanted).max(axis=0)
    half, is_silent = MAX_SEGMENTS // 2, bool((proven <= _WORTH_NO_FLAGS * wanted).all())
    least = np.maximum(2 * least_step(reach, 0.0), _SMALLEST_STEP)
    step = np.maximum((proven if is_silent else wanted) / (half * SEGMENT), least)
    rise = top // half
    curve = _curve(np.abs(np.arange(-half, half + 1)) * rise, not is_silent, not is_silent)
    return Encoding(curve, Scale(step, -half * SEGMENT * step), Scale(step * SEGMENT / rise, 0 * step))


def _exponential(activation: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    """Shifting the value scales the result, so each neuron has a zero of its own. Far down, every level is 0."""
    assert activation.smooth and activation.smooth.domain
    high = np.minimum(extent.wanted.high, activation.smooth.domain[1])
    flat = math.log(4 * top)
    width = float(np.clip((high - extent.wanted.low).max(), _NARROWEST, flat))
    least = 2 * float(least_step(reach, high).max())
    curve, before, after = _fitted(activation, -width, 0, least, top, (width < flat, True))[:3]
    scale = np.exp(high)
    return Encoding(
        curve, Scale(before.step + 0 * high, before.zero + high), Scale(after.step * scale, after.zero * scale)
    )


def _shared(activation: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    proven, wanted = (np.array([np.min(each), np.max(each)]) for each in (extent.proven, extent.wanted))
    assert activation.smooth
    crest = activation.smooth.crest
    # A wave has to go on to its next crest in order to flag its end.
    if crest is not None and activation(wanted[1]) < activation.interval(Interval(*wanted[:, None])).high[0]:
        wanted[1] += (crest - wanted[1]) % (2 * math.pi)
    is_silent = np.ptp(proven) <= _WORTH_NO_FLAGS * np.ptp(wanted)
    low, high = proven if is_silent else wanted
    low -= max(_NARROWEST * (1 + abs(low)) - (high - low), 0)
    return _fitted(activation, low, high, 2 * float(least_step(reach, low).max()), top, (not is_silent,) * 2)


def _fitted(
    activation: Activation, low: float, high: float, least: float, top: int, flags: tuple[bool, ...]
) -> Encoding:
    """If the upper end is to raise a flag, the activation must be highest there."""
    segments, most = MAX_SEGMENTS, int(np.clip((high - low) / SEGMENT / max(least, _SMALLEST_STEP), 1, _MOST_SEGMENTS))
    while segments < most and _bulge(activation, np.linspace(low, high, segments + 1)) > _MOST_BULGE:
        segments *= 2
    segments = min(segments, most)
    step = max((high - low) / SEGMENT / segments, least)
    knots = high - np.arange(segments, -1, -1) * SEGMENT * step
    results = knot_values(activation, knots)
    results = np.minimum(results, results[-1]) if flags[1] else results
    rise = max(np.ptp(results) / top, _SMALLEST_STEP)
    table = np.rint((results - results.min()) / rise)
    before, after = np.array([[step], [knots[0]]]), np.array([[rise], [results.min()]])
    return Encoding(_curve(table, *flags), Scale(*before), Scale(*after))


def _bulge(activation: Activation, knots: Floats) -> float:
    results = activation(knots)
    gaps = activation((knots[1:] + knots[:-1]) / 2) - (results[1:] + results[:-1]) / 2
    return float(np.abs(gaps).max() / max(np.ptp(results), _SMALLEST_STEP) * 65536)


def _curve(levels: Floats, flag_below: bool, flag_above: bool) -> Curve:
    """A tail that starts at the top passes it at once."""
    table, top = levels.astype(np.int64), max(int(levels.max()), 1)
    if flag_above:
        return Curve(top, (top + 1) // 2, flag_below, True, table, tail_shift=0)
    return Curve(top, (top + 1) // 2, flag_below, False, table)


SPANNING: dict[str, Callable[[Activation, Extent, Interval, int], Encoding]] = {
    "abs": _absolute,
    "exp": _exponential,
    **dict.fromkeys(("sin", "cos", "softsign"), _shared),
}
