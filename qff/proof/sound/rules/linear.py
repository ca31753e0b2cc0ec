"""Dense layers, convolutions and sums. With ``W`` the float weights and ``Q`` what the integer ones are worth,

error' = Q error + (Q - W) value + (difference of the biases) + rounding
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import operations
from qff.program import Scale, stages
from qff.proof.sound import rounding
from qff.proof.sound.forms import Forms, LinearMap, Paired
from qff.proof.sound.maps import Matrix, OverWindows
from qff.proof.sound.rules.rule import Operand, Rule
from qff.proof.sound.scales import Meaning
from qff.proof.sound.span import ZERO, Span, slack
from qff.proof.sound.unprovable import assume
from qff.proof.sound.wiring import ANOTHER_SHAPE

Linear = operations.Dense | operations.Sum


class LinearRule(Rule):
    linear = True
    board: Linear

    def __init__(self, exact: Linear, stage: stages.Dense | stages.Sum, codes: Meaning, result: Scale) -> None:
        assume(exact.weights.shape == stage.weights.shape, ANOTHER_SHAPE)
        line = rounding.rescale_line(stage.rescale, stage.bits - 8 if isinstance(stage, stages.Dense) else 0)
        self.reads_as, self.worth_of_total = codes, result.step * line.gain
        if isinstance(stage, stages.Dense):
            weights = self.worth_of_total[:, None] * stage.weights / codes.step.ravel()
            at_zero, size = weights @ codes.zero.ravel(), np.abs(weights) @ codes.size.ravel()
        else:
            weights = self.worth_of_total * stage.weights / codes.step
            at_zero, size = (weights * codes.zero).sum(axis=0), (np.abs(weights) * codes.size).sum(axis=0)
        size += np.abs(result.step * line.offset) + np.abs(result.zero)
        self._exact = exact
        self.board = replace(exact, weights=weights, bias=result.step * line.offset + result.zero - at_zero)
        self._rounding = line.noise.scaled(result.step, ZERO).padded(slack(size))

    @cached_property
    def _drift(self) -> Linear:
        exact, board = self._exact, self.board
        return replace(exact, weights=weight_error(exact, board), bias=bias_error(exact, board))

    def maps(self, cells: Ints) -> list[LinearMap]:
        """``W``, ``Q`` and ``Q - W``."""
        return [OverWindows(operation, cells) for operation in (self._exact, self.board, self._drift)]

    def apply(self, operand: Operand) -> Paired:
        exact, board, drift = self.maps(operand.cells)
        error = operand.error.mapped(board).plus(operand.value.mapped(drift, operand.everywhere(self._drift.bias)))
        error = error.shifted(Span(*map(operand.everywhere, self._rounding)))
        if operand.misreading and operand.cells.size:
            each_cell = np.arange(operand.cells.size).reshape(operand.cells.shape)
            misread = Forms.of(Span(*(end.reshape(1, -1) for end in operand.misreading)))
            error = error.shifted(misread.mapped(OverWindows(self.board, each_cell)).span)
        return Paired(operand.value.mapped(exact, operand.everywhere(self._exact.bias)), error)


class SumRule(LinearRule):
    stage_type = stages.Sum


class DenseRule(LinearRule):
    stage_type = stages.Dense

    def maps(self, cells: Ints) -> list[LinearMap]:
        nothing_to_gather = len(cells) == 1 and np.array_equal(cells.ravel(), np.arange(cells.size))
        return self._matrices if nothing_to_gather else super().maps(cells)

    @cached_property
    def _matrices(self) -> list[LinearMap]:
        return [Matrix(np.asarray(each.weights.T, float)) for each in (self._exact, self.board, self._drift)]


def weight_error(exact: Linear, board: Linear) -> Floats:
    return board.weights - exact.weights


def bias_error(exact: Linear, board: Linear) -> Floats:
    return board.bias - exact.bias
