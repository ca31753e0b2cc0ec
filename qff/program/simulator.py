"""Computes what a board answers, bit for bit, for many rows at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Ints
from qff.program.stages import Curve, Operation, Outputs, Softmax
from qff.program.walk import Visit, walk
from uqff.layout import CLIPPED, DISTURBED, NOT_FINITE

if TYPE_CHECKING:
    from qff.program import Program

_CODES_IN_A_BATCH = 1 << 16  # In the widest operand. Keeps the temporaries in cache.


class Answers(NamedTuple):
    outputs: NDArray[Any]  # float32, or int32 for counts.
    status: Ints

    def in_lines(self) -> "Answers":
        """One sequence after another."""
        return Answers(self.outputs.reshape(self.status.size, -1), self.status.ravel())


class LayerIntegers(NamedTuple):
    """(rows, positions * neurons)"""

    before: Ints
    after: Ints


class _Step:
    """One run of a batch of boards."""

    def __init__(self, program: "Program", inputs: NDArray[Any], state: Ints) -> None:
        self._memory, self._state = program.memory(state), program.state.cells
        self._flags: list[Any] = []
        self.results = walk(program.stages, inputs, self._memory, self._rule)

    def _rule(self, visit: Visit, operand: Ints) -> Ints:
        integers, flags = visit.stage.run(operand)
        self._flags.append(flags)
        return integers

    def answers(self) -> Answers:
        outputs = np.hstack([result[:, 0] for visit, result in self.results if isinstance(visit.stage, Outputs)])
        status = of_inputs = self._flags[0]
        for flags in self._flags[1:]:
            status = status | flags
        if outputs.dtype == np.float32:
            outputs[of_inputs == NOT_FINITE] = np.nan
        return Answers(outputs, np.where(of_inputs == NOT_FINITE, NOT_FINITE, status))

    @property
    def next_state(self) -> Ints:
        return self._memory[:, self._state]


def _step(program: "Program", rows: NDArray[Any]) -> _Step:
    inputs = len(program.inputs.low)
    return _Step(program, rows[:, :inputs], program.state.scale.nearest_codes(rows[:, inputs:]))


def answers(program: "Program", rows: NDArray[Any]) -> Answers:
    operations = [layer.operation for layer in program.layers]
    widest = max(max(each.windows.addresses.size, each.windows.positions * each.neurons) for each in operations)
    batch = max(_CODES_IN_A_BATCH // widest, 64 if widest < _CODES_IN_A_BATCH // 8 else 8)
    parts = [_step(program, rows[start : start + batch]).answers() for start in range(0, max(len(rows), 1), batch)]
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def run(program: "Program", rows: NDArray[Any]) -> Answers:
    sequences = rows if rows.ndim == 3 else rows[None]
    if program.has_state and sequences.size:
        outputs, status = _in_turn(program, sequences)
    else:
        flat = np.pad(sequences.reshape(-1, rows.shape[-1]), [(0, 0), (0, len(program.state.initial))])
        outputs, status = (part.reshape(*sequences.shape[:2], *part.shape[1:]) for part in answers(program, flat))
    if outputs.dtype == np.int32 and (skipped := status == NOT_FINITE).any():  # Counts stay as they were.
        latest = np.maximum.accumulate(np.where(skipped, -1, np.arange(status.shape[1])), axis=1)[..., None]
        outputs = np.where(latest < 0, 0, np.take_along_axis(outputs, latest, axis=1))
    return Answers(outputs, status) if rows.ndim == 3 else Answers(outputs[0], status[0])


def _in_turn(program: "Program", sequences: NDArray[Any]) -> Answers:
    state, disturbed = np.tile(program.state.initial, (len(sequences), 1)), np.zeros(len(sequences), np.int64)
    steps = []
    for inputs in sequences.swapaxes(0, 1):
        step = _Step(program, inputs, state)
        outputs, status = step.answers()
        skipped = status == NOT_FINITE
        steps.append((outputs, np.where(skipped, status, status | disturbed)))
        state = np.where(skipped[:, None], state, step.next_state)
        disturbed[status & CLIPPED > 0] = DISTURBED
    return Answers(*(np.stack(part, axis=1) for part in zip(*steps, strict=True)))


def trace(program: "Program", rows: NDArray[Any]) -> Iterator[LayerIntegers]:
    before: list[list[Ints]] = [[] for _ in program.layers]
    after: list[list[Ints]] = [[] for _ in program.layers]
    for (stage, layer, _), result in _step(program, rows).results:
        if isinstance(stage, Operation | Curve | Softmax):
            (before if isinstance(stage, Operation) else after)[layer].append(result.reshape(len(rows), -1))
    for values, activated in zip(before, after, strict=True):
        yield LayerIntegers(np.hstack(values), np.hstack(activated or values))
