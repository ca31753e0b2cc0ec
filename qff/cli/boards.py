"""What deploy and verify share at the terminal."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from qff.errors import QffError

if TYPE_CHECKING:
    from qff.board.board import Board

T = TypeVar("T")

yes = click.option("--yes", is_flag=True, help="Stop the board's program without asking, whatever its pins do.")

_RISK = (
    "the board seems to be running a program. Once that is stopped, its pins, a motor's among them, may stay driven "
    "until the board is restarted at the end"
)


def _is_at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _ask() -> None:
    if not _is_at_terminal():
        raise QffError(f"{_RISK}. Make the motors safe, and pass --yes")
    click.confirm(f"Careful: {_RISK}.\nAre the motors safe?", abort=True, err=True)


def run(port: str | None, agreed: bool, title: str, work: "Callable[[Board, Callable[[float], None]], T]") -> T:
    from qff.board.connection import on_board
    from qff.cli.progress import progress_bar

    def with_progress(board: "Board") -> T:
        with progress_bar(title) as progress:
            return work(board, progress)

    return on_board(port, with_progress, (lambda: None) if agreed else _ask, lambda text: click.echo(text, err=True))
