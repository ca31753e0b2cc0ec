"""The board's shifts and conversions in real numbers, with the error that each one adds."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.program.stages import Inputs, Rescale
from qff.proof.sound.span import ZERO, Span


class Line(NamedTuple):
    """``gain * x + offset``, plus something in ``noise``."""

    gain: Floats
    offset: Floats
    noise: Span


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


def shift_rounding(shift: Ints) -> Span:
    """``(n >> shift) - n / 2**shift`` for a whole ``n``."""
    return Span(2.0**-shift - 1, np.zeros(np.shape(shift)))


def rescale_line(rescale: Rescale, shifted_before: int = 0) -> Line:
    """A rescale as a line, from whole sums that are first shifted right by ``shifted_before``."""
    first_shift, last = rescale.first_shift + shifted_before, 2.0**-rescale.last_shift
    first_noise = shift_rounding(first_shift).scaled(rescale.multiplier * last, ZERO)
    noise = first_noise.plus(shift_rounding(rescale.last_shift))
    return Line(rescale.multiplier * last * 2.0**-first_shift, rescale.bias * last, noise)
