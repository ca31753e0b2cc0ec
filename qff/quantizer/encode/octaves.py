"""Fits the table of an activation that is steep at 0. Its segments grow with the value, so every decade is alike.

Scaling the value scales a power and shifts a logarithm, so one table suits every neuron, each with a step of its own.
"""

import numpy as np

from qff.arrays import Floats, Interval
from qff.network.activations import Activation
from qff.program import Scale
from qff.program.stages import Curve
from qff.program.stages.curve import octave_positions, octave_values
from qff.program.stages.stage import SMALL_INT
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.encode.tables import SEGMENT, knot_values
from qff.quantizer.fit.rescale import least_step

_STEPS_BELOW_A_FLOOR = (16, 4096)  # The fewest, so that one step is a small share of any value; and enough.
_FEWEST_VALUES = 1 << 20
_SMALLEST_STEP = 1e-28
_ROUNDING = 1e-9  # Of a floor that is 0, beside the largest value.


def steep_curve(activation: Activation, extent: Extent, reach: Interval, top: int) -> Encoding:
    assert activation.smooth and activation.smooth.power is not None
    power, high = activation.smooth.power, np.maximum(extent.wanted.high, extent.floor)
    least = np.maximum(least_step(reach, 0.0), _SMALLEST_STEP)
    if power > 0:  # Neurons that cannot move have no say.
        values = max((high / least)[high > 0].min(initial=SMALL_INT), _FEWEST_VALUES)
        origin, step = 0.0, np.maximum(high / values, least)
    else:
        fewest, enough = _STEPS_BELOW_A_FLOOR
        for_narrow_spans = _FEWEST_VALUES * (extent.floor / np.maximum(high - extent.floor, least)).min()
        origin = float(np.clip((extent.floor / least).min(), fewest, max(enough, for_narrow_spans)))
        step = np.maximum(extent.floor / origin, least)
    # A falling table has no way to flag its end, and the rest of it costs no levels.
    last = SMALL_INT if power < 0 else np.clip((high / step - origin).max(), 1, SMALL_INT)
    segments = int(octave_positions(np.array(int(last) - 1))) // SEGMENT + 1
    results = _results(activation, octave_values(np.arange(segments + 1) * SEGMENT) + origin)
    low, rise = results.min(), np.ptp(results) / top
    table = np.rint((results - low) / rise).astype(np.int64)
    flag_below = power <= 0 or bool((extent.floor < -_ROUNDING * high).any())
    curve = Curve(top, (top + 1) // 2, flag_below, power >= 0, table, 0, by_octaves=True)
    after = Scale(rise * step**power, low * step**power if power else low + np.log(step))
    return Encoding(curve, Scale(step, origin * step), after)


def _results(activation: Activation, knots: Floats) -> Floats:
    """Where each value has a knot of its own, nothing lies between two."""
    return np.where(np.diff(knots, append=np.inf) > 1.5, knot_values(activation, knots), activation(knots))
