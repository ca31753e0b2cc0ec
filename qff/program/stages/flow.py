"""The stages that compute nothing: one copies codes, and one repeats other stages."""

from dataclasses import dataclass

from qff.arrays import Ints
from qff.program.stages.stage import ReadsMemory, Result, WritesMemory


@dataclass(frozen=True, eq=False)
class Move(ReadsMemory, WritesMemory):
    """Copies its windows to ``target``, with no gaps. Each turn of a ``Repeat`` moves both ends on by their steps."""

    source_step: int = 0
    target_step: int = 0

    def stride(self, neurons: int) -> int:
        return neurons

    def run(self, operand: Ints) -> Result:
        return Result(self.bounds(operand))

    def bounds(self, operand: Ints) -> Ints:
        return operand.reshape(*operand.shape[:2], operand.shape[2] * operand.shape[3])


@dataclass(frozen=True)
class Repeat:
    """Runs the next ``length`` stages ``turns`` times. None of them is another ``Repeat``."""

    turns: int
    length: int
