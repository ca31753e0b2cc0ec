"""Chooses what deploy copies, and refuses what will not fit. It changes nothing on the board."""

import errno
from typing import NamedTuple

from qff import cost
from qff.board import flash, needs
from qff.board.board import Board
from qff.board.library import MPY_VERSION, Files, tailored
from qff.board.link import BoardRaised, source_of
from qff.errors import QffError
from uqff.layout import Layout
from uqff.modules import heap_is_executable
from uqff.targets import ARCHS

ONE_FILE = "uqff/__init__.mpy"

_FOLDER_BLOCKS = 2  # On littlefs. FAT takes one.
_RECORD_BYTES = 1536  # Of the file system's own, for the names of new files.
_ASSEMBLER = "@micropython.asm_thumb\ndef f():\n nop()\n"
_VIPER = "@micropython.viper\ndef f():\n pass\n"
_LOADER = "from io import IOBase\n"


class Plan(NamedTuple):
    staged: Files  # What the board lacks, by its path there.
    lean: bool  # uqff is one file, without the Python back end behind the board's own.
    in_place: bool = False  # There is no room for the staging folder, so each file replaces its own by one rename.


def module_files(sources: Files) -> set[str]:
    """The names in a uqff folder that are not the user's."""
    return {name.partition(".")[0] + ending for name in sources for ending in (".py", ".mpy")}


def require_heap(board: Board, name: str, model: bytes) -> None:
    """What passes may still find no room in one piece, which loading it in the staging folder shows."""
    file, free = Layout(memoryview(model)), board.call("free_heap")
    if len(model) + cost.working_bytes(file) + cost.LEAST_UQFF_BYTES > free:
        raise QffError(
            f"{name} needs about {cost.heap_to_start(file).deployed:,} bytes of heap to start, and the board has "
            f"{free:,} free; make the model smaller, as --bits 8 does, or put it into ROMFS"
        )


def _can_run(board: Board, backend: str) -> bool:
    if backend == "python":
        return True
    if "thumb" in board.backends and not heap_is_executable(board.call("heap_address"), board.machine):
        return False
    if backend not in ARCHS:
        return board.call("runs", _VIPER)
    way_in = _ASSEMBLER if backend.startswith("thumb") else "import uctypes"
    return board.mpy & 0xFF == MPY_VERSION and board.call("runs", _LOADER + way_in)


def _needs_of(board: Board, path: str) -> needs.Needs:
    try:
        return needs.needs_of(lambda at, size: board.call("head", path, size, at))
    except BoardRaised:  # One that cannot be read needs nothing.
        return needs.NOTHING


def _is_littlefs(board: Board) -> bool:
    """Or else FAT, which is known by the names that it refuses, and deletes the target of a rename first."""
    try:
        board.call("kind", "?")
    except BoardRaised as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


class _Flash:
    def __init__(self, board: Board, sources: Files) -> None:
        self._board = board
        self.block, self.free = board.call("flash")
        self.installed = {f"uqff/{name}" for name in module_files(sources).intersection(board.call("names", "uqff"))}
        self.is_littlefs = _is_littlefs(board)
        if self.installed and self.is_littlefs:  # Its statvfs counts the blocks of each folder twice.
            self.free += _FOLDER_BLOCKS

    def has(self, library: Files) -> bool:
        """And no other module: a .py file would hide an .mpy file."""
        return self.installed == set(library) and flash.holds_all(self._board, library)

    def blocks(self, *sizes: int) -> int:
        return sum(-(-size // self.block) for size in sizes)

    def taken_by(self, *paths: str) -> int:
        return self.blocks(*(self._board.call("size", path) for path in paths))

    def to_stage(self, staged: Files) -> int:
        folders = 2 if any(path.startswith("uqff/") for path in staged) else 1
        files = self.blocks(len(source_of("standby")), *map(len, staged.values()))
        return files + folders * _FOLDER_BLOCKS + _RECORD_BYTES // self.block if staged else 0

    def to_replace(self, staged: Files) -> int:
        """One file after another, each of which frees the blocks of the one that it replaces."""
        most = grown = 0
        for path, data in staged.items():
            most = max(most, grown := grown + self.blocks(len(data)))
            grown -= self.taken_by(path) if self._board.call("kind", path) else 0
        return most + _RECORD_BYTES // self.block

    def what_to_remove(self, library: Files, name: str, model: bytes) -> str:
        """Advice, if that would make room."""
        removed, free = [], self.free
        if self.installed:
            removed.append("uqff")
            free += self.taken_by(*self.installed) + (_FOLDER_BLOCKS if self.is_littlefs else 1)
        needed = self.to_stage(library | {name: model})
        if free < needed and self._board.call("kind", name):
            removed.append(name)
            free += self.taken_by(name)
        if free < needed or not removed:
            return ""
        return f"; the earlier files stay until the new ones work, so removing {' and '.join(removed)} would make room"

    def too_small(self, needed: int, advice: str = "") -> QffError:
        sizes = f"{self.free * self.block:,} bytes of flash free, and {needed * self.block:,} are needed"
        return QffError(f"the board has {sizes}{advice}")


def _in_folder(library: Files) -> Files:
    return {f"uqff/{name}": data for name, data in library.items()}


def plan(board: Board, name: str, model: bytes, sources: Files, whole: bool) -> Plan:
    room = _Flash(board, sources)
    own = {} if flash.holds(board, name, model) else {name: model}

    def lacking(library: Files) -> Files:
        return own if room.has(library) else library | own

    if whole:
        staged = lacking(_in_folder(sources))
        if room.to_stage(staged) > room.free:
            raise room.too_small(room.to_stage(staged), "; leave out --whole")
        return Plan(staged, lean=False)

    backend = next(backend for backend in board.backends if _can_run(board, backend))
    others = [_needs_of(board, path) for path in flash.other_models(board, name)]

    def made_for(each: list[needs.Needs], as_one_file: bool) -> Files:
        all_needs = needs.together([needs.needs_of_file(model), *each])
        return _in_folder(tailored(sources, backend, all_needs, board.mpy, as_one_file))

    roomy = made_for(others, as_one_file=False)
    staged = lacking(roomy)
    # It must leave room to stage its successor.
    kept = room.blocks(*map(len, staged.values())) + _FOLDER_BLOCKS - room.taken_by(*room.installed)
    if room.to_stage(staged) <= room.free and (staged == own or kept + room.to_stage(roomy | own) <= room.free):
        return Plan(staged, lean=False)
    lean = made_for(others, as_one_file=True)
    staged = lacking(lean)
    if (needed := room.to_stage(staged)) <= room.free:
        return Plan(staged, lean=True)
    if room.installed == {ONE_FILE} and room.is_littlefs:
        if staged != own:  # Between the two renames, the new uqff meets the earlier model.
            staged = lacking(made_for([*others, _needs_of(board, name)], as_one_file=True))
        if set(staged) <= {ONE_FILE, name} and (needed := room.to_replace(staged)) <= room.free:
            return Plan(staged, lean=True, in_place=True)
    raise room.too_small(needed, room.what_to_remove(lean, name, model))
