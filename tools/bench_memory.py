"""Start-up cycles, heap and flash on firmware images: python -m tools.bench_memory --help"""

import bisect
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

import qff
from qff import cost
from qff.board.library import MPY_VERSION, Files, library, tailored
from qff.board.needs import needs_of_file
from tools.board_figures import backends_to_time, show
from tools.environment import ROOT
from tools.graph_workloads import quantized_graph
from tools.kernels.targets import CORES
from tools.rigs.board import Board, BoardError
from tools.rigs.interpreters import boot, install
from tools.workloads import STANDARD, quantized, random_network
from uqff.layout import Layout

# Bytecode in ROMFS would run where it lies. This stands in for flash, whose files are read into the heap.
# Sources stay in ROMFS: they gain nothing there, and a copy of them all on the heap would slow every allocation.
ON_FLASH = """
import gc, io, os, vfs
class Flash:
    files = {'/model.qff': open('model.qff', 'rb').read()}
    if '__init__.mpy' in os.listdir('uqff'):
        files.update({'/uqff/' + name: open('uqff/' + name, 'rb').read() for name in os.listdir('uqff')})
    def mount(self, *_): pass
    def open(self, path, _): return io.BytesIO(self.files[path])
    def stat(self, path):
        if path not in self.files and (path != '/uqff' or len(self.files) == 1): raise OSError(2)
        return (0x8000 if path in self.files else 0x4000,) + (0,) * 9
vfs.mount(Flash(), '/flash')
import sys; sys.path.insert(0, '/flash')
"""
_FREE_KILOBYTES = range(8, 136)
_BLOCK_BYTES = 4096
_COLUMNS = (
    "Model",
    "Core",
    "Back end",
    "Flash, bytes",
    "Blocks of 4 KB",
    "Import, million cycles",
    "First `load`",
    "Next `load`",
    "Kept by `uqff`, bytes",
    "Kept by a model, bytes",
    "Free heap needed, KB",
    "`inspect` says",
)


def _model(name: str) -> bytes:
    if name == "fault":  # The example, which also has a decision to load.
        return qff.quantize(ROOT / "examples" / "fault" / "model.json").data
    return (quantized(random_network(*STANDARD[name])) if name in STANDARD else quantized_graph(name)).data


def _step(board: Board, source: str) -> tuple[int, int]:
    """The cycles of one cold run, and the heap that it keeps."""
    used = "gc.collect(); print(gc.mem_alloc())"
    before = int(board.exec(used))
    return board.count_once(source), int(board.exec(used)) - before


def starts_in(board: Board, kilobytes: int) -> bool:
    board.exec(f"gc.collect(); taken = bytearray(gc.mem_free() - {kilobytes << 10})")
    try:
        board.exec("import uqff; net = uqff.load('/flash/model.qff', backend); net.run()")
    except BoardError as error:
        if "MemoryError" not in str(error):
            raise
        return False
    return True


def _figures(firmware: Path, core: str, backend: str, model: bytes, uqff: Files) -> Iterator[str]:
    def fresh() -> Board:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.qff").write_bytes(model)
            install(Path(folder), uqff)
            board = boot(firmware, core, Path(folder))
        board.exec(f"{ON_FLASH}backend = {backend!r}; net = second = None")
        return board

    board = fresh()
    board.exec("file = open('model.qff', 'rb').read()")
    imported, by_import = _step(board, "import uqff")
    first, by_first = _step(board, "net = uqff.load(file, backend)")
    second, by_model = _step(board, "second = uqff.load(file, backend)")
    yield from (f"{cycles / 1e6:.1f}" for cycles in (imported, first, second))
    yield from (f"{by_import + by_first - by_model:,}", f"{by_model:,}")
    yield str(_FREE_KILOBYTES[bisect.bisect(_FREE_KILOBYTES, False, key=lambda free: starts_in(fresh(), free))])


def _rows(images: dict[str, Path], names: tuple[str, ...], sources: bool) -> Iterator[list[str]]:
    for name in names:
        model = _model(name)
        said = cost.heap_to_start(Layout(memoryview(model)))
        for core, image in images.items():
            for backend in backends_to_time(core)[: None if name == "seed" and core == "m0" else 1]:
                uqff = library() if sources else tailored(library(), backend, needs_of_file(model), MPY_VERSION)
                sizes = [len(data) for data in uqff.values()]
                flash = [f"{sum(sizes):,}", str(sum(-(-size // _BLOCK_BYTES) for size in sizes))]
                figures = _figures(image, core, backend, model, uqff)
                kilobytes = -(-(said.from_sources if sources else said.deployed) // 1024)
                yield [name, CORES[core].title, f"`{backend}`", *flash * (not sources), *figures, str(kilobytes)]


@click.command()
@click.argument("firmware", nargs=-1, required=True)
@click.option("--model", "names", multiple=True, default=("fault", "seed", "imu_cnn"), help="A shape, by its name.")
@click.option("--sources", is_flag=True, help="From all the .py files, instead of what qff deploy copies.")
@click.option("--write", is_flag=True, help="Also put the table into docs/board-figures.md.")
def main(firmware: tuple[str, ...], names: tuple[str, ...], sources: bool, write: bool) -> None:
    """On each core's own back end. Each FIRMWARE is CORE=FILE, such as m0=m0.elf."""
    images = {core: Path(file) for core, _, file in (each.partition("=") for each in firmware)}
    columns = _COLUMNS[:3] + _COLUMNS[5:] if sources else _COLUMNS
    show("Start-up from sources" if sources else "Memory and start-up", columns, _rows(images, names, sources), write)


if __name__ == "__main__":
    main()
