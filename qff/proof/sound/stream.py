"""Shows that a stream answers as the program on the whole window does, so that one proof serves both.

Both are walked with a fingerprint in place of each code. It stands for the formula that gives the code: which layer and
neuron, of which fingerprints, down to each step of each channel. A run does what the one before it did, so it is enough
to compare one run, once the first frames have left the window.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.program import Program
from qff.program.simulator import walk_in_order
from qff.program.stages import Move, Operation, Outputs, Stage
from qff.program.walk import Visit, walk

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ADDRESSES = ("windows", "target")


def answers_alike(stream: Program, whole: Program, window: Ints) -> bool:
    """``window`` has the indices of the whole program's inputs, (steps, channels)."""
    assert stream.stream
    steps, channels = stream.stream.steps, window.shape[1]
    samples = _mixed(1 + np.arange((stream.stream.runs + 1) * steps * channels)).reshape(-1, channels)
    row = np.zeros((1, window.size), np.int64)
    row[0, window] = samples[-len(window) :]
    expected = _outputs(walk(whole.stages, row, np.zeros((1, whole.cells), np.int64), _fingerprints))
    found = _outputs(walk_in_order(stream, samples.reshape(-1, steps * channels), _fingerprints))
    pairs = zip(*([stage for layer in each.layers for stage in layer.stages] for each in (stream, whole)), strict=True)
    return found == expected and _reads_alike(stream, whole, window) and all(_is_same(*pair) for pair in pairs)


def _mixed(numbers: Ints) -> Ints:
    bits = numbers.astype(np.uint64)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * _MULTIPLIER
    return bits.astype(np.int64)


def _fingerprints(visit: Visit, operand: Ints) -> Ints:
    if isinstance(visit.stage, Move):
        return visit.stage.run(operand).integers
    if not isinstance(visit.stage, Operation):
        return operand
    codes = operand.reshape(*operand.shape[:2], -1)
    of_window = _mixed(_mixed(codes) + np.arange(codes.shape[2])).sum(axis=2, keepdims=True)
    return _mixed(_mixed(of_window + visit.layer) + np.arange(visit.stage.neurons))


def _outputs(results: Any) -> dict[int, list[Any]]:
    """After the last run."""
    return {visit.layer: result[-1].tolist() for visit, result in results if isinstance(visit.stage, Outputs)}


def _reads_alike(stream: Program, whole: Program, window: Ints) -> bool:
    """Each step of a channel becomes the same code wherever it is in the window, and is flagged no less."""
    ours, theirs, channels = stream.inputs, whole.inputs, window.shape[1]

    def pairs(name: str) -> tuple[Any, Any]:
        return getattr(ours, name).reshape(-1, 1, channels), getattr(theirs, name)[window]

    return (
        all(np.equal(*pairs(name)).all() for name in ("exponent", "offset", "boost"))
        and (ours.counts, ours.narrow) == (theirs.counts, theirs.narrow)
        and bool(np.greater_equal(*pairs("low")).all() and np.less_equal(*pairs("high")).all())
    )


def _is_same(ours: Stage, theirs: Stage) -> bool:
    names = [field.name for field in fields(ours) if field.name not in _ADDRESSES]  # type: ignore[arg-type]
    return type(ours) is type(theirs) and all(getattr(ours, name) is getattr(theirs, name) for name in names)
