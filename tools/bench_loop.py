"""Counts the cycles of a loop's whole work: python -m tools.bench_loop --help"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from qff import cost
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.model import Model
from qff.names import default_names
from qff.quantizer import Quantizer
from qff.quantizer.streaming import streamed
from tools.board_figures import boot_with, firmware_options, show
from tools.example_runs import main_script, train
from tools.graph_workloads import AWKWARD_GRAPHS, GRAPHS
from tools.kernels.targets import CORES
from tools.rigs.interpreters import boot
from tools.workloads import typical_row
from uqff.layout import Layout

# The indices of each graph's inputs, as (steps, channels), and the steps in a run.
_STREAMS = (
    ("imu_cnn", np.arange(64 * 6).reshape(64, 6), 2),
    ("imu_cnn", np.arange(64 * 6).reshape(64, 6), 1),
    ("tcn", np.arange(3 * 32).reshape(3, 32).T, 1),
    ("ds_cnn", np.arange(24 * 10).reshape(24, 10), 4),
    ("odd_channels", np.arange(40 * 3).reshape(40, 3), 2),
    ("long_kernel", np.arange(128).reshape(128, 1), 2),
    ("lstm_window", np.arange(32 * 3).reshape(32, 3), 1),
)
_TICKS = {"control_loop": "tick(None)", "fault_detector": "tick()"}
_AT_REST = bytes([0, 0, 0, 0, 0x20, 0, *[0] * 8])
# The bus and the motors return at once.
_INSTANT_PERIPHERALS = """
class Instant:
    def readfrom_mem_into(self, address, register, buffer): pass
    def duty_ns(self, ns): pass
scope["i2c"] = scope["left"] = scope["right"] = Instant()
tick, net = scope["tick"], scope["net"]
del sys.modules["machine"]
"""


def _stream(name: str, window: np.ndarray, steps: int) -> Model:
    network = replace((GRAPHS | AWKWARD_GRAPHS)[name](), window=window)
    quantizer = Quantizer(network, np.random.default_rng(1).uniform(-1, 1, (64, network.inputs)), stream=True)
    program = streamed(quantizer.network, quantizer.build([8] * len(quantizer.network.layers)), steps)
    return Model(encode(Contents(program, default_names(len(program.inputs.low)), default_names(network.outputs))))


def _stream_rows(firmware: dict[str, Path]) -> Iterator[list[str]]:
    for name, window, steps in _STREAMS:
        model = _stream(name, window, steps)
        row, file = typical_row(model), Layout(memoryview(model.data))
        for core, image in firmware.items():
            board = boot_with(image, core, model)
            board.exec("import struct, uqff; net = uqff.load('model.qff')")
            board.exec(f"struct.pack_into('{row.nbytes}s', net.input, 0, {row.tobytes()!r})")
            first = board.count("net.reset(); net.run()").less(board.count("net.reset()")).cycles
            board.exec("while net.run() & uqff.WARMING_UP: pass")
            later, backend = board.count("net.run()").cycles, board.exec("print(net.backend)").strip()
            (costs,) = (each for each in cost.CORES if each.backend == backend)
            estimate = cost.cycles(file, costs) / max(first, later) - 1
            figures = (f"{later:,}", f"{first:,}", f"{estimate:+.1%}", f"{cost.working_bytes(file):,}")
            yield [name, str(steps), CORES[core].title, *figures]


def _example_rows(firmware: dict[str, Path]) -> Iterator[list[str]]:
    for example, tick in _TICKS.items():
        with tempfile.TemporaryDirectory() as folder:
            train(example, Path(folder))
            for core, image in firmware.items():
                board = boot(image, core, Path(folder))
                board.exec(main_script(f"[{_AT_REST!r}] * 80") + _INSTANT_PERIPHERALS)
                yield [example, CORES[core].title, *(f"{board.count(each).cycles:,}" for each in (tick, "net.run()"))]


@click.command()
@firmware_options
def main(write: bool, **given: Path | None) -> None:
    """Streams with 8-bit weights, and a whole tick of each example, on the firmware that is given."""
    firmware = {core: image for core, image in given.items() if image}
    if not firmware:
        raise click.UsageError("this needs firmware, such as --m4")
    columns = ("Network", "Steps", "Core", "Cycles", "First run", "Estimate", "Heap, bytes")
    show("Streams", columns, _stream_rows(firmware), write)
    show("The examples", ("Example", "Core", "Whole tick", "`run` alone"), _example_rows(firmware), write)


if __name__ == "__main__":
    main()
