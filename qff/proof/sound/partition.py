"""Divides the ranges into boxes, each with its own bounds."""

from collections.abc import Callable

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.proof.sound.certificate import Proposer
from qff.proof.sound.difference import BoxBounds, Difference
from qff.proof.sound.span import Span


class Partition:
    """Every input inside the ranges lies in one of these boxes, so the largest of their bounds holds for all.

    Boxes are bounded ``batch`` at a time, and ``choose_axes`` then says along which input each would be halved.
    """

    def __init__(
        self,
        difference: Difference,
        batch: int,
        choose_axes: Callable[[Span, BoxBounds], Ints],
        proposer: Proposer | None,
    ) -> None:
        self._difference, self._batch, self._choose_axes, self._proposer = difference, batch, choose_axes, proposer
        self.boxes = Span(*(end[None].astype(float) for end in difference.start.ranges))
        self.bounds, self.may_clip, self.axes = self._bounded(self.boxes)

    @property
    def bound(self) -> Floats:
        return self.bounds.max(axis=0)

    def halve(self, chosen: Ints) -> None:
        low, high = (np.tile(end[chosen], (2, 1)) for end in self.boxes)
        lower, axes = np.arange(len(chosen)), self.axes[chosen]
        middle, whole = (low[lower, axes] + high[lower, axes]) / 2, self._difference.start.whole[axes]
        high[lower, axes] = np.where(whole, np.floor(middle), middle)
        low[lower + len(chosen), axes] = np.where(whole, np.floor(middle) + 1, middle)
        bounds, may_clip, axes = self._bounded(Span(low, high))

        # What was proven of a box holds for its halves.
        bounds = np.minimum(bounds, np.tile(self.bounds[chosen], (2, 1)))
        may_clip &= np.tile(self.may_clip[chosen], 2)
        olds, news = (*self.boxes, self.bounds, self.may_clip, self.axes), (low, high, bounds, may_clip, axes)
        low, high, self.bounds, self.may_clip, self.axes = (
            np.concatenate([np.delete(old, chosen, axis=0), new]) for old, new in zip(olds, news, strict=True)
        )
        self.boxes = Span(low, high)

    def _bounded(self, boxes: Span) -> tuple[Floats, Flags, Ints]:
        batches, parts = -(-len(boxes.low) // self._batch), []
        for batch in map(Span, np.array_split(boxes.low, batches), np.array_split(boxes.high, batches)):
            found = self._difference.over(batch, self._proposer)
            parts.append((found.bound, found.may_clip, self._choose_axes(batch, found)))
        bounds, may_clip, axes = map(np.concatenate, zip(*parts, strict=True))
        return bounds, may_clip, axes
