"""The integer stages of a model, and their arithmetic on a batch of rows.

``device/uqff/python.py`` is the definition; each ``run`` here equals it bit for bit. A stage returns its values and,
where it can raise a flag, the status of each row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from uqff.layout import (
    CLIPPED,
    EXP_INDEX_BITS,
    NOT_FINITE,
    OUT_OF_RANGE,
    TABLE_FRACTION_BITS,
)

NO_TAIL = 31
PROBABILITY_BITS = 23
MAX_INPUT_STEPS = 1 << 28
EXP_TABLE: Ints = np.rint(2.0 ** (20 - np.linspace(0, 1, (1 << EXP_INDEX_BITS) + 1))).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Inputs:
    """From the user's values to codes: ``saturate16(steps << boost) >> narrow``.

    For floats, ``steps`` is ``x / 2**exponent`` rounded half away from zero, less ``offset``. Exponents lie in
    -100..90, and ``offset`` at least 2**16 inside ``MAX_INPUT_STEPS`` either way.
    For counts, ``steps`` is ``(x - offset) >> exponent``, with exponents in 0..13.
    Nothing from ``low`` to ``high`` may saturate.
    """

    counts: bool
    low: Floats  # Exact float32 values, or whole counts.
    high: Floats
    exponent: Ints
    offset: Ints
    boost: Ints  # 0..14: lets an input with few distinct values fill its codes.
    narrow: int = 0  # Bits given up so that a wide first layer cannot overflow.

    def run(self, rows: NDArray[Any]) -> tuple[Ints, Ints]:
        if self.counts:
            values = rows.astype(np.int64)
            finite: Any = True
            steps = (values - self.offset) >> self.exponent
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                values = rows.astype(np.float32).astype(np.float64)
            finite = np.isfinite(values).all(axis=1)
            values[~finite] = 0
            magnitude = np.minimum(np.floor(np.abs(values) * 2.0**-self.exponent + 0.5), MAX_INPUT_STEPS)
            steps = np.copysign(magnitude, values).astype(np.int64) - self.offset
        boosted = steps << self.boost
        codes = np.clip(boosted, -32768, 32767)
        status = OUT_OF_RANGE * ((values < self.low) | (values > self.high)).any(axis=1)
        status |= CLIPPED * (codes != boosted).any(axis=1)
        return codes >> self.narrow, np.where(finite, status, NOT_FINITE)


@dataclass(frozen=True, eq=False)
class Rescale:
    """``((total >> first_shift) * multiplier + bias) >> last_shift`` for each neuron. Rounding is part of ``bias``."""

    first_shift: Ints  # 0..30
    multiplier: Ints  # Signed, 16 bits.
    bias: Ints
    last_shift: Ints  # 0..30

    def run(self, totals: Ints) -> Ints:
        return ((totals >> self.first_shift) * self.multiplier + self.bias) >> self.last_shift


@dataclass(frozen=True, eq=False)
class Dense:
    """From codes to wide values. A 16-bit weight, -32768..32639, is ``256 * high + low`` in signed bytes."""

    weights: Ints  # One row for each neuron.
    bits: int
    rescale: Rescale

    def byte_rows(self) -> tuple[Ints, Ints]:
        """The high and the low bytes of 16-bit weights."""
        high = (self.weights + 128) >> 8
        return high, self.weights - (high << 8)

    def totals(self, codes: Ints) -> Ints:
        # float64 holds these sums exactly, and has BLAS. high + (low >> 8) equals the whole sum >> 8.
        sums = (codes.astype(np.float64) @ self.weights.T.astype(np.float64)).astype(np.int64)
        return sums >> (self.bits - 8)

    def run(self, codes: Ints) -> Ints:
        return self.rescale.run(self.totals(codes))


@dataclass(frozen=True, eq=False)
class Curve:
    """From wide values to codes: every activation but softmax.

    A value below 0 becomes 0. A ``table``, if there is one, is then interpolated, with ``2**TABLE_FRACTION_BITS``
    values to a segment, and continues past its end with slope ``2**-tail_shift``. The resulting level is limited to
    ``top``, and the code is ``level - centre``. A limit that is not the activation's own raises ``CLIPPED``.
    """

    top: int = 65535
    centre: int = 32768  # Codes, -centre..top - centre, fit 16 signed bits.
    flag_below: bool = False
    flag_above: bool = True
    table: Ints | None = None  # Levels 0..top, one more than there are segments.
    tail_shift: int = NO_TAIL

    def levels(self, values: Ints) -> Ints:
        """The levels before ``top`` limits them."""
        values = np.maximum(values, 0)
        if self.table is None:
            return values
        inside = np.minimum(values, ((len(self.table) - 1) << TABLE_FRACTION_BITS) - 1)
        index, fraction = inside >> TABLE_FRACTION_BITS, inside & ((1 << TABLE_FRACTION_BITS) - 1)
        rise = (np.diff(self.table)[index] * fraction + (1 << (TABLE_FRACTION_BITS - 1))) >> TABLE_FRACTION_BITS
        return self.table[index] + rise + ((values - inside) >> self.tail_shift)

    def run(self, values: Ints) -> tuple[Ints, Ints]:
        levels = self.levels(values)
        clipped = self.flag_below & (values.min(axis=1) < 0) | self.flag_above & (levels.max(axis=1) > self.top)
        return np.minimum(levels, self.top) - self.centre, CLIPPED * clipped


@dataclass(frozen=True, eq=False)
class Softmax:
    """From logits to probabilities in units of ``2**-PROBABILITY_BITS``, for up to 1,024 classes.

    A logit that is larger by ``2**(EXP_INDEX_BITS + fraction_bits)`` is twice as likely. Logits lie within ±2**29.
    """

    fraction_bits: int  # 0..11

    def run(self, logits: Ints) -> tuple[Ints, Ints]:
        below = logits.max(axis=1, keepdims=True) - logits
        segment, fraction = below >> self.fraction_bits, below & ((1 << self.fraction_bits) - 1)
        index, halvings = segment & ((1 << EXP_INDEX_BITS) - 1), np.minimum(segment >> EXP_INDEX_BITS, 30)
        powers = EXP_TABLE[index] - ((-np.diff(EXP_TABLE)[index] * fraction) >> self.fraction_bits)
        powers = ((powers >> halvings) + 1) >> 1
        total = powers.sum(axis=1, keepdims=True)
        excess = np.frexp(total)[1] - 20
        reciprocal = (1 << 39) // (total >> excess)
        return (powers * reciprocal) >> (39 - PROBABILITY_BITS + excess), np.zeros(len(logits), np.int64)


@dataclass(frozen=True, eq=False)
class Finish:
    """The model's own scaling and clipping of each output, where the last layer cannot absorb them. Never flags."""

    rescale: Rescale
    low: Ints  # Within ±(2**30 - 1).
    high: Ints

    def run(self, values: Ints) -> Ints:
        return np.clip(self.rescale.run(values), self.low, self.high)


@dataclass(frozen=True, eq=False)
class Outputs:
    """Counts as they are, or floats ``value * 2**exponent``: exact, because ``|value| < 2**24``."""

    exponent: Ints | None  # -126..103, or None for counts.

    def run(self, values: Ints) -> NDArray[Any]:
        if self.exponent is None:
            return values.astype(np.int32)
        return (values * 2.0**self.exponent).astype(np.float32)
