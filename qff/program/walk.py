"""The one walk over a program's stages. The simulator, the overflow check and the proof each give it their own rule."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qff.program.stages import Inputs, Move, Operation, Repeat, Stage
from qff.program.stages.stage import ReadsMemory, WritesMemory


class Visit(NamedTuple):
    stage: Stage
    layer: int  # The latest to have started, or -1.
    turn: int  # Of the repeat that the stage is in, or 0.


def visits(stages: Sequence[Stage | Repeat]) -> Iterator[Visit]:
    """The stages in the order in which a board runs them."""
    layers = np.cumsum([isinstance(stage, Operation) for stage in stages]) - 1
    at = 0
    while at < len(stages):
        repeat = stages[at]
        start, repeat = (at + 1, repeat) if isinstance(repeat, Repeat) else (at, Repeat(1, 1))
        at = start + repeat.length
        for turn in range(repeat.turns):
            for stage, layer in zip(stages[start:at], layers[start:at].tolist(), strict=True):
                assert isinstance(stage, Stage)
                yield Visit(stage, layer, turn)


def walk(
    stages: Sequence[Stage | Repeat], given: Any, memory: Any, rule: Callable[[Visit, Any], Any]
) -> Iterator[tuple[Visit, Any]]:
    """Hands each stage's operand to ``rule``, and keeps what that returns where the board would.

    ``given`` is the operand of the input stage. ``memory`` is (rows, cells), and is changed in place.
    """
    result = given
    for visit in visits(stages):
        stage, source, target = visit.stage, 0, 0
        if isinstance(stage, Move):
            source, target = visit.turn * stage.source_step, visit.turn * stage.target_step
        if isinstance(stage, ReadsMemory):
            result = stage.windows.read(memory, source)
        result = rule(visit, result)
        if isinstance(stage, WritesMemory):
            _write(memory, stage, stage.target + target, result[:, None] if isinstance(stage, Inputs) else result)
        yield visit, result


def memory_cells(stages: Sequence[Stage | Repeat]) -> int:
    """How far the stages write."""
    end = positions = neurons = 0
    for stage, _, turn in visits(stages):
        if isinstance(stage, Inputs):
            positions, neurons = 1, len(stage.low)
        elif isinstance(stage, ReadsMemory):
            positions = stage.windows.positions
            neurons = stage.neurons if isinstance(stage, Operation) else stage.windows.addresses[0].size
        if isinstance(stage, WritesMemory):
            start = stage.target + (turn * stage.target_step if isinstance(stage, Move) else 0)
            end = max(end, start + positions * stage.stride(neurons))
    return end


def _write(memory: Any, stage: WritesMemory, start: int, codes: Any) -> None:
    rows, positions, neurons = codes.shape
    stride = stage.stride(neurons)
    cells = memory[:, start : start + positions * stride].reshape(rows, positions, stride)
    cells[..., :neurons] = codes
    cells[..., neurons:] = 0  # A board leaves anything there.
