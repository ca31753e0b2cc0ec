"""The stages in which each channel of a window gives one result."""

import math
from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.rescale import Rescale
from qff.program.stages.stage import LARGEST_CODE, Operation, Result, WritesMemory, require

PRODUCT_SHIFT = 16
_HIGHEST_CODE = LARGEST_CODE - 1
_RECIPROCAL_BITS = 29


@dataclass(frozen=True, eq=False)
class Sum(Operation):
    """From codes to wide values: each channel's taps times their weights, rescaled."""

    weights: Ints  # (taps, channels), of 16 signed bits.
    rescale: Rescale

    def run(self, operand: Ints) -> Result:
        return Result(self.rescale.run(_weighted(operand, self.weights)))

    def bounds(self, operand: Ints) -> Ints:
        return self.rescale.bounds(_sum_bounds(operand * self.weights))


@dataclass(frozen=True, eq=False)
class Product(Operation):
    """From codes to wide values. The taps are each product's left factor, each one's right factor, then addends.

    A factor is ``(code >> shift) + offset``. A product adds ``left * right * multiplier >> PRODUCT_SHIFT`` to the
    total, which is one ``SMLAWB``, and an addend its code times its weight.
    """

    shifts: Ints  # For each factor, 0..15.
    offsets: Ints  # (factors, channels). Like the next two, of 16 signed bits.
    multipliers: Ints  # (products, channels)
    weights: Ints  # (addends, channels)
    rescale: Rescale

    def run(self, operand: Ints) -> Result:
        left, right, addends = self._split(operand)
        products = (left * right * self.multipliers >> PRODUCT_SHIFT).sum(axis=2)
        return Result(self.rescale.run(products + _weighted(addends, self.weights)))

    def bounds(self, operand: Ints) -> Ints:
        left, right, addends = self._split(operand)
        corners = require(require(left, LARGEST_CODE)[:, None] * require(right, LARGEST_CODE))
        products = corners.reshape(4, *left.shape[1:]) * self.multipliers >> PRODUCT_SHIFT
        return self.rescale.bounds(_sum_bounds(products) + _sum_bounds(addends * self.weights))

    def _split(self, operand: Ints) -> tuple[Ints, Ints, Ints]:
        count = len(self.shifts)
        factors = (operand[:, :, :count] >> self.shifts[:, None]) + self.offsets
        return factors[:, :, : count // 2], factors[:, :, count // 2 :], operand[:, :, count:]


@dataclass(frozen=True, eq=False)
class Maximum(Operation, WritesMemory):
    """From codes to codes: each channel's largest tap."""

    def run(self, operand: Ints) -> Result:
        return Result(operand.max(axis=2))

    def bounds(self, operand: Ints) -> Ints:
        return operand.max(axis=2)


@dataclass(frozen=True, eq=False)
class Normalise(Operation, WritesMemory):
    """From the codes of one tap to codes: about ``LARGEST_CODE * deviation / sqrt(sum(deviation**2) + floor**2)``.

    A deviation is a code less ``origin`` or, without one, less the rounded mean of the codes.
    """

    origin: int | None  # Within ±2**28.
    floor: int  # 1..2**28. It stands for epsilon.

    @property
    def square_shift(self) -> int:
        """Even, and enough for the sum of the squares, the floor's too, to stay under 2**30."""
        return math.ceil(math.log2(self.neurons + 1) / 2) * 2

    def run(self, operand: Ints) -> Result:
        codes, count = operand[:, :, 0], self.neurons
        origin = (codes.sum(axis=2, keepdims=True) + count // 2) // count if self.origin is None else self.origin
        deviations = np.concatenate([codes - origin, np.full((*codes.shape[:2], 1), self.floor)], axis=2)
        largest = np.abs(deviations).max(axis=2, keepdims=True)
        # Brings the largest to 15 bits. The 1 keeps a negative one from rounding down to -LARGEST_CODE.
        bits = np.frexp(largest + (largest >> 15) + 1)[1]
        scaled = deviations << np.maximum(15 - bits, 0) >> np.maximum(bits - 15, 0)
        total = (scaled**2 >> self.square_shift).sum(axis=2, keepdims=True)
        doublings = (30 - np.frexp(total)[1]) // 2  # Of the root, which then has 15 bits.
        root = np.sqrt(total << 2 * doublings).astype(np.int64)
        reciprocal = ((1 << _RECIPROCAL_BITS) - 1) // root
        shift = _RECIPROCAL_BITS - 15 + self.square_shift // 2 - doublings
        return Result(np.clip(((scaled[..., :-1] * reciprocal >> shift - 1) + 1) >> 1, -_HIGHEST_CODE, _HIGHEST_CODE))

    def bounds(self, operand: Ints) -> Ints:
        return np.array([-_HIGHEST_CODE, _HIGHEST_CODE])[:, None, None] + 0 * operand[:, :, 0]


def _weighted(codes: Ints, weights: Ints) -> Ints:
    return np.einsum("rptc,tc->rpc", codes, weights)


def _sum_bounds(terms: Ints) -> Ints:
    """From each tap's extreme terms to bounds on their sum, which hold for every partial sum too."""
    return np.array([terms.min(axis=0, initial=0), terms.max(axis=0, initial=0)]).sum(axis=2)
