"""Turns the text of options into values."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from qff.errors import QffError

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(path_type=Path)


def _parsed(*declarations: str, parse: Callable[[Any], Any], **settings: Any) -> Callable[[Command], Command]:
    def callback(_context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return None if given in (None, ()) else parse(given)
        except ValueError:
            typed = given if isinstance(given, str) else " ".join(given)
            raise QffError(f"{option.opts[0]} takes {option.metavar}, not {typed!r}") from None

    return click.option(*declarations, callback=callback, **settings)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _limits(text: str) -> list[tuple[float, float]]:
    pairs = (pair.split(":") for pair in text.split(","))
    return [(float(low or "-inf"), float(high or "inf")) for low, high in pairs]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in (part for each in texts for part in each.split(",")):
        name, output = (part.strip() for part in text.split("="))
        if name in pairs:
            raise click.ClickException(f"--state is given twice for {name}")
        pairs[name] = output
    return pairs


def by_name(flag: str, key: str, metavar: str, sizes: tuple[int, ...], help: str) -> Callable[[Command], Command]:
    """A repeatable ``[NAME=]A:B``, as a mapping in which None is the key of the one without a name."""

    def parse(texts: tuple[str, ...]) -> dict[str | None, list[float]]:
        settings: dict[str | None, list[float]] = {}
        for text in texts:
            name, _, numbers = (part.strip() for part in text.rpartition("="))
            if (name or None) in settings:
                raise click.ClickException(f"{flag} is given twice {f'for {name}' if name else 'without a name'}")
            settings[name or None] = [float(number) for number in numbers.split(":")]
            if len(settings[name or None]) not in sizes:
                raise ValueError(text)
        return settings

    return _parsed(flag, key, parse=parse, multiple=True, metavar=metavar, help=help)


def import_options(command: Command) -> Command:
    """One option for each field of ``ImportOptions`` that applies to a file."""
    options: list[Callable[[Command], Command]] = [
        _parsed("--output", parse=",".join, multiple=True, metavar="NAME", help="Which output or layers to keep."),
        _parsed("--state", parse=_pairs, multiple=True, metavar="INPUT=OUTPUT", help="Carry an output as state."),
        click.option("--activations", metavar="A,B,...", help="For bare weights: each layer's, the last one too."),
        click.option("--layout", type=click.Choice(["out-in", "in-out"]), help="For bare weights: W @ a, or x @ W."),
        _parsed("--input-mean", parse=_numbers, metavar="X,...", help="Subtract from the inputs first."),
        _parsed("--input-std", parse=_numbers, metavar="X,...", help="Then divide them by this."),
        _parsed("--input-clip", parse=_limits, metavar="LO:HI,...", help="Then clip them."),
        _parsed("--output-scale", parse=_numbers, metavar="X,...", help="Multiply the outputs."),
        _parsed("--output-offset", parse=_numbers, metavar="X,...", help="Then add this."),
        _parsed("--output-clip", parse=_limits, metavar="LO:HI,...", help="Then clip them."),
        _parsed("--input-names", parse=_names, metavar="A,B,...", help="Name the inputs."),
        _parsed("--output-names", parse=_names, metavar="A,B,...", help="Name the outputs."),
        _parsed("--classes", parse=_names, metavar="A,B,...", help="Name a classifier's classes."),
        click.option("--decision", metavar="RULE", help="How a class is chosen: highest, lowest, or a threshold."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


columns = _parsed("--columns", parse=_names, metavar="A,B,...", help="Columns of the rows, by name or number from 1.")
sequence_column = click.option(
    "--sequence-column", metavar="NAME", help="For a model with state: the column that tells its sequences apart."
)
port = click.option("--port", metavar="P", help="The board's serial port. Needed when several are connected.")


def keep_sources(target: Path | None, *sources: Path | None) -> None:
    if not (target and target.exists()):
        return
    from qff.importers import source_files

    for file in (file for source in sources if source for file in source_files(source)):
        if file.exists() and os.path.samefile(target, file):
            raise QffError(f"{target} is being read, and would be lost; write to another file")
