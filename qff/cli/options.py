"""The options that several commands take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from qff.errors import QffError
from qff.option_text import SPELLINGS, flag, parsed

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(path_type=Path)


def spelled(key: str, help: str) -> Callable[[Command], Command]:
    """The option for this argument of the Python API. Its value is None unless it is given."""

    def callback(_context: click.Context, _option: click.Parameter, given: Any) -> Any:
        return None if given in (None, ()) else parsed(key, given)

    metavar, _, repeats = SPELLINGS[key]
    return click.option(flag(key), key, callback=callback, metavar=metavar, multiple=repeats, help=help)


def import_options(command: Command) -> Command:
    """One option for each field of ``ImportOptions`` that applies to a file."""
    helps = {
        "output": "Which output or layers to keep.",
        "state": "Carry an output as state.",
        "activations": "For bare weights: each layer's, the last one too.",
        "layout": "For bare weights: W @ a, or x @ W.",
        "input_mean": "Subtract from the inputs first.",
        "input_std": "Then divide them by this.",
        "input_clip": "Then clip them.",
        "output_scale": "Multiply the outputs.",
        "output_offset": "Then add this.",
        "output_clip": "Then clip them.",
        "input_names": "Name the inputs.",
        "output_names": "Name the outputs.",
        "classes": "Name a classifier's classes.",
        "decision": "How a class is chosen: highest, lowest, or a threshold.",
    }
    for key, help in reversed(helps.items()):
        command = spelled(key, help)(command)
    return command


option_file = click.option(
    "--options", "option_file", type=FILE, metavar="FILE.toml", help="Read options from this file; typed ones win."
)
columns = spelled("columns", "Columns of the rows, by name or number from 1.")
sequence_column = spelled("sequence_column", "With state or a stream: the column that tells sequences apart.")
port = click.option("--port", metavar="P", help="The board's serial port. Needed when several are connected.")


def keep_sources(target: Path | None, *sources: Path | None) -> None:
    if not (target and target.exists()):
        return
    from qff.importers import source_files

    for file in (file for source in sources if source for file in source_files(source)):
        if file.exists() and os.path.samefile(target, file):
            raise QffError(f"{target} is being read, and would be lost; write to another file")
