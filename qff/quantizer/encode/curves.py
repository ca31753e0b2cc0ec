"""Chooses the integer form of an activation. Those made of straight lines give each neuron its own step."""

import math

import numpy as np

from qff.arrays import Floats, Interval
from qff.errors import QffError
from qff.network.activations import LINEAR, Activation, Ramp
from qff.program import Scale
from qff.program.stages import Curve
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.decimals import preferred, round_down
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.encode.equalise import Readers, equalised
from qff.quantizer.encode.octaves import steep_curve
from qff.quantizer.encode.spanning import SPANNING
from qff.quantizer.encode.tables import SEGMENT, smooth_curve, tailed_table
from qff.quantizer.fit.rescale import least_step

MAX_SLOPE = 100
_SMALLEST_STEP = 1e-60
_FLOAT64_MARGIN = 2.0**-36  # A step any finer beside its zero would count the noise of the float network.


def encode_activation(
    activation: Activation, extent: Extent, reach: Interval, deviation: Floats, readers: Readers
) -> Encoding:
    """``reach`` bounds the value before the activation over every possible code. ``deviation`` is that after it."""
    if activation == LINEAR and readers.centred:
        return _centred(extent, reach, deviation, readers)
    if ramp := activation.ramp:
        if not ramp.gain:
            raise QffError(f"{activation.name} with a gain of 0 ignores its input; check the model")
        return _ramp(ramp, extent, reach, deviation, readers)
    if activation.name == "leaky_relu":
        return _leaky(activation, extent, reach, deviation, readers)
    if activation.is_steep:
        return steep_curve(activation, extent, reach, readers.top)
    return SPANNING.get(activation.name, smooth_curve)(activation, extent, reach, readers.top)


def _ramp(ramp: Ramp, extent: Extent, reach: Interval, deviation: Floats, readers: Readers) -> Encoding:
    """No table: the limits of the codes are the activation's own, or are flagged, or cannot be reached."""
    proven, (low, high), ends = (
        np.sort(ramp.gain * np.array(interval) + ramp.offset, axis=0)
        for interval in (extent.proven, extent.wanted, reach)
    )
    flag_below, own_top = math.isinf(ramp.low), bool(high.max() >= ramp.high)
    floor = np.minimum(low if flag_below else proven[0], ramp.high - np.maximum(high - low, 1e-6))
    zero = round_down(floor, np.maximum((high - floor) / 10, np.abs(floor) * 1e-6))
    if not flag_below:
        zero = np.where(floor - ramp.low > (high - floor) / 2, np.maximum(zero, ramp.low), ramp.low)
    least, top = np.maximum(least_step(Interval(*ends), zero), _FLOAT64_MARGIN * np.abs(zero)), readers.top
    while top > 1 and (least * top > ramp.high - zero).any():
        top >>= 1
    step = (ramp.high - zero) / top
    if not own_top:
        span = np.maximum(high - zero, (high - low) / 32)
        step = np.minimum(step, _steps(np.maximum(span / top, least), deviation, readers))
    curve = Curve(top, (top + 1) // 2, flag_below, flag_above=not own_top)
    return Encoding(curve, Scale(step / ramp.gain, (zero - ramp.offset) / ramp.gain), Scale(step, zero))


def _centred(extent: Extent, reach: Interval, deviation: Floats, readers: Readers) -> Encoding:
    """A product takes such codes whole. Any others would have to give up a bit, rounding down."""
    half = readers.top // 2
    step = _steps(np.maximum(np.abs(extent.wanted).max(axis=0) / half, 2 * least_step(reach, 0.0)), deviation, readers)
    scale = Scale(step, -half * step)
    return Encoding(Curve(2 * half, half, flag_below=True), scale, scale)


def _leaky(activation: Activation, extent: Extent, reach: Interval, deviation: Floats, readers: Readers) -> Encoding:
    """One table suits every neuron, because scaling the value scales the result. It goes twice as far below zero."""
    (slope,) = activation.parameters
    if abs(slope) > MAX_SLOPE:
        raise QffError(f"leaky_relu with a slope of {slope:g} is too steep; the limit is ±{MAX_SLOPE}")
    shift = max(1, 16 - readers.code_bits, math.ceil(math.log2(1 + 2 * abs(slope))))
    segments = max(1, int(2 * readers.top / (1 + 2 * abs(slope))) // (SEGMENT >> shift))
    table, unit, zero = tailed_table(activation, 1.0, shift, -segments, 0)
    low, high = extent.wanted
    least = least_step(reach, 0.0) * 2 ** (shift + 1)
    step = _steps(np.max([high / (readers.top + zero), low / unit.zero, least], axis=0), deviation, readers)
    curve = Curve(readers.top, (readers.top + 1) // 2, True, True, table, shift)
    return Encoding(curve, Scale(unit.step * step, unit.zero * step), Scale(step, zero * step))


def _steps(finest: Floats, deviation: Floats, readers: Readers) -> Floats:
    steps = equalised(np.maximum(finest, _SMALLEST_STEP), deviation, readers)
    return preferred(steps, in_an_octave=2 if readers.bits == 8 else 16)  # Only 16-bit weights notice the last bit.
