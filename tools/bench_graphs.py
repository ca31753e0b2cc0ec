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
from tools.kernels.targets import CORES, SANDBOX_OF, TARGETS
from tools.rigs.emulated import EmulatedCore
from tools.rigs.sandbox_xtensa import CPUS as XTENSA_CPUS
from tools.workloads import quantized, typical_row
from uqff.layout import Layout

_COLUMNS = ("Network", "Core", "Cycles", "Estimate", "File, bytes", "Heap, bytes", "Where the cycles go")
_LARGEST_SHARES = 4
_MOST_TRACED_CYCLES = 2_000_000  # QEMU writes a line for each instruction on Xtensa.
_BOARDS = {target.backend: target.board for target in TARGETS if target.board}
# Each is a title, a core and a back end.
_TIMED = [(CORES[core].title, core, backend) for backend, core in SANDBOX_OF.items() if core in CORES]
_TIMED += [(f"{board.name}, assumed", board.core, backend) for backend, board in _BOARDS.items() if board.assumed]


def _whole_call(firmware: Path, core: str, backend: str, model: Model) -> int:
    running, row = boot_with(firmware, core, model), typical_row(model)
    running.exec(f"import struct, uqff; net = uqff.load('model.qff', {backend!r})")
    running.exec(f"struct.pack_into('{row.nbytes}s', net.input, 0, {row.tobytes()!r})")
    return running.count("net.run()").cycles


def _rows(name: str, model: Model, firmware: dict[str, Path | None]) -> Iterator[list[str]]:
    file = Layout(memoryview(model.data))
    for title, core, backend in _TIMED:
        (terms,) = (terms for terms in cost.CORES if terms.backend == backend)
        estimate, image = cost.cycles(file, terms), firmware.get(core)
        if core in XTENSA_CPUS and estimate > _MOST_TRACED_CYCLES:
            continue
        by_stage = EmulatedCore(core, backend).cycles_by_stage(model.data, typical_row(model))
        cycles = _whole_call(image, core, backend, model) if image else terms.call + sum(by_stage)
        by_op: Counter[str] = Counter()
        for stage, taken in zip(cost.stages_that_run(file), by_stage, strict=True):
            by_op[op_name(stage.op)] += taken
        error = f"{estimate / cycles - 1:+.1%}" if core == _BOARDS[backend].core else ""
        shares = ", ".join(f"{op} {taken / cycles:.0%}" for op, taken in by_op.most_common(_LARGEST_SHARES))
        yield [name, title, f"{cycles:,}", error, f"{len(model.data):,}", f"{cost.working_bytes(file):,}", shares]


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
    rows = (row for name, model in models for row in _rows(name, model, firmware))
    show("Graphs", _COLUMNS, rows, write)


if __name__ == "__main__":
    main()
