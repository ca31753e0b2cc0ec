"""Counts the cycles of one inference on each back end: python -m tools.bench_speed --help"""

import itertools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from qff.board.verify import probing_rows
from qff.model import Model
from tools.board_figures import TIMED_CORES, backends_to_time, boot_with, firmware_options, require_firmware, show
from tools.cases import read_cases
from tools.kernels.targets import CORES, TARGETS
from tools.rigs.emulated import EmulatedCore
from tools.workloads import AWKWARD, STANDARD, quantized, random_network, typical_row

_TYPICAL_ROWS = 3
_CLASSES = (3, 10)
_MOST_BYTES_IN_PYTHON = 50_000
_COLUMNS = ("Core", "Back end", "Network", "Cycles", "Conversion", "Slowest", "16-bit", "Counts", "`predict`")
_ESP32_COLUMNS = ("Chip", "Back end", "Network", "Instructions", "Assumed cycles", "16-bit")
_ESP32S = (("ESP32-C3", "c3", "rv32"), ("ESP32, S3", "esp32", "xtensa_mac16"), ("ESP32-S2", "esp32s2", "xtensa"))

Counter = Callable[[NDArray[Any], str], int]


class _Variants(NamedTuple):
    narrow: Model
    wide: Model
    counts: Model


def _counter(core: str, backend: str, model: Model, firmware: Path | None) -> Counter:
    if firmware is None:
        return lambda row, _: sum(EmulatedCore(core, backend).cycles_by_stage(model.data, row))
    board = boot_with(firmware, core, model)
    board.exec(f"import struct, uqff; net = uqff.load('model.qff', {backend!r})")

    def count(row: NDArray[Any], statement: str) -> int:
        board.exec(f"struct.pack_into('{row.nbytes}s', net.input, 0, {row.tobytes()!r}); row = list(net.input)")
        return board.count(statement).cycles

    return count


def _figures(core: str, backend: str, models: _Variants, firmware: Path | None) -> Iterator[str]:
    narrow, wide, counts = (_counter(core, backend, model, firmware) for model in models)
    rows = probing_rows(models.narrow, inside=_TYPICAL_ROWS)
    typical = statistics.median(narrow(row, "net.run()") for row in rows[:_TYPICAL_ROWS])
    slowest = max(narrow(row, "net.run()") for row in rows[:: 4 if backend == "python" else 1])
    yield f"{typical:,}"
    if backend == "python":
        yield ""
    else:
        first, *_, last = EmulatedCore(core, backend).cycles_by_stage(models.narrow.data, rows[0])
        yield f"{(first + last) / typical:.0%}"
    yield f"{max(slowest / typical - 1, 0):+.1%}"
    yield f"{wide(rows[0], 'net.run()') / typical:.2f}"
    yield f"{counts(probing_rows(models.counts, inside=1)[0], 'net.run()') / typical:.2f}"
    centre = np.mean(models.narrow.input_ranges, axis=1).astype(np.float32)
    yield f"{narrow(centre, 'net.predict(row)'):,}" if firmware and not models.narrow.run(centre).status else ""


def _rows(
    models: dict[str, _Variants], backends: tuple[str, ...], firmware: dict[str, Path | None]
) -> Iterator[list[str]]:
    for core in TIMED_CORES:
        for backend in (backend for backend in backends_to_time(core) if backend in backends):
            for name, variants in models.items():
                # Bytecode needs firmware, and takes the emulator long: one core and the small networks show enough.
                is_quick = (
                    firmware[core] and core == TIMED_CORES[0] and len(variants.narrow.data) < _MOST_BYTES_IN_PYTHON
                )
                if backend != "python" or is_quick:
                    yield [CORES[core].title, f"`{backend}`", name, *_figures(core, backend, variants, firmware[core])]


def _esp32_rows(models: dict[str, _Variants]) -> Iterator[list[str]]:
    for (chip, core, backend), (name, variants) in itertools.product(_ESP32S, models.items()):
        row = typical_row(variants.narrow)
        counts = (EmulatedCore(core, backend).count(model.data, row) for model in (variants.narrow, variants.wide))
        (instructions, cycles), (_, wide) = counts
        yield [chip, f"`{backend}`", name, f"{instructions:,}", f"{cycles:,}", f"{wide / cycles:.2f}"]


def _decision_rows(firmware: dict[str, Path | None]) -> Iterator[list[str]]:
    for core in TIMED_CORES:
        for count in _CLASSES:
            model = quantized(random_network([2, count], "relu", "softmax"), classes=True)
            board = boot_with(Path(firmware[core] or ""), core, model)
            board.exec("import uqff; net = uqff.load('model.qff'); net.run()")
            yield [CORES[core].title, str(count), f"{board.count('net.decision()').cycles:,}"]


@click.command()
@click.argument("cases", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--awkward", is_flag=True, help="Odd, deep and wide shapes instead of the standard ones, in machine code."
)
@click.option("--decisions", is_flag=True, help="A classifier's decision instead of a run.")
@click.option("--esp32", is_flag=True, help="The ESP32s' kernels alone, on assumed timings.")
@click.option("--backend", "backends", multiple=True, help="Only this back end.")
@firmware_options
def main(
    cases: Path | None,
    awkward: bool,
    decisions: bool,
    esp32: bool,
    backends: tuple[str, ...],
    write: bool,
    **firmware: Path | None,
) -> None:
    """Cycles with 8-bit weights and floats at both ends, for the standard shapes or a folder of CASES.

    With firmware a figure is a whole call from MicroPython, and without it the kernel alone. docs/board-figures.md
    explains the columns.
    """
    if decisions:
        require_firmware(firmware)
        show("Decisions", ("Core", "Classes", "Cycles"), _decision_rows(firmware), write)
        return
    if write:
        require_firmware({} if esp32 else firmware)
        if cases or (esp32 and awkward):
            raise click.UsageError("the page holds no cases, and only the standard shapes for the ESP32s")
    networks: dict[str, tuple[Any, Any]]
    if cases:
        networks = {case.name: (case.network, case.calibration) for case in read_cases(cases)}
    else:
        networks = {name: (random_network(*shape), None) for name, shape in (AWKWARD if awkward else STANDARD).items()}
    models = {
        name: _Variants(quantized(*job), quantized(*job, bits=16), quantized(*job, counts=True))
        for name, job in networks.items()
    }
    if esp32:
        show("The ESP32s", _ESP32_COLUMNS, _esp32_rows(models), write)
        return
    keys = 3 if backends else 0  # The rows of other back ends stay.
    backends = backends or tuple(target.backend for target in TARGETS if target.processor or not awkward)
    section = "Awkward shapes" if awkward else "Standard shapes"
    show(section, _COLUMNS, _rows(models, backends, firmware), write, keys=keys)


if __name__ == "__main__":
    main()
