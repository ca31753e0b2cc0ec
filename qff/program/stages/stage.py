"""What all stages share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qff.arrays import Ints
from qff.errors import QffError
from qff.program.windows import Windows

CODE_BITS = 16
LARGEST_CODE = 1 << CODE_BITS - 1  # In magnitude.
SMALL_INT = 1 << 30  # MicroPython allocates for an integer that is not from -SMALL_INT to SMALL_INT - 1.


class OverflowRisk(QffError):
    """Some input could push an intermediate past its bits."""


class Result(NamedTuple):
    integers: Any
    flags: Ints | int = 0  # For each row.


class Stage(ABC):
    """An operand is what the stage before left, (rows, positions, neurons), unless the stage has ``windows``."""

    @abstractmethod
    def run(self, operand: Ints) -> Result: ...

    @abstractmethod
    def bounds(self, operand: Ints) -> Ints:
        """From two rows, the least and the greatest operand, to those of the result. Raises ``OverflowRisk``."""


@dataclass(frozen=True, eq=False)
class ReadsMemory(Stage):
    """Its operand is codes, (rows, positions, taps, channels)."""

    windows: Windows = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class WritesMemory(Stage):
    """Its codes go to ``target``, one position after another."""

    target: int = field(default=0, kw_only=True)

    def stride(self, neurons: int) -> int:
        """The cells that a position takes. Kernels write four codes at a time."""
        return padded(neurons, 4)


class Operation(ReadsMemory):
    """The first stage of a layer."""

    bits = CODE_BITS  # Of any weights.

    @property
    def neurons(self) -> int:
        return self.windows.addresses.shape[2]


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def require(bounds: Ints, limit: int = SMALL_INT) -> Ints:
    if bounds.min() < -limit or bounds.max() >= limit:
        raise OverflowRisk("some input could overflow the board's integers")
    return bounds
