"""Establishes that no intermediate of a program leaves MicroPython's small integers, whatever the input."""

import numpy as np

from qff.arrays import Ints
from qff.errors import QffError
from qff.program import Program
from qff.stages import PROBABILITY_BITS, Curve, Dense, Rescale, Softmax

SMALL_INT = 1 << 30
WORD = 1 << 31
EXACT_IN_FLOAT32 = 1 << 24
LOGIT_LIMIT = 1 << 29

Bounds = tuple[Ints, Ints]


class OverflowRisk(QffError):
    """Some input could push an intermediate past 31 bits."""


def total_bounds(weights: Ints, lowest_code: int, highest_code: int) -> Bounds:
    """Bounds on each row's sum over all codes. The codes span 0, so these hold for every partial sum too."""
    positive, negative = np.maximum(weights, 0).sum(axis=1), np.minimum(weights, 0).sum(axis=1)
    return positive * lowest_code + negative * highest_code, positive * highest_code + negative * lowest_code


def check_overflow(program: Program) -> None:
    """Raise ``OverflowRisk`` unless every intermediate fits, for every code that any stage can be given."""
    codes = (-32768 >> program.inputs.narrow, 32767 >> program.inputs.narrow)
    for number, layer in enumerate(program.layers, 1):
        where = f"layer {number}"
        values = _rescaled(layer.dense.rescale, _summed(layer.dense, codes, where), where)
        if isinstance(curve := layer.activation, Curve):
            _require((values[0], curve.levels(values[1])), SMALL_INT, where)
            codes = (min(-curve.centre, 0), max(curve.top - curve.centre, 0))
            _require((np.array(codes), np.array(codes)), 1 << 15, where)
            values = (np.array(codes[:1]), np.array(codes[1:]))
        elif isinstance(layer.activation, Softmax):
            _require(values, LOGIT_LIMIT, where)
            values = (np.array([0]), np.array([1 << PROBABILITY_BITS]))
    if finish := program.finish:
        _require((finish.low, finish.high), SMALL_INT, "the outputs")
        low, high = _rescaled(finish.rescale, values, "the outputs")
        values = (np.clip(low, finish.low, finish.high), np.clip(high, finish.low, finish.high))
    if program.outputs.exponent is not None:
        _require(values, EXACT_IN_FLOAT32, "the outputs")


def _summed(dense: Dense, codes: tuple[int, int], where: str) -> Bounds:
    if dense.bits == 16:
        high_bytes, low_bytes = dense.byte_rows()
        _require(total_bounds(high_bytes, *codes), SMALL_INT, where)
        _require(total_bounds(low_bytes, *codes), WORD, where)  # The Python kernel sums these in blocks.
    low, high = total_bounds(dense.weights, *codes)
    return _require((low >> (dense.bits - 8), high >> (dense.bits - 8)), SMALL_INT, where)


def _rescaled(rescale: Rescale, totals: Bounds, where: str) -> Bounds:
    ends = [(total >> rescale.first_shift) * rescale.multiplier for total in totals]
    low, high = _require((np.minimum(*ends), np.maximum(*ends)), SMALL_INT, where)
    _require((rescale.bias, rescale.bias), SMALL_INT, where)
    low, high = _require((low + rescale.bias, high + rescale.bias), SMALL_INT, where)
    return low >> rescale.last_shift, high >> rescale.last_shift


def _require(bounds: Bounds, limit: int, where: str) -> Bounds:
    if bounds[0].min() < -limit or bounds[1].max() >= limit:
        raise OverflowRisk(f"some input could overflow the board's integers in {where}")
    return bounds
