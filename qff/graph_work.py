"""How often each stage of a graph pays each of its costs. tools/count_cycles.py counts what those are."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from uqff import graph as ops
from uqff import layout
from uqff.graph import Graph
from uqff.layout import Layout, Stage
from uqff.native_graph import rooms

Work = Counter[str]

_CODES_IN_A_BLOCK = 16
_PRODUCT_BYTES = 28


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
DEPTHWISE_TAPS = (3, 9)  # Sums of so many, with a ReLU, have loops of their own too.
FEWEST_USES = 8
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


def _curve(stage: Stage) -> str:
    """Its name, if a layer can fuse it."""
    if stage.op == layout.CLAMP:
        return "clamp" if stage.below else "relu"
    return "s_curve" if stage.op == layout.S_CURVE else ""


def _is_gate(file: Layout, graph: Graph, stage: Stage, curve: str, backend: str) -> bool:
    if stage.op not in (ops.SUM, ops.PRODUCT) or stage.shift or graph.place(stage)[1] > 1:
        return False
    if backend == "thumb" and not (stage.below and all(run[4] % 2 == 0 for run in graph.runs(stage))):
        return False
    taps = (cell + at for *_, length, cell, _ in graph.runs(stage) for at in range(0, length, stage.top))
    if stage.below and any(0 < graph.place(stage)[0] - tap < stage.top for tap in taps):
        return False  # Its codes would overwrite a tap too early.
    records = (stage.payload_at + ops.PLACE_SIZE + _PRODUCT_BYTES * number for number in range(stage.centre))
    shifts = {tuple(file.data[at : at + 2]) for at in records}
    return any(
        (gate.products, gate.taps) == (stage.centre, stage.size)
        and shifts <= {(1, gate.right_shift)}
        and curve in (gate.curve, "relu" if gate.curve == "clamp" else None)
        for gate in GATES
    )


def _fuses(graph: Graph, stage: Stage, curve: str, backend: str) -> bool:
    """Whether a layer that is no gate applies that curve itself."""
    several = graph.place(stage)[1] > 1
    if stage.op <= layout.DENSE16:
        return curve == "relu" if several and backend == "thumb_dsp" else bool(curve)
    return stage.op == ops.SUM and several and curve == "relu"


def _dense(stage: Stage, segments: list[_Segment], backend: str) -> Work:
    """The Cortex-M4F takes a segment's positions in pairs."""
    work: Work = Counter()
    for positions, runs, _ in segments:
        paired = positions - positions % 2 if backend == "thumb_dsp" else 0
        for kind, count in (("", positions - paired), ("paired_", paired)):
            each = {"position": 1, "run": runs, "code": stage.top, "weight": stage.count * stage.size}
            work.update({kind + name: count * times for name, times in (each | {"value": stage.count}).items()})
    return work


def _taps(stage: Stage, segments: list[_Segment], rectifies: bool) -> Work:
    """Taps are listed once for a segment where they advance alike, and otherwise for each position."""
    work: Work = Counter()
    direct = stage.below or stage.op == ops.NORMALISE
    products = stage.centre if stage.op == ops.PRODUCT else 0
    addends, values = "term", "value"
    if stage.op == ops.SUM and stage.shift:
        addends = "pooled_term"
    elif rectifies and stage.size in DEPTHWISE_TAPS:
        addends, values = "depthwise_term", "depthwise_value"
    elif stage.op == ops.MAXIMUM and stage.size == 2:
        addends = values = "larger_value"
    for positions, runs, advances_alike in segments:
        lists, lanes = 1 if direct and advances_alike else positions, positions * stage.count
        work.update(position=positions, list=lists, run=lists * runs, tap=lists * stage.size)
        work.update(stepped=0 if rectifies else positions - lists)
        work.update({values: lanes, addends: lanes * (stage.size - 2 * products), "product": lanes * products})
        work.update(code=0 if stage.below or runs == 1 else positions * ops.width(stage))
    return work


def _gate(stage: Stage) -> Work:
    terms = {"gate_product": stage.centre, "gate_term": stage.size - 2 * stage.centre, "gate_value": 1}
    work = Counter({name: times * stage.count for name, times in terms.items()})
    return work + Counter(gate=1, gate_tap=stage.size, gate_code=ops.gathered(stage))


