"""Gives each buffer its address. Two buffers share cells if no stage needs both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qff.arrays import Ints
from qff.program.stages import Repeat, Stage
from qff.program.stages.stage import ReadsMemory, WritesMemory, padded
from qff.program.windows import PADDING

_ALIGNMENT = 2  # Codes, so that kernels can load whole words.


@dataclass
class _Buffer:
    start: int  # Among addresses that nothing shares.
    size: int
    first: int | None = None  # The stages that use it.
    last: int = 0
    address: int = 0


def _pack(buffers: Sequence[_Buffer]) -> int:
    """Gives each in turn the lowest address that is free for its lifetime. Returns the cells that they take."""
    for index, buffer in enumerate(buffers):
        buffer.address = 0
        for other in sorted(buffers[:index], key=lambda each: each.address):
            meet = other.last >= (buffer.first or 0) and buffer.last >= (other.first or 0)
            if meet and other.address < buffer.address + buffer.size:
                buffer.address = max(buffer.address, other.address + other.size)
    return max(buffer.address + buffer.size for buffer in buffers)


class Buffers:
    """Stages are first written with addresses of their own for each buffer, and then packed."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []

    def new(self, codes: int, lasting: bool = False) -> int:
        """A ``lasting`` buffer keeps its codes from one step to the next."""
        start = self._buffers[-1].start + self._buffers[-1].size if self._buffers else 0
        lifetime = (0, 1 << 30) if lasting else (None, 0)
        self._buffers.append(_Buffer(start, padded(codes, _ALIGNMENT), *lifetime))
        return start

    def packed(self, stages: Sequence[Stage | Repeat]) -> tuple[Stage | Repeat, ...]:
        self._find_lifetimes(stages)
        used = sorted((each for each in self._buffers if each.first is not None), key=lambda each: each.first or 0)
        _pack(min(used, sorted(used, key=lambda each: -each.size), key=_pack))
        return tuple(map(self._moved, stages))

    def address(self, cells: Ints) -> Ints:
        """After packing."""
        moves = np.array([buffer.address - buffer.start for buffer in self._buffers])
        return np.where(cells == PADDING, PADDING, cells + moves[self._holding(cells)])

    def _holding(self, cells: Ints) -> Ints:
        return np.searchsorted([buffer.start for buffer in self._buffers], cells, side="right") - 1

    def _find_lifetimes(self, stages: Sequence[Stage | Repeat]) -> None:
        together = range(0)  # Stages that run in turns, so that each needs the others' buffers kept.
        for index, stage in enumerate(stages):
            if isinstance(stage, Repeat):
                together = range(index, index + stage.length + 1)
            cells = [stage.target] if isinstance(stage, WritesMemory) else []
            if isinstance(stage, ReadsMemory):
                cells += np.unique(stage.windows.addresses).tolist()
                if stage.windows.positions > 1 and not isinstance(stage, WritesMemory) and index not in together:
                    together = range(index, index + 2)  # With its curve, position by position.
            first, last = (together[0], together[-1]) if index in together else (index, index)
            for held in np.unique(self._holding(np.array([cell for cell in cells if cell != PADDING]))).tolist():
                buffer = self._buffers[held]
                buffer.first = first if buffer.first is None else buffer.first
                buffer.last = max(buffer.last, last)

    def _moved(self, stage: Stage | Repeat) -> Stage | Repeat:
        if isinstance(stage, ReadsMemory):
            stage = replace(stage, windows=replace(stage.windows, addresses=self.address(stage.windows.addresses)))
        if isinstance(stage, WritesMemory):
            stage = replace(stage, target=int(self.address(np.array(stage.target))))
        return stage
