"""LayerNorm and RMSNorm. Both turn a vector ``D``, the deviations and then one entry for epsilon, to unit length.

With ``U = D / |D|``, and ``E`` the error of ``D``, the board's unit vector is off by

    (E - U * (|D + E| - |D|)) / |D + E|

and ``|D + E| - |D|`` is ``E`` times some vector between the two unit ones.
"""

import math

import numpy as np

from qff.arrays import Floats
from qff.network import operations
from qff.program import Scale, stages
from qff.program.stages.stage import LARGEST_CODE, SMALL_INT
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.maps import OverWindows
from qff.proof.sound.rules.rule import Operand, Rule
from qff.proof.sound.scales import Meaning
from qff.proof.sound.span import ZERO, Span, slack
from qff.proof.sound.unprovable import assume
from qff.proof.sound.wiring import ANOTHER_SHAPE

_SCALED_BITS = 15  # Of the largest deviation, of the root and of its reciprocal.
_UNIT = Span(-np.ones(1), np.ones(1))


class NormaliseRule(Rule):
    stage_type = stages.Normalise

    def __init__(self, exact: operations.Normalise, stage: stages.Normalise, codes: Meaning, result: Scale) -> None:
        assume(exact.centred == (stage.origin is None) and len(codes.step) == 1, ANOTHER_SHAPE)
        in_range = 0 < stage.floor <= SMALL_INT // 4 and abs(stage.origin or 0) <= SMALL_INT // 4
        assume(exact.epsilon > 0 and in_range, "a normalisation could divide by zero or overflow")
        self._exact, self._stage, self._result, self._step = exact, stage, result, abs(float(codes.step[0, 0]))
        zero = codes.zero[:, :1] if stage.origin is None else np.full((1, 1), -stage.origin * self._step)
        self.reads_as = Meaning(np.full((1, 1), self._step), zero, np.maximum(codes.zero_size, np.abs(zero)))
        self._floor, self._share = stage.floor * self._step, division_rounding(stage)
        self.board = operations.Normalise(exact.centred, self._floor**2 / stage.neurons)

    def apply(self, operand: Operand) -> Paired:
        positions, _, count = operand.cells.shape
        vectors = _Vectors(positions, count + 1)
        value, error = self._deviations(operand)
        lost = scaling_rounding(vectors.largest(value.span.plus(error.span).size) / self._step) * self._step
        error = error.shifted(Span(-lost, 0 * lost))

        length = vectors.length(value)
        unit = value.product(_reciprocal(length)).within(_UNIT).or_span()
        moved = vectors.length_at_most(error.span.size)
        between = unit.span.padded(2 * moved / length.span.low + slack(np.ones(1))).within(_UNIT)
        longer = vectors.total(error.times_any(between)).within(Span(-moved, moved)).or_span()
        board_length = length.span.plus(longer.span)
        board_length = Span(np.maximum(board_length.low, self._step / 2), board_length.high)  # It has a whole code.
        inverse = Span(1 / board_length.high, 1 / board_length.low)
        error = error.minus(longer.times_any(unit.span)).tightened().times_any(inverse)
        error = error.within(_UNIT.minus(unit.span)).or_span()

        channels = np.flatnonzero(np.arange(positions * (count + 1)) % (count + 1) < count)
        return self._in_codes(Paired(unit.taken(channels), error.taken(channels)), operand)

    def _deviations(self, operand: Operand) -> Paired:
        """``D`` and ``E``, but for the shift that brings the largest to 15 bits."""
        (positions, _, count), (value, error) = operand.cells.shape, operand.tap(0)
        if self._exact.centred:
            total, share = _Vectors(positions, count).total, np.array([1 / count])
            value, error = (forms.minus(total(forms).times(share)) for forms in (value, error))
            error = error.shifted(mean_rounding().scaled(np.array([self._step]), ZERO))
        last = np.full((len(value.centre), 1), math.sqrt(count * self._exact.epsilon))
        exact = Span.around(last, slack(last))
        drift = Span.around(floor_error(self._floor, last), slack(last + self._floor))
        order = np.pad(np.arange(positions * count).reshape(positions, count), [(0, 0), (0, 1)], constant_values=-1)
        joined = Forms.joined([value, Forms.of(exact)]), Forms.joined([error, Forms.of(drift)])
        return Paired(*(forms.taken(order.ravel()).tightened() for forms in joined))

    def _in_codes(self, unit: Paired, operand: Operand) -> Paired:
        step, zero = operand.everywhere(self._result.step), operand.everywhere(self._result.zero)
        exact, board = np.array([math.sqrt(self._stage.neurons)]), step * LARGEST_CODE
        codes = code_rounding(self._share * LARGEST_CODE * np.minimum(unit.board.size, 1))
        own = Span(-codes, codes).scaled(step, zero).padded(slack(exact + np.abs(board)))
        return Paired(
            unit.value.times(exact), unit.error.times(board).plus(unit.value.times(board - exact)).shifted(own)
        )


