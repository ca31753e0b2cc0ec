"""Counts the cycles of one inference on each back end: python -m tools.bench_speed --help"""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from qff.board.verify import probing_rows
from qff.model import Model
from tools.cases import read_cases
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import boot
from tools.workloads import AWKWARD, STANDARD, quantized, random_network

# The aim for each standard workload, and what it allows on top for converting each input and output.
CEILINGS = {
    ("m4", "thumb_dsp"): ((1_200, 11_250, 19_900, 5_570, 354_000), 30),
    ("m0", "thumb"): ((1_650, 29_000, 55_000, 13_800, 1_092_000), 60),
    ("m4", "viper"): ((7_100, 131_000, 246_000, 61_700, 4_800_000), 200),
    ("m0", "viper"): ((8_000, 162_000, 308_000, 74_000, 5_730_000), 250),
    ("m4", "python"): ((76_900, 6_150_000, 12_900_000, 2_580_000, None), 5_000),
}
_TYPICAL_ROWS = 3
_MOST_WEIGHTS_IN_PYTHON = 50_000
_COLUMNS = ("core", "back end", "network", "cycles", "ceiling", "conversion", "slowest", "16-bit", "counts", "predict")
_LINE = "{:5}{:10}{:11}{:>11}{:>11}{:>11}{:>8}{:>8}{:>8}{:>11}"

Counter = Callable[[NDArray[Any], str], int]


def _kernel_stages(core: str, backend: str, model: Model) -> Callable[[NDArray[Any]], list[int]]:
    emulated = EmulatedCore(core, backend)
    net = emulated.load(model.data)

    def count(row: NDArray[Any]) -> list[int]:
        net.input[:] = row.data
        return emulated.cycles_by_stage(net.run)

    return count


def _counter(core: str, backend: str, model: Model, firmware: Path | None) -> Counter:
    if firmware is None:
        stages = _kernel_stages(core, backend, model)
        return lambda row, _: sum(stages(row))
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.qff"))
        board = boot(firmware, core, Path(folder))
    board.exec(f"import struct, uqff; net = uqff.load('model.qff', {backend!r})")

    def count(row: NDArray[Any], statement: str) -> int:
        board.exec(f"struct.pack_into('{row.nbytes}s', net.input, 0, {row.tobytes()!r}); row = list(net.input)")
        return board.count(statement)[1]

    return count


def _line(core: str, backend: str, name: str, models: list[Model], firmware: Path | None) -> Iterator[str]:
    narrow, wide, whole = (_counter(core, backend, model, firmware) for model in models)
    rows, count_rows = probing_rows(models[0], inside=_TYPICAL_ROWS), probing_rows(models[2], inside=1)
    typical = statistics.median(narrow(row, "net.run()") for row in rows[:_TYPICAL_ROWS])
    slowest = max(narrow(row, "net.run()") for row in rows[:: 4 if backend == "python" else 1])
    cells, allowance = CEILINGS[core, backend]
    cell = dict(zip(STANDARD, cells, strict=True)).get(name)
    yield f"{typical:,}"
    yield f"{cell + allowance * (rows.shape[1] + len(models[0].output_names)):,}" if cell else ""
    if backend == "python":
        yield ""
    else:
        first, *_, last = _kernel_stages(core, backend, models[0])(rows[0])
        yield f"{(first + last) / typical:.0%}"
    yield f"{max(slowest / typical - 1, 0):+.1%}"
    yield f"{wide(rows[0], 'net.run()') / typical:.2f}x"
    yield f"{whole(count_rows[0], 'net.run()') / typical:.2f}x"
    centre = np.mean(models[0].input_ranges, axis=1).astype(np.float32)
    yield f"{narrow(centre, 'net.predict(row)'):,}" if firmware and not models[0].run(centre).status else ""


@click.command()
@click.argument("cases", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--m4", type=click.Path(exists=True, path_type=Path), help="Cortex-M4F firmware, to count whole calls.")
@click.option("--m0", type=click.Path(exists=True, path_type=Path), help="Cortex-M0+ firmware, likewise.")
@click.option("--awkward", is_flag=True, help="Odd, deep and wide shapes instead of the standard ones.")
@click.option("--backend", "backends", multiple=True, help="Only this back end.")
def main(cases: Path | None, awkward: bool, backends: tuple[str, ...], **firmware: Path | None) -> None:
    """Cycles with 8-bit weights and floats at both ends, for the standard shapes or a folder of CASES.

    The later columns: the share that converts inputs and outputs, the slowest of extreme rows, 16-bit weights, counts
    at both ends, and predict.
    """
    networks: dict[str, tuple[Any, Any]]
    if cases:
        networks = {case.name: (case.network, case.calibration) for case in read_cases(cases)}
    else:
        networks = {name: (random_network(*shape), None) for name, shape in (AWKWARD if awkward else STANDARD).items()}
    models = {
        name: [quantized(*job), quantized(*job, bits=16), quantized(*job, counts=True)]
        for name, job in networks.items()
    }
    for core, image in firmware.items():
        print(f"{core}: {'whole calls from MicroPython' if image else 'the kernel alone, without the call'}")
    print(_LINE.format(*_COLUMNS))
    for core, backend in CEILINGS:
        for name, variants in models.items():
            too_slow = backend == "python" and (not firmware[core] or len(variants[0].data) > _MOST_WEIGHTS_IN_PYTHON)
            if backend in (backends or [backend]) and not too_slow:
                cells = _line(core, backend, name, variants, firmware[core])
                print(_LINE.format(core, backend, name, *cells), flush=True)


if __name__ == "__main__":
    main()
