"""The .qff format, and its only parser. docs/format.md describes it."""

from struct import unpack_from

try:
    from binascii import crc32 as crc32
except ImportError:
    from .checksum import crc32  # type: ignore[assignment]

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

FLOATS_IN, COUNTS_IN, DENSE8, DENSE16, CLAMP, TABLE, S_CURVE, SOFTMAX, FINISH, FLOATS_OUT, COUNTS_OUT = range(11)

TABLE_FRACTION_BITS = 11
S_CURVE_SEGMENTS = 512
EXP_INDEX_BITS = 7


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("damaged .qff file: its parts do not fit together")


class Layout:
    """A checked file. Native kernels test no bounds, so every size and offset that they follow is tested here.

    Each of ``stages`` is (op, shift, below, above, count, size, top, centre, table position, payload position).
    """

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
        _require(self.version and self.errors_at <= self.names_at <= self.notes_at <= length)
        self.data = data
        self.stages = self._read_stages()
        self.inputs, self.outputs = self.stages[0][4], self.stages[-1][4]
        self.counts_in, self.counts_out = self.stages[0][0] == COUNTS_IN, self.stages[-1][0] == COUNTS_OUT
        _require(self.errors_at + 4 * self.outputs == self.names_at)

    def _read_stages(self) -> list[tuple[int, ...]]:
        stages: list[tuple[int, ...]] = []
        at, end = HEADER_SIZE, self.errors_at
        op = codes = values = 0  # How many of each the stage before has left.
        while op < FLOATS_OUT:
            _require(at + STAGE_SIZE <= end)
            op, shift, below, above, count, size, top, centre, table = unpack_from(STAGE, self.data, at)
            _require(count and shift < 32 and op <= COUNTS_OUT and (op <= COUNTS_IN) == (at == HEADER_SIZE))
            _require(not (below | above) & ~CLIPPED)
            table += at
            at += STAGE_SIZE
            stages.append((op, shift, below, above, count, size, top, centre, table, at))
            _require(len(stages) != 2 or DENSE8 <= op <= DENSE16)
            if op <= COUNTS_IN:
                at += 16 * count
                codes = count + (count & 1)
            elif op <= DENSE16:
                _require(size and size == codes and count % (4 if op == DENSE8 else 2) == 0)
                at += count * (8 + size * (1 if op == DENSE8 else 2))
                codes, values = 0, count
            elif op <= S_CURVE:
                _require(count == values and count % 4 == 0)
                _require(op == CLAMP or (size and table % 4 == 0 and table + 2 * size + 2 <= end))
                _require(op != S_CURVE or size == S_CURVE_SEGMENTS)
                codes, values = count, 0
            else:
                _require(count <= (codes if op == FINISH and shift else values))
                _require(count == values or stages[-2][0] != FINISH)
                codes, values = 0, count
                if op == SOFTMAX:
                    _require(count <= 1024 and shift <= 11 and table % 4 == 0 and table + 516 <= end)
                    powers = list(unpack_from("<129I", self.data, table))
                    _require(powers[0] == max(powers) == 2 * min(powers) == 1 << 20)  # So that no sum is 0.
                at += 16 * count if op == FINISH else count if op == FLOATS_OUT else 0
        _require(at <= end)
        return stages

    def names(self, section: int) -> tuple[str, ...]:
        """Those of the inputs (0), the outputs (1) or the classes (2)."""
        sections = bytes(self.data[self.names_at : self.notes_at]).split(b"\0")
        _require(len(sections) == 3)
        return tuple(str(sections[section], "utf-8").split("\n")) if sections[section] else ()

    def widths(self) -> tuple[int, int]:
        """The most codes, and the most wide values, that a run holds at once."""
        codes = max(stage[4] for stage in self.stages if stage[0] <= COUNTS_IN or CLAMP <= stage[0] <= S_CURVE)
        return codes + (codes & 1), max(stage[4] for stage in self.stages[1:])

    def input_words(self, index: int) -> tuple[int, ...]:
        """The lowest value of an input, its highest, and the self-test's, as the unsigned bits of each."""
        low, span, _, _, _, probe = unpack_from(INPUT, self.data, HEADER_SIZE + STAGE_SIZE + 16 * index)
        keys = (low, (low + span) & 0xFFFFFFFF, (low + (span * probe >> 16)) & 0xFFFFFFFF)
        return tuple(key ^ 0x7FFFFFFF if key >> 31 and not self.counts_in else key for key in keys)
