"""Copies uqff and a model to a board so that, wherever that stops, the earlier set works or the whole new one does.

Everything is written to STAGING and tried there. The swap then only renames: uqff steps aside first, and a uqff comes
back last. In between, ``micropython/standby.py`` answers to the name, and undoes the swap.
"""

import contextlib
import errno
import io
import itertools
import tokenize
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

from qff.board.board import Board
from qff.board.link import BoardRaised, Dropped, Garbled, source_of
from qff.board.micropython.server import checksum
from qff.errors import QffError
from qff.model import Model
from uqff.layout import CHECKED_FROM, GRAPH, HEADER_SIZE
from uqff.targets import BACKENDS

STAGING = ".qff-staging"
_STANDBY, _REPLACED_UQFF = "uqff.py", "uqff-replaced"
_RETIRED_MODELS = (".qff-replaced", ".qff-undone")  # As in standby.py.
_SPARE_BLOCKS = 7  # For folders and the file system's own records.
_CHUNK_BYTES = 512  # As in the agent's digest.

Files = dict[str, bytes]


class Deployed(NamedTuple):
    backend: str
    lean: bool
    untidy: str  # Why the staging folder is still there, if it is.


def library() -> Files:
    return {item.name: item.read_bytes() for item in files("uqff").iterdir() if item.name.endswith(".py")}


def _without_comments(source: bytes) -> bytes:
    lines = source.decode().split("\n")
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(lines).encode()


def _is_graph(start_of_file: bytes) -> bool:
    return start_of_file[HEADER_SIZE : HEADER_SIZE + 1] == bytes([GRAPH])


def _lean(full: Files, backend: str, starts_of_models: list[bytes]) -> Files:
    """Only what these models need on this back end and on the Python one."""
    kinds = set(map(_is_graph, starts_of_models))
    spare = {f"{name}{suffix}.py" for name in BACKENDS if name not in (backend, "python") for suffix in ("", "_graph")}
    if True not in kinds:
        spare |= {name for name in full if name.endswith("graph.py")}
    if False not in kinds and backend != "python":
        spare.add(f"{backend}.py")
    return {name: _without_comments(source) for name, source in full.items() if name not in spare}


def _other_models(board: Board, name: str) -> list[str]:
    here = board.call("working_folder")
    try:
        found = set(board.call("models", "/" if board.is_microcontroller else here))
    except BoardRaised as error:
        raise QffError(f"the board could not be searched for other models that need uqff: {error}") from None
    return sorted(found - {f"{here.rstrip('/')}/{name}"})


def _chunks(data: bytes) -> list[bytes]:
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def _holds(board: Board, path: str, data: bytes) -> bool:
    digest = 0
    for chunk in _chunks(data):
        digest = checksum(str(digest).encode() + chunk)
    for _ in range(2):  # A file that stays unreadable is one to replace.
        with contextlib.suppress(BoardRaised):
            return board.call("kind", path) == "file" and board.call("digest", path) == digest
    return False


def _holds_all(board: Board, wanted: Files) -> bool:
    return all(_holds(board, path, data) for path, data in wanted.items())


def check_name(name: str) -> None:
    if "\\" in name:
        raise QffError(f"{name} has a backslash, which FAT takes for the end of a folder's name; rename the model")
    if not name.endswith(".qff"):
        raise QffError(f"{name} must end in .qff, by which later deployments find it on the board")


def _check_place(board: Board, name: str) -> None:
    try:
        kind = board.call("kind", name)
    except BoardRaised as error:
        if error.errno == errno.EINVAL:
            raise QffError(
                f"the board's file system does not take the name {name}; rename the model (FAT refuses \" * : < > ? |)"
            ) from None
        raise
    if kind == "folder":
        raise QffError(f"the board has a folder named {name}; rename the model or the folder")
    if kind and not board.call("is_listed", name):
        raise QffError(
            f"{name} would replace a file that is spelled otherwise, as the board's file system ignores case; "
            "use the same spelling to replace it, or another name to keep it"
        )
    if board.call("kind", "uqff") == "file":
        raise QffError("the board has a file named uqff, where the package belongs; rename it")


