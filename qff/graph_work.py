"""How often each stage of a graph pays each of its costs. tools/count_cycles.py counts what those are."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from uqff import graph as ops
from uqff import layout
from uqff.graph import Graph
from uqff.layout import Stage
from uqff.native_graph import rooms

Work = Counter[str]

_CODES_IN_A_BLOCK = 16


class Gate(NamedTuple):
    """A sum or product of one position that Thumb has a loop for, with its curve. Its left factors are halved."""

    products: int
    taps: int
    right_shift: int
    curve: str


GATES = (
    Gate(0, 1, 0, "s_curve"),  # An LSTM's squashed cell.
    Gate(0, 2, 0, "relu"),  # Skips.
    Gate(0, 2, 0, "clamp"),
    Gate(1, 2, 0, "clamp"),  # An LSTM's output, and any plain gate.
    Gate(1, 2, 1, "clamp"),
    Gate(1, 3, 0, "s_curve"),  # A GRU's candidate.
    Gate(2, 4, 0, "clamp"),  # The next state of either.
)
MOST_GATE_TAPS = max(gate.taps for gate in GATES)


class _Segment(NamedTuple):
    positions: int
    runs: int
    advances_alike: bool


def _segments(graph: Graph, stage: Stage) -> list[_Segment]:
    segments = []
    for (_, positions), runs in groupby(graph.runs(stage), key=lambda run: run[:2]):
        advances = [run[-1] for run in runs]
        segments.append(_Segment(positions, len(advances), len(set(advances)) == 1))
    return segments


def _fuses(graph: Graph, stage: Stage, after: Stage) -> bool:
    """Machine code applies such a ReLU within the layer."""
    can_fuse = stage.op == layout.DENSE8 or (stage.op == ops.SUM and graph.place(stage)[1] > 1)
    return can_fuse and after.op == layout.CLAMP and not after.below


def _dense(stage: Stage, segments: list[_Segment], values: str) -> Work:
    """The Cortex-M4F takes a segment's positions in pairs."""
    work: Work = Counter()
    for positions, runs, _ in segments:
        for kind, count in (("", positions % 2), ("paired_", positions - positions % 2)):
            each = {"position": 1, "run": runs, "code": stage.top, "weight": stage.count * stage.size}
            work.update({kind + name: count * times for name, times in (each | {values: stage.count}).items()})
    return work


def _taps(stage: Stage, segments: list[_Segment], values: str) -> Work:
    """Taps are listed once for a segment where they advance alike, and otherwise for each position."""
    work: Work = Counter()
    direct = stage.below or stage.op == ops.NORMALISE
    products = stage.centre if stage.op == ops.PRODUCT else 0
    addends = "pooled_term" if stage.op == ops.SUM and stage.shift else "term"
    for positions, runs, advances_alike in segments:
        lists, lanes = 1 if direct and advances_alike else positions, positions * stage.count
        work.update(position=positions, list=lists, run=lists * runs, tap=lists * stage.size)
        work.update({values: lanes, addends: lanes * (stage.size - 2 * products), "product": lanes * products})
        work.update(code=0 if stage.below or runs == 1 else positions * ops.width(stage))
    return work


def _with_windows(graph: Graph, stage: Stage, fuses: bool) -> Work:
    segments, positions = _segments(graph, stage), graph.place(stage)[1]
    if stage.op == ops.MOVE:
        return Counter(once=1, run=sum(each.positions * each.runs for each in segments), code=positions * stage.top)
    work = (_dense if stage.op <= layout.DENSE16 else _taps)(stage, segments, "fused_value" if fuses else "value")
    at_once = positions if fuses or stage.op not in ops.LEAVES_VALUES else rooms(graph)[-1] // (4 * stage.count)
    work.update(batch=-(-positions // at_once))
    return work


def _delay(stage: Stage) -> Work:
    codes = stage.count * stage.size
    singly = codes if (stage.count | stage.table_at) & 1 else codes % _CODES_IN_A_BLOCK
    return Counter(once=1, code=singly, code_in_block=codes - singly)


def work(graph: Graph) -> list[Work]:
    """For each stage, over all its turns."""
    works: list[Work] = []
    for stage, after in zip(graph.stages, [*graph.stages[1:], graph.stages[-1]], strict=True):
        if stage.op in ops.READS_WINDOWS:
            works.append(_with_windows(graph, stage, _fuses(graph, stage, after)))
        elif layout.CLAMP <= stage.op <= layout.S_CURVE:
            values = works[-1]["value"] + works[-1]["paired_value"]
            floored = stage.op == layout.CLAMP and not stage.below
            works.append(
                Counter({"batch": works[-1]["batch"] * bool(values), "floored" if floored else "value": values})
            )
        elif stage.op == ops.DELAY:
            works.append(_delay(stage))
        elif stage.op == ops.HOLD:
            works.append(Counter(once=1))
        elif stage.op >= ops.BYTES_IN:
            works.append(Counter(once=1, run=stage.size, value=stage.count))
        elif stage.op == ops.REPEAT:
            works.append(Counter(once=stage.count))
        elif stage.op <= layout.COUNTS_IN:
            span = stage.count if stage.size == 1 else stage.size if stage.top == 1 else stage.top
            works.append(Counter(once=1, value=stage.count, span=stage.count // span))
        else:
            works.append(Counter(once=1, value=stage.count * (stage.op != layout.GRAPH)))
    turns = graph.turns()
    return [+Counter({name: n * times for name, n in each.items()}) for each, times in zip(works, turns, strict=True)]
