"""How far a ``Curve`` is from its float activation, and which of its values raise no flag."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.program import Scale
from qff.program.stages import Curve
from qff.program.stages.curve import NO_TAIL, OCTAVE, octave_positions, octave_values
from qff.program.stages.stage import SMALL_INT
from qff.proof.sound.forms import Paired
from qff.proof.sound.pairing import PairedLayer
from qff.proof.sound.rounding import shift_rounding
from qff.proof.sound.shapes import shape_of
from qff.proof.sound.span import Span, slack
from qff.proof.sound.unprovable import assume
from uqff.layout import TABLE_FRACTION_BITS

_LENGTHS = 4 ** np.arange(16)
_CELLS_AT_ONCE = 1 << 17


class Activated(NamedTuple):
    result: Paired  # For the rows that raise no flag.
    slopes: Span  # The error was multiplied by one of these.
    may_clip: Flags
    must_clip: Flags

    @classmethod
    def unchanged(cls, result: Paired) -> "Activated":
        ones, never = np.ones_like(result.value.centre), np.zeros(len(result.value.centre), bool)
        return cls(result, Span(ones, ones), never, never)


class CurveError:
    """Bounds ``after.real(level(v)) - f(before.real(v))`` on each straight segment of the curve."""

    def __init__(self, curve: Curve, layer: PairedLayer, positions: int) -> None:
        before, after = (Scale(*np.tile([each.step, each.zero], positions)) for each in layer.meanings[:2])
        table = np.zeros(1, np.int64) if curve.table is None else curve.table
        in_limits = table.min() >= 0 and table.max() <= curve.top and 0 <= curve.tail_shift <= NO_TAIL
        assume(in_limits, "an activation's table leaves its limits")
        self._curve, self.shape, self._before = curve, shape_of(layer.exact.activation), before
        self._end = max(((len(table) - 1) << TABLE_FRACTION_BITS) - 1, 0)  # Where the tail starts.
        self._tail_shift = 0 if curve.table is None else curve.tail_shift
        at_top = self._end + ((curve.top - int(curve.levels_at(np.array(self._end)))) << self._tail_shift)
        last = int(octave_positions(np.array(SMALL_INT))) if curve.by_octaves else SMALL_INT
        past_top = self._values(np.array(min(at_top + (1 << self._tail_shift), last + 1)))
        self._unflagged = (0 if curve.flag_below else -np.inf, np.ceil(past_top) - 1 if curve.flag_above else np.inf)
        self._levels = Span(np.array(table.min(), float), np.array(curve.top, float)).scaled(after.step, after.zero)

        # Outer segments grow from short ones, so that a slight overshoot of a limit costs only a slight error.
        joints = np.arange(len(table) - 1) << TABLE_FRACTION_BITS
        tail = self._end + (_LENGTHS << self._tail_shift)
        knots = np.concatenate([-_LENGTHS, joints, [self._end, at_top], tail, at_top + _LENGTHS])
        octaves = np.arange(0, last, OCTAVE) if curve.by_octaves else knots
        self._positions = np.unique(np.minimum(np.append(knots, octaves), last))
        self._knots = self._values(self._positions)

        scales = np.stack([before.step, before.zero, after.step, after.zero], axis=1)
        distinct, self._kind = np.unique(scales, axis=0, return_inverse=True)
        chunks = np.array_split(distinct, min(len(distinct), 1 + len(distinct) * len(self._knots) // _CELLS_AT_ONCE))
        low, high = np.concatenate([self._segments(table, chunk) for chunk in chunks], axis=1)
        self._least, self._most = _runs(np.minimum, low), _runs(np.maximum, high)

    def _values(self, positions: Ints) -> Floats:
        """Between two knots, a value's position is a straight line, rounded down."""
        if not self._curve.by_octaves:
            return positions.astype(np.float64)
        return np.where(positions > 0, octave_values(positions), positions)

    def activated(self, before: Paired) -> Activated:
        reached = self._integers(before.board)
        allowed = Span(np.maximum(reached.low, self._unflagged[0]), np.minimum(reached.high, self._unflagged[1]))
        may_clip = np.logical_or.reduce((reached.low < allowed.low) | (reached.high > allowed.high), axis=1)
        must_clip = np.logical_or.reduce(allowed.low > allowed.high, axis=1)

        # From here on, only the rows that raise no flag count.
        (value, error), shape, board = before, self.shape, allowed.scaled(self._before.step, self._before.zero)
        exact = value.span.within(board.minus(error.span))
        slopes, chord = shape.slopes(exact.hull(board)), shape.chord(exact)
        value = value.times(chord).shifted(shape.strays(exact, chord)).within(shape.image(exact))
        carried = error.times_any(slopes)
        if (most := shape.most_apart(exact.hull(board), error.span.size)) is not None:
            carried = carried.within(Span(-most, most)).or_span()
        error = carried.shifted(self.over(allowed)).within(self._levels.minus(value.span))
        return Activated(Paired(value, error), slopes, may_clip, must_clip)

    def _integers(self, values: Span) -> Span:
        """The whole values that real ones can stand for. Low passes high where there are none."""
        step, zero = self._before.step, self._before.zero
        ends = Span.between((values.low - zero) / step, (values.high - zero) / step)
        ends = ends.padded(slack((values.size + np.abs(zero)) / np.abs(step)))
        return Span(np.maximum(np.ceil(ends.low), -SMALL_INT), np.minimum(np.floor(ends.high), SMALL_INT))

    def over(self, integers: Span) -> Span:
        """Bounds on the error for these whole values."""
        inner = self._knots[1:-1]
        first = np.searchsorted(inner, integers.low, side="right")
        last = np.maximum(np.searchsorted(inner, integers.high, side="left"), first)
        doublings = np.frexp(last - first + 1)[1] - 1  # Two runs of this length cover the segments.
        head, rest = (doublings, self._kind, first), (doublings, self._kind, last + 1 - (1 << doublings))
        return Span(np.minimum(self._least[head], self._least[rest]), np.maximum(self._most[head], self._most[rest]))

    def _segments(self, table: Ints, scales: Floats) -> Span:
        step, zero, rise, base = scales.T[..., None]
        starts, (first, last) = self._positions[:-1], (self._knots[:-1], self._knots[1:])
        levels = np.minimum(self._curve.levels_at(self._positions), self._curve.top)
        flat, in_table = levels[:-1] == levels[1:], starts < self._end
        table_slopes = np.diff(table, append=0)[np.clip(starts >> TABLE_FRACTION_BITS, 0, len(table) - 1)]
        slopes = np.where(flat, 0, np.where(in_table, table_slopes / 2**TABLE_FRACTION_BITS, 2.0**-self._tail_shift))
        pairs = zip(interpolation_rounding(), shift_rounding(np.array(self._tail_shift)), strict=True)
        rounding = Span(*(np.where(flat, 0, np.where(in_table, inside, beyond)) for inside, beyond in pairs))
        pace = np.diff(self._positions) / (last - first)  # Positions for each value.
        lost = Span.between(0 * slopes, slopes * position_rounding(pace))
        rounding = Span(rounding.low + lost.low, rounding.high + lost.high)

        # In real units the segment is the line `slope * z + intercept`, and the activation strays from that.
        slope = slopes * pace * rise / step
        z = Span(first, last).scaled(step, zero)
        intercept = rise * levels[:-1] + base - slope * (step * first + zero)
        size = np.abs(rise) * levels[:-1] + np.abs(base) + np.abs(slope) * (z.size + 2 * np.abs(zero))
        return rounding.scaled(rise, intercept).padded(slack(size)).minus(self.shape.strays(z, slope))


def interpolation_rounding() -> tuple[float, float]:
    """A table's level, less the exact point between its two entries."""
    return -0.5, 0.5


def position_rounding(pace: Floats) -> Floats:
    """Where several values share a position, that lies up to this far from the straight line."""
    return np.minimum(pace - 1, 0)


def _runs(extreme: np.ufunc, values: Floats) -> Floats:
    """``[k, row, i]`` is the extreme of ``2**k`` values from ``i`` on, wherever the row has that many left."""
    runs = [values]
    for power in range(values.shape[1].bit_length() - 1):
        runs.append(extreme(runs[-1], np.roll(runs[-1], -(1 << power), axis=1)))
    return np.stack(runs)
