"""The parser for the stages of a graph, which a dense chain never imports. docs/format.md describes them."""

from struct import pack_into, unpack_from

from .layout import (
    CLAMP,
    COUNTS_IN,
    COUNTS_OUT,
    DENSE8,
    DENSE16,
    FINISH,
    FLOATS_OUT,
    GRAPH,
    HEADER_SIZE,
    RULES,
    S_CURVE,
    SOFTMAX,
    STAGE,
    STAGE_SIZE,
    TABLE,
    Stage,
    check_activation,
    require,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

OPS = GRAPH + 14
SUM, PRODUCT, MAXIMUM, NORMALISE, MOVE, REPEAT, END = range(GRAPH + 1, GRAPH + 8)
DELAY, RING, HOLD, BYTES_IN, BYTES_OUT, OCTAVES = range(END + 1, OPS)
CURVES = (CLAMP, TABLE, S_CURVE, OCTAVES)
LEAVES_VALUES = (DENSE8, DENSE16, SUM, PRODUCT)
READS_TAPS = (SUM, PRODUCT, MAXIMUM)
READS_WINDOWS = LEAVES_VALUES + (MAXIMUM, NORMALISE, MOVE)

SIZES = "<IIIHH"
PLACE = "<II"
PLACE_SIZE = 8
SEGMENT = "<iHH"
RUN = "<iHh"
RUN_SIZE = 8  # And a segment's.
OCTAVE_BITS = 5  # A table by octaves has 2**5 segments for each doubling of the value.
FIELDS = "<HHHH"
FIELDS_SIZE = 8

# In the second byte of the last status, which a reset clears.
STARTED = 1
FILLED = 2  # A stream's lines hold codes.

MAX_CELLS = 1 << 22
MAX_GATHERED = 1 << 24  # Codes in all the windows of all stages.
MAX_NORMALISED = 1 << 14  # So that the sum of the codes fits.
MAX_DEVIATION = 1 << 28
_LONGEST_TUPLE = 64


def width(stage: Stage) -> int:
    """The codes in one window."""
    return stage.top if stage.op <= DENSE16 else stage.size * stage.top


def gathered(stage: Stage) -> int:
    """The room that a compiled kernel needs for a copy of one window."""
    return stage.size if stage.op <= DENSE16 else 0 if stage.below or stage.op == MOVE else width(stage)


def ring_cells(lanes: int) -> int:
    """Before a ring's line: a word for each total, and one for its place."""
    return 2 * lanes + 2


def group_bytes(stage: Stage) -> int:
    """For each four channels of a sum or a product."""
    return 28 * stage.centre + 8 * (1 if stage.shift else stage.size - 2 * stage.centre) + 32


def payload_bytes(stage: Stage) -> int:
    op, count = stage.op, stage.count
    if op <= COUNTS_IN:
        return stage.size * RULES[op][1]
    if op <= DENSE16:
        return PLACE_SIZE + count * (RULES[op][1] + stage.size * (1 if op == DENSE8 else 2))
    if op < GRAPH:
        return (count * RULES[op][1] + 3) & ~3
    if op in (BYTES_IN, BYTES_OUT):
        return stage.size * FIELDS_SIZE
    if op in (SUM, PRODUCT):
        return PLACE_SIZE + count // 4 * group_bytes(stage)
    return 16 if op in (GRAPH, NORMALISE, MOVE) else PLACE_SIZE if op == MAXIMUM else 0


def _read_stages(data: memoryview, end: int) -> "list[Stage]":
    stages: list[Stage] = []
    at, op = HEADER_SIZE, GRAPH
    while op != END:
        require(at + STAGE_SIZE <= end)
        op, shift, below, above, count, size, top, centre, table = unpack_from(STAGE, data, at)
        require(op < OPS and shift < 32 and (op == GRAPH) == (not stages))
        if op > COUNTS_IN and op != FINISH and not DELAY <= op <= RING:  # Theirs is a cell.
            table = at - table if op == REPEAT else at + table
        stages.append(Stage(op, shift, below, above, count, size, top, centre, table, at + STAGE_SIZE))
        at += STAGE_SIZE + payload_bytes(stages[-1])
    return stages


class Lazy:
    """Stands in for a tuple that would take too much heap."""

    def __init__(self, item: "Callable[[int], Any]", count: int) -> None:
        self._item, self._indices = item, range(count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: "Any") -> "Any":
        chosen = self._indices[index]
        return self._item(chosen) if isinstance(chosen, int) else tuple(map(self._item, chosen))


class Graph:
    """Checked stages, and the sizes of the memory that they stay inside."""

    def __init__(self, data: memoryview, end: int) -> None:
        self._data, self._end = data, end
        self.stages = stages = _read_stages(data, end)
        _, _, _, _, self.states, self.window, self.taps, self.values, self.constants_at, at = stages[0]
        self.cells, self.state_at, self.constants, first, scores = unpack_from(SIZES, data, at)
        self.scores = range(first, first + scores)  # The outputs that a decision is about.
        require(self.state_at + self.states <= self.cells <= MAX_CELLS and self.constants % 2 == 0)
        require(self.constants_at % 4 == 0 and self.constants_at + 2 * (self.constants + self.states) <= end)
        self.bytes_in = stages[1] if stages[1].op == BYTES_IN else None
        self.bytes_out = stages[-2] if stages[-2].op == BYTES_OUT else None
        # Those between these two work on codes and values.
        self.input_stage, *self.body = stages[2 if self.bytes_in else 1 : -2 if self.bytes_out else -1] or [stages[0]]
        op, _, _, _, count, records, run, _, target, _ = self.input_stage
        require(op <= COUNTS_IN)
        require(count and records and run and count % (records * run) == 0)
        require(target % 2 == 0 and target + count <= self.cells)
        self._check_order()
        require(first + scores <= self.outputs)
        self._check_fields_of(self.bytes_in, count if op == COUNTS_IN else -1)
        self._check_fields_of(self.bytes_out, self.outputs if self.counts_out else -1)
        room = MAX_GATHERED
        for stage, after, turns in zip(stages, stages[1:], self.turns()):
            if stage.op in READS_WINDOWS:
                self._check_header(stage)
                room -= self.place(stage)[1] * width(stage)
                require(room >= 0)
                self._check_spans(stage, stage.op not in LEAVES_VALUES or after.op in CURVES, turns)

    def sequence(self, item: "Callable[[int], Any]", count: int) -> "Any":
        return Lazy(item, count) if count > _LONGEST_TUPLE else tuple(map(item, range(count)))

    def scores_in(self, outputs: memoryview) -> memoryview:
        require(self.scores)
        items = 4 if self.bytes_out else 1  # In each output.
        return outputs[items * self.scores[0] : items * (self.scores[-1] + 1)]

    def place(self, stage: Stage) -> tuple[int, ...]:
        """The target of a stage with windows, and its positions."""
        return unpack_from(PLACE, self._data, stage.payload_at)

    def pair(self, stage: Stage) -> tuple[int, ...]:
        """A move's two steps, or the origin and the floor of a normalisation."""
        return unpack_from("<ii", self._data, stage.payload_at + PLACE_SIZE)

    def fields(self, stage: Stage) -> "list[tuple[int, ...]]":
        """Of a stage of bytes, each run of like fields: its first byte, how many, their size, and 1 if signed."""
        return [unpack_from(FIELDS, self._data, stage.payload_at + FIELDS_SIZE * i) for i in range(stage.size)]

    def _places(self, stage: Stage) -> "Iterator[tuple[str, int, int]]":
        for at, count, size, signed in self.fields(stage):
            for index in range(count):
                yield "<>"[stage.shift] + "BbHhIi"[size // 2 * 2 + signed], at + index * size, size

    def pack(self, stage: Stage, data: memoryview, counts: "Iterable[int]") -> None:
        """Of a count that does not fit, its low bytes."""
        for (field, at, size), count in zip(self._places(stage), counts):
            pack_into(field.upper(), data, at, count & ((1 << 8 * size) - 1))

    def unpack(self, stage: Stage, data: memoryview) -> list[int]:
        return [unpack_from(field, data, at)[0] for field, at, _ in self._places(stage)]

    def turns(self) -> list[int]:
        """How often each stage runs."""
        stages, turns = self.stages, [1] * len(self.stages)
        for index, repeat in enumerate(stages):
            if repeat.op == REPEAT:
                while stages[index].payload_at - STAGE_SIZE != repeat.table_at:
                    index -= 1
                    require(stages[index].op in READS_WINDOWS or stages[index].op in CURVES)
                    turns[index] = repeat.count
                require(repeat.count and stages[index].op in READS_WINDOWS)
        return turns

    def runs(self, stage: Stage) -> "Iterator[tuple[int, int, int, int, int, int]]":
        """Each run of each segment: its first position and how many, its first column and how many, its first cell,
        which is negative for padding, and how far that moves with each position.
        """
        data, end, columns = self._data, self._end, width(stage)
        segment, position, positions = stage.table_at, 0, self.place(stage)[1]
        while position < positions:
            require(segment + RUN_SIZE <= end)
            base, count, pattern = unpack_from(SEGMENT, data, segment)
            require(0 <= base <= self.cells and 0 < count <= positions - position)
            run, column = segment + RUN_SIZE * pattern, 0
            while column < columns:
                require(run + RUN_SIZE <= end)
                offset, length, advance = unpack_from(RUN, data, run)
                require(0 < length <= columns - column)
                yield position, count, column, length, offset if offset < 0 else base + offset, advance
                run += RUN_SIZE
                column += length
            segment += RUN_SIZE
            position += count

    def _check_order(self) -> None:
        """Each stage must be given what it reads: the values, or the codes, that the one before has left."""
        self.outputs = values = 0
        kinds = set()
        for before, stage in zip([self.input_stage] + self.body, self.body):
            op, count = stage.op, stage.count
            require(COUNTS_IN < op < BYTES_IN or op == OCTAVES)
            if op in CURVES or op == SOFTMAX:
                require(before.op in LEAVES_VALUES and 0 < count <= values)
                require(op == SOFTMAX or (count == values and stage.top - 0x8000 < stage.centre <= 0x8000))
                check_activation(self._data, stage, self._end)
            elif op == FINISH and stage.shift:
                require(stage.shift == 1 and not values and stage.table_at + count <= self.cells)
                require(0 < count <= self.values and stage.table_at % 2 == 0)
            elif FINISH <= op <= COUNTS_OUT:
                require(0 < count <= values)
            else:
                require(not values and (op < DELAY or count))
            if DELAY <= op <= RING:
                require(stage.size and stage.table_at + count * (stage.size + 1) <= self.cells)
            if before.op == RING:
                require(op == SUM and stage.shift and count and before.count % count == 0)
                require(self.place(stage)[1] == 1 and before.table_at % 2 == 0 and before.table_at >= ring_cells(count))
            if op in (FLOATS_OUT, COUNTS_OUT):
                require(stage.top == self.outputs)
                self.outputs += count
                kinds.add(op)
            values = count if op in LEAVES_VALUES or op in (SOFTMAX, FINISH) else 0
        require(len(kinds) == 1 and self.outputs <= 0xFFFF and not values)
        self.counts_out = COUNTS_OUT in kinds

    def _check_fields_of(self, stage: "Stage | None", counts: int) -> None:
        if stage:
            fields = self.fields(stage)
            require(stage.shift <= 1 and stage.count == counts == sum([count for _, count, _, _ in fields]))
            for at, count, size, signed in fields:
                require(count and size in (1, 2, 4) and signed <= 1 and at + count * size <= stage.top)

    def _check_header(self, stage: Stage) -> None:
        op, shift, direct, above, count, size, top, centre, table, _ = stage
        require(size and top and not above and table % 4 == 0 and gathered(stage) <= self.window)
        require(op not in LEAVES_VALUES or 0 < count <= self.values)
        if op <= DENSE16:
            require(size == top + (top & 1) and count % (4 if op == DENSE8 else 2) == 0)
        else:
            require(count == (0 if op == MOVE else (top + 3) & ~3))
        if op in READS_TAPS:
            require(direct <= 1 and size <= self.taps and shift <= (op == SUM))
            require(0 < 2 * centre <= size if op == PRODUCT else not centre)
        elif op == NORMALISE:
            origin, floor = self.pair(stage)
            require(size == 1 and not direct and centre <= 1 and abs(origin) <= MAX_DEVIATION >= floor > 0)
            require(top <= MAX_NORMALISED and shift % 2 == 0 and (1 << shift) >> 2 <= top < 1 << shift)
        else:
            require(not (shift or direct or centre) and (op != MOVE or size == 1))

    def _check_spans(self, stage: Stage, writes: bool, turns: int) -> None:
        target, positions = self.place(stage)
        source_step, target_step = self.pair(stage) if stage.op == MOVE else (0, 0)
        require(positions and max(abs(source_step), abs(target_step)) <= self.cells)
        if not writes:
            require(positions == 1)
        elif stage.op == MOVE:
            self._check_span(target, positions * stage.top, target_step * (turns - 1), 0)
        else:
            require(target % 2 == 0)
            self._check_span(target, positions * stage.count, 0, 0)
        for _, count, _, length, cell, advance in self.runs(stage):
            require(not stage.below or length % stage.top == 0)
            if cell < 0:
                require(-self.constants <= cell <= -length and not advance)
            else:
                self._check_span(cell, length, source_step * (turns - 1), advance * (count - 1))

    def _check_span(self, cell: int, length: int, by_turns: int, by_positions: int) -> None:
        require(cell + min(by_turns, 0) + min(by_positions, 0) >= 0)
        require(cell + max(by_turns, 0) + max(by_positions, 0) + length <= self.cells)
