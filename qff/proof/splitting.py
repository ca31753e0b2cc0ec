"""Covers the ranges with boxes, and halves those with the worst bounds."""

import numpy as np

from qff.arrays import Floats, Ints
from qff.program.stages import Inputs
from qff.proof.difference import Difference
from qff.proof.forms import Flags, Span

_WORTH_A_CALL = 1e7


class Cover:
    """Every input inside the ranges lies in one of these boxes, so the largest of their bounds holds for all."""

    def __init__(self, difference: Difference, inputs: Inputs, certified: bool = False) -> None:
        self._difference, self._counts, self._certified = difference, inputs.counts, certified
        self._finest = 2.0**inputs.exponent
        self.work = 0.0
        self.boxes = Span(inputs.low[None].astype(float), inputs.high[None].astype(float))
        self.bounds, self.may_clip, self._axes = self._judge(self.boxes)

    @property
    def bound(self) -> Floats:
        return self.bounds.max(axis=0)

    @property
    def work_of_a_split(self) -> float:
        return 2 * self._count * self.work / (2 * len(self.bounds) - 1)

    @property
    def _count(self) -> int:
        """How many boxes to halve at once: enough to fill a batch, and few enough to choose well."""
        least = min(self._difference.batch // 2, 32)
        if self._certified:
            least = min(least, int(_WORTH_A_CALL / self._difference.certificate_work))
        return min(max(least, len(self.bounds) // 16, 1), len(self.bounds))

    def urgency(self, weights: Floats) -> Floats:
        """How near each box comes to setting the bound of an output, by that output's weight."""
        return (self.bounds * (weights / np.maximum(self.bound, 1e-300))).max(axis=1)

    def split(self, urgency: Floats) -> bool:
        """Halve the most urgent boxes. False if the first of them is too small for that."""
        chosen = np.argsort(-urgency, kind="stable")[: self._count]
        if self._axes[chosen[0]] < 0:
            return False
        chosen = chosen[(self._axes[chosen] >= 0) & (urgency[chosen] > 0)]
        low, high = (np.tile(end[chosen], (2, 1)) for end in self.boxes)
        lower, axes = np.arange(len(chosen)), self._axes[chosen]
        middle = (low[lower, axes] + high[lower, axes]) / 2
        high[lower, axes] = np.floor(middle) if self._counts else middle
        low[lower + len(chosen), axes] = np.floor(middle) + 1 if self._counts else middle
        bounds, may_clip, axes = self._judge(Span(low, high))

        # What was proven of a box holds for its halves.
        bounds = np.minimum(bounds, np.tile(self.bounds[chosen], (2, 1)))
        may_clip &= np.tile(self.may_clip[chosen], 2)
        olds, news = (*self.boxes, self.bounds, self.may_clip, self._axes), (low, high, bounds, may_clip, axes)
        low, high, self.bounds, self.may_clip, self._axes = (
            np.concatenate([np.delete(old, chosen, axis=0), new]) for old, new in zip(olds, news, strict=True)
        )
        self.boxes = Span(low, high)
        return True

    def _judge(self, boxes: Span) -> tuple[Floats, Flags, Ints]:
        """Each box's bounds, whether it may clip, and the input to halve next, or -1."""
        batches = -(-len(boxes.low) // self._difference.batch)
        parts = zip(*(np.array_split(end, batches) for end in boxes), strict=True)
        bounds, may_clip, blames, work = zip(
            *(self._difference.over(Span(*part), self._certified) for part in parts), strict=True
        )
        self.work += sum(work)
        wide = (boxes.high - boxes.low >= self._finest) & self._difference.splittable
        axes = np.where(wide, np.concatenate(blames), -1).argmax(axis=1)
        return np.concatenate(bounds), np.concatenate(may_clip), np.where(wide.any(axis=1), axes, -1)
