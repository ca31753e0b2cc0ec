"""Copies uqff and a model to a board so that, wherever that stops, the earlier set works or the whole new one does.

Everything is written to STAGING and tried there. The swap then only renames: uqff steps aside first, and a uqff comes
back last. In between, ``micropython/standby.py`` answers to the name, and undoes the swap.

Where flash is too short for that folder, uqff is one file. That, and then the model, is tried beside the file that it
replaces, and takes its place in one rename.
"""

import contextlib
import errno
import itertools
from collections.abc import Callable
from typing import NamedTuple

from qff.board import flash
from qff.board.board import Board
from qff.board.library import Files, library
from qff.board.link import BoardRaised, Dropped, Garbled, source_of
from qff.board.plan import ONE_FILE, module_files, plan, require_heap
from qff.errors import QffError
from qff.model import Model
from uqff.layout import CHECKED_FROM

STAGING = ".qff-staging"
_STANDBY, _REPLACED_UQFF = "uqff.py", "uqff-replaced"
_RETIRED_MODELS = (".qff-replaced", ".qff-undone", ".qff-staged")  # The first two as in standby.py.
_STAGED_FILE = "uqff/uqff-staged.mpy"

Moves = list[tuple[str, str]]


class Deployed(NamedTuple):
    backend: str
    lean: bool
    untidy: str  # Why the staging folder is still there, if it is.


class _Uqff(NamedTuple):
    """Where the board finds a copy."""

    folder: str
    module: str = "uqff"


_INSTALLED, _STAGED, _BESIDE = _Uqff(""), _Uqff(STAGING), _Uqff("uqff", "uqff-staged")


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


def _stage(board: Board, staged: Files, progress: Callable[[float], None]) -> None:
    board.call("make_folders", STAGING, *([f"{STAGING}/uqff"] if _has_library(staged) else []))
    flash.write(board, {f"{STAGING}/{path}": data for path, data in staged.items()}, progress)


def _has_library(staged: Files) -> bool:
    return any(path.startswith("uqff/") for path in staged)


def _failure(board: Board, path: str, uqff: _Uqff) -> BoardRaised | None:
    try:
        board.call("load", path, *uqff)
    except BoardRaised as error:
        return error
    return None


def _try_model(board: Board, name: str, path: str, uqff: _Uqff) -> str:
    """Returns the back end."""
    try:
        return board.call("load", path, *uqff)[0]
    except BoardRaised as error:
        cause = f"the board's heap has no room for it ({error})" if str(error).startswith("MemoryError") else error
        raise QffError(f"{name} would not load: {cause}") from None


def _try_earlier_models(board: Board, paths: list[str], uqff: _Uqff) -> None:
    failures = {path: failure for path in paths if (failure := _failure(board, path, uqff))}
    board.call("forget")
    for path, failure in failures.items():
        if not _failure(board, path, _INSTALLED):  # One that is broken already loses nothing.
            raise QffError(
                f"{path}, which is already on the board, would no longer load ({failure}); "
                "remove it from the board, or quantize it again"
            )


def _try_models(board: Board, name: str, staged: Files) -> str:
    """Returns the back end."""
    path = f"{STAGING}/{name}" if name in staged else name
    backend = _try_model(board, name, path, _STAGED if _has_library(staged) else _INSTALLED)
    if _has_library(staged):
        _try_earlier_models(board, flash.other_models(board, name), _STAGED)
    return backend


def _plan_swap(board: Board, name: str, staged: Files) -> Moves:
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
    for path in (*leftovers, STAGING, _STAGED_FILE):
        board.call("remove_tree", path)


def _keep_files_of_the_user(board: Board) -> None:
    """Those that were inside the uqff that has been replaced."""
    modules = module_files(library())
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


def _prepare_swap(board: Board, name: str, staged: Files, progress: Callable[[float], None]) -> tuple[str, Moves]:
    """Returns the back end, and the renames that are left."""
    moves = _plan_swap(board, name, staged)
    _stage(board, staged | {_STANDBY: _standby(name, staged)}, progress)
    return _try_models(board, name, staged), moves


def _prepare_in_place(board: Board, name: str, staged: Files, progress: Callable[[float], None]) -> tuple[str, Moves]:
    """Likewise. A new uqff runs the earlier models too, so it may take its place first, and free its blocks."""
    if ONE_FILE in staged:
        flash.write(board, {_STAGED_FILE: staged[ONE_FILE]}, progress)
        _try_earlier_models(board, [*flash.other_models(board, name), name], _BESIDE)
        if name not in staged:
            return _try_model(board, name, name, _BESIDE), [(_STAGED_FILE, ONE_FILE)]
        board.call("forget")
        board.call("move", (_STAGED_FILE, ONE_FILE))
    flash.write(board, {f"{name}-staged": staged[name]}, progress)
    return _try_model(board, name, f"{name}-staged", _INSTALLED), [(f"{name}-staged", name)]


def deploy_model(
    board: Board, model: Model, name: str, progress: Callable[[float], None], whole: bool = False
) -> Deployed:
    """``whole`` copies the sources of all of uqff, for any model and any back end."""
    _tidy(board)
    _check_place(board, name)
    require_heap(board, name, model.data)
    staged, lean, in_place = plan(board, name, model.data, library(), whole)
    if not staged:
        return Deployed(_try_models(board, name, staged), lean, "")
    backend = ""
    try:
        backend, moves = (_prepare_in_place if in_place else _prepare_swap)(board, name, staged, progress)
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
        if backend and board.call("kind", "uqff") and flash.holds_all(board, staged):
            return Deployed(backend, lean, untidy)
        cause = f"the board raised {error}" if isinstance(error, BoardRaised) else error
        outcome = "the earlier set is kept" if untidy else "nothing was changed"
        if in_place and ONE_FILE in staged and flash.holds(board, ONE_FILE, staged[ONE_FILE]):
            outcome = "the earlier models are kept, with a new uqff that runs them"
        raise QffError(f"{outcome}, because {cause}") from None
    return Deployed(backend, lean, _why_untidy(board))
