"""Counts the cycles of one run of a graph: python -m tools.bench_graphs --help"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from qff import cost
from qff.model import Model
from tools.board_figures import boot_with, firmware_options, require_firmware, show
from tools.cases import read_cases
from tools.graph_workloads import AWKWARD_GRAPHS, GRAPHS, quantized_graph
from tools.kernels.modules import op_name
from tools.kernels.targets import CORES, TARGETS, Board
from tools.rigs.emulated import EmulatedCore
from tools.workloads import quantized, typical_row
from uqff.layout import Layout

_COLUMNS = ("Network", "Core", "Cycles", "Estimate", "File, bytes", "Heap, bytes", "Where the cycles go")
_LARGEST_SHARES = 4


def _whole_call(firmware: Path, board: Board, backend: str, model: Model) -> int:
    running, row = boot_with(firmware, board.core, model), typical_row(model)
    running.exec(f"import struct, uqff; net = uqff.load('model.qff', {backend!r})")
    running.exec(f"struct.pack_into('{row.nbytes}s', net.input, 0, {row.tobytes()!r})")
    return running.count("net.run()").cycles


def _figures(model: Model, board: Board, backend: str, firmware: Path | None) -> Iterator[str]:
    file, (core,) = Layout(memoryview(model.data)), (core for core in cost.CORES if core.backend == backend)
    by_stage = EmulatedCore(board.core, backend).cycles_by_stage(model.data, typical_row(model))
    cycles = _whole_call(firmware, board, backend, model) if firmware else core.call + sum(by_stage)
    by_op: Counter[str] = Counter()
    for stage, taken in zip(cost.stages_that_run(file), by_stage, strict=True):
        by_op[op_name(stage.op)] += taken
    yield from (CORES[board.core].title, f"{cycles:,}", f"{cost.cycles(file, core) / cycles - 1:+.1%}")
    yield from (f"{len(model.data):,}", f"{cost.working_bytes(file):,}")
    yield ", ".join(f"{name} {taken / cycles:.0%}" for name, taken in by_op.most_common(_LARGEST_SHARES))


@click.command()
@click.argument("cases", required=False, type=click.Path(exists=True, path_type=Path))
@firmware_options
def main(cases: Path | None, write: bool, **firmware: Path | None) -> None:
    """Machine code with 8-bit weights and floats at both ends, for standard and awkward graphs or a folder of CASES.

    Without firmware, the call from MicroPython is added as it was last counted.
    """
    if write:
        require_firmware(firmware)
        if cases:
            raise click.UsageError("the page holds no cases")
    if cases:
        models = ((case.name, quantized(case.network, case.calibration)) for case in read_cases(cases))
    else:
        models = ((name, quantized_graph(name)) for name in GRAPHS | AWKWARD_GRAPHS)
    rows = (
        [name, *_figures(model, board, backend, firmware[board.core])]
        for name, model in models
        for backend, _, _, board in TARGETS
        if board
    )
    show("Graphs", _COLUMNS, rows, write)


if __name__ == "__main__":
    main()
