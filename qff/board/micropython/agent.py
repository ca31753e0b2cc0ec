"""The board's half of deploy and verify. MicroPython source, sent as text and never imported on the host."""

import gc
import os
import struct
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = 0x4000
_loaded: "list[Any]" = []


def flash() -> tuple[int, int]:
    """The size of a block, and how many are free."""
    facts = os.statvfs(os.getcwd())
    return facts[1], facts[4]


def exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError:
        return False
    return True


def _entries(folder: str) -> list[tuple[str, bool]]:
    return [(entry[0], entry[1] == _FOLDER) for entry in os.ilistdir(folder) if entry[0] not in (".", "..")]


def remove_tree(folder: str) -> None:
    if exists(folder):
        for name, is_folder in _entries(folder):
            (remove_tree if is_folder else os.remove)(folder + "/" + name)
        os.rmdir(folder)


def move_missing(source: str, target: str, skip: list[str]) -> None:
    """Moves what ``target`` lacks, except the names in ``skip``."""
    if exists(source):
        for name, _ in _entries(source):
            if name not in skip and not exists(target + "/" + name):
                os.rename(source + "/" + name, target + "/" + name)


def make_folders(*folders: str) -> None:
    for folder in folders:
        os.mkdir(folder)


def run_source(source: str) -> None:
    exec(source, {})


def models(folder: str) -> list[str]:
    found = []
    for name, is_folder in _entries(folder):
        path = folder.rstrip("/") + "/" + name
        if is_folder and not name.startswith("."):
            found += models(path)
        elif name.endswith(".qff") and not name.startswith("."):
            found.append(path)
    return found


def working_folder() -> str:
    return os.getcwd()


def head(path: str, length: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(length)


def forget() -> None:
    """Drops the model and uqff, so that the next import reads the flash."""
    _loaded.clear()
    for name in list(sys.modules):
        if name.split(".")[0] == "uqff":
            del sys.modules[name]
    gc.collect()


def load(path: str, library_folder: str = "") -> tuple[str, int]:
    """Returns the back end, and the heap that loading has kept."""
    _loaded.clear()
    gc.collect()
    before = gc.mem_alloc()
    sys.path.insert(0, library_folder)
    try:
        _loaded.append(__import__("uqff").load(path))
    finally:
        sys.path.pop(0)
    gc.collect()
    return _loaded[0].backend, gc.mem_alloc() - before


def run_rows(rows: list[bytes]) -> tuple[list[tuple[int, bytes]], int, int]:
    """Returns each status and output, the slowest run in microseconds, and the bytes that the runs allocated."""
    net, now = _loaded[0], time.ticks_us
    answers, slowest, allocated = [], 0, 0
    gc.collect()
    for row in rows:
        struct.pack_into("%ds" % len(row), net.input, 0, row)
        before = gc.mem_alloc()
        start = now()
        status = net.run()
        end = now()
        allocated += max(gc.mem_alloc() - before, 0)
        slowest = max(slowest, time.ticks_diff(end, start))
        answers.append((status, bytes(net.output)))
    return answers, slowest, allocated
