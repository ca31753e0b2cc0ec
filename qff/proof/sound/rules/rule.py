"""What a rule is given, and what it must provide."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import operations
from qff.program import Scale, stages
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.scales import Meaning
from qff.proof.sound.span import Span


class Operand(NamedTuple):
    """The windows of some positions. Windows overlap, so each value is held once."""

    value: Forms
    error: Forms
    cells: Ints  # (positions, taps, channels): which of the values is there.
    misreading: Span | None  # For each cell. It adds to the error.

    def tap(self, index: int) -> Paired:
        """Its neurons are the positions in turn, each with its channels."""
        cells = self.cells[:, index].ravel()
        value, error = self.value.taken(cells), self.error.taken(cells)
        if self.misreading:
            error = error.shifted(Span(*(end[:, index].ravel() for end in self.misreading)))
        return Paired(value, error)

    def of_taps(self, taps: slice) -> "Operand":
        misreading = Span(*(end[:, taps] for end in self.misreading)) if self.misreading else None
        return Operand(self.value, self.error, self.cells[:, taps], misreading)

    def everywhere(self, of_neurons: Floats) -> Floats:
        """The same figures at each position."""
        return np.tile(of_neurons, len(self.cells))


class Rule(ABC):
    """A float operation and its stage."""

    stage_type: ClassVar[type[stages.Operation]]
    linear: ClassVar[bool] = False

    reads_as: Meaning  # What the rule takes the codes of each (tap, channel) to stand for. Any choice is sound.
    board: operations.Operation  # The stage in real numbers, without its rounding.

    @abstractmethod
    def __init__(self, exact: Any, stage: Any, codes: Meaning, result: Scale) -> None:
        """``codes`` is what each (tap, channel) stands for, and ``result`` what the stage's integers do."""

    @abstractmethod
    def apply(self, operand: Operand) -> Paired: ...