class _Vectors:
    """Neurons that are one vector after another. Each result is repeated for every entry of its vector."""

    def __init__(self, count: int, entries: int) -> None:
        cells = np.arange(count * entries).reshape(count, entries, 1)
        self._sum = OverWindows(operations.Sum(np.ones((entries, 1)), ZERO), cells)
        self._entries, self._repeated = entries, np.arange(count).repeat(entries)

    def total(self, forms: Forms) -> Forms:
        return forms.mapped(self._sum).tightened().taken(self._repeated)

    def largest(self, sizes: Floats) -> Floats:
        return sizes.reshape(len(sizes), -1, self._entries).max(axis=2)[:, self._repeated]

    def _length(self, sizes: Floats) -> Floats:
        return np.sqrt(self._sum.apply(sizes**2))[:, self._repeated]

    def length_at_most(self, sizes: Floats) -> Floats:
        length = self._length(sizes)
        return length + slack(length)

    def length(self, forms: Forms) -> Forms:
        """The part along one direction is linear, and the part across it can only add."""
        direction = forms.span.middle / self._length(forms.span.middle)
        along = self.total(forms.times(direction))
        across = self.length_at_most(forms.minus(along.times(direction)).tightened().span.size)
        least, most = self._length(np.clip(0, *forms.span)), self.length_at_most(forms.span.size)
        added = Span(0 * most, np.hypot(along.span.low, across) - along.span.low).padded(slack(most + along.size))
        length = along.shifted(added).within(Span(least - slack(least), most)).or_span()
        assume((length.span.low > 0).all(), "a normalisation could divide by zero or overflow")
        return length


def _reciprocal(forms: Forms) -> Forms:
    """Of positive values. It lies between its chord and the tangent of the same slope."""
    low, high = forms.span
    rest = Span(2 / np.sqrt(low * high), 1 / low + 1 / high).padded(slack(1 / low))
    return forms.times(-1 / (low * high)).shifted(rest).within(Span(1 / high, 1 / low).padded(slack(1 / low))).or_span()


def mean_rounding() -> Span:
    """In codes."""
    return Span(np.array([-0.5]), np.array([0.5]))


def floor_error(board: float, exact: Floats) -> Floats:
    return board - exact


def scaling_rounding(largest: Floats) -> Floats:
    """The most codes that an entry loses where the largest is shifted down to 15 bits."""
    bits = np.frexp(largest * (1 + 2.0**-_SCALED_BITS) + 1 + slack(largest))[1]
    return 2.0 ** np.maximum(bits - _SCALED_BITS, 0) - 1


def division_rounding(stage: stages.Normalise) -> float:
    """The share by which cutting short the squares, the root and its reciprocal can change a result."""
    least = 2.0 ** (_SCALED_BITS - 1)  # Of the root and of its reciprocal.
    largest_entry = (least - 2) * stage.floor / (stage.floor + 1)  # Once scaled, it is at least this.
    squares = (stage.neurons + 1) * 2.0**stage.square_shift / largest_entry**2
    assume(squares < 1 / 2, "a normalisation has too many channels")
    return 1 / math.sqrt(1 - squares) * (1 + 1 / (least - 1)) - 1


def code_rounding(by_division: Floats) -> Floats:
    """In codes. A result is rounded, and one of 1 has no code."""
    return np.maximum(by_division + 0.5, 1)
