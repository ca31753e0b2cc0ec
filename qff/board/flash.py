"""Files on the board, written and compared by checksum."""

import contextlib
from collections.abc import Callable

from qff.board.board import Board
from qff.board.library import Files
from qff.board.link import BoardRaised
from qff.board.micropython.server import checksum
from qff.errors import QffError

_CHUNK_BYTES = 512  # As in the agent's digest.


def _chunks(data: bytes) -> list[bytes]:
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def holds(board: Board, path: str, data: bytes) -> bool:
    digest = 0
    for chunk in _chunks(data):
        digest = checksum(str(digest).encode() + chunk)
    for _ in range(2):  # A file that stays unreadable is one to replace.
        with contextlib.suppress(BoardRaised):
            return board.call("kind", path) == "file" and board.call("digest", path) == digest
    return False


def holds_all(board: Board, wanted: Files) -> bool:
    return all(holds(board, path, data) for path, data in wanted.items())


def write(board: Board, files: Files, progress: Callable[[float], None]) -> None:
    total, done = sum(map(len, files.values())), 0
    for path, data in files.items():
        board.call("create", path)
        for chunk in _chunks(data):
            board.call("append", chunk)
            done += len(chunk)
            progress(done / total)
        board.call("close")
        if not holds(board, path, data):
            raise QffError(f"{path} does not read back as it was written; the board's flash may be worn or damaged")


def other_models(board: Board, name: str) -> list[str]:
    here = board.call("working_folder")
    try:
        found = set(board.call("models", "/" if board.is_microcontroller else here))
    except BoardRaised as error:
        raise QffError(f"the board could not be searched for other models that need uqff: {error}") from None
    return sorted(found - {f"{here.rstrip('/')}/{name}"})
