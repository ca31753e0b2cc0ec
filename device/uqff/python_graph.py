"""The forward pass of a graph in plain Python. It keeps to the rules of python.py, and uses its stages.

An operation is given a copy of each window in turn, and its codes are then copied to their place.
"""

from array import array
from struct import unpack_from

from . import graph, layout
from .frames import as_function
from .graph import FILLED, PLACE_SIZE, STARTED
from .layout import CLIPPED, DISTURBED, NOT_FINITE, OUT_OF_RANGE, WARMING_UP, Stage
from .python import STAGES, Memory, forward, input_stage, stage_for
from .python import address as address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

    from .graph import Graph
    from .layout import Layout


@stage_for(graph.SUM, graph.PRODUCT)
def _sums(stage: Stage, memory: Memory) -> "Iterator[int]":
    p = q = j = total = 0
    window, values = memory.codes, memory.values
    b0, b1, b2, b3, b4, b5, b6, b7 = memory.file
    _, shared, _, _, count, taps, channels, products, _, start = stage
    group, factors, end = graph.group_bytes(stage), products * channels, taps * channels
    weight_step = 0 if shared else 8
    while True:
        for i in range(count):
            p = start + (i >> 2) * group
            lane = (i & 3) << 1
            total = 0
            j = i if i < channels else end
            while j < factors:
                q = p + lane + 4
                product = (window[j] >> b0[p]) + ((b0[q] | b1[q] << 8) ^ 0x8000) - 0x8000
                q += 8
                product *= (window[j + factors] >> b1[p]) + ((b0[q] | b1[q] << 8) ^ 0x8000) - 0x8000
                q += 8
                multiplier = ((b0[q] | b1[q] << 8) ^ 0x8000) - 0x8000
                # product * multiplier >> 16, in three parts.
                lower = ((product >> 8 & 255) * multiplier + ((product & 255) * multiplier >> 8)) >> 8
                total += (product >> 16) * multiplier + lower
                p += 28
                j += channels
            p += lane
            j += factors
            while j < end:
                total += window[j] * (((b0[p] | b1[p] << 8) ^ 0x8000) - 0x8000)
                p += weight_step
                j += channels
            p = start + ((i >> 2) + 1) * group - 32 + (lane << 2)
            multiplier = ((b2[p] | b3[p] << 8) ^ 0x8000) - 0x8000
            bias = b4[p] | b5[p] << 8 | b6[p] << 16 | ((b7[p] ^ 128) - 128) << 24
            values[i] = ((total >> b0[p]) * multiplier + bias) >> b1[p]
        yield 0


@stage_for(graph.MAXIMUM)
def _maximum(stage: Stage, memory: Memory) -> "Iterator[int]":
    window, channels, end = memory.codes, stage.top, graph.width(stage)
    while True:
        for j in range(channels, end):
            if window[j] > window[j % channels]:
                window[j % channels] = window[j]
        yield 0


@stage_for(graph.NORMALISE)
def _normalise(stage: Stage, memory: Memory) -> "Iterator[int]":
    window, count, square_shift, centred = memory.codes, stage.top, stage.shift, stage.centre
    origin, floor = unpack_from("<ii", memory.file[0], stage.payload_at)
    while True:
        if centred:
            origin = count >> 1
            for i in range(count):
                origin += window[i]
            origin //= count
        largest = floor
        for i in range(count):
            largest = max(largest, abs(window[i] - origin))
        bits = _bit_length(largest + (largest >> 15) + 1)
        up = 15 - bits if bits < 15 else 0
        down = bits - 15 + up
        scaled = floor << up >> down
        total = scaled * scaled >> square_shift
        for i in range(count):
            window[i] = scaled = (window[i] - origin) << up >> down
            total += scaled * scaled >> square_shift
        doublings = (30 - _bit_length(total)) >> 1
        total <<= doublings + doublings
        root = 0
        bit = 1 << 14
        while bit:
            if (root + bit) * (root + bit) <= total:
                root += bit
            bit >>= 1
        reciprocal = 0x1FFFFFFF // root
        shift = 13 + (square_shift >> 1) - doublings
        for i in range(count):
            scaled = ((window[i] * reciprocal >> shift) + 1) >> 1
            window[i] = -0x7FFF if scaled < -0x7FFF else 0x7FFF if scaled > 0x7FFF else scaled
        yield 0


@stage_for(graph.OCTAVES)
def _octaves(stage: Stage, memory: Memory) -> "Iterator[int]":
    values, table = memory.values, STAGES[layout.TABLE](stage, memory)
    while True:
        for i in range(stage.count):
            value = values[i]
            if value > 0:
                octave = _bit_length(value >> 6)
                values[i] = (octave << 16) + (value << 11 - octave if octave < 11 else value >> octave - 11)
        yield next(table)


