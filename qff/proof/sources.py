"""The board's linear stages in real numbers, with the error that each rounding adds.

Scales only name what an integer stands for. Every figure here comes from the integers, so a wrong scale or a wrong
weight makes a difference from the float network that the proof then bounds.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.program import Program, Scale
from qff.program.stages import Curve, Dense, Inputs, Rescale, Softmax
from qff.program.stages.softmax import PROBABILITY_BITS
from qff.program.units import Counts
from qff.proof.chain import dense_stage
from qff.proof.forms import Span, slack
from uqff.layout import EXP_INDEX_BITS

LARGEST_CODE = 1 << 15


class Line(NamedTuple):
    """``gain * x + offset``, plus something in ``noise``."""

    gain: Floats
    offset: Floats
    noise: Span


class RealLayer(NamedTuple):
    line: Line
    before: Scale
    after: Scale
    codes: Scale  # Of what the layer hands on.
    zero_size: Floats  # Of the parts that were added to make ``codes.zero``.


def usable(scale: Scale, neurons: int) -> Scale:
    """Any scale is sound, so long as it can be divided by."""
    step, zero = (np.broadcast_to(np.asarray(part, np.float64), neurons) for part in (scale.step, scale.zero))
    return Scale(
        np.where(np.isfinite(step) & (np.abs(step) > 1e-100), step, 1e-100), np.where(np.isfinite(zero), zero, 0)
    )


def units(counts: Counts | None, values: int) -> Counts:
    return counts or Counts(np.ones(values), np.zeros(values))


def input_rounding(inputs: Inputs) -> Span:
    """What a code stands for, less the float or count that it came from."""
    step = 2.0**inputs.exponent
    dropped = step * (2.0 ** np.maximum(inputs.narrow - inputs.boost, 0) - 1)
    if inputs.counts:
        return Span(1 - step - dropped, np.zeros_like(step))
    nearest_zero = np.abs(np.clip(0, inputs.low, inputs.high)).astype(np.float32)
    half = np.where(np.spacing(nearest_zero) >= step, 0, step / 2)  # Coarse floats are whole steps already.
    return Span(-half - dropped, half)


def float32_rounding(inputs: Inputs) -> Floats:
    """The most that a value in range can lose on its way into ``net.input``. Counts are given whole."""
    largest = np.maximum(-inputs.low, inputs.high).astype(np.float32)
    return np.spacing(largest).astype(np.float64) * (0 if inputs.counts else 0.5)


def code_scale(inputs: Inputs) -> Scale:
    """The float or count that each input code stands for."""
    step = 2.0 ** (inputs.exponent + inputs.narrow - inputs.boost)
    return Scale(step, inputs.offset * (1.0 if inputs.counts else 2.0**inputs.exponent))


def shift_rounding(shift: Ints) -> Span:
    """``(n >> shift) - n / 2**shift`` for a whole ``n``."""
    return Span(2.0**-shift - 1, np.zeros(np.shape(shift)))


def rescale_line(rescale: Rescale, shifted_before: int = 0) -> Line:
    """A rescale as a line, from whole sums that are first shifted right by ``shifted_before``."""
    first_shift, last = rescale.first_shift + shifted_before, 2.0**-rescale.last_shift
    first_noise = shift_rounding(first_shift).scaled(rescale.multiplier * last, np.zeros(1))
    noise = first_noise.plus(shift_rounding(rescale.last_shift))
    return Line(rescale.multiplier * last * 2.0**-first_shift, rescale.bias * last, noise)


def dense_line(dense: Dense, codes: Scale, zero_size: Floats, values: Scale) -> Line:
    """A dense stage from what its codes stand for to what its values stand for. ``gain`` has a row for each neuron."""
    line = rescale_line(dense.rescale, dense.bits - 8)
    weights = (values.step * line.gain)[:, None] * dense.weights / codes.step
    bias = values.step * line.offset + values.zero - weights @ codes.zero
    size = np.abs(weights) @ (LARGEST_CODE * np.abs(codes.step) + zero_size)
    size += np.abs(values.step * line.offset) + np.abs(values.zero)
    return Line(weights, bias, line.noise.scaled(values.step, np.zeros(1)).padded(slack(size)))


def real_layers(program: Program) -> Iterator[RealLayer]:
    unit, given = units(program.input_counts, len(program.inputs.low)), code_scale(program.inputs)
    codes = Scale(unit.gain * given.step, unit.physical(given.zero))
    zero_size = np.abs(unit.gain * given.zero) + np.abs(unit.offset)
    for layer in program.layers:
        neurons, stage = len(dense_stage(layer).weights), layer.activation
        before = after = usable(layer.scales.before, neurons)
        centre = np.zeros(neurons)
        if isinstance(stage, Curve):
            after = usable(layer.scales.after, neurons)
            centre = after.step * stage.centre
        elif isinstance(stage, Softmax):  # Its scales are its own: the ones that make its exponential the natural one.
            before = Scale(np.full(neurons, math.log(2) / 2 ** (EXP_INDEX_BITS + stage.fraction_bits)), centre)
            after = Scale(np.full(neurons, 2.0**-PROBABILITY_BITS), centre)
        line = dense_line(dense_stage(layer), codes, zero_size, before)
        codes, zero_size = Scale(after.step, after.zero + centre), np.abs(after.zero) + np.abs(centre)
        yield RealLayer(line, before, after, codes, zero_size)
