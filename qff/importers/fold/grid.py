"""How a flat list of values lies in positions and channels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from qff import limits
from qff.arrays import Ints

_MOST_SLOTS_FOR_A_VALUE = 1.5


class Grid(NamedTuple):
    """Each value's position and channel. A layer treats all the values of one channel alike."""

    position: Ints
    channel: Ints

    @classmethod
    def row(cls, count: int) -> "Grid":
        return cls(np.zeros(count, np.int64), np.arange(count))

    @classmethod
    def stacked(cls, channel: Ints) -> "Grid":
        """Each channel's values take the positions in turn."""
        order, counts = np.argsort(channel, kind="stable"), np.bincount(channel)
        position = np.empty_like(channel)
        position[order] = np.arange(len(channel)) - np.repeat(np.cumsum(counts) - counts, counts)
        return cls(position, channel)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.position.max()) + 1, int(self.channel.max()) + 1

    @property
    def is_wasteful(self) -> bool:
        positions, channels = self.shape
        return positions * channels > _MOST_SLOTS_FOR_A_VALUE * len(self.channel) or channels > limits.MAX_WIDTH

    def members(self) -> Ints:
        """The value in each slot. An empty slot repeats one of its channel."""
        members = np.tile(firsts(self.channel), (self.shape[0], 1))
        members[self.position, self.channel] = np.arange(len(self.channel))
        return members


def labels(keys: Iterable[Any]) -> Ints:
    """Numbers from 0, in the order of first appearance, that are equal wherever every one of ``keys`` is."""
    first, *others = keys
    label = np.unique(first, return_inverse=True)[1]
    for key in others:
        if label.max() + 1 < len(label) and (key != key[0]).any():
            label = np.unique(label * len(key) + np.unique(key, return_inverse=True)[1], return_inverse=True)[1]
    return np.argsort(np.argsort(firsts(label)))[label]


def firsts(label: Ints) -> Ints:
    """Where each label first appears."""
    return np.unique(label, return_index=True)[1]
