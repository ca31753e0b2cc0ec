"""Turns gains and offsets into the shifts, multipliers and biases of a ``Rescale``."""

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.program.stages import Rescale
from qff.program.stages.stage import SMALL_INT

MAX_SHIFT = 30
MAX_MULTIPLIER = 32767


def least_step(reach: Interval, zero: Floats | float, limit: int = SMALL_INT) -> Floats:
    """The finest step that keeps every reachable value within ``limit`` steps of ``zero``."""
    return np.maximum(np.abs(reach[0] - zero), np.abs(reach[1] - zero)) / (0.99 * limit)


def exact_rescale(multiplier: Floats, shift: Floats, offset: Floats, largest: Floats, dropped: int) -> Rescale:
    """``total * multiplier / 2**shift + offset`` to nearest, for totals that have lost ``dropped`` low bits."""
    multiplier = np.where(largest > 0, multiplier, 0)
    last = np.minimum(_room(largest * np.abs(multiplier) * 2.0**-shift + np.abs(offset), multiplier), shift)
    return _with_bias(shift - last, multiplier, offset, last, dropped)


def nearest_rescale(gain: Floats, offset: Floats, largest: float) -> Rescale:
    """About ``value * gain + offset``. Splits the product's 30 bits between value and multiplier as errs least."""
    firsts = np.arange(MAX_SHIFT + 1.0)[:, None]
    room = _room(1.001 * largest * np.abs(gain) + np.abs(offset), 0.0)
    last = np.clip(np.floor(np.log2(MAX_MULTIPLIER / np.maximum(np.abs(gain), 1e-30))) - firsts, 0, room)
    multiplier = np.clip(np.rint(gain * 2.0 ** (firsts + last)), -MAX_MULTIPLIER, MAX_MULTIPLIER)
    realised = multiplier * 2.0 ** -(firsts + last)
    error = largest * np.abs(realised - gain) + np.abs(gain) * (2.0**firsts - 1) / 2
    fits = (largest * np.abs(realised) + np.abs(offset) + 1) * 2.0**last + np.abs(multiplier) < SMALL_INT
    best = np.where(fits, error, np.inf).argmin(axis=0), np.arange(len(gain))
    return _with_bias(firsts[best[0], 0], multiplier[best], offset, last[best], 0)


def _room(largest: Floats, multiplier: Floats | float) -> Floats:
    """How many fraction bits a result this large leaves."""
    return np.clip(np.floor(np.log2((SMALL_INT - 2 * np.abs(multiplier)) / (largest + 1))), 0, MAX_SHIFT)


def _with_bias(first: Floats, multiplier: Floats, offset: Floats, last: Floats, dropped: int) -> Rescale:
    """Both shifts floor. The bias puts back what each loses on average."""
    bias = offset * 2.0**last + multiplier * (1 - 2.0 ** -(first + dropped)) / 2 + (2.0**last - 1) / 2
    bias = np.clip(np.floor(bias + 0.5), -2 * SMALL_INT, 2 * SMALL_INT)  # check_overflow refuses what is clipped.
    return Rescale(_ints(np.minimum(first, MAX_SHIFT)), _ints(multiplier), _ints(bias), _ints(last))


def _ints(values: Floats) -> Ints:
    return values.astype(np.int64)
