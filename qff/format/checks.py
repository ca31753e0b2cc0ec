"""What the host asks of a file besides what the parser does: that it can be simulated, and as a board would run it."""

import re
from itertools import pairwise

import numpy as np

from qff.arrays import Flags
from qff.limits import MAX_INPUTS, check_limit
from qff.program import Program
from qff.program.stages import Curve, Delay, Finish, Hold, Inputs, Move, Operation, Outputs, Repeat, Softmax, Stage, Sum
from qff.program.stages.stage import ReadsMemory, WritesMemory, padded
from qff.program.streams import Stream
from qff.program.walk import visits
from qff.program.windows import PADDING
from uqff import graph
from uqff.layout import Layout

MAX_VISITS = 1 << 16
MAX_HANDLED = 1 << 26

# In the letters of _letter: layers that leave codes, moves and repeats, and layers that end in outputs.
_ORDER = re.compile(r"I(vC|c|M|R|D|H|(vS?F?|(vC|c)F)O)+")
_STREAM_ORDER = re.compile(r"[^H]*H[^DH]*")
_LETTERS = {Inputs: "I", Curve: "C", Softmax: "S", Finish: "F", Outputs: "O", Move: "M", Repeat: "R"}
_LETTERS |= {Delay: "D", Hold: "H"}


def check_size(file: Layout) -> None:
    """A few bytes can stand for many positions and many turns, so this comes before they are laid out."""
    if file.graph:
        turns = file.graph.turns()
        check_limit(sum(turns), MAX_VISITS, "stages in one run, counting each turn of a loop")
        handled = sum(
            times * file.graph.place(stage)[1] * (graph.width(stage) + stage.count)
            for stage, times in zip(file.stages, turns, strict=True)
            if stage.op in graph.READS_WINDOWS
        ) + sum(stage.count * stage.size for stage in file.stages if stage.op in (graph.DELAY, graph.RING))
        check_limit(handled, MAX_HANDLED, "values read and written in one run")


def check_flow(program: Program) -> None:
    """Raise ``ValueError`` where the simulator, which works a stage at a time in a clean memory, would differ.

    A board works a position at a time, and finds whatever the last run left.
    """
    letters = "".join(map(_letter, program.stages))
    if not (_ORDER.fullmatch(letters) and (_STREAM_ORDER.fullmatch(letters) if program.stream else _is_whole(letters))):
        raise ValueError("its stages are out of order")
    if program.stream:
        _check_stream(program, program.stream)
    if any(layer.outputs and layer.operation.windows.positions > 1 for layer in program.layers):
        raise ValueError("an output has several positions")
    ends = [program.inputs.low, program.inputs.high]
    if program.input_format and (np.clip(ends, *program.input_format.limits) != ends).any():
        raise ValueError("an input's range does not fit its field")
    known = np.zeros(program.cells, bool)
    known[program.state.cells] = True
    positions, neurons, at_risk = 1, len(program.inputs.low), np.flatnonzero(known)  # As an input may not be finite.
    lines = _lines(program)
    for stage, _, turn in visits(program.stages):
        if isinstance(stage, Delay):
            line, new = slice(stage.target, stage.target + stage.frames * stage.frame), stage.windows.addresses.ravel()
            known[line] = np.tile(known[new], stage.frames)
            continue
        source, target = (turn * stage.source_step, turn * stage.target_step) if isinstance(stage, Move) else (0, 0)
        if isinstance(stage, ReadsMemory):
            addresses = stage.windows.addresses
            read = addresses[addresses != PADDING] + source
            if read.max(initial=0) >= len(known) or not known[read].all():
                raise ValueError("a stage reads a cell that holds no code")
            positions, neurons = len(addresses), stage.neurons if isinstance(stage, Operation) else addresses[0].size
            at_risk = read if positions > 1 or isinstance(stage, WritesMemory) else read[:0]
        if isinstance(stage, WritesMemory):
            start, stride = stage.target + target, stage.stride(neurons)
            end = start + positions * stride
            if ((at_risk >= start) & (at_risk < end)).any() or lines[start:end].any():
                raise ValueError("a stage writes over codes that are still needed")
            known[start:end] = np.tile(np.arange(stride) < neurons, positions)
    if not known[program.state.cells].all():
        raise ValueError("a stage writes over the state")


def _is_whole(letters: str) -> bool:
    return not set(letters) & set("DH")


def _check_stream(program: Program, stream: Stream) -> None:
    (hold,) = (stage for stage in program.stages if isinstance(stage, Hold))
    if not 0 < stream.steps <= stream.window or len(program.inputs.low) % stream.steps or hold.runs != stream.runs:
        raise ValueError("its notes do not match its window")
    if program.has_state or stream.window * len(program.inputs.low) > MAX_INPUTS * stream.steps:
        raise ValueError("its window is not one that qff writes")


def _lines(program: Program) -> Flags:
    """The cells that only a delay may write."""
    owners = np.zeros(program.cells, int)
    for delay, after in pairwise(program.stages):
        if isinstance(delay, Delay):
            end = delay.target + delay.frames * delay.frame
            owners[_ring_start(program, delay, after) if delay.is_ring else delay.target : end] += 1
            if owners.max() > 1 or end + delay.frame > len(owners):
                raise ValueError("a line of the window is out of place")
    return owners > 0


def _ring_start(program: Program, ring: Delay, average: Stage | Repeat) -> int:
    if isinstance(average, Sum):
        lanes = padded(average.neurons, 4)
        start, end = ring.target - graph.ring_cells(lanes), ring.target + ring.frames * ring.frame
        line = np.arange(ring.target, end).reshape(1, -1, lanes)[..., : average.neurons]
        others = [
            each.windows.addresses for each in program.stages if isinstance(each, ReadsMemory) and each is not average
        ]
        is_alone = not any(((cells >= start) & (cells < end)).any() for cells in others)
        if is_alone and np.array_equal(average.windows.addresses, line):
            return start
    raise ValueError("a ring is read by more than its average")


def _letter(stage: Stage | Repeat) -> str:
    if isinstance(stage, Operation):
        return "c" if isinstance(stage, WritesMemory) else "v"
    return _LETTERS[type(stage)]
