"""Checks that a graph's stages follow one another as the kernels expect."""

from .graph import BYTES_IN, CURVES, DELAY, LEAVES_VALUES, OCTAVES, RING, SUM, ring_cells
from .layout import COUNTS_IN, COUNTS_OUT, FINISH, FLOATS_OUT, SOFTMAX, check_activation, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .graph import Graph
    from .layout import Stage


def check_order(graph: "Graph") -> "tuple[int, bool]":
    """Returns the number of outputs, and whether they are counts."""
    op, _, _, _, count, records, run, _, target, _ = graph.input_stage
    require(op <= COUNTS_IN)
    require(count and records and run and count % (records * run) == 0)
    require(target % 2 == 0 and target + count <= graph.cells)
    outputs, counts_out = _check_body(graph)
    _check_fields_of(graph, graph.bytes_in, count if op == COUNTS_IN else -1)
    _check_fields_of(graph, graph.bytes_out, outputs if counts_out else -1)
    return outputs, counts_out


def _check_body(graph: "Graph") -> "tuple[int, bool]":
    """Each stage must be given what it reads: the values, or the codes, that the one before has left."""
    outputs = values = 0
    kinds = set()
    for before, stage in zip([graph.input_stage] + graph.body, graph.body):
        op, count = stage.op, stage.count
        require(COUNTS_IN < op < BYTES_IN or op == OCTAVES)
        if op in CURVES or op == SOFTMAX:
            require(before.op in LEAVES_VALUES and 0 < count <= values)
            require(op == SOFTMAX or (count == values and stage.top - 0x8000 < stage.centre <= 0x8000))
            check_activation(graph.data, stage, graph.end)
        elif op == FINISH and stage.shift:
            require(stage.shift == 1 and not values and stage.table_at + count <= graph.cells)
            require(0 < count <= graph.values and stage.table_at % 2 == 0)
        elif FINISH <= op <= COUNTS_OUT:
            require(0 < count <= values)
        else:
            require(not values and (op < DELAY or count))
        if DELAY <= op <= RING:
            require(stage.size and stage.table_at + count * (stage.size + 1) <= graph.cells)
        if before.op == RING:
            require(op == SUM and stage.shift and count and before.count % count == 0)
            require(graph.place(stage)[1] == 1 and before.table_at % 2 == 0 and before.table_at >= ring_cells(count))
        if op in (FLOATS_OUT, COUNTS_OUT):
            require(stage.top == outputs)
            outputs += count
            kinds.add(op)
        values = count if op in LEAVES_VALUES or op in (SOFTMAX, FINISH) else 0
    require(len(kinds) == 1 and outputs <= 0xFFFF and not values)
    return outputs, COUNTS_OUT in kinds


def _check_fields_of(graph: "Graph", stage: "Stage | None", counts: int) -> None:
    if stage:
        fields = graph.fields(stage)
        require(stage.shift <= 1 and stage.count == counts == sum([count for _, count, _, _ in fields]))
        for at, count, size, signed in fields:
            require(count and size in (1, 2, 4) and signed <= 1 and at + count * size <= stage.top)
