"""The stages with which a board keeps a window. Their rows are the runs of one board, in order."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Ints
from qff.program.stages.stage import ReadsMemory, Result, Stage, WritesMemory
from qff.program.windows import Windows


@dataclass(frozen=True, eq=False)
class Delay(ReadsMemory, WritesMemory):
    """Keeps a line of the latest frames at ``target``, oldest first. It reads the new one from just after the line.

    In a ring, only the next stage reads the line, and averages all of it. A board may then keep running totals in its
    place, in some cells before it.
    """

    frames: int
    is_ring: bool = False

    @classmethod
    def at(cls, target: int, frame: int, frames: int, is_ring: bool = False) -> "Delay":
        newest = target + frames * frame + np.arange(frame)
        return cls(frames, is_ring, windows=Windows(newest.reshape(1, 1, -1)), target=target)

    @property
    def frame(self) -> int:
        return self.windows.addresses.size

    def stride(self, neurons: int) -> int:
        return self.frames * self.frame

    def run(self, operand: Ints) -> Result:
        """From a reset. The first frame stands in for those before it."""
        return Result(self.lines(operand, operand[:1].repeat(self.frames, axis=0)))

    def lines(self, operand: Ints, earlier: Ints) -> Ints:
        """After each run, given the line as it was before them."""
        frames = np.concatenate([earlier.reshape(self.frames, -1)[1:], operand.reshape(len(operand), -1)])
        return frames[np.arange(len(operand))[:, None] + np.arange(self.frames)].reshape(len(operand), 1, -1)

    def bounds(self, operand: Ints) -> Ints:
        return np.tile(operand[:, 0], self.frames)


@dataclass(frozen=True, eq=False)
class Hold(Stage):
    """A flag that a stage before it raises lasts for ``runs`` runs. All but the last of the first so many warm up."""

    runs: int

    def run(self, operand: Ints) -> Result:
        return Result(operand)

    def bounds(self, operand: Ints) -> Ints:
        return operand
