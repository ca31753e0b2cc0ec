"""What a model will cost on a board, from its shape alone."""

from typing import NamedTuple

from qff import graph_work
from qff.counted_cycles import COUNTED
from uqff import layout
from uqff.layout import Layout, Stage
from uqff.native_graph import rooms

LEAST_UQFF_BYTES = 8 << 10  # No back end keeps less.
_NET_OVERHEAD_BYTES = 1000
_PARSED_STAGE_BYTES = 52


class HeapToStart(NamedTuple):
    """Free bytes for importing uqff and loading a model's file."""

    deployed: int
    from_sources: int


class StageCycles(NamedTuple):
    once: float
    each_value: float
    each_weight: float


class Core(NamedTuple):
    """A board's cycles, as tools/count_cycles.py found them."""

    board: str
    backend: str
    megahertz: int
    assumed: bool  # Its timings are not its maker's.
    call: int  # From bytecode to the kernel and back.
    item: int  # Of `x[i] = value` or `y[i]`, whichever is slower.
    columns_at_once: int  # A dense stage takes as long as if its columns were padded to a multiple of these.
    stages: dict[int, tuple[float, float, float]]  # For each op, its StageCycles.
    graph_stages: dict[int, dict[str, float]]  # For each op of a graph, the cost of each kind of its work.


CORES = tuple(Core(**core) for core in COUNTED)


def stages_that_run(file: Layout) -> list[Stage]:
    """A finish writes counts to the outputs itself."""
    return file.stages[:-1] if file.counts_out and file.stages[-2].op == layout.FINISH else file.stages


def work(stage: Stage, columns_at_once: int) -> StageCycles:
    """How many times the stage pays each of its costs."""
    columns = stage.size + -stage.size % columns_at_once if stage.op in (layout.DENSE8, layout.DENSE16) else 0
    return StageCycles(once=1, each_value=stage.count, each_weight=stage.count * columns)


def stage_cycles(file: Layout, core: Core) -> list[float]:
    """For each stage that runs."""
    if file.graph:
        works = zip(file.stages, graph_work.work(file, core.backend), strict=True)
        return [
            sum(times * core.graph_stages[stage.op].get(name, 0) for name, times in each.items())
            for stage, each in works
        ]
    return [
        sum(times * cost for times, cost in zip(work(stage, core.columns_at_once), core.stages[stage.op], strict=True))
        for stage in stages_that_run(file)
    ]


def kernel_cycles(file: Layout, core: Core) -> float:
    return sum(stage_cycles(file, core))


def cycles(file: Layout, core: Core) -> int:
    return round(core.call + kernel_cycles(file, core))


def working_bytes(file: Layout) -> int:
    """The heap that a loaded model takes besides its file."""
    outside = 4 * (file.inputs + file.outputs) + _NET_OVERHEAD_BYTES
    if file.graph:
        outside += sum(stage.top for stage in (file.graph.bytes_in, file.graph.bytes_out) if stage)
        return outside + sum(rooms(file.graph)) + _PARSED_STAGE_BYTES * len(file.stages)
    return outside + 4 * sum(file.widths())


def uqff_bytes(file: Layout) -> int:
    """The heap that a deployed uqff keeps to run this model in machine code, as tools/bench_memory.py found it."""
    return (36 if file.graph else 19) << 10


def heap_to_start(file: Layout) -> HeapToStart:
    """What uqff keeps is scattered over more than that, and a model's file may find room only after it."""
    own = len(file.data) + working_bytes(file)
    deployed, from_sources = (52, 68) if file.graph else (25, 36)
    return HeapToStart(own + (deployed << 10), own + (from_sources << 10))
