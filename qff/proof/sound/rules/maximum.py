"""Max pooling. It rounds nothing, but the two networks may pick different taps.

The result's error lies between the errors of those two taps, so it is that of some tap that can win, or between them.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from qff.arrays import Flags
from qff.network import operations
from qff.program import Scale, stages
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.rules.rule import Operand, Rule
from qff.proof.sound.scales import Meaning
from qff.proof.sound.span import Span, slack
from qff.proof.sound.unprovable import assume


class MaximumRule(Rule):
    stage_type = stages.Maximum

    def __init__(self, exact: operations.Maximum, stage: stages.Maximum, codes: Meaning, result: Scale) -> None:
        assume((result.step > 0).all(), "the largest code of a pooling does not stand for its largest value")
        zero_size = np.maximum(codes.zero_size, np.abs(result.zero))
        self.reads_as, self.board = Meaning(result.step, result.zero, zero_size), exact

    def apply(self, operand: Operand) -> Paired:
        taps = [operand.tap(index) for index in range(operand.cells.shape[1])]
        exact, board = _stacked([tap.value.span for tap in taps]), _stacked([tap.board for tap in taps])
        largest = Span(exact.low.max(axis=0), exact.high.max(axis=0))
        value = _among([tap.value for tap in taps], can_win(exact), at_least_their_mean=True).within(largest)
        error = _among([tap.error for tap in taps], can_win(exact) | can_win(board))
        return Paired(value.or_span(), error.or_span())


def can_win(taps: Span) -> Flags:
    """(tap, box, neuron)"""
    return taps.high >= taps.low.max(axis=0)


def _among(taps: Sequence[Forms], chosen: Flags, at_least_their_mean: bool = False) -> Forms:
    """Holds any of the chosen taps, and anything between them: their mean, plus how far one can be from that."""
    mean = reduce(Forms.plus, map(Forms.times, taps, chosen / chosen.sum(axis=0)))
    alone = chosen.sum(axis=0) == 1
    distance = _hull([tap.minus(mean).tightened().span for tap in taps], chosen)
    low = np.maximum(distance.low, -slack(mean.size)) if at_least_their_mean else distance.low
    between = mean.shifted(Span(np.where(alone, 0, low), np.where(alone, 0, distance.high)))
    return between.within(_hull([tap.span for tap in taps], chosen))


def _stacked(spans: Sequence[Span]) -> Span:
    return Span(*np.stack(spans, axis=1))


def _hull(spans: Sequence[Span], chosen: Flags) -> Span:
    low, high = _stacked(spans)
    return Span(low.min(axis=0, where=chosen, initial=np.inf), high.max(axis=0, where=chosen, initial=-np.inf))
