"""Start-up cycles and heap on firmware images: python -m tools.bench_memory --help"""

from collections.abc import Iterator
from pathlib import Path

import click

from qff.model import Model
from tools.board_figures import backends_to_time, boot_with, firmware_options, require_firmware, show
from tools.graph_workloads import quantized_graph
from tools.kernels.targets import CORES
from tools.rigs.board import Board, BoardError
from tools.workloads import STANDARD, quantized, random_network

_FROM_RAM = "file = open('model.qff', 'rb').read(); copied = uqff.load(file, backend)"
_FREE_KILOBYTES = range(32, 256, 4)
_FREE_KILOBYTES_FOR_GRAPHS = range(56, 512, 8)
_COLUMNS = (
    "Core",
    "Back end",
    "Import, million cycles",
    "`load`, million cycles",
    "Kept by the import, bytes",
    "Kept by a model, bytes",
    "Free heap needed, KB",
)


def _step(board: Board, source: str) -> tuple[int, int]:
    """The cycles of one cold run, and the heap that it keeps."""
    used = "gc.collect(); print(gc.mem_alloc())"
    before = int(board.exec(used))
    return board.count_once(source), int(board.exec(used)) - before


def _runs_in(board: Board, backend: str, modules: str, kilobytes: int) -> bool:
    board.exec(f"import gc; gc.collect(); taken = bytearray(gc.mem_free() - {kilobytes << 10})")
    try:
        board.exec(f"import {modules}; backend = {backend!r}; {_FROM_RAM}; copied.run()")
    except BoardError as error:
        if "MemoryError" not in str(error):
            raise
        return False
    return True


def _row(firmware: Path, core: str, backend: str, model: Model, graph: bool) -> Iterator[str]:
    modules = f"uqff, uqff.graph, uqff.{backend}_graph" if graph else f"uqff, uqff.{backend}"
    board = boot_with(firmware, core, model)
    board.exec(f"import gc; backend = {backend!r}; second = None")
    import_cycles, import_bytes = _step(board, f"import {modules}")
    board.exec(_FROM_RAM)
    load_cycles, load_bytes = _step(board, "second = uqff.load(file, backend)")
    tried = _FREE_KILOBYTES_FOR_GRAPHS if graph else _FREE_KILOBYTES
    least = next(free for free in tried if _runs_in(boot_with(firmware, core, model), backend, modules, free))
    yield from (CORES[core].title, f"`{backend}`", f"{import_cycles / 1e6:.1f}", f"{load_cycles / 1e6:.1f}")
    yield from (f"{import_bytes:,}", f"{load_bytes:,}", str(least))


@click.command()
@click.option("--graph", is_flag=True, help="For the imu_cnn shape instead, on the compiled back ends.")
@firmware_options
def main(graph: bool, write: bool, **firmware: Path | None) -> None:
    """For the seed shape, from .py sources, on each back end of each core whose firmware is given."""
    if write or not any(firmware.values()):
        require_firmware(firmware)
    model = quantized_graph("imu_cnn") if graph else quantized(random_network(*STANDARD["seed"]))
    images = {core: firmware[core] for core in CORES if firmware.get(core)}
    rows = (
        _row(image, core, backend, model, graph)
        for core, image in images.items()
        if image
        for backend in backends_to_time(core)
        if not (graph and backend == "python")
    )
    show("Memory and start-up of a graph" if graph else "Memory and start-up", _COLUMNS, rows, write)


if __name__ == "__main__":
    main()