def _start_of(board: Board, path: str) -> bytes:
    try:
        return board.call("head", path, HEADER_SIZE + 1)
    except BoardRaised:  # One that cannot be read needs nothing.
        return b""


def _choose_files(board: Board, name: str, model: bytes, standby_bytes: int) -> tuple[Files, bool]:
    """What the board lacks, by its path there, and whether uqff is the lean set."""
    sources = library()
    full = choice = {f"uqff/{module}": source for module, source in sources.items()}
    block, free = board.call("flash")

    def blocks(contents: Files) -> int:
        return sum(-(-len(content) // block) for content in contents.values())

    staged = {} if _holds(board, name, model) else {name: model}
    spare = _SPARE_BLOCKS + -(-standby_bytes // block)
    if not _holds_all(board, full):
        starts = [model, *(_start_of(board, path) for path in _other_models(board, name))]
        choice = {f"uqff/{module}": source for module, source in _lean(sources, board.backends[0], starts).items()}
        if not _holds_all(board, choice):
            # The full set must leave room to stage its successor.
            choice = full if spare + blocks({name: model}) + 2 * blocks(full) <= free else choice
            staged |= choice
    if staged and (needed := spare + blocks(staged)) > free:
        raise QffError(f"the board has {free * block:,} bytes of flash free, and {needed * block:,} are needed")
    return staged, choice is not full


def _stage(board: Board, staged: Files, progress: Callable[[float], None]) -> None:
    board.call("make_folders", STAGING, *([f"{STAGING}/uqff"] if _has_library(staged) else []))
    total, done = sum(map(len, staged.values())), 0
    for path, data in staged.items():
        board.call("create", f"{STAGING}/{path}")
        for chunk in _chunks(data):
            board.call("append", chunk)
            done += len(chunk)
            progress(done / total)
        board.call("close")
        if not _holds(board, f"{STAGING}/{path}", data):
            raise QffError(f"{path} does not read back as it was written; the board's flash may be worn or damaged")


def _has_library(staged: Files) -> bool:
    return any(path.startswith("uqff/") for path in staged)


def _failure(board: Board, path: str, library_folder: str) -> BoardRaised | None:
    try:
        board.call("load", path, library_folder)
    except BoardRaised as error:
        return error
    return None


def _try_models(board: Board, name: str, staged: Files) -> str:
    """Returns the back end."""
    try:
        backend, _ = board.call(
            "load", f"{STAGING}/{name}" if name in staged else name, STAGING if _has_library(staged) else ""
        )
    except BoardRaised as error:
        raise QffError(f"{name} would not load: {error}") from None
    if not _has_library(staged):
        return backend
    failures = {path: failure for path in _other_models(board, name) if (failure := _failure(board, path, STAGING))}
    board.call("forget")
    for path, failure in failures.items():
        if not _failure(board, path, ""):  # One that is broken already loses nothing.
            raise QffError(
                f"{path}, which is already on the board, would no longer load ({failure}); "
                "remove it from the board, or quantize it again"
            )
    return backend


def _plan_swap(board: Board, name: str, staged: Files) -> list[tuple[str, str]]:
    """The renames, of which the last completes the swap.

    None has a target that exists, as FAT would delete that first. None takes anything out of the working folder: after
    a power cut inside such a rename, littlefs hides the next entry there, which may be main.py, until it is written to.
    """
    moves = [(f"{STAGING}/{_STANDBY}", _STANDBY)]
    moves += [("uqff", _REPLACED_UQFF)] if board.call("kind", "uqff") else []
    if name in staged:
        moves += [(name, f"{name}-replaced")] if board.call("kind", name) else []
        moves += [(f"{STAGING}/{name}", name)]
    return [*moves, (f"{STAGING}/uqff" if _has_library(staged) else _REPLACED_UQFF, "uqff")]


def _standby(name: str, staged: Files) -> bytes:
    filled = f"= {name!a}, {staged.get(name, b'')[:CHECKED_FROM]!r}"
    return source_of("standby").replace('= "", b""', filled).encode()


def _set_aside(board: Board, path: str) -> None:
    names = (f".qff-do-not-delete-{number}" for number in itertools.count(1))
    board.call("move", (path, next(name for name in names if not board.call("kind", name))))


def _is_second_name(board: Board, path: str, live: str) -> bool:
    """A power cut inside a rename on FAT leaves both names, and deleting one would free the data of the other.

    Nothing else makes the two alike, as only what differs is ever staged.
    """
    with contextlib.suppress(BoardRaised):
        return board.call("identical", path, live)
    return False


def _undo_unfinished_swap(board: Board) -> None:
    ours = source_of("standby").partition("\n")[0].encode()
    kind = board.call("kind", _STANDBY)
    first_line = board.call("head", _STANDBY, len(ours)) if kind == "file" else b""
    if kind and not first_line.startswith(b"# Left by qff deploy"):  # The first release left another stand-by.
        raise QffError("the board has a uqff.py of its own, which uqff would hide; rename it")
    if not board.call("kind", "uqff"):
        if first_line == ours:
            board.call("undo_swap")
        elif board.call("kind", _REPLACED_UQFF):
            board.call("move", (_REPLACED_UQFF, "uqff"))


def _tidy(board: Board) -> None:
    """Ends a deployment, this one or one that was interrupted. Can itself be interrupted."""
    with contextlib.suppress(BoardRaised):
        board.call("close")
    board.call("forget")
    if board.call("kind", STAGING):
        board.call("make_folders", STAGING)  # Even a needless write makes littlefs finish a rename that was cut off.
    _undo_unfinished_swap(board)
    retired = board.call("ending_in", _RETIRED_MODELS) + (
        [_REPLACED_UQFF] if board.call("kind", _REPLACED_UQFF) else []
    )
    leftovers = {path: path.rpartition("-")[0] for path in retired}
    leftovers |= {f"{STAGING}/{name}": name for name in board.call("names", STAGING)}
    for path, live in leftovers.items():
        if _is_second_name(board, path, live):
            _set_aside(board, path)
    board.call("remove_tree", _STANDBY)
    _keep_files_of_the_user(board)
    for path in (*leftovers, STAGING):
        board.call("remove_tree", path)


def _keep_files_of_the_user(board: Board) -> None:
    """Those that were inside the uqff that has been replaced."""
    modules = {name.partition(".")[0] + ending for name in library() for ending in (".py", ".mpy")}
    for name in board.call("names", _REPLACED_UQFF):
        if name in modules:
            continue
        if board.call("kind", f"uqff/{name}"):
            _set_aside(board, f"{_REPLACED_UQFF}/{name}")
        else:
            board.call("move", (f"{_REPLACED_UQFF}/{name}", f"uqff/{name}"))


def _why_untidy(board: Board) -> str:
    try:
        _tidy(board)
    except QffError as error:
        return str(error)
    return ""


def deploy_model(board: Board, model: Model, name: str, progress: Callable[[float], None]) -> Deployed:
    _tidy(board)
    _check_place(board, name)
    staged, lean = _choose_files(board, name, model.data, len(source_of("standby")))
    if not staged:
        return Deployed(_try_models(board, name, staged), lean, "")
    moves = _plan_swap(board, name, staged)
    backend = ""
    try:
        _stage(board, staged | {_STANDBY: _standby(name, staged)}, progress)
        backend = _try_models(board, name, staged)
        board.call("move", *moves)
    except (Dropped, Garbled):
        raise
    except KeyboardInterrupt:
        _why_untidy(board)
        raise
    except QffError as error:
        if isinstance(error, BoardRaised):
            board.remount()
        untidy = _why_untidy(board)
        # The last rename may have been made before it reported its error.
        if backend and board.call("kind", "uqff") and _holds_all(board, staged):
            return Deployed(backend, lean, untidy)
        cause = f"the board raised {error}" if isinstance(error, BoardRaised) else error
        raise QffError(f"{'the earlier set is kept' if untidy else 'nothing was changed'}, because {cause}") from None
    return Deployed(backend, lean, _why_untidy(board))
