"""The .qff format, as docs/format.md describes it."""

from collections import namedtuple
from struct import unpack_from

try:
    from binascii import crc32 as crc32
except ImportError:
    from .checksum import crc32  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

MAGIC = b"\x89QFF"
VERSION = 2  # The newest. Every one from 1 is read.
HEADER = "<4sIIIIHHIIII"
HEADER_SIZE = 40
CHECKED_FROM = 16
STAGE = "<BBBBHHHHI"
STAGE_SIZE = 16
INPUT = "<IIiBBH"

OUT_OF_RANGE = 1
CLIPPED = 2
NOT_FINITE = 4
WARMING_UP = 8
DISTURBED = 16

FLOATS_IN, COUNTS_IN, DENSE8, DENSE16, CLAMP, TABLE, S_CURVE, SOFTMAX, FINISH, FLOATS_OUT, COUNTS_OUT = range(11)
GRAPH = 11  # Starts every file but a chain. graph.py has the ops after it.

TABLE_FRACTION_BITS = 11
S_CURVE_SEGMENTS = 512
EXP_INDEX_BITS = 7
SELF_TEST_STEPS = 3  # For a model with state.

# For each op, in order: whether it leaves codes rather than values, and its bytes of payload for each of count.
RULES = (
    (True, 16),  # FLOATS_IN
    (True, 16),  # COUNTS_IN
    (False, 8),  # DENSE8, besides its weights
    (False, 8),  # DENSE16, likewise
    (True, 0),  # CLAMP
    (True, 0),  # TABLE
    (True, 0),  # S_CURVE
    (False, 0),  # SOFTMAX
    (False, 16),  # FINISH
    (False, 1),  # FLOATS_OUT
    (False, 0),  # COUNTS_OUT
)

# A header's fields, with positions in the file for its table and its payload.
Stage = namedtuple("Stage", "op shift below above count size top centre table_at payload_at")


def require(condition: object) -> None:
    if not condition:
        raise ValueError("damaged .qff file: its parts do not fit together")


def check_activation(data: memoryview, stage: Stage, end: int) -> None:
    op, shift, below, above, count, size, _, _, table, _ = stage
    if op == SOFTMAX:
        require(count <= 1024 and shift <= 11 and table % 4 == 0 and table + 516 <= end)
        powers = unpack_from("<129I", data, table)
        require(powers[0] == max(powers) == 2 * min(powers) == 1 << 20)  # So that no sum is 0.
    else:
        require(count % 4 == 0 and not (below | above) & ~CLIPPED and (op != S_CURVE or size == S_CURVE_SEGMENTS))
        require(not size if op == CLAMP else size and table % 4 == 0 and table + 2 * size + 2 <= end)


class Layout:
    """A checked file. Native kernels test no bounds, so the parsers test each size and offset."""

    def __init__(self, data: memoryview) -> None:
        if len(data) < HEADER_SIZE or bytes(data[:4]) != MAGIC:
            raise ValueError("not a .qff file, or a truncated one")
        header = unpack_from(HEADER, data)
        _, self.version, length, checksum, self.self_test, self.lowest_wins, self.has_threshold = header[:7]
        self.threshold, self.errors_at, self.names_at, self.notes_at = header[7:]
        if self.version > VERSION:
            raise ValueError("this .qff file has format %d: update uqff and qff to read it" % self.version)
        if length != len(data):
            raise ValueError("damaged or truncated .qff file: %d bytes instead of %d" % (len(data), length))
        if checksum != crc32(data[CHECKED_FROM:]):
            raise ValueError("damaged .qff file: wrong checksum")
        require(self.version and self.errors_at <= self.names_at <= self.notes_at <= length)
        self.data = data
        self.graph = None
        if length > HEADER_SIZE and data[HEADER_SIZE] == GRAPH:
            from .graph_reader import CheckedGraph

            self.graph = graph = CheckedGraph(data, self.errors_at)
            self.stages, self.outputs, self.counts_out = graph.stages, graph.outputs, graph.counts_out
        else:
            from .chain import read_chain

            self.stages = stages = read_chain(data, self.errors_at)
            self.outputs, self.counts_out = stages[-1].count, stages[-1].op == COUNTS_OUT
        self._first = first = self.graph.input_stage if self.graph else self.stages[0]
        self.inputs, self.counts_in = first.count, first.op == COUNTS_IN
        # How many input records there are, and how many neighbours each serves.
        self.input_pattern = (first.size, first.top) if self.graph else (first.count, 1)
        require(self.errors_at + 4 * self.outputs == self.names_at)

    def names(self, section: int) -> "Sequence[str]":
        """Those of the inputs (0), the outputs (1) or the classes (2)."""
        sections = bytes(self.data[self.names_at : self.notes_at]).split(b"\0")
        require(len(sections) == 3)
        if self.graph and section < 2 and not sections[section]:
            return self.graph.sequence(("xy"[section] + "{}").format, self.outputs if section else self.inputs)
        return tuple(str(sections[section], "utf-8").split("\n")) if sections[section] else ()

    def widths(self) -> tuple[int, int]:
        """The most codes, and the most wide values, that a chain holds at once."""
        codes = max([stage.count for stage in self.stages if RULES[stage.op][0]])
        return codes + (codes & 1), max([stage.count for stage in self.stages[1:]])

    def input_words(self, index: int) -> tuple[int, ...]:
        """The lowest value of an input, its highest, and the self-test's, as the unsigned bits of each."""
        records, run = self.input_pattern
        at = self._first.payload_at + 16 * (index // run % records)
        low, span, _, _, _, probe = unpack_from(INPUT, self.data, at)
        keys = (low, (low + span) & 0xFFFFFFFF, (low + (span * probe >> 16)) & 0xFFFFFFFF)
        return tuple(key ^ 0x7FFFFFFF if key >> 31 and not self.counts_in else key for key in keys)
