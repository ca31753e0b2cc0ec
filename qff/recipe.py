"""The options that made a file: abridged for its notes, whole again, and as the text of an options file."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.format.contents import Contents
from qff.importers.options import listed
from qff.option_text import flag
from qff.per_value import Pair
from qff.program.typed_ranges import shortest_decimals
from qff.program.units import Counts
from qff.stream_rows import channel_names

Options = dict[str, Any]

_NUMBERS = ("input_mean", "input_std", "output_scale", "output_offset")
_LIMITS = ("input_clip", "output_clip")
_NAMES = ("columns", "input_names", "output_names", "classes")
_DEFAULTS = {"bits": "auto", "proof_effort": 1.0}


def qff_version() -> str:
    try:
        return metadata.version("qff")
    except metadata.PackageNotFoundError:  # A checkout that is only on the path.
        return "unknown"


def abridged(given: Mapping[str, Any], ranges: Sequence[Pair | None], contents: Contents) -> Options:
    """The same however they were spelled. True stands for what the file holds anyway, and counts are left out."""
    held, options = _held(contents), {}
    for key, value in sorted(given.items()):
        if value is not None and (value := _plain(key, value)) not in (_DEFAULTS.get(key), [], {}):
            options[key] = True if value == held.get(key) else value
    if any(ranges):
        pairs = zip(ranges, held["ranges"], strict=True)
        options["ranges"] = _one_for_all(
            [pair and (list(pair) == own or list(map(float, pair))) for pair, own in pairs]
        )
    return options


def options_of(contents: Contents) -> Options:
    """As ``qff.quantize`` takes them."""
    assert contents.origin
    held, program, options = _held(contents), contents.program, {}
    inputs = held["input_names"]
    try:
        for key, value in contents.origin.options.items():
            if key == "ranges":
                pairs = zip(value * len(inputs) if len(value) == 1 else value, held[key], strict=True)
                value = _by_name(inputs, [own if pair is True else pair for pair, own in pairs])
            elif key in _NUMBERS and isinstance(value, dict):
                value = np.array(value["float32"], np.float32).tolist()
            options[key] = held[key] if value is True else value
    except (TypeError, ValueError, LookupError):
        raise QffError("damaged .qff file: its options cannot be read") from None
    derived = {
        "stream": program.stream and program.stream.steps,
        "input_counts": _counts(inputs, program.input_counts),
        "output_counts": _counts(contents.output_names, program.output_counts),
    }
    return options | {key: value for key, value in derived.items() if value}


def as_toml(options: Options) -> str:
    lines = [f"{flag(key)[2:]} = {_toml(value)}" for key, value in options.items() if not isinstance(value, dict)]
    for key, table in options.items():
        if isinstance(table, dict):
            lines += ["", f"[{flag(key)[2:]}]", *(f"{_toml(name)} = {_toml(each)}" for name, each in table.items())]
    return "\n".join(lines).strip()


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _held(contents: Contents) -> Options:
    stream = contents.program.stream
    inputs = list(channel_names(contents.input_names, stream.steps if stream else 1))
    return {
        "columns": inputs,
        "input_names": inputs,
        "output_names": list(contents.output_names),
        "classes": list(contents.decision.classes) if contents.decision else None,
        "ranges": contents.program.physical_ranges()[: len(inputs)].tolist(),
    }


def _plain(key: str, value: Any) -> Any:
    if key in _NUMBERS:
        return _shortest(_one_for_all(np.asarray(value, np.float64).ravel().tolist()))
    if key in _LIMITS:
        return _one_for_all(np.asarray(value, np.float64).reshape(-1, 2).tolist())
    if key in _NAMES:
        return list(listed(value) or ())
    if key in ("max_error", "max_proven_error", "proof_effort"):
        return float(value)
    if key in ("decision", "sequence_column"):
        return str(value)
    if key in ("output", "activations") and not isinstance(value, str):
        parts = list(map(str, value))
        return parts if key == "activations" and any("," in part for part in parts) else ",".join(parts) or None
    if key == "bits":
        return value if value == "auto" else int(value)
    return json.loads(
        json.dumps(value, default=lambda each: dict(each) if isinstance(each, Mapping) else each.tolist())
    )


def _shortest(numbers: list[float]) -> Any:
    """Numbers that came from float32 need half the digits."""
    with np.errstate(over="ignore"):
        narrow = np.array(numbers, np.float32).astype(np.float64)
    short = {"float32": shortest_decimals(narrow).tolist()}
    return short if narrow.tolist() == numbers and len(str(short)) < len(str(numbers)) else numbers


def _one_for_all(values: list[Any]) -> list[Any]:
    return values[:1] if all(value == values[0] for value in values) else values


def _by_name(names: Sequence[str], pairs: list[Any]) -> dict[str, Any]:
    if len(_one_for_all(pairs)) == 1 < len(names):
        return {"*": pairs[0]}
    return {name: pair for name, pair in zip(names, pairs, strict=True) if pair}


def _counts(names: Sequence[str], counts: Counts | None) -> dict[str, Any] | None:
    return _by_name(names, np.transpose([counts.gain, counts.offset])[: len(names)].tolist()) if counts else None
