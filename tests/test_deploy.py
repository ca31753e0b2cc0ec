"""deploy and verify, against the Unix port on a pseudo-terminal."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import qff
from qff.board import connection, deploy, verify
from tests import graphs
from tests.commands import fails, succeeds
from tests.device.draws import quantized
from tests.examples import THRUST
from tools.environment import ROOT
from tools.random_programs import random_model
from tools.rigs.install import program
from tools.rigs.serial_board import SerialBoard

OWN_FILES = {"main.py": b"print('mine')", "logs/flight.csv": b"1,2\n"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "newer").mkdir()
    qff.quantize(THRUST).save(folder / "thrust.qff")
    qff.quantize(THRUST, output_scale=10).save(folder / "newer" / "thrust.qff")
    qff.quantize(THRUST, input_counts=0.01, output_counts=0.001).save(folder / "it's counts.qff")
    return folder


@pytest.fixture
def flash(tmp_path):
    for name, data in OWN_FILES.items():
        (tmp_path / "flash" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "flash" / name).write_bytes(data)
    return tmp_path / "flash"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def thrust_after_restart(folder, release="current", setup=""):
    script = f"{setup}\nimport uqff; print(uqff.load('thrust.qff').predict([0.8, 10000])[0])"
    environment = {"MICROPYPATH": ".frozen:lib"}
    command = [program("micropython", release), "-c", script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return round(float(result.stdout), 1)


def on(flash, check, *arguments, **board_options):
    with SerialBoard(flash, **board_options) as board:
        return check(*arguments, "--port", board.port)


def update_library(monkeypatch, name="layout.py", addition=b"LATER_RELEASE = 'later'\n"):
    files = deploy.library()
    monkeypatch.setattr(deploy, "library", lambda: files | {name: files[name] + addition})


def with_free_blocks(count):
    return f"""
import os, sys
class fake:
    statvfs = lambda _: (512, 512, 999, {count}, {count})
for name in dir(os):
    if not hasattr(fake, name): setattr(fake, name, getattr(os, name))
sys.modules['os'] = fake"""


def test_deploy_then_verify(models, flash):
    with SerialBoard(flash) as board:
        for name in ("thrust.qff", "it's counts.qff"):
            assert "viper back end" in succeeds("deploy", models / name, "--port", board.port)
            printed = succeeds("verify", models / name, "--port", board.port, "--rate", 1)
            assert "rows match the host bit for bit" in printed
            assert "Back end: viper" in printed
            assert "0 by the runs" in printed
        assert "slowest inference took" in fails("verify", models / name, "--port", board.port, "--rate", 1e9)
    library = contents(flash / "uqff")
    assert set(library) == {"__init__.mpy", "viper.py", "python.mpy", "decide.mpy"}
    assert sum(map(len, library.values())) <= 24 * 1024
    own = OWN_FILES | {path.name: path.read_bytes() for path in models.glob("*.qff")}
    assert contents(flash) == own | {f"uqff/{name}": data for name, data in library.items()}


def test_whole_sources_and_a_tailored_library_replace_each_other(models, flash):
    for options in ([], ["--whole"], []):
        on(flash, succeeds, "deploy", models / "thrust.qff", *options)
        library = contents(flash / "uqff")
        assert library == deploy.library() if options else {name for name in library if ".py" in name} == {"viper.py"}
        assert thrust_after_restart(flash) == thrust_after_restart(flash, "oldest") == 1.8


def test_verify_notices_another_model_and_a_wrong_bit(models, flash):
    assert "run qff deploy first" in on(flash, fails, "verify", models / "thrust.qff")
    on(flash, succeeds, "deploy", models / "thrust.qff")
    assert "run qff deploy first" in on(flash, fails, "verify", models / "newer" / "thrust.qff")
    kernel = flash / "uqff" / "viper.py"
    kernel.write_text(kernel.read_text().replace("^32767\n", "^32512\n"))  # The self-test does not saturate.
    assert "differs: the board's viper back end answered" in on(flash, fails, "verify", models / "thrust.qff")


def test_an_update_keeps_files_of_the_user_inside_uqff(models, flash, monkeypatch):
    on(flash, succeeds, "deploy", models / "thrust.qff")
    (flash / "uqff" / "notes.txt").write_text("mine")
    update_library(monkeypatch)
    on(flash, succeeds, "deploy", models / "newer" / "thrust.qff")
    assert (flash / "uqff" / "notes.txt").read_text() == "mine"
    assert b"LATER_RELEASE" in (flash / "uqff" / "__init__.mpy").read_bytes()
    assert thrust_after_restart(flash) == 17.7


def test_an_update_that_breaks_any_model_on_the_board_changes_nothing(models, flash, monkeypatch):
    on(flash, succeeds, "deploy", models / "it's counts.qff")
    (flash / "it's counts.qff").rename(flash / "logs" / "counts.qff")
    before = contents(flash)
    update_library(monkeypatch, "net.py", b"Net._check_answer = lambda _, model: 1 / (not model.counts_in)\n")
    assert "logs/counts.qff, which is already on the board" in on(flash, fails, "deploy", models / "thrust.qff")
    assert contents(flash) == before


def test_a_model_that_was_broken_already_blocks_nothing(models, flash):
    (flash / "logs" / "half.qff").write_bytes(b"")
    on(flash, succeeds, "deploy", models / "thrust.qff")
    assert thrust_after_restart(flash) == 1.8


def test_a_pulled_cable_leaves_a_working_set(models, flash, tmp_path, monkeypatch):
    on(flash, succeeds, "deploy", models / "thrust.qff")
    update_library(monkeypatch)
    for sent in (300, 6000, 16000, 30000):
        cut = shutil.copytree(flash, tmp_path / f"cut{sent}")
        assert "check the cable" in on(cut, fails, "deploy", models / "newer" / "thrust.qff", power_for=sent)
        assert thrust_after_restart(cut) == 1.8
    on(cut, succeeds, "deploy", models / "newer" / "thrust.qff")
    assert (thrust_after_restart(cut), contents(cut).keys()) == (17.7, contents(flash).keys())


@pytest.mark.parametrize("renames", range(5))
@pytest.mark.parametrize("new_uqff", [False, True])
def test_power_lost_during_the_swap_is_survived(new_uqff, renames, models, flash, tmp_path, monkeypatch):
    on(flash, succeeds, "deploy", models / "thrust.qff")
    names = contents(flash).keys()
    if new_uqff:
        update_library(monkeypatch)
    dying = f"""
