"""Chooses which boxes to halve, and when to stop."""

from collections.abc import Callable

import numpy as np

from qff.arrays import Floats, Ints
from qff.proof.heuristics.blame import blame, influences
from qff.proof.heuristics.multipliers import Ascent
from qff.proof.heuristics.sizes import Sizes
from qff.proof.heuristics.work import bounding_work
from qff.proof.sound.difference import BoxBounds, Difference
from qff.proof.sound.partition import Partition
from qff.proof.sound.span import TINY, Span

_TRIAL = 0.08  # Of the work, for each way to bound a box.
_GRACE = 1 / 16  # Of the work. Until twice this is spent, splitting need not pay.
_NEAR, _LEAST_GAIN = 0.1, 0.01  # Shares of a bound, at an effort of 1.
_MOST_LOOSENESS, _LEAST_WEIGHT = 1e6, 0.75  # Of an output whose bound is still far from the error found.
_FULL_SPLIT, _SHARE_SPLIT = 32, 1 / 16  # Boxes halved at once: enough to fill a batch, and few enough to choose well.
_WORTH_A_CALL = 1e7
_NO_AXIS = -1


class Splitter:
    """Refines one partition, and counts the work."""

    def __init__(self, difference: Difference, sizes: Sizes, certified: bool = False) -> None:
        self._difference, self._sizes, self._ascent = difference, sizes, Ascent() if certified else None
        self._influences = influences(difference.network) if sizes.splittable else []
        self._bounding_work = 0.0
        self.partition = Partition(difference, sizes.batch, self._axes, self._ascent)

    @property
    def work(self) -> float:
        return self._bounding_work + (self._ascent.work if self._ascent else 0)

    def narrow(self, found: Floats, until: float, grace: float, effort: float, report: Callable[[], None]) -> bool:
        """Split until that much work is spent, or twice the work gains nothing. True once the bounds are near."""
        partition = self.partition
        earlier_work, earlier = grace, partition.bound
        paying = np.ones(len(earlier), bool)
        while (far := partition.bound > found * (1 + _NEAR / effort)).any():
            if self.work > 2 * earlier_work:
                paying = (partition.bound < earlier * (1 - _LEAST_GAIN / effort)) | (earlier_work == grace)
                earlier_work, earlier = self.work, partition.bound
            looseness = far * paying * np.minimum(partition.bound / (found + TINY), _MOST_LOOSENESS)
            if not looseness.any() or self.work + self._work_of_a_split > until:
                return False
            weights = np.clip(looseness / looseness.max(), _LEAST_WEIGHT * (looseness > 0), 1)
            # A box is urgent as it comes near to setting the bound of an output.
            if not self._split((partition.bounds * (weights / np.maximum(partition.bound, TINY))).max(axis=1)):
                return False
            report()
        return True

    def rule_out_clipping(self, work: float) -> None:
        """Splits the boxes that may still clip."""
        until = self.work + work
        while (
            self.partition.may_clip.any() and self.work < until and self._split(self.partition.may_clip.astype(float))
        ):
            pass

    @property
    def _at_once(self) -> int:
        least, boxes = min(self._sizes.batch // 2, _FULL_SPLIT), len(self.partition.bounds)
        if self._ascent:
            least = min(least, int(_WORTH_A_CALL / self._sizes.certificate_work))
        return min(max(least, int(boxes * _SHARE_SPLIT), 1), boxes)

    @property
    def _work_of_a_split(self) -> float:
        ever_bounded = 2 * len(self.partition.bounds) - 1
        return 2 * self._at_once * self.work / ever_bounded

    def _split(self, urgency: Floats) -> bool:
        """Halve the most urgent boxes. False if the first of them is too small for that."""
        chosen, axes = np.argsort(-urgency, kind="stable")[: self._at_once], self.partition.axes
        if axes[chosen[0]] == _NO_AXIS:
            return False
        self.partition.halve(chosen[(axes[chosen] != _NO_AXIS) & (urgency[chosen] > 0)])
        return True

    def _axes(self, boxes: Span, bounds: BoxBounds) -> Ints:
        self._bounding_work += bounding_work(self._difference, bounds.turns, self._sizes.splittable)
        if not self._sizes.splittable:
            return np.full(len(boxes.low), _NO_AXIS)
        wide = boxes.high - boxes.low >= self._difference.start.steps
        axes = np.where(wide, blame(self._difference, bounds.turns, self._influences), -1).argmax(axis=1)
        return np.where(wide.any(axis=1), axes, _NO_AXIS)


def refine(
    difference: Difference, sizes: Sizes, found: Floats, work: float, effort: float, report: Callable[[float], None]
) -> list[Splitter]:
    """Cheap boxes suit some networks, and fewer certified ones suit others. A trial of each picks which goes on."""
    splitters = [Splitter(difference, sizes)]

    def narrow(splitter: Splitter, until: float) -> bool:
        return splitter.narrow(found, until, work * _GRACE, effort, lambda: report(min(spent() / work, 1.0)))

    def spent() -> float:
        return sum(splitter.work for splitter in splitters)

    chosen = plain = splitters[0]
    if not narrow(plain, work * _TRIAL):
        if sizes.certificate_work < work / 2:
            splitters.append(certified := Splitter(difference, sizes, certified=True))
            narrow(certified, work * _TRIAL)
            chosen = certified if (plain.partition.bound / certified.partition.bound).mean() > 1 else plain
        narrow(chosen, work - (spent() - chosen.work))
    return splitters
