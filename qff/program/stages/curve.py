"""Every activation but softmax."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats, Ints
from qff.program.stages.stage import LARGEST_CODE, Result, WritesMemory, require
from uqff.graph import OCTAVE_BITS
from uqff.layout import CLIPPED, TABLE_FRACTION_BITS

NO_TAIL = 31
OCTAVE = 1 << OCTAVE_BITS + TABLE_FRACTION_BITS  # The positions that each doubling of the value takes.


@dataclass(frozen=True, eq=False)
class Curve(WritesMemory):
    """From wide values to codes: every activation but softmax.

    A value below 0 becomes 0. A ``table``, if there is one, is then interpolated, with ``2**TABLE_FRACTION_BITS``
    values to a segment, and continues past its end with slope ``2**-tail_shift``. The resulting level is limited to
    ``top``, and the code is ``level - centre``. A limit that is not the activation's own raises ``CLIPPED``.

    With ``by_octaves``, the value's position in the table is its exponent and mantissa. Otherwise it is the value.
    """

    top: int = 65535
    centre: int = 32768  # Codes, -centre..top - centre, fit 16 signed bits.
    flag_below: bool = False
    flag_above: bool = True
    table: Ints | None = None  # Levels 0..top, one more than there are segments.
    tail_shift: int = NO_TAIL
    by_octaves: bool = False

    def levels(self, values: Ints) -> Ints:
        """The levels before ``top`` limits them."""
        return self.levels_at(octave_positions(np.maximum(values, 0)) if self.by_octaves else values)

    def levels_at(self, positions: Ints) -> Ints:
        positions = np.maximum(positions, 0)
        if self.table is None:
            return positions
        inside = np.minimum(positions, ((len(self.table) - 1) << TABLE_FRACTION_BITS) - 1)
        index, fraction = inside >> TABLE_FRACTION_BITS, inside & ((1 << TABLE_FRACTION_BITS) - 1)
        levels = np.diff(self.table).take(index) * fraction
        levels += 1 << (TABLE_FRACTION_BITS - 1)
        levels >>= TABLE_FRACTION_BITS
        levels += self.table.take(index)
        levels += (positions - inside) >> self.tail_shift
        return levels

    def run(self, operand: Ints) -> Result:
        levels, each_row = self.levels(operand), tuple(range(1, operand.ndim))
        clipped = np.zeros(len(operand), bool)
        if self.flag_below:
            clipped |= operand.min(axis=each_row) < 0
        if self.flag_above:
            clipped |= levels.max(axis=each_row) > self.top
        return Result(np.minimum(levels, self.top) - self.centre, CLIPPED * clipped)

    def bounds(self, operand: Ints) -> Ints:
        require(self.levels(operand))
        return require(np.array(self.code_range), LARGEST_CODE)[:, None, None] + 0 * operand

    @property
    def code_range(self) -> tuple[int, int]:
        if self.table is None or self.tail_shift < NO_TAIL:
            return -self.centre, self.top - self.centre
        return -self.centre, min(self.top, int(self.table.max())) - self.centre


def octave_positions(values: Ints) -> Ints:
    """Of values from 0. The first two octaves of positions have a segment for each value."""
    octave = np.frexp(values >> OCTAVE_BITS + 1)[1].astype(np.int64)
    return octave * OCTAVE + (values << TABLE_FRACTION_BITS >> octave)


def octave_values(positions: Ints) -> Floats:
    """The reverse, as real numbers."""
    octave = np.maximum(positions // OCTAVE - 1, 0)
    return (positions - octave * OCTAVE) * 2.0 ** (octave - TABLE_FRACTION_BITS)
