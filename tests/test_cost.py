import pytest

from qff import cost
from qff.board.verify import probing_rows
from qff.summary import summarize
from qff.wording import size_note, speed_table
from tests.device.conftest import FIRMWARE
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import boot
from tools.workloads import AWKWARD, STANDARD, quantized, random_network
from uqff.layout import Layout

CORES = {"m0": cost.RP2040, "m4": cost.STM32F405}
SHAPES = {name: shape for name, shape in (STANDARD | AWKWARD).items() if name != "ad01"}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("bits", "counts"), [(8, False), (16, True)])
def test_estimates_are_within_a_tenth_of_the_counted_cycles(name, bits, counts, tmp_path):
    model = quantized(random_network(*SHAPES[name]), bits=bits, counts=counts)
    file = Layout(memoryview(model.data))
    for key, core in CORES.items():
        emulated = EmulatedCore(key, core.backend)
        net = emulated.load(model.data)
        net.input[:] = probing_rows(model)[0]
        assert cost.cycles(file, core) - core.call == pytest.approx(sum(emulated.cycles_by_stage(net.run)), rel=0.1)
    model.save(tmp_path / "model.qff")
    for key, firmware in (rig.split("=") for rig in FIRMWARE):
        board = boot(firmware, key, tmp_path)
        board.exec("import uqff; net = uqff.load('model.qff')")
        assert cost.cycles(file, CORES[key]) == pytest.approx(board.count("net.run()")[1], rel=0.1)


def test_the_summary_counts_a_whole_tick_and_the_heap_to_start():
    summary = summarize(quantized(random_network([30, 2], "relu", "linear")))
    for row, speed in zip(speed_table(summary)[1:], summary["speed"], strict=True):
        cycles_in_a_tick = speed["megahertz"] * 1e6 / int(row[-1].removesuffix(" Hz").replace(",", ""))
        assert 32 * 550 < cycles_in_a_tick - speed["cycles"] < 32 * 750
    assert "Starting needs up to 50 KB of free heap" in size_note(summary)
