"""Integer graphs drawn at random, with no float network behind them: for testing the kernels."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from qff.arrays import Ints
from qff.format.contents import Contents
from qff.graph_work import DEPTHWISE_TAPS, GATES, Gate
from qff.program import LayerScales, Program, Scale, State
from qff.program.formats import ByteFormat
from qff.program.stages import (
    Curve,
    Delay,
    Dense,
    Finish,
    Hold,
    Inputs,
    Maximum,
    Move,
    Normalise,
    Operation,
    Outputs,
    Product,
    Repeat,
    Rescale,
    Softmax,
    Stage,
    Sum,
)
from qff.program.stages.stage import LARGEST_CODE, WritesMemory, padded
from qff.program.streams import Stream
from qff.program.units import Counts
from qff.program.windows import PADDING, Windows
from tools.random_programs import CURVES, random_curve, random_inputs, random_rescale
from uqff.graph import ring_cells

_CURVES = (*CURVES, "octaves")

_CHANNELS = (1, 1, 2, 3, 4, 4, 5, 7, 8, 9, 12, 17)
_MOST_COLUMNS = 127  # So that a dense stage's sums fit with codes of 16 bits.


class _Draw:
    """A tensor is an array of cells, (positions, channels)."""

    def __init__(self, random: Generator) -> None:
        self.random, self.free = random, 0
        self.stages: list[Stage | Repeat] = []
        self.tensors: list[Ints] = []

    def pick(self, *choices: int) -> int:
        return int(self.random.choice(choices))

    def numbers(self, limit: int, *shape: int) -> Ints:
        """Often the extremes."""
        return self.random.integers(-limit - limit // 4, limit + limit // 4, shape, endpoint=True).clip(-limit, limit)

    def codes(self, *shape: int) -> Ints:
        return np.minimum(self.numbers(LARGEST_CODE, *shape), LARGEST_CODE - 1)

    def room(self, positions: int, channels: int, stride: int) -> Ints:
        start, self.free = self.free, padded(self.free + positions * stride, 2)
        return start + stride * np.arange(positions)[:, None] + np.arange(channels)

    def inputs(self, counts: bool, steps: int = 0, channels: int = 0) -> None:
        steps, channels = steps or self.pick(1, 2, 5, 8), channels or self.pick(*_CHANNELS)
        by_channel = self.random.random() < 0.3
        own = random_inputs(self.random, channels, counts, self.pick(0, 0, 3))
        cells = self.room(1, steps * channels, steps * channels)[0]
        order = np.arange(channels).repeat(steps) if by_channel else np.tile(np.arange(channels), steps)
        fields = own.low[order], own.high[order], own.exponent[order], own.offset[order], own.boost[order]
        self.stages.append(Inputs(counts, *fields, own.narrow, target=int(cells[0])))
        self.tensors.append(cells.reshape(channels, steps).T if by_channel else cells.reshape(steps, channels))

    def windows(self, taps: int, positions: int = 0) -> Windows:
        """Mostly a convolution's, on the latest tensor. Some have taps from other tensors, or cells in any order."""
        latest = self.tensors[-1]
        channels = min(latest.shape[1], _MOST_COLUMNS // taps)
        stride, dilation, before = self.pick(1, 1, 2), self.pick(0, 1, 1, 2), self.pick(0, 0, 1, 3)
        starts = stride * np.arange(positions or -(-len(latest) // stride)) - before * (len(latest) > 1)
        sources = [each for each in self.tensors if each.shape[1] >= channels]
        columns = []
        for tap in range(taps):
            source = sources[self.pick(*range(len(sources)))] if self.random.random() < 0.3 else latest
            rows = starts + tap * dilation * (len(source) > 1)
            cells = source[rows.clip(0, len(source) - 1), source.shape[1] - channels :]
            columns.append(np.where(((rows >= 0) & (rows < len(source)))[:, None], cells, PADDING))
        addresses = np.stack(columns, axis=1)
        if self.random.random() < 0.15:
            addresses = self.random.permutation(addresses.reshape(len(starts), -1), axis=1).reshape(addresses.shape)
        return Windows(addresses, self.codes(taps, channels))

    def weighted(self, positions: int, span: int, centre: int, ceiling: int) -> Operation:
        """An operation whose values vary over ``span`` about ``centre``."""
        kind, taps = self.pick(0, 1, 2), self.pick(1, 2, 3, 5, 9)

        def rescale(worst: Ints, terms: int) -> Rescale:
            return random_rescale(self.random, worst, (worst / np.sqrt(terms)).astype(np.int64), span, centre, ceiling)

        if kind == 0:
            windows, bits = self.windows(taps, positions), self.pick(8, 16)
            weights = self.numbers(1 << bits - 1, self.pick(*_CHANNELS), windows.addresses[0].size)
            weights = np.minimum(weights, 127 if bits == 8 else 32639)
            worst = np.abs(weights).sum(axis=1) * LARGEST_CODE >> bits - 8
            return Dense(weights, bits, rescale(worst, weights.shape[1]), windows=windows)
        if kind == 1:
            windows = self.windows(taps, positions)
            shape = windows.addresses.shape[1:]
            weights = np.broadcast_to(self.numbers(32767 // taps, self.pick(1, taps), shape[1]), shape)
            return Sum(weights, rescale(np.abs(weights).sum(axis=0) * LARGEST_CODE, taps), windows=windows)
        products, addends = self.pick(1, 1, 2, 3), self.pick(0, 0, 1, 2)
        windows = self.windows(2 * products + addends, positions)
        channels = windows.addresses.shape[2]
        shifts = self.random.permuted(
            self.random.choice([0, 0, 1, 4], (2, products)) + np.array([[0], [1]]), axis=0
        ).ravel()
        offsets = np.array([self.numbers(32767 - (32767 >> shift) - (shift > 0), channels) for shift in shifts])
        multipliers = self.numbers(32767 // products, products, channels)
        weights = self.numbers(16383 // max(addends, 1), addends, channels)
        worst = (np.abs(multipliers).sum(axis=0) << 14) + (np.abs(weights).sum(axis=0) << 15)
        return Product(shifts, offsets, multipliers, weights, rescale(worst, 4 * products), windows=windows)

    def layer(self, positions: int = 0, may_overwrite: bool = False) -> None:
        kind = self.pick(0, 0, 0, 0, 1, 2, 3)
        if kind == 0:
            curve, span = random_curve(self.random, str(self.random.choice(_CURVES)), self.pick(16, 16, 14))
            operation = self.weighted(positions, span, span // 2, 28)
            latest, lanes = self.tensors[-1], padded(operation.neurons, 4)
            if may_overwrite and operation.windows.positions == 1 and latest[0, 0] % 2 == 0:
                self.free = int(self.tensors.pop()[0, 0])
            cells = self.room(operation.windows.positions, operation.neurons, lanes)
            self.stages += [operation, replace(curve, target=int(cells[0, 0]))]
        else:
            windows = self.windows(self.pick(1, 2, 4, 9) if kind == 1 else 1, positions)
            channels = windows.addresses.shape[2]
            cells = self.room(windows.positions, channels, channels if kind == 3 else padded(channels, 4))
            origin = None if self.random.random() < 0.5 else self.pick(0, 77, -32768, 1 << 20, -(1 << 28))
            floor, target = self.pick(1, 1, 300, 40000, 1 << 28), int(cells[0, 0])
            self.stages.append(
                Maximum(windows=windows, target=target)
                if kind == 1
                else Normalise(origin, floor, windows=windows, target=target)
                if kind == 2
                else Move(windows=windows, target=target)
            )
        self.tensors.append(cells)

    def taps(self, count: int, channels: int) -> Windows:
        """One position, whose taps lie anywhere in the tensors. Some are padding, and some in two pieces."""
        cells = np.concatenate([tensor.ravel() for tensor in self.tensors])
        starts = self.random.integers(len(cells) - channels + 1, size=(count, 1)) & self.pick(-4, -4, -1)
        addresses = np.where(self.random.random((count, 1)) < 0.1, PADDING, cells[starts + np.arange(channels)])
        return Windows(addresses[None], self.codes(count, channels))

    def gate(self, gate: Gate, channels: int, may_overwrite: bool) -> None:
        """Of a shape that has a loop of its own."""
        windows, addends = self.taps(gate.taps, channels), gate.taps - 2 * gate.products
        curve, span = self.curve(gate.curve)
        weights = self.numbers(8191, addends, channels)
        multipliers = self.numbers(16383, gate.products, channels)
        worst = (np.abs(multipliers).sum(axis=0) << 14) + (np.abs(weights).sum(axis=0) << 15)
        rescale = random_rescale(self.random, worst, worst // 2, span, span // 2, 28)
        operation: Operation = Sum(weights, rescale, windows=windows)
        if gate.products:
            shifts = np.repeat([1, gate.right_shift], gate.products)
            offsets = np.array([self.numbers(16383 * shift, channels) for shift in shifts])
            operation = Product(shifts, offsets, multipliers, weights, rescale, windows=windows)
        if may_overwrite and (tap := int(windows.addresses[0, 0, 0])) != PADDING:
            start = (tap + self.pick(-4, 0, 0, 2, 4)) & -2
            self.free = max(self.free, start + padded(channels, 4))
            cells = max(start, 0) + np.arange(channels)[None]
            self.tensors = [np.setdiff1d(each, cells[0, 0] + np.arange(padded(channels, 4))) for each in self.tensors]
        else:
            cells = self.room(1, channels, padded(channels, 4))
        self.stages += [operation, replace(curve, target=int(cells[0, 0]))]
        self.tensors.append(cells)

    def curve(self, kind: str) -> tuple[Curve, int]:
        curve, span = random_curve(self.random, "clamp" if kind == "relu" else kind, 16)
        return replace(curve, flag_below=False) if kind == "relu" else curve, span

    def depthwise(self, taps: int) -> None:
        windows, (curve, span) = self.windows(taps), self.curve("relu")
        weights = self.numbers(32767 // taps, *windows.addresses.shape[1:])
        worst = np.abs(weights).sum(axis=0) * LARGEST_CODE
        operation = Sum(weights, random_rescale(self.random, worst, worst // 2, span, span // 2, 28), windows=windows)
        self.tensors.append(self.room(windows.positions, operation.neurons, padded(operation.neurons, 4)))
        self.stages += [operation, replace(curve, target=int(self.tensors[-1][0, 0]))]

    def show(self) -> int:
        """Makes outputs of the latest tensor's codes as they are, and returns how many."""
        cells = self.tensors[-1].reshape(1, 1, -1)
        ones, zeros = np.ones(cells.size, np.int64), np.zeros(cells.size, np.int64)
        self.stages += [Sum(ones[None], Rescale(zeros, ones, zeros, zeros), windows=Windows(cells)), Outputs(zeros)]
        return cells.size

    def loop(self) -> None:
        """Over the positions of the latest tensor, forwards or backwards, with codes carried from turn to turn."""
        sequence = self.tensors[-1][:: self.pick(1, -1)]
        turns, channels = sequence.shape
        carried, current = self.room(1, channels, channels), self.room(1, channels, channels)
        first = Windows(np.full((1, 1, channels), PADDING), self.codes(1, channels))
        self.stages.append(Move(windows=first, target=int(carried[0, 0])))
        start, step = len(self.stages), int(sequence[-1, 0] - sequence[0, 0]) // max(turns - 1, 1)
        self.stages.append(Move(step, windows=Windows(sequence[:1, None]), target=int(current[0, 0])))
        self.tensors += [carried, current]
        for _ in range(self.pick(1, 2)):
            self.layer(positions=1)
        self.copy_latest_to(carried)
        latest = self.tensors[-1]
        kept = self.room(turns, latest.shape[1], latest.shape[1])
        self.stages.append(Move(0, latest.shape[1], windows=Windows(latest[:, None]), target=int(kept[0, 0])))
        self.stages.insert(start, Repeat(turns, len(self.stages) - start))
        self.tensors.append(kept)

    def delay(self, spare: int = 0) -> None:
        """Keeps the latest tensor's frames. Its room is moved on, to lie just after their line."""
        latest, frames = self.tensors[-1], self.pick(1, 2, 3, 9)
        writer = self.stages[-1]
        assert isinstance(writer, WritesMemory)
        frame = latest.size if isinstance(writer, Inputs) else len(latest) * writer.stride(latest.shape[1])
        start = writer.target + spare + frame * frames % 2
        self.stages[-1] = replace(writer, target=start + frame * frames)
        self.stages.append(Delay.at(start, frame, frames, bool(spare)))
        self.free = padded(start + frame * (frames + 1), 2)
        self.tensors[-1] = np.vstack([latest - writer.target + start + frame * each for each in range(frames)])[-24:]

    def ring(self) -> None:
        """A layer whose line is only averaged."""
        self.layer()
        if isinstance(self.stages[-1], Move):
            return
        channels = self.tensors[-1].shape[1]
        lanes = padded(channels, 4)
        self.delay(ring_cells(lanes))
        self.tensors.pop()
        ring = self.stages[-1]
        assert isinstance(ring, Delay)
        line = np.arange(ring.target, ring.target + ring.frames * ring.frame).reshape(1, -1, lanes)[..., :channels]
        weights = self.numbers(32767 // line.shape[1], 1, channels).repeat(line.shape[1], axis=0)
        if len(weights) == 1:
            self.stages[-1] = replace(ring, is_ring=False)
        curve, span = random_curve(self.random, str(self.random.choice(CURVES)), 16)
        worst = np.abs(weights).sum(axis=0) * LARGEST_CODE
        cells = self.room(1, channels, lanes)
        rescale = random_rescale(self.random, worst, worst // 2, span, span // 2, 28)
        self.stages += [Sum(weights, rescale, windows=Windows(line)), replace(curve, target=int(cells[0, 0]))]
        self.tensors.append(cells)

    def copy_latest_to(self, cells: Ints) -> None:
        addresses = np.resize(self.tensors[-1], (1, 1, cells.size))
        self.stages.append(Move(windows=Windows(addresses), target=int(cells[0, 0])))

    def head(self, counts: bool) -> int:
        """Returns how many outputs it has."""
        kind = self.pick(0, 1, 2, 3)
        if kind == 0:
            self.stages += [self.weighted(1, 1 << 23, 0, 23)]
        elif kind == 1:
            self.stages += [self.weighted(1, 1 << 15, 0, 28), Softmax(4)]
        else:
            curve, span = random_curve(self.random, str(self.random.choice(_CURVES)), 16)
            operation = self.weighted(1, span, span // 2, 28)
            target = int(self.room(1, 1, padded(operation.neurons, 4))[0, 0])
            reach, limit = np.full(operation.neurons, LARGEST_CODE), np.full(operation.neurons, 1 << 21)
            finish = Finish(random_rescale(self.random, reach, reach, 1 << 22, 0, 23), -limit, limit)
            self.stages += [operation, replace(curve, target=target), finish]
        neurons = [stage for stage in self.stages if isinstance(stage, Operation)][-1].neurons
        self.stages.append(Outputs(None if counts else self.random.choice([-126, -23, 0, 103], neurons)))
        return neurons


def _unit_scale(count: int) -> Scale:
    return Scale(np.ones(count), np.zeros(count))


def random_graph(random: Generator) -> Contents:
    draw, (counts_in, counts_out) = _Draw(random), (random.random(2) < 0.3).tolist()
    states = draw.pick(0, 0, 1, 4, 7)
    state = draw.room(1, states, states)
    draw.tensors += [state] if states else []
    draw.inputs(counts_in)
    for depth in range(draw.pick(1, 2, 3)):
        if random.random() < 0.25:
            draw.loop()
        else:
            draw.layer(may_overwrite=depth > 0)
    outputs = sum(draw.head(counts_out) for _ in range(draw.pick(1, 2, 3)))
    if states:
        draw.copy_latest_to(state)
    return _contents(draw, outputs, counts_out, state=State(0, draw.codes(states), _unit_scale(states)))


def random_cell(random: Generator) -> Contents:
    """The shapes that machine code has short cuts for, and whose every code is an output."""
    draw = _Draw(random)
    draw.inputs(False, draw.pick(9, 12), draw.pick(4, 7, 8))
    draw.depthwise(draw.pick(*DEPTHWISE_TAPS))
    outputs = draw.show()
    draw.free += draw.pick(0, 1)
    moved = draw.tensors[0].min() + np.arange(draw.pick(0, 1), draw.tensors[0].size - draw.pick(0, 1, 2, 3))
    draw.tensors.append(draw.room(1, len(moved), len(moved)))
    draw.stages.append(Move(windows=Windows(moved[None, None]), target=int(draw.tensors[-1][0, 0])))
    outputs += draw.show()
    for gate in GATES:
        draw.gate(gate, draw.pick(1, 4, 6, 8, 12), may_overwrite=random.random() < 0.4)
        outputs += draw.show()
    return _contents(draw, outputs, counts_out=False)


def random_stream(random: Generator) -> Contents:
    draw, (counts_in, counts_out) = _Draw(random), (random.random(2) < 0.5).tolist()
    draw.inputs(counts_in)
    draw.delay()
    for _ in range(draw.pick(0, 1, 2)):
        draw.layer()
        draw.delay()
    if random.random() < 0.7:
        draw.ring()
    stream = Stream(draw.pick(1, 2, 4), 1)
    draw.stages.append(Hold(stream.runs))
    return _contents(draw, sum(draw.head(counts_out) for _ in range(draw.pick(1, 2))), counts_out, stream=stream)


def with_random_formats(contents: Contents, random: Generator) -> Contents:
    """On each side that has counts. Each input's field holds its range."""
    program = contents.program

    def drawn(letters: list[str]) -> ByteFormat:
        fields = (str(random.choice(list(fitting))) + "x" * (random.random() < 0.2) for fitting in letters)
        return ByteFormat.parsed("", str(random.choice(["<", ">", "<x", ">3x"])) + "".join(fields))

    if program.input_counts:
        ends = zip(program.inputs.low, program.inputs.high, strict=True)
        kinds = {letter: np.iinfo(letter) for letter in "bBhHiI"}
        letters = [
            "".join(k for k, kind in kinds.items() if kind.min <= low and high <= kind.max) for low, high in ends
        ]
        program = replace(program, input_format=drawn(letters))
    if program.output_counts:
        letters = [str(random.choice(["bBhHiI", "iI", "i"]))] * len(contents.output_names)
        program = replace(program, output_format=drawn(letters))
    return replace(contents, program=program)


def _contents(draw: _Draw, outputs: int, counts_out: bool, **fields: Any) -> Contents:
    first = draw.stages[0]
    assert isinstance(first, Inputs)
    inputs, counts_in = len(first.low), first.counts
    operations = [stage for stage in draw.stages if isinstance(stage, Operation)]
    scales = tuple(LayerScales("linear", _unit_scale(each.neurons), _unit_scale(each.neurons)) for each in operations)
    program = Program(
        tuple(draw.stages),
        scales,
        Counts(np.ones(inputs), np.zeros(inputs)) if counts_in else None,
        Counts(np.ones(outputs), np.zeros(outputs)) if counts_out else None,
        **fields,
    )
    return Contents(program, tuple(f"x{i}" for i in range(inputs)), tuple(f"y{i}" for i in range(outputs)))
