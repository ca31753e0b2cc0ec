"""Every activation but softmax."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.stage import LARGEST_CODE, Result, WritesMemory, require
from uqff.layout import CLIPPED, TABLE_FRACTION_BITS

NO_TAIL = 31


@dataclass(frozen=True, eq=False)
class Curve(WritesMemory):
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

    def run(self, operand: Ints) -> Result:
        levels, each_row = self.levels(operand), tuple(range(1, operand.ndim))
        below, above = operand.min(axis=each_row) < 0, levels.max(axis=each_row) > self.top
        return Result(
            np.minimum(levels, self.top) - self.centre, CLIPPED * (self.flag_below & below | self.flag_above & above)
        )

    def bounds(self, operand: Ints) -> Ints:
        require(self.levels(operand))
        return require(np.array(self.code_range), LARGEST_CODE)[:, None, None] + 0 * operand

    @property
    def code_range(self) -> tuple[int, int]:
        if self.table is None or self.tail_shift < NO_TAIL:
            return -self.centre, self.top - self.centre
        return -self.centre, min(self.top, int(self.table.max())) - self.centre
