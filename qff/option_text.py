"""Turns the text of options, as typed on a command line or in a file, into the values of the Python API."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from qff.errors import QffError


class Spelling(NamedTuple):
    metavar: str
    parse: Callable[[Any], Any]
    repeats: bool = False  # ``parse`` then takes all the texts.


class _Twice(Exception):
    pass


def flag(key: str) -> str:
    return "--range" if key == "ranges" else "--" + key.replace("_", "-")


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _limits(text: str) -> list[tuple[float, float]]:
    pairs = (pair.split(":") for pair in text.split(","))
    return [(float(low or "-inf"), float(high or "inf")) for low, high in pairs]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _pairs(texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in (part for each in texts for part in each.split(",")):
        name, output = (part.strip() for part in text.split("="))
        if name in pairs:
            raise _Twice(f"for {name}")
        pairs[name] = output
    return pairs


def _by_name(metavar: str, *sizes: int) -> Spelling:
    """``[NAME=]A:B``, as a mapping in which None is the key of the one without a name."""

    def parse(texts: Sequence[str]) -> dict[str | None, list[float]]:
        settings: dict[str | None, list[float]] = {}
        for text in texts:
            name, _, numbers = (part.strip() for part in text.rpartition("="))
            if (name or None) in settings:
                raise _Twice(f"for {name}" if name else "without a name")
            settings[name or None] = [float(number) for number in numbers.split(":")]
            if len(settings[name or None]) not in sizes:
                raise ValueError(text)
        return settings

    return Spelling(metavar, parse, repeats=True)


SPELLINGS = {
    **dict.fromkeys(("columns", "input_names", "output_names", "classes"), Spelling("A,B,...", _names)),
    **dict.fromkeys(("input_mean", "input_std", "output_scale", "output_offset"), Spelling("X,...", _numbers)),
    **dict.fromkeys(("input_clip", "output_clip"), Spelling("LO:HI,...", _limits)),
    **dict.fromkeys(("input_counts", "output_counts"), _by_name("[NAME=]GAIN[:OFFSET]", 1, 2)),
    **dict.fromkeys(("input_format", "output_format"), Spelling("FORMAT", str)),
    **dict.fromkeys(("max_error", "max_proven_error"), Spelling("E", float)),
    "ranges": _by_name("[NAME=]LO:HI", 2),
    "proof_effort": Spelling("X", float),
    "bits": Spelling("auto|8|16", lambda text: text if text == "auto" else int(text)),
    "stream": Spelling("N", int),
    "sequence_column": Spelling("NAME", str),
    "output": Spelling("NAME", ",".join, repeats=True),
    "state": Spelling("INPUT=OUTPUT", _pairs, repeats=True),
    "activations": Spelling("A,B,...", str),
    "layout": Spelling("out-in|in-out", str),
    "decision": Spelling("RULE", str),
}


def parsed(key: str, given: str | Sequence[str]) -> Any:
    spelling = SPELLINGS[key]
    try:
        return spelling.parse([given] if spelling.repeats and isinstance(given, str) else given)
    except _Twice as twice:
        raise QffError(f"{flag(key)} is given twice {twice}") from None
    except ValueError:
        typed = given if isinstance(given, str) else " ".join(given)
        raise QffError(f"{flag(key)} takes {spelling.metavar}, not {typed!r}") from None
