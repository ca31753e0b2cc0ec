"""Options from a TOML file. A string is read as on the command line, and anything else as in the Python API."""

import difflib
import functools
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from qff import limits
from qff.errors import QffError
from qff.option_text import SPELLINGS, flag, parsed

Result = TypeVar("Result")

_MAX_BYTES = 1 << 22
_BY_NAME = ("ranges", "input_counts", "output_counts")
_KEYS = {flag(key)[2:]: key for key in (*SPELLINGS, "calibration", "input_shape")} | {"ranges": "ranges"}


def merged(path: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, and then those ``given`` that are not None. Settings by name are added to the file's."""
    options = {} if path is None else _read(Path(path))
    for key, value in given.items():
        if key in _BY_NAME and isinstance(value, Mapping) and isinstance(options.get(key), Mapping):
            value = {**options[key], **value}
        if value is not None:
            options[key] = value
    return options


def with_option_file(function: Callable[..., Result]) -> Callable[..., Result]:
    """Adds the argument ``options`` to a function that takes a model, its calibration rows and options."""

    @functools.wraps(function)
    def call(model: Any, calibration: Any = None, *, options: Any = None, **given: Any) -> Result:
        return function(model, **merged(options, given | {"calibration": calibration}))

    return call


def _read(path: Path) -> dict[str, Any]:
    options: dict[str, Any] = {}
    try:
        limits.check_file(path, _MAX_BYTES)
        for name, value in tomllib.loads(path.read_text("utf-8-sig")).items():
            spelled = name.lstrip("-").replace("_", "-")
            if spelled not in _KEYS:
                nearest = difflib.get_close_matches(spelled, _KEYS, n=1, cutoff=0)[0]
                raise QffError(f"there is no option {name!r}; the nearest is {nearest}")
            if (key := _KEYS[spelled]) in options:
                raise QffError(f"{flag(key)} is given twice")
            options[key] = _value(key, value, path.parent)
    except UnicodeDecodeError:
        raise QffError(f"{path}: this is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise QffError(f"{path}: this is not TOML: {error}. Text, and a name with a *, need quotes") from None
    except QffError as error:
        raise QffError(f"{path}: {error}") from None
    return options


def _value(key: str, value: Any, folder: Path) -> Any:
    if key == "calibration":
        if not isinstance(value, str):
            raise QffError(f"calibration takes the path of the rows, not {value!r}")
        return folder / value
    if isinstance(value, dict) and key in _BY_NAME:
        return parsed(key, [f"{name}={_as_text(key, each)}" for name, each in _flattened(value)])
    if isinstance(value, dict) and key == "state":
        return parsed(key, [f"{name}={each}" for name, each in _flattened(value)])
    if key not in SPELLINGS:
        return value
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        if SPELLINGS[key].repeats:
            return parsed(key, value)
        if SPELLINGS[key].metavar == "A,B,...":  # A name may hold a comma.
            return value
    if key in _BY_NAME and isinstance(value, list) and all(isinstance(each, list) for each in value):
        return value
    return parsed(key, _as_text(key, value))


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, list) and value:
        is_pair = ":" in SPELLINGS[key].metavar and all(isinstance(each, int | float) for each in value)
        if is_pair or "," in SPELLINGS[key].metavar:
            return (":" if is_pair else ",").join(_as_text(key, each) for each in value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise QffError(f"{flag(key)} takes {SPELLINGS[key].metavar}, not {value!r}")
    return str(value)


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads ``gyro.x = 1`` as a table within the table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
