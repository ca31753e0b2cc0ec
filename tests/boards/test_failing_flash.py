"""deploy on real FAT and littlefs file systems, with a failure at each operation in turn."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import qff
from qff import QffError
from qff.board import connection, deploy
from tests.commands import fails, succeeds
from tests.examples import EXAMPLES
from tools.random_programs import random_model
from tools.rigs.serial_board import SerialBoard

RIG = Path(__file__).with_name("failing_flash.py").read_text()
FILE_SYSTEMS = ["VfsFat", "VfsLfs2"]
FAULTS = {
    "error": "one file operation fails",
    "late": "one file operation fails after it has written",
    "power": "one write fails, and every operation after it, until the restart",
    "worn": "every write fails from then on, also after the restart",
    "block error": "the disk fails to write one block",
    "block power": "the disk writes no more blocks, until the restart",
}
NAME = "thrust.qff"
OLD_MODEL, NEW_MODEL = b"old" * 200, b"new" * 200
PACKAGE = b"""from .release import RELEASE
class load:
    backend = 'python'
    def __init__(self, path):
        with open(path, 'rb') as file:
            self.data = file.read()
"""


def small_library(release):
    """Stands in for uqff, whose size would only repeat the same operations hundreds of times."""
    return {"__init__.py": PACKAGE, "release.py": b"RELEASE = %d" % release}


def installed(folder, release):
    return {f"{folder}/{name}": source for name, source in small_library(release).items()}


# What is on the board at first, and what main.py gets from it. Release 2 and NEW_MODEL are then deployed.
OWN = {"main.py": b"import uqff", "logs/other.qff": b"another model", "wifi.py": b"pass"}
STARTS = {
    "new uqff and model": (installed("uqff", 1) | {NAME: OLD_MODEL, "uqff/notes.txt": b"mine"}, (1, OLD_MODEL)),
    "new model": (installed("uqff", 2) | {NAME: OLD_MODEL}, (2, OLD_MODEL)),
    "first deploy": ({}, "ImportError"),
}


@pytest.fixture
def with_flash(tmp_path, monkeypatch):
    monkeypatch.setattr(deploy, "library", lambda: small_library(2))
    monkeypatch.setattr(deploy, "require_heap", lambda *_: None)

    def run(file_system, files, check):
        def work(board):
            board.call("define", RIG)
            board.call("format_flash", file_system, 128)
            for path, data in (OWN | files).items():
                board.call("put", path, data)
            board.call("save_flash")
            board.remount = lambda: board.call("remount_flash")  # A chip does this by a soft reset.
            check(board)

        with SerialBoard(tmp_path) as serial:
            connection.on_board(serial.port, work, pytest.fail, pytest.fail)

    return run


def try_deploy(board, name=NAME):
    """The refusal, if there is one."""
    try:
        deploy.deploy_model(board, SimpleNamespace(data=NEW_MODEL), name, lambda _: None, whole=True)
    except QffError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("fault", "start"),
    [(fault, "new uqff and model") for fault in FAULTS] + [("late", "first deploy"), ("block power", "new model")],
)
@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
def test_a_failure_at_each_operation(file_system, fault, start, with_flash):
    files, earlier = STARTS[start]

    def check(board):
        before = board.call("tree")
        assert try_deploy(board) is None
        after = board.call("tree")
        assert {path: data for path, data in after.items() if data} == (
            OWN | files | installed("uqff", 2) | {NAME: NEW_MODEL}
        )
        for at in itertools.count():
            board.call("restore_flash", fault, at)
            refusal = try_deploy(board)
            if not board.call("has_struck"):
                break
            if fault != "worn":
                board.call("restart_flash")
            if refusal and refusal.startswith("nothing was changed"):
                assert board.call("tree") == before, (at, refusal)
            assert board.call("tree").items() >= OWN.items(), at
            in_use = board.call("in_use", NAME)
            if not refusal:
                assert in_use == (2, NEW_MODEL), at
            elif fault == "block power":  # The last rename may reach the disk, and its answer not the host.
                assert in_use in (earlier, (2, NEW_MODEL)), (at, refusal)
            else:
                assert in_use == earlier, (at, refusal)
            board.call("restart_flash")
            board.call("write_log", 2000)  # Takes blocks that were freed by mistake.
            assert try_deploy(board) is None, at
            board.call("write_log", 20000)
            board.call("remove_tree", "log")
            assert board.call("tree") == after, at
        assert at > 10

    with_flash(file_system, files, check)


@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
def test_a_disk_that_fills_up_unannounced(file_system, with_flash):
    files, earlier = STARTS["new uqff and model"]

    def check(board):
        before, refusals = board.call("tree"), []
        for leaving in range(4, 30):
            board.call("restore_flash")
            board.call("overstate_free_blocks", 0)
            board.call("fill", leaving)
            board.call("overstate_free_blocks", 999)
            if refusal := try_deploy(board):
                refusals.append(refusal)
                assert (board.call("tree"), board.call("in_use", NAME)) == (before, earlier)
                board.call("remove_tree", "filler")
                assert try_deploy(board) is None
            assert board.call("in_use", NAME) == (2, NEW_MODEL)
        assert any("No space left" in refusal for refusal in refusals)

    with_flash(file_system, files, check)


@pytest.mark.parametrize(
    ("file_system", "name", "cause"),
    [
        ("VfsFat", "thrust_2027-01-02T12:30.qff", "does not take the name"),
        ("VfsFat", "why?.qff", "does not take the name"),
        ("VfsFat", "Thrust.qff", "ignores case"),
        ("VfsFat", "FOLDER.qff", "a folder named"),
        ("VfsFat", "folder.qff", "a folder named"),
        ("VfsLfs2", "folder.qff", "a folder named"),
        ("VfsLfs2", "thrust_2027-01-02T12:30.qff", None),
        ("VfsLfs2", "Thrust.qff", None),
        *(
            (file_system, name, None)
            for file_system in FILE_SYSTEMS
            for name in ("Δp é.qff", "é.qff", " spaced.qff", "it's.qff")
        ),
    ],
)
def test_a_name_is_taken_or_refused_with_nothing_changed(file_system, name, cause, with_flash):
    def check(board):
        before = board.call("tree")
        refusal = try_deploy(board, name)
        if cause:
            assert cause in refusal
            assert board.call("tree") == before
            assert try_deploy(board) is None
        else:
            assert (refusal, try_deploy(board, name)) == (None, None)
            assert (board.call("in_use", name), board.call("in_use", NAME)) == ((2, NEW_MODEL), (2, OLD_MODEL))

    with_flash(file_system, STARTS["new uqff and model"][0] | {"folder.qff/log": b"1"}, check)


def test_a_name_that_a_pc_wrote_on_fat_is_no_obstacle(with_flash):
    def check(board):
        board.call("define", "open(b'caf\\x82.txt', 'wb').close()")
        assert try_deploy(board) is None
        assert try_deploy(board) is None

    with_flash("VfsFat", {}, check)


@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
@pytest.mark.parametrize("fault", ["power", "worn"])
def test_a_uqff_in_lib_is_the_earlier_one(file_system, fault, with_flash):
    def check(board):
        board.call("make_folders", "lib", "lib/uqff")
        for path, source in installed("lib/uqff", 1).items():
            board.call("put", path, source)
        board.call("save_flash")
        for at in itertools.count():
            board.call("restore_flash", fault, at)
            if not try_deploy(board):
                break
            if fault != "worn":
                board.call("restart_flash")
            assert board.call("in_use", NAME) == (1, OLD_MODEL), at
        assert at > 10

    with_flash(file_system, {NAME: OLD_MODEL}, check)


def test_a_board_that_the_first_release_left_without_uqff_is_mended(with_flash):
    def check(board):
        assert try_deploy(board) is None
        assert board.call("in_use", NAME) == (2, NEW_MODEL)

    with_flash("VfsFat", {"uqff.py": b"# Left by qff deploy.\nraise OSError(22)", ".qff-staging/model": b"1"}, check)


@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
def test_the_commands_with_the_real_uqff(file_system, model, tmp_path):
    with SerialBoard(tmp_path, setup=f"exec({RIG + f'format_flash({file_system!r}, 700)'!r}, {{}})") as board:
        succeeds("deploy", model, "--port", board.port)
        if file_system == "VfsFat":
            (tmp_path / "12:30.qff").write_bytes(model.read_bytes())
            assert "does not take the name" in fails("deploy", tmp_path / "12:30.qff", "--port", board.port)
        assert "bit for bit" in succeeds("verify", model, "--port", board.port)


def on_small_flash(folder, file_system, blocks, block_size, check):
    def work(board):
        board.call("define", RIG)
        board.call("format_flash", file_system, blocks, block_size)
        board.call("put", "main.py", b"import uqff\n" * 40)
        board.remount = lambda: board.call("remount_flash")
        check(board)

    with SerialBoard(folder) as serial:
        connection.on_board(serial.port, work, pytest.fail, pytest.fail)


def deployed(board, model):
    return deploy.deploy_model(board, model, NAME, lambda _: None)


@pytest.mark.parametrize("disk", [("VfsLfs2", 16, 4096), ("VfsFat", 128, 512), ("VfsFat", 224, 512)], ids=str)
def test_installing_and_updating_on_the_smallest_boards(disk, model, tmp_path, monkeypatch):
    sources, other = deploy.library(), qff.quantize(EXAMPLES / "fault" / "model.json")

    def check(board):
        if disk[1] > 128:  # As much as the first release left there.
            board.call("put", "uqff/__init__.py", b"raise SystemExit\n" * 3000)
        for release, each in enumerate([qff.load(model), other, other, qff.load(model)]):
            later = sources | {"layout.py": sources["layout.py"] + b"RELEASE = [%d]" % (release // 2)}
            monkeypatch.setattr(deploy, "library", lambda later=later: later)
            assert deployed(board, each).backend == "viper"
            board.call("restart_flash")
            assert board.call("release_and_inputs", NAME) == ([release // 2], each.input_names)

    on_small_flash(tmp_path, *disk, check)


@pytest.mark.parametrize(("fault", "every"), [("late", 5), ("block power", 23)])
def test_a_failure_while_files_are_replaced_in_place(fault, every, tmp_path):
    random = np.random.default_rng(0)
    earlier, later = (random_model(random, [width, 4], [bits], [None]) for width, bits in ((2, 8), (3, 16)))

    def check(board):
        deployed(board, earlier)
        board.call("save_flash")
        outcomes = []
        for at in itertools.count(0, every):
            board.call("restore_flash", fault, at)
            try:
                deployed(board, later)
                outcomes.append("done")
            except QffError as error:
                outcomes.append(str(error).partition(",")[0])
            if not board.call("has_struck"):
                break
            board.call("restart_flash")
            expected = later if outcomes[-1] == "done" else earlier
            assert board.call("release_and_inputs", NAME)[1] == expected.input_names, (at, outcomes[-1])
        assert len(outcomes) > 5
        assert outcomes[-1] == "done"
        assert board.call("paths") == sorted(["main.py", NAME, "uqff", "uqff/__init__.mpy"])

    on_small_flash(tmp_path, "VfsLfs2", 16, 4096, check)
