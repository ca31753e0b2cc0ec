"""Starting from the .py files, whose machine code is read without an import."""

import mpy_cross
import pytest

from tests.device.conftest import FIRMWARE, backends_of
from tools.bench_memory import ON_FLASH, starts_in
from tools.graph_workloads import quantized_graph
from tools.rigs.interpreters import boot, copy_uqff
from tools.workloads import STANDARD, quantized, random_network


def with_windows_line_ends(path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def precompiled(path):
    assert mpy_cross.run(str(path)).wait() == 0
    path.unlink()


def cut_short(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-4]))


@pytest.mark.parametrize("change", [with_windows_line_ends, precompiled, cut_short])
@pytest.mark.parametrize("rig", [rig for rig in FIRMWARE if not rig.startswith("m4")], ids=lambda rig: rig[:2])
def test_machine_code_runs_only_if_it_is_all_there(rig, change, on_board, tmp_path):
    own = backends_of(rig)[0]
    copy_uqff(tmp_path)
    change(tmp_path / "uqff" / f"{own}.py")
    assert on_board(rig, "show(uqff.load('fault.qff').backend)") == [["viper" if change is cut_short else own]]


@pytest.mark.parametrize(("name", "kilobytes"), [("seed", 49), ("imu_cnn", 77)])
@pytest.mark.parametrize("rig", FIRMWARE, ids=lambda rig: rig.partition("=")[0])
def test_a_model_starts_in_little_heap(rig, name, kilobytes, tmp_path):
    model = quantized(random_network(*STANDARD[name])) if name in STANDARD else quantized_graph(name)
    model.save(tmp_path / "model.qff")
    core, firmware = rig.split("=")
    board = boot(firmware, core, tmp_path)
    board.exec(f"{ON_FLASH}backend = {backends_of(rig)[0]!r}")
    assert starts_in(board, kilobytes)
