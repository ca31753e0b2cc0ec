"""The parser for the stages of a graph."""

from struct import unpack_from

from .graph import (
    BYTES_IN,
    BYTES_OUT,
    DELAY,
    END,
    FIELDS_SIZE,
    MAXIMUM,
    MOVE,
    NORMALISE,
    OPS,
    PLACE_SIZE,
    PRODUCT,
    REPEAT,
    RING,
    SUM,
    Graph,
    group_bytes,
)
from .graph_order import check_order
from .graph_windows import check_windows
from .layout import COUNTS_IN, DENSE8, DENSE16, FINISH, GRAPH, HEADER_SIZE, RULES, STAGE, STAGE_SIZE, Stage, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LONGEST_TUPLE = 64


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


class CheckedGraph(Graph):
    def __init__(self, data: memoryview, end: int) -> None:
        Graph.__init__(self, data, end, _read_stages(data, end))
        self.outputs, self.counts_out = check_order(self)
        require(not self.scores or self.scores[-1] < self.outputs)
        check_windows(self)

    def sequence(self, item: "Callable[[int], Any]", count: int) -> "Any":
        return Lazy(item, count) if count > _LONGEST_TUPLE else tuple(map(item, range(count)))

    def scores_in(self, outputs: memoryview) -> memoryview:
        require(self.scores)
        items = 4 if self.bytes_out else 1  # In each output.
        return outputs[items * self.scores[0] : items * (self.scores[-1] + 1)]
