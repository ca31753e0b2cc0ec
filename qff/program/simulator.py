"""Computes what a board answers, bit for bit, for many rows at once."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Ints
from qff.program.stages import Curve, Delay, Hold, Inputs, Operation, Outputs, Softmax
from qff.program.walk import Visit, walk
from uqff.layout import CLIPPED, DISTURBED, NOT_FINITE, OUT_OF_RANGE, WARMING_UP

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
        of_inputs = self._flags[0]
        if outputs.dtype == np.float32:
            outputs[of_inputs == NOT_FINITE] = np.nan
        return Answers(outputs, np.where(of_inputs == NOT_FINITE, NOT_FINITE, reduce(or_, self._flags)))

    @property
    def next_state(self) -> Ints:
        return self._memory[:, self._state]


def _step(program: "Program", rows: NDArray[Any]) -> _Step:
    inputs = len(program.inputs.low)
    return _Step(program, rows[:, :inputs], program.state.scale.nearest_codes(rows[:, inputs:]))


def _batch(program: "Program") -> int:
    operations = [layer.operation for layer in program.layers]
    widest = max(max(each.windows.addresses.size, each.windows.positions * each.neurons) for each in operations)
    widest = max(widest, program.cells) if program.stream else widest
    return max(_CODES_IN_A_BATCH // widest, 64 if widest < _CODES_IN_A_BATCH // 8 else 8)


def walk_in_order(
    program: "Program", sequence: NDArray[Any], rule: Callable[[Visit, Any], Any]
) -> Iterator[tuple[Visit, Any]]:
    """Walks a stream over one sequence, a batch of runs at a time. It sees to the delays, and ``rule`` to the rest."""
    lines: dict[Delay, Ints] = {}

    def with_delays(visit: Visit, operand: Any) -> Any:
        if not isinstance(delay := visit.stage, Delay):
            return rule(visit, operand)
        after = delay.lines(operand, lines[delay]) if delay in lines else delay.run(operand).integers
        lines[delay] = after[-1]
        return after

    batch = _batch(program)
    for start in range(0, len(sequence), batch):
        rows = sequence[start : start + batch]
        yield from walk(program.stages, rows, np.zeros((len(rows), program.cells), np.int64), with_delays)


def _streamed(program: "Program", sequence: NDArray[Any]) -> Answers:
    assert program.stream
    finite = np.isfinite(sequence.astype(np.float32)).all(axis=1)
    outputs: list[list[Any]] = []
    held: list[Any] = []
    fresh: list[Any] = []

    def rule(visit: Visit, operand: Any) -> Any:
        integers, flags = visit.stage.run(operand)
        if isinstance(visit.stage, Inputs):
            outputs.append([])
            fresh.append(0)
        fresh[-1] = fresh[-1] | flags
        if isinstance(visit.stage, Hold):
            held.append(fresh[-1])
            fresh[-1] = 0 * fresh[-1]
        elif isinstance(visit.stage, Outputs):
            outputs[-1].append(integers[:, 0])
        return integers

    width = sum(layer.operation.neurons for layer in program.layers if layer.outputs)
    answered = np.full((len(sequence), width), np.int32(0) if program.output_counts else np.float32("nan"))
    status = np.full(len(sequence), NOT_FINITE)
    if finite.any():
        deque(walk_in_order(program, sequence[finite], rule), maxlen=0)
        answered[finite] = np.block(outputs)
        status[finite] = np.concatenate(fresh) | _held(np.concatenate(held), program.stream.runs)
    return Answers(answered, status)


def _held(flags: Ints, runs: int) -> Ints:
    run = np.arange(len(flags))
    status = WARMING_UP * (run < runs - 1)
    for flag in (OUT_OF_RANGE, CLIPPED):
        status |= flag * (run - np.maximum.accumulate(np.where(flags & flag, run, -runs)) < runs)
    return status


def answers(program: "Program", rows: NDArray[Any]) -> Answers:
    batch = _batch(program)
    parts = [_step(program, rows[start : start + batch]).answers() for start in range(0, max(len(rows), 1), batch)]
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def run(program: "Program", rows: NDArray[Any]) -> Answers:
    sequences = rows if rows.ndim == 3 else rows[None]
    if program.has_state and sequences.size:
        outputs, status = _in_turn(program, sequences)
    elif program.stream:
        with np.errstate(over="ignore"):
            outputs, status = map(np.stack, zip(*(_streamed(program, each) for each in sequences), strict=True))
    else:
        flat = np.pad(sequences.reshape(-1, rows.shape[-1]), [(0, 0), (0, len(program.state.initial))])
        outputs, status = (part.reshape(*sequences.shape[:2], *part.shape[1:]) for part in answers(program, flat))
    if program.output_format:
        fitted = np.clip(outputs, *program.output_format.limits).astype(np.int32)
        outputs, status = fitted, status | CLIPPED * ((fitted != outputs).any(axis=-1) & (status != NOT_FINITE))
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
    """For a stream, the positions are those that a run computes."""
    before: list[list[list[Ints]]] = [[] for _ in program.layers]  # For each layer, batch and turn.
    after: list[list[list[Ints]]] = [[] for _ in program.layers]
    if program.stream:
        results = walk_in_order(program, rows, lambda visit, operand: visit.stage.run(operand).integers)
    else:
        results = _step(program, rows).results
    for (stage, layer, _), result in results:
        if isinstance(stage, Inputs):
            for batches in before + after:
                batches.append([])
        elif isinstance(stage, Operation | Curve | Softmax):
            (before if isinstance(stage, Operation) else after)[layer][-1].append(result.reshape(len(result), -1))
    for values, activated in zip(before, after, strict=True):
        yield LayerIntegers(np.block(values), np.block(activated if activated[0] else values))
