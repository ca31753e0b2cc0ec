"""Start-up cycles and heap on a firmware image: python -m tools.bench_memory CORE FIRMWARE.elf"""

import tempfile
from pathlib import Path

import click

from tools.rigs.board import Board, BoardError
from tools.rigs.interpreters import boot
from tools.workloads import STANDARD, quantized, random_network
from uqff import BACKENDS

_FROM_RAM = "file = open('seed.qff', 'rb').read(); copied = uqff.load(file, backend)"


def _step(board: Board, source: str) -> tuple[int, int]:
    """The cycles of one cold run, and the heap that it keeps."""
    used = "gc.collect(); print(gc.mem_alloc())"
    before = int(board.exec(used))
    return board.count_once(source), int(board.exec(used)) - before


def _runs_in(board: Board, backend: str, kilobytes: int) -> bool:
    board.exec(f"import gc; gc.collect(); taken = bytearray(gc.mem_free() - {kilobytes << 10})")
    try:
        board.exec(f"import uqff, uqff.{backend}; backend = {backend!r}; {_FROM_RAM}; copied.run()")
    except BoardError as error:
        if "MemoryError" not in str(error):
            raise
        return False
    return True


@click.command()
@click.argument("core", type=click.Choice(["m0", "m4"]))
@click.argument("firmware", type=click.Path(exists=True, path_type=Path))
def main(core: str, firmware: Path) -> None:
    """For the seed shape, from .py sources, on each back end that the core has."""
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), quantized(random_network(*STANDARD["seed"]))
        model.save(folder / "seed.qff")
        print(f"seed.qff: {len(model.data):,} bytes")
        for backend in BACKENDS[core == "m0" :]:
            board = boot(firmware, core, folder)
            board.exec(f"import gc; backend = {backend!r}")
            steps = {
                "import": f"import uqff, uqff.{backend}",
                "load into RAM": _FROM_RAM,
                "load in place": "second = uqff.load(file, backend)",
            }
            for title, source in steps.items():
                print("{:10}{:17}{:12,} cycles{:8,} bytes kept".format(backend, title, *_step(board, source)))
            least = next(free for free in range(32, 256, 4) if _runs_in(boot(firmware, core, folder), backend, free))
            print(f"{backend:10}all of it, with the file in RAM, needs {least} KB of free heap")


if __name__ == "__main__":
    main()
