"""Copies uqff and a model to a board so that, wherever it is interrupted, a tested set is left."""

import io
import tokenize
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

from qff.board.connection import Board, BoardRaised
from qff.errors import QffError
from qff.model import Model
from uqff import BACKENDS

STAGING = ".qff-staging"
_SPARE_BLOCKS = 8  # For folders and the file system's own records.

# A folder wins over a module of its name, so this runs only while the swap has left no uqff folder, and finishes it.
_FINISH_SWAP = f"""# Left by qff deploy.
import os, sys
if "model" in os.listdir("{STAGING}"):
    os.rename("{STAGING}/model", {{name!r}})
os.rename("{STAGING}/uqff", "uqff")
os.remove("uqff.py")
"""
_THEN_IMPORT = """del sys.modules["uqff"]
from uqff import *
"""

Files = dict[str, bytes]


class Deployed(NamedTuple):
    backend: str
    lean: bool


def library() -> Files:
    return {item.name: item.read_bytes() for item in files("uqff").iterdir() if item.name.endswith(".py")}


def _without_comments(source: bytes) -> bytes:
    lines = source.decode().split("\n")
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(lines).encode()


def _lean(full: Files, backend: str) -> Files:
    spare = {f"{name}.py" for name in BACKENDS if name not in (backend, "python")}
    return {name: _without_comments(source) for name, source in full.items() if name not in spare}


def _choose_library(board: Board, model: bytes) -> tuple[Files, bool]:
    """The files to stage, none if the board has them already, and whether they are the lean set."""
    full = library()
    lean = _lean(full, board.backends[0])
    block, free = board.call("flash")

    def blocks(*contents: bytes) -> int:
        return sum(-(-len(content) // block) for content in contents)

    needed = blocks(model) + _SPARE_BLOCKS
    for choice in (full, lean):
        if all(board.holds(f"uqff/{name}", source) for name, source in choice.items()):
            staged = {}
            break
    else:
        # The full set must leave room to stage its successor.
        staged = choice = full if needed + 2 * blocks(*full.values()) <= free else lean
    needed += blocks(*staged.values())
    if needed > free:
        raise QffError(f"the board has {free * block:,} bytes of flash free, and {needed * block:,} are needed")
    return staged, choice is lean


def _stage(board: Board, library_files: Files, model: bytes, progress: Callable[[float], None]) -> None:
    board.call("make_folders", STAGING, *([f"{STAGING}/uqff"] if library_files else []))
    staged = {f"uqff/{name}": source for name, source in library_files.items()} | {"model": model}
    total, done = sum(map(len, staged.values())), 0

    def report(written: int, _size: int) -> None:
        progress((done + written) / total)

    for path, data in staged.items():
        board.write(f"{STAGING}/{path}", data, report)
        done += len(data)


def _failure(board: Board, path: str, library_folder: str) -> BoardRaised | None:
    try:
        board.call("load", path, library_folder)
    except BoardRaised as error:
        return error
    return None


def _try_models(board: Board, name: str, new_library: bool) -> None:
    if error := _failure(board, f"{STAGING}/model", STAGING if new_library else ""):
        raise QffError(f"nothing was changed, because {name} would not load: {error}")
    if not new_library:
        return
    here = board.call("working_folder")
    others = set(board.call("models", "/" if board.is_microcontroller else here)) - {f"{here.rstrip('/')}/{name}"}
    failures = {path: error for path in sorted(others) if (error := _failure(board, path, STAGING))}
    board.call("forget")
    for path, error in failures.items():
        if not _failure(board, path, ""):  # One that is broken already loses nothing.
            raise QffError(
                f"nothing was changed, because {path}, which is already on the board, would no longer load "
                f"({error}); remove it from the board, or quantize it again"
            )


def _swap(board: Board, name: str, new_library: bool) -> None:
    """An unchanged uqff steps aside too, so that the stand-by covers FAT's rename, which first deletes its target."""
    finish = _FINISH_SWAP.format(name=name)
    board.write(f"{STAGING}/finish", (finish + _THEN_IMPORT).encode())
    retire = f"if 'uqff' in os.listdir(): os.rename('uqff', '{STAGING}/{'previous' if new_library else 'uqff'}')"
    board.call("run_source", f"import os\nos.rename('{STAGING}/finish', 'uqff.py')\n{retire}\n{finish}")


def _tidy(board: Board) -> None:
    """Ends a deployment, this one or one that was interrupted."""
    if board.call("exists", "uqff.py"):
        marker = _FINISH_SWAP.partition("\n")[0].encode()
        if board.call("head", "uqff.py", len(marker)) != marker:
            raise QffError("the board has a uqff.py of its own, which uqff would hide; rename it")
        board.call("run_source", "import os\nos.remove('uqff.py') if 'uqff' in os.listdir() else __import__('uqff')")
    board.call("move_missing", f"{STAGING}/previous", "uqff", list(library()))  # The user's own files in there.
    board.call("remove_tree", STAGING)
    board.call("forget")


def deploy_model(board: Board, model: Model, name: str, progress: Callable[[float], None]) -> Deployed:
    if not name.endswith(".qff"):
        raise QffError(f"{name} must end in .qff, by which later deployments find it on the board")
    _tidy(board)
    staged, lean = _choose_library(board, model.data)
    try:
        _stage(board, staged, model.data, progress)
        _try_models(board, name, bool(staged))
        _swap(board, name, bool(staged))
    except QffError:
        _tidy(board)
        raise
    _tidy(board)
    return Deployed(board.call("load", name)[0], lean)