def _bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


def _gather(stage: Stage, memory: Memory, cells: "Any", further: list[int]) -> "Iterator[int]":
    """Each resumption copies the next window to ``memory.codes``, from ``further[0]`` cells on.

    Padding has negative indices, so it lies at the end of ``cells``.
    """
    window, width = memory.codes, graph.width(stage)
    b0, b1, b2, b3, b4, b5, b6, b7 = memory.file
    positions = unpack_from(graph.PLACE, b0, stage.payload_at)[1]
    while True:
        segment = stage.table_at
        left = positions
        while left:
            base = b0[segment] | b1[segment] << 8 | b2[segment] << 16
            for position in range(b4[segment] | b5[segment] << 8):
                p = segment + ((b6[segment] | b7[segment] << 8) << 3)
                j = 0
                while j < width:
                    cell = b0[p] | b1[p] << 8 | b2[p] << 16 | ((b3[p] ^ 128) - 128) << 24
                    if cell >= 0:
                        cell += base + further[0] + position * (((b6[p] | b7[p] << 8) ^ 0x8000) - 0x8000)
                    end = j + (b4[p] | b5[p] << 8)
                    while j < end:
                        window[j] = cells[cell]
                        cell += 1
                        j += 1
                    p += 8
                left -= 1
                yield 0
            segment += 8


def _at_each_position(file: "Graph", index: int, turns: int, memory: Memory, cells: "Any") -> "Iterator[int]":
    """A stage with windows, and its curve if it has one. They leave their codes at the start of the window."""
    stage, after = file.stages[index : index + 2]
    (target, positions), window, further = file.place(stage), memory.codes, [0]
    steps = [_gather(stage, memory, cells, further)]
    source_step = target_step = 0
    written, stride = stage.top, stage.count or stage.top
    if stage.op == graph.MOVE:
        source_step, target_step = file.pair(stage)
    else:
        steps.append(STAGES[stage.op](Stage(*stage[:-1] + (stage.payload_at + PLACE_SIZE,)), memory))
    if stage.op in graph.LEAVES_VALUES:
        written = stride if after.op in graph.CURVES else 0
        if written:
            steps.append(STAGES[after.op](after, memory))
    while True:
        for turn in range(turns):
            status = 0
            further[0] = turn * source_step
            for position in range(positions):
                for step in steps:
                    status |= next(step)
                cell = target + turn * target_step + position * stride
                for i in range(written):
                    cells[cell + i] = window[i]
            yield status


def _repeat(body: "list[Iterator[int]]", turns: int) -> "Iterator[int]":
    while True:
        status = 0
        for _ in range(turns):
            for running in body:
                status |= next(running)
        yield status


def _start(file: "Graph", data: memoryview, cells: "Any", last_status: bytearray) -> "Iterator[int]":
    """After a reset, fills in the padding and the first state."""
    while True:
        if not last_status[1]:
            for i in range(-file.constants, file.states):
                p = file.constants_at + 2 * (file.constants + i)
                cells[i if i < 0 else file.state_at + i] = ((data[p] | data[p + 1] << 8) ^ 0x8000) - 0x8000
            last_status[1] = STARTED
        yield 0


def _delay(stage: Stage, cells: "Any", last_status: bytearray) -> "Iterator[int]":
    frame, start = stage.count, stage.table_at
    newest = start + frame * stage.size
    while True:
        if last_status[1] & FILLED:
            for i in range(start, newest):
                cells[i] = cells[i + frame]
        else:
            for i in range(start, newest):
                cells[i] = cells[newest + (i - start) % frame]
        yield 0


def _hold(body: "list[Iterator[int]]", runs: int, last_status: bytearray) -> "Iterator[int]":
    """Runs the stages before it, and raises their flags again for as long as their codes are in the window."""
    warming_up = out_of_range = clipped = 0  # The runs that are left for each.
    while True:
        status = 0
        for running in body:
            status |= next(running)
            if status == NOT_FINITE:
                break
        else:
            if not last_status[1] & FILLED:
                last_status[1] |= FILLED
                warming_up = runs
                out_of_range = clipped = 0
            warming_up = max(warming_up - 1, 0)
            out_of_range = runs if status & OUT_OF_RANGE else max(out_of_range - 1, 0)
            clipped = runs if status & CLIPPED else max(clipped - 1, 0)
            status = (warming_up and WARMING_UP) | (out_of_range and OUT_OF_RANGE) | (clipped and CLIPPED)
        yield status


