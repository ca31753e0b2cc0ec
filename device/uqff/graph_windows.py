"""Checks that the windows of a graph's stages, and what they write, lie inside its memory."""

from .graph import (
    CURVES,
    LEAVES_VALUES,
    MAX_DEVIATION,
    MAX_GATHERED,
    MAX_NORMALISED,
    MOVE,
    NORMALISE,
    PRODUCT,
    READS_TAPS,
    READS_WINDOWS,
    SUM,
    gathered,
    width,
)
from .layout import DENSE8, DENSE16, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .graph import Graph
    from .layout import Stage


def check_windows(graph: "Graph") -> None:
    room = MAX_GATHERED
    for stage, after, turns in zip(graph.stages, graph.stages[1:], graph.turns()):
        if stage.op in READS_WINDOWS:
            _check_header(graph, stage)
            room -= graph.place(stage)[1] * width(stage)
            require(room >= 0)
            _check_spans(graph, stage, stage.op not in LEAVES_VALUES or after.op in CURVES, turns)


def _check_header(graph: "Graph", stage: "Stage") -> None:
    op, shift, direct, above, count, size, top, centre, table, _ = stage
    require(size and top and not above and table % 4 == 0 and gathered(stage) <= graph.window)
    require(op not in LEAVES_VALUES or 0 < count <= graph.values)
    if op <= DENSE16:
        require(size == top + (top & 1) and count % (4 if op == DENSE8 else 2) == 0)
    else:
        require(count == (0 if op == MOVE else (top + 3) & ~3))
    if op in READS_TAPS:
        require(direct <= 1 and size <= graph.taps and shift <= (op == SUM))
        require(0 < 2 * centre <= size if op == PRODUCT else not centre)
    elif op == NORMALISE:
        origin, floor = graph.pair(stage)
        require(size == 1 and not direct and centre <= 1 and abs(origin) <= MAX_DEVIATION >= floor > 0)
        require(top <= MAX_NORMALISED and shift % 2 == 0 and (1 << shift) >> 2 <= top < 1 << shift)
    else:
        require(not (shift or direct or centre) and (op != MOVE or size == 1))


def _check_spans(graph: "Graph", stage: "Stage", writes: bool, turns: int) -> None:
    target, positions = graph.place(stage)
    source_step, target_step = graph.pair(stage) if stage.op == MOVE else (0, 0)
    require(positions and max(abs(source_step), abs(target_step)) <= graph.cells)
    if not writes:
        require(positions == 1)
    elif stage.op == MOVE:
        _check_span(graph, target, positions * stage.top, target_step * (turns - 1), 0)
    else:
        require(target % 2 == 0)
        _check_span(graph, target, positions * stage.count, 0, 0)
    for _, count, _, length, cell, advance in graph.runs(stage):
        require(not stage.below or length % stage.top == 0)
        if cell < 0:
            require(-graph.constants <= cell <= -length and not advance)
        else:
            _check_span(graph, cell, length, source_step * (turns - 1), advance * (count - 1))


def _check_span(graph: "Graph", cell: int, length: int, by_turns: int, by_positions: int) -> None:
    require(cell + min(by_turns, 0) + min(by_positions, 0) >= 0)
    require(cell + max(by_turns, 0) + max(by_positions, 0) + length <= graph.cells)
