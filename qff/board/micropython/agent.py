"""The board's half of deploy and verify. MicroPython source, sent to ``server.py``."""

import gc
import os
import struct
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    def checksum(data: bytes) -> int: ...  # From server.py.


_FOLDER = 0x4000
_ENOENT, _EEXIST = 2, 17
_loaded: "list[Any]" = []
_open_files: "list[Any]" = []


def flash() -> tuple[int, int]:
    """The size of a block, and how many are free."""
    facts = os.statvfs(os.getcwd())
    return facts[1], facts[4]


def kind(path: str) -> str | None:
    """A failure to find out is not taken for absence."""
    try:
        return "folder" if os.stat(path)[0] & _FOLDER else "file"
    except OSError as error:
        if error.errno != _ENOENT:
            raise
        return None


def _entries(folder: str) -> list[tuple[str, bool]]:
    found: list[tuple[str, bool]] = []
    listing = os.ilistdir(folder)
    while True:
        try:
            entry = next(listing)
        except StopIteration:
            return found
        except UnicodeError:  # A name that a PC wrote on FAT.
            continue
        if entry[0] not in (".", ".."):
            found.append((entry[0], entry[1] == _FOLDER))


def names(folder: str) -> list[str]:
    return sorted(name for name, _ in _entries(folder)) if kind(folder) else []


def ending_in(endings: tuple[str, ...]) -> list[str]:
    return [name for name, _ in _entries(os.getcwd()) if any(name.endswith(ending) for ending in endings)]


def is_listed(name: str) -> bool:
    return any(listed == name for listed, _ in _entries(os.getcwd()))


def remove_tree(path: str) -> None:
    if kind(path) == "folder":
        for name, _ in _entries(path):
            remove_tree(path + "/" + name)
        os.rmdir(path)
    elif kind(path):
        os.remove(path)


def make_folders(*folders: str) -> None:
    for folder in folders:
        try:
            os.mkdir(folder)
        except OSError as error:
            if error.errno != _EEXIST:
                raise


def move(*moves: tuple[str, str]) -> None:
    for source, target in moves:
        os.rename(source, target)


def create(path: str) -> None:
    _open_files.append(open(path, "wb"))  # noqa: SIM115


def append(data: bytes) -> None:
    _open_files[0].write(data)


def close() -> None:
    if _open_files:
        _open_files.pop().close()


def digest(path: str) -> int:
    value = 0
    with open(path, "rb") as file:
        while chunk := file.read(512):  # As in deploy.py.
            value = checksum(str(value).encode() + chunk)
    return value


def identical(one: str, other: str) -> bool:
    if kind(one) != kind(other):
        return False
    if kind(one) == "file":
        return os.stat(one)[6] == os.stat(other)[6] and digest(one) == digest(other)
    inside = names(one)
    return inside == names(other) and all(identical(one + "/" + name, other + "/" + name) for name in inside)


def undo_swap() -> None:
    scope: dict[str, Any] = {"__name__": "standby"}
    with open("uqff.py") as file:
        exec(file.read(), scope)
    scope["undo"]()


def models(folder: str) -> list[str]:
    found = []
    for name, is_folder in _entries(folder):
        path = folder.rstrip("/") + "/" + name
        if is_folder and not name.startswith("."):
            found += models(path)
        elif name.lower().endswith(".qff") and not name.startswith("."):
            found.append(path)
    return found


def working_folder() -> str:
    return os.getcwd()


def size(path: str) -> int:
    return os.stat(path)[6]


def head(path: str, length: int, start: int = 0) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(length)


def forget() -> None:
    """Drops the model and uqff, so that the next import reads the flash."""
    _loaded.clear()
    for name in list(sys.modules):
        if name.split(".")[0] in ("uqff", "uqff-staged"):
            del sys.modules[name]
    gc.collect()


def free_heap() -> int:
    gc.collect()
    return gc.mem_free()


def heap_address() -> int:
    return id(_loaded)


def runs(source: str) -> bool:
    try:
        exec(source, {})
    except (ImportError, SyntaxError):
        return False
    return True


def load(path: str, library_folder: str = "", module: str = "uqff") -> tuple[str, int]:
    """Returns the back end, and the heap that loading has kept."""
    _loaded.clear()
    gc.collect()
    before = gc.mem_alloc()
    sys.path.insert(0, library_folder)
    try:
        _loaded.append(__import__(module).load(path))
    finally:
        sys.path.pop(0)
    gc.collect()
    return _loaded[0].backend, gc.mem_alloc() - before


def reset_model() -> None:
    if hasattr(_loaded[0], "reset"):  # An older uqff has none, and runs no model with state.
        _loaded[0].reset()


def fill_input(at: int, data: bytes) -> None:
    struct.pack_into("%ds" % len(data), _loaded[0].input, at, data)


def run_rows(rows: list[bytes]) -> tuple[list[tuple[int, bytes]], int, int]:
    """Returns each status and output, the slowest run in microseconds, and the bytes that the runs allocated."""
    net, now = _loaded[0], time.ticks_us
    answers, slowest, allocated = [], 0, 0
    gc.collect()
    for row in rows:
        fill_input(0, row)
        before = gc.mem_alloc()
        start = now()
        status = net.run()
        end = now()
        allocated += max(gc.mem_alloc() - before, 0)
        slowest = max(slowest, time.ticks_diff(end, start))
        answers.append((status, bytes(net.output)))
    return answers, slowest, allocated
