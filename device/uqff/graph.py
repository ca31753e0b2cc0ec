"""The stages of a graph, which a dense chain never imports. docs/format.md describes them."""

from struct import unpack_from

from .layout import (
    CLAMP,
    DENSE8,
    DENSE16,
    GRAPH,
    S_CURVE,
    STAGE_SIZE,
    TABLE,
    Stage,
    require,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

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


class Graph:
    """Stages, and the sizes of the memory that they stay inside."""

    def __init__(self, data: memoryview, end: int, stages: "list[Stage]") -> None:
        self.data, self.end, self.stages = data, end, stages
        _, _, _, _, self.states, self.window, self.taps, self.values, self.constants_at, at = stages[0]
        self.cells, self.state_at, self.constants, first, scores = unpack_from(SIZES, data, at)
        self.scores = range(first, first + scores)  # The outputs that a decision is about.
        require(self.state_at + self.states <= self.cells <= MAX_CELLS and self.constants % 2 == 0)
        require(self.constants_at % 4 == 0 and self.constants_at + 2 * (self.constants + self.states) <= end)
        self.bytes_in = stages[1] if stages[1].op == BYTES_IN else None
        self.bytes_out = stages[-2] if stages[-2].op == BYTES_OUT else None
        # Those between these two work on codes and values.
        self.input_stage, *self.body = stages[2 if self.bytes_in else 1 : -2 if self.bytes_out else -1] or [stages[0]]

    def place(self, stage: Stage) -> tuple[int, ...]:
        """The target of a stage with windows, and its positions."""
        return unpack_from(PLACE, self.data, stage.payload_at)

    def pair(self, stage: Stage) -> tuple[int, ...]:
        """A move's two steps, or the origin and the floor of a normalisation."""
        return unpack_from("<ii", self.data, stage.payload_at + PLACE_SIZE)

    def fields(self, stage: Stage) -> "list[tuple[int, ...]]":
        """Of a stage of bytes, each run of like fields: its first byte, how many, their size, and 1 if signed."""
        return [unpack_from(FIELDS, self.data, stage.payload_at + FIELDS_SIZE * i) for i in range(stage.size)]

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
        data, end, columns = self.data, self.end, width(stage)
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
