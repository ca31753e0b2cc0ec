"""Gates and squares. With ``g`` the float gain and ``q`` what the multiplier is worth, each product adds

error' = q (left * right's error + left's error * the board's right) + (q - g) left * right + rounding
"""

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import operations
from qff.program import Scale, stages
from qff.program.stages.elementwise import PRODUCT_SHIFT
from qff.program.stages.stage import SMALL_INT
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.rounding import shift_rounding
from qff.proof.sound.rules.linear import SumRule
from qff.proof.sound.rules.rule import Operand, Rule
from qff.proof.sound.scales import Meaning
from qff.proof.sound.span import ZERO, Span, slack
from qff.proof.sound.unprovable import assume
from qff.proof.sound.wiring import ANOTHER_SHAPE


class ProductRule(Rule):
    stage_type = stages.Product
    board: operations.Product

    def __init__(self, exact: operations.Product, stage: stages.Product, codes: Meaning, result: Scale) -> None:
        shapes = stage.multipliers.shape, stage.offsets.shape, len(stage.shifts)
        assume(shapes == (exact.gains.shape, exact.offsets.shape, len(exact.offsets)), ANOTHER_SHAPE)
        self._exact, self.reads_as, self._addends = exact, codes, slice(len(stage.shifts), None)
        rest = stages.Sum(stage.weights, stage.rescale, windows=stage.windows)
        self._rest = SumRule(exact.rest, rest, codes.of_taps(self._addends), result)

        factors = codes.of_taps(slice(len(stage.shifts)))
        steps = factors.step * 2.0 ** stage.shifts[:, None]
        worth = self._rest.worth_of_total * stage.multipliers / 2**PRODUCT_SHIFT
        left_steps, right_steps = np.split(steps, 2)
        assert isinstance(self._rest.board, operations.Sum)
        offsets = steps * stage.offsets - factors.zero
        self.board = operations.Product(worth / (left_steps * right_steps), offsets, self._rest.board)

        size = np.abs(steps * stage.offsets) + factors.size + np.abs(exact.offsets)
        self._factor_errors = factor_rounding(stage.shifts).scaled(steps, offset_error(exact, self.board))
        self._factor_errors = self._factor_errors.padded(slack(size))
        rounding = product_rounding().scaled(len(worth) * self._rest.worth_of_total, ZERO)
        self._rounding = rounding.padded(slack(SMALL_INT * np.abs(worth).sum(axis=0)))

    def apply(self, operand: Operand) -> Paired:
        value, error = self._rest.apply(operand.of_taps(self._addends))
        gains = self._exact.gains, self.board.gains, gain_error(self._exact, self.board)
        for index, (exact, board, drift) in enumerate(zip(*map(operand.everywhere, gains), strict=True)):
            left, right = (self._factor(operand, tap) for tap in (index, index + len(self.board.gains)))
            if self._is_square(operand, index):
                product = left.value.square().or_span()
            else:
                product = left.value.product(right.value).or_span()
            value = value.plus(product.times(exact))
            error = error.plus(carried_error(left, right).times(board)).plus(product.times(drift))
        return Paired(value, error.shifted(Span(*map(operand.everywhere, self._rounding))))

    def _is_square(self, operand: Operand, left: int) -> bool:
        right, offsets = left + len(self.board.gains), self._exact.offsets
        same_cells = np.array_equal(operand.cells[:, left], operand.cells[:, right])
        return same_cells and np.array_equal(offsets[left], offsets[right])

    def _factor(self, operand: Operand, tap: int) -> Paired:
        (value, error), offset = operand.tap(tap), operand.everywhere(self._exact.offsets[tap])
        own_error = Span(*(operand.everywhere(end[tap]) for end in self._factor_errors))
        return Paired(value.shifted(Span(offset, offset)), error.shifted(own_error))


def carried_error(left: Paired, right: Paired) -> Forms:
    return right.error.times_any(left.value.span).plus(left.error.times_any(right.board))


def factor_rounding(shifts: Ints) -> Span:
    return shift_rounding(shifts[:, None])


def product_rounding() -> Span:
    return shift_rounding(np.array([PRODUCT_SHIFT]))


def offset_error(exact: operations.Product, board: operations.Product) -> Floats:
    return board.offsets - exact.offsets


def gain_error(exact: operations.Product, board: operations.Product) -> Floats:
    return board.gains - exact.gains