real, left = os.rename, [{renames}]
def rename(source, target):
    if not left[0]: os.system('kill -9 $PPID')
    left[0] -= 1
    real(source, target)
fake.rename = rename"""
    on(flash, fails, "deploy", models / "newer" / "thrust.qff", setup=with_free_blocks(9999) + dying)
    for release in ("current", "oldest"):
        restarted = shutil.copytree(flash, tmp_path / release)
        worn = with_free_blocks(0) + "\ndef refuse(*_): raise OSError(5)\nfake.rename = fake.remove = refuse"
        assert thrust_after_restart(restarted, release, worn) == thrust_after_restart(restarted, release) == 1.8
    on(flash, succeeds, "deploy", models / "newer" / "thrust.qff")
    assert (thrust_after_restart(flash), contents(flash).keys()) == (17.7, names)


@pytest.mark.parametrize(
    ("rows", "reading"),
    [
        ("0.8,10000\n1.2,30000.5", "They were read as physical values, rounded to counts.\n"),
        ("80,1000000\n120,3000000", "They were read as counts, and again as physical values, rounded to counts.\n"),
        ("1,10000\n0,1e300", "They were read as physical values, rounded to counts.\n"),
    ],
)
def test_verify_takes_counts_and_physical_rows(rows, reading, models, flash, tmp_path):
    (tmp_path / "rows.csv").write_text(f"mach,altitude_ft\n{rows}\n")
    on(flash, succeeds, "deploy", models / "it's counts.qff")
    printed = on(flash, succeeds, "verify", models / "it's counts.qff", "--rows", tmp_path / "rows.csv")
    assert printed.startswith(f"All 2 rows match the host bit for bit.\n{reading}")


def test_whole_rows_are_run_in_both_readings(models, tmp_path):
    (tmp_path / "rows.csv").write_text("altitude_ft,mach\n10000,1\n")
    found = verify.readings(qff.load(models / "it's counts.qff"), tmp_path / "rows.csv", None)
    assert [rows.tolist() for (rows,) in found.values()] == [[[1, 10000]], [[100, 1000000]]]


def test_verify_resets_a_model_with_state_before_each_sequence(flash, tmp_path):
    quantized(graphs.history).save(model := tmp_path / "history.qff")
    (rows := tmp_path / "rows.csv").write_text(
        "run,x0,x1,x2\n" + "a,1,2,1e9\n" * 3 + "b,0.5,-1,0\nb,nan,0,0\nc,1,1,1\n"
    )
    with SerialBoard(flash) as board:
        succeeds("deploy", model, "--port", board.port)
        assert "All 176 rows match" in succeeds("verify", model, "--port", board.port)
        printed = succeeds("verify", model, "--port", board.port, "--rows", rows, "--sequence-column", "run")
    assert "All 6 rows match" in printed
    assert "0 by the runs" in printed
    on(flash, succeeds, "deploy", model, "--whole")
    net = flash / "uqff" / "net.py"
    net.write_text(
        net.read_text() + "\n_reset = Net.reset\nNet.reset = lambda net: net._last_status[1] & 16 or _reset(net)\n"
    )
    assert "row 4 differs" in on(flash, fails, "verify", model, "--rows", rows, "--sequence-column", "run")


def test_verify_sends_a_wide_row_in_parts(flash, tmp_path):
    wide = random_model(np.random.default_rng(0), [1100, 2], [8], [None])
    wide.save(tmp_path / "wide.qff")
    np.save(tmp_path / "rows.npy", verify.probing_rows(wide)[:3])
    on(flash, succeeds, "deploy", tmp_path / "wide.qff")
    assert "All 3 rows match" in on(flash, succeeds, "verify", tmp_path / "wide.qff", "--rows", tmp_path / "rows.npy")


def test_uqff_keeps_the_stages_of_every_model_on_the_board(models, flash, tmp_path):
    quantized(graphs.cnn).save(tmp_path / "cnn.qff")
    for model, has_graph in [
        (models / "thrust.qff", False),
        (tmp_path / "cnn.qff", True),
        (models / "it's counts.qff", True),
    ]:
        on(flash, succeeds, "deploy", model)
        assert (flash / "uqff" / "viper_graph.py").exists() == has_graph
        assert thrust_after_restart(flash) == 1.8
    assert "bit for bit" in on(flash, succeeds, "verify", tmp_path / "cnn.qff")


def test_short_flash_gets_a_lean_library_or_a_refusal(models, flash):
    assert "10,240 bytes of flash free" in on(flash, fails, "deploy", models / "thrust.qff", setup=with_free_blocks(20))
    assert "leave out --whole" in on(
        flash, fails, "deploy", models / "thrust.qff", "--whole", setup=with_free_blocks(99)
    )
    assert contents(flash) == OWN_FILES
    assert "Flash is short" in on(flash, succeeds, "deploy", models / "thrust.qff", setup=with_free_blocks(60))
    assert set(contents(flash / "uqff")) == {"__init__.mpy"}
    assert thrust_after_restart(flash) == 1.8


def test_a_model_too_large_for_the_heap_is_refused_before_anything_is_sent(flash, tmp_path):
    random_model(np.random.default_rng(0), [300, 400, 4], [8, 8], ["clamp", None]).save(tmp_path / "large.qff")
    with SerialBoard(flash, setup="import gc; gc.collect(); taken = bytearray(gc.mem_free() - 120_000)") as board:
        assert "bytes of heap to start" in fails("deploy", tmp_path / "large.qff", "--port", board.port)
        assert board.received < 20_000
    assert contents(flash) == OWN_FILES


@pytest.mark.parametrize(("name", "cause"), [("thrust.bin", "must end in .qff"), ("a\\b.qff", "backslash")])
def test_a_bad_name_is_refused_before_a_board_is_touched(name, cause, models, tmp_path):
    assert cause in fails("deploy", shutil.copy(models / "thrust.qff", tmp_path / name), "--port", tmp_path / "absent")


def test_no_board_or_several(models, monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "comports", list)
    assert "no board found" in fails("deploy", models / "thrust.qff")
    ports = [SimpleNamespace(device=f"COM{number}", vid=1, description="Pico") for number in (3, 4)]
    monkeypatch.setattr(connection, "comports", lambda: ports)
    assert "--port COM3  (Pico)\n  --port COM4" in fails("verify", models / "thrust.qff")
    assert "--rate must be above 0" in fails("verify", models / "thrust.qff", "--rate", "nan")
    assert "cannot open" in fails("deploy", models / "thrust.qff", "--port", tmp_path / "absent")


@pytest.mark.parametrize("name", ["package.json", "thumb_dsp-package.json", "thumb_dsp_graph-package.json"])
def test_mip_installs_a_package_list(name, models, flash):
    with SerialBoard(flash) as board:
        mpremote = [sys.executable, "-m", "mpremote", "connect", board.port, "resume"]
        install = [*mpremote, "mip", "--target", "lib", "install", os.fspath(ROOT / "device" / name)]
        subprocess.run(install, check=True, capture_output=True, timeout=120)
    installed = contents(flash / "lib" / "uqff")
    assert (installed == deploy.library()) == (name == "package.json")
    if name != "package.json":  # An STM32F405's 112 KB of FAT have 190 blocks for files, and a model needs some.
        assert sum(-(-len(data) // 512) for data in installed.values()) <= 170
    if "graph" in name:  # It has no back end for the Unix port.
        assert {"graph.py", "native_graph.py", "in_ram.py", "thumb_dsp_graph.py"} <= set(installed)
    else:
        shutil.copy(models / "thrust.qff", flash)
        assert thrust_after_restart(flash) == 1.8