def _bytes_in(file: "Graph", stage: Stage, x: memoryview) -> "Iterator[int]":
    """From the bytes at the end of ``x`` to the words before them."""
    fields, start, big_endian = file.fields(stage), 4 * stage.count, stage.shift
    while True:
        word = 0
        for at, count, size, signed in fields:
            at += start
            for _ in range(count):
                for i in range(size):
                    x[word + i] = x[at + (size - 1 - i if big_endian else i)]
                fill = 255 if x[word + size - 1] > 127 else 0
                for i in range(size, 4):
                    x[word + i] = fill * signed
                if fill and size == 4 and not signed:
                    x[word] = x[word + 1] = x[word + 2] = 255
                    x[word + 3] = 127
                word += 4
                at += size
        yield 0


def _bytes_out(file: "Graph", stage: Stage, y: memoryview) -> "Iterator[int]":
    """From the words of ``y`` to the bytes after them."""
    fields, start, big_endian = file.fields(stage), 4 * stage.count, stage.shift
    while True:
        status = word = 0
        for at, count, size, signed in fields:
            at += start
            high = 0x3FFFFFFF if size == 4 else (1 << (8 * size - signed)) - 1
            low = ~high * signed
            for _ in range(count):
                value = y[word] | y[word + 1] << 8 | y[word + 2] << 16 | ((y[word + 3] ^ 128) - 128) << 24
                if not low <= value <= high:
                    value = low if value < low else high
                    status = CLIPPED
                for i in range(size):
                    y[at + (size - 1 - i if big_endian else i)] = value >> (8 * i) & 255
                word += 4
                at += size
        yield status


def _stages(
    model: "Layout", x: memoryview, halves: "Any", cells: "Any", last_status: bytearray
) -> "list[Iterator[int]]":
    file: Any = model.graph
    window = [0] * max(
        [max(graph.width(each) + 1, each.count) for each in file.stages if each.op in graph.READS_WINDOWS]
    )
    views, values, first = [model.data[k:] for k in range(8)], [0] * file.values, file.input_stage
    memory = Memory(views, x, window, values, halves)

    def from_cell(stage: Stage) -> Memory:
        return Memory(views, x, memoryview(cells)[stage.table_at :], values, halves)

    stages = [_bytes_in(file, file.bytes_in, x)] if file.bytes_in else []
    stages.append(input_stage(first, from_cell(first), first.size, first.top))
    starts = {}  # Where in that list the stage with each header is.
    for index, turns in enumerate(file.turns()):
        stage = file.stages[index]
        if stage.op in graph.READS_WINDOWS:
            starts[stage.payload_at - layout.STAGE_SIZE] = len(stages)
            stages.append(_at_each_position(file, index, turns, memory, cells))
        elif stage.op == graph.REPEAT:
            start = starts[stage.table_at]
            stages = stages[:start] + [_repeat(stages[start:], stage.count)]
        elif graph.DELAY <= stage.op <= graph.RING:  # A ring is only a quicker way to the same sum.
            stages.append(_delay(stage, cells, last_status))
        elif stage.op == graph.HOLD:
            stages = [_hold(stages, stage.count, last_status)]
        elif stage.op == layout.FINISH and stage.shift:
            stages.append(STAGES[stage.op](stage, from_cell(stage)))
        elif layout.SOFTMAX <= stage.op <= layout.FINISH:
            stages.append(STAGES[stage.op](stage, memory))
        elif layout.FLOATS_OUT <= stage.op <= layout.COUNTS_OUT:
            own = Memory(views, x, window, values, memoryview(halves)[2 * stage.top :])
            stages.append(STAGES[stage.op](stage, own))
    return stages


def _steps(
    model: "Layout", x: memoryview, y: memoryview, last_status: bytearray, cells: "Any"
) -> "Generator[int, None, None]":
    file: Any = model.graph
    halves = array("H", bytes(4 * model.outputs))
    stages = [_start(file, model.data, cells, last_status)] + _stages(model, x, halves, cells, last_status)
    bytes_out = file.bytes_out and _bytes_out(file, file.bytes_out, y)
    disturbed = DISTURBED if file.states else 0
    if last_status[1]:  # Ctrl-C has stopped a step half-way.
        last_status[1] = STARTED | disturbed
    for status in forward(model, stages, halves, y, last_status):
        if status != NOT_FINITE:
            status |= last_status[1] & DISTURBED
            if status & CLIPPED:
                last_status[1] |= disturbed
            if bytes_out:
                status |= next(bytes_out)
            last_status[0] = status
        yield status


def bind(model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Callable[[], int]":
    file: Any = model.graph
    cells = array("h", bytes(2 * (file.cells + 1 + file.constants)))  # One more, for an odd number of inputs.
    return as_function(lambda: _steps(model, x, y, last_status, cells))