def _compiled(graph: Graph, stage: Stage, segments: list[_Segment]) -> Work:
    """Such a layer prepares each window anew, and ends a batch when its windows or its values fill their room."""
    positions, (window_room, value_room) = graph.place(stage)[1], rooms(graph)[-2:]
    runs, lanes = sum(each.positions * each.runs for each in segments), positions * stage.count
    work = Counter(position=positions, run=runs, value=lanes)
    if stage.op <= layout.DENSE16:
        windows = (window_room - 4) // (4 + 2 * stage.size)
        work.update(code=positions * stage.top, weight=lanes * stage.size)
    else:
        gathered = 0 if stage.below else sum(each.positions for each in segments if each.runs > 1)
        windows = 1 if gathered else window_room // (4 * stage.size)
        products = stage.centre if stage.op == ops.PRODUCT else 0
        addends = "pooled_term" if stage.op == ops.SUM and stage.shift else "term"
        work.update({addends: lanes * (stage.size - 2 * products), "product": lanes * products})
        work.update(tap=positions * stage.size, code=gathered * ops.width(stage), gathered_run=runs * bool(gathered))
    at_once = max(min(windows, value_room // (4 * stage.count)), 1)
    return work + Counter(batch=-(-positions // at_once))


def _with_windows(file: Layout, graph: Graph, stage: Stage, curve: str, backend: str) -> tuple[Work, Work]:
    """Its own work, and that of the curve after it. The Thumb back ends fuse most curves."""
    segments, positions = _segments(graph, stage), graph.place(stage)[1]
    if stage.op == ops.MOVE:
        runs = sum(each.positions * each.runs for each in segments)
        return Counter(
            once=1, position=positions, run=runs, code=positions * stage.top, several=int(runs > 1)
        ), Counter()
    values = positions * stage.count
    if not backend.startswith("thumb"):
        work = _compiled(graph, stage, segments)
        return work, Counter(batch=work["batch"], value=values)
    if _is_gate(file, graph, stage, curve, backend):
        return _gate(stage) + Counter({f"gate_{curve}": values}), Counter()
    fuses = _fuses(graph, stage, curve, backend)
    work = _dense(stage, segments, backend) if stage.op <= layout.DENSE16 else _taps(stage, segments, fuses)
    at_once = positions if fuses or stage.op not in ops.LEAVES_VALUES else rooms(graph)[-1] // (4 * stage.count)
    batches = -(-positions // at_once)
    work.update(batch=batches, several=batches * (positions > 1))
    if fuses:
        return work + Counter({curve: values}), Counter()
    return work, Counter({"batch": batches, "floored" if curve == "relu" else "value": values})


def _inputs(stage: Stage, backend: str) -> Work:
    """The Cortex-M4F goes record by record where each serves many floats, evenly spaced."""
    serves_many = stage.count >= FEWEST_USES * stage.size and stage.top in (1, stage.count // stage.size)
    if backend == "thumb_dsp" and stage.op == layout.FLOATS_IN and serves_many:
        return Counter(once=1, record=stage.size, use=stage.count)
    span = stage.count if stage.size == 1 else stage.size if stage.top == 1 else stage.top
    return Counter(once=1, value=stage.count, span=stage.count // span)


def _delay(stage: Stage) -> Work:
    codes = stage.count * stage.size
    if (stage.count | stage.table_at) & 1:
        return Counter(once=1, code=codes)
    rest = codes % _CODES_IN_A_BLOCK
    return Counter(once=1, code=rest % 4, four=rest // 4, block=codes // _CODES_IN_A_BLOCK)


def work(file: Layout, backend: str) -> list[Work]:
    """For each stage, over all its turns."""
    graph = file.graph
    assert graph
    works: list[Work] = []
    curve_work: Work = Counter()
    for stage, after in zip(graph.stages, [*graph.stages[1:], graph.stages[-1]], strict=True):
        if stage.op == ops.RING:
            works.append(Counter(once=1, code=stage.count, value=after.count))
        elif works and graph.stages[len(works) - 1].op == ops.RING:  # That has done the sum's work.
            works.append(Counter())
            curve_work = Counter({"batch": 1, "floored" if _curve(after) == "relu" else "value": stage.count})
        elif stage.op in ops.READS_WINDOWS:
            own, curve_work = _with_windows(file, graph, stage, _curve(after), backend)
            works.append(own)
        elif stage.op in ops.CURVES:
            works.append(curve_work)
        elif stage.op == ops.DELAY:
            works.append(_delay(stage))
        elif stage.op == ops.HOLD:
            works.append(Counter(once=1))
        elif stage.op >= ops.BYTES_IN:
            works.append(Counter(once=1, run=stage.size, value=stage.count))
        elif stage.op == ops.REPEAT:
            works.append(Counter(once=stage.count))
        elif stage.op <= layout.COUNTS_IN:
            works.append(_inputs(stage, backend))
        else:
            works.append(Counter(once=1, value=stage.count * (stage.op != layout.GRAPH)))
    turns = graph.turns()
    return [+Counter({name: n * times for name, n in each.items()}) for each, times in zip(works, turns, strict=True)]
