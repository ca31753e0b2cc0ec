"""Settings that users give for all inputs or outputs at once, by name, or one for each."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.program.units import Counts

Pair = tuple[float, float]


def _pair(option: str, given: Any, second: float | None) -> Pair:
    try:
        numbers = np.array(given, np.float64).ravel().tolist()
        first, last = [*numbers, second] if len(numbers) == 1 and second is not None else numbers
    except (TypeError, ValueError):
        raise QffError(f"{option} takes a pair of numbers, not {given!r}") from None
    return first, last


def _spread(
    option: str, given: Any, names: Sequence[str], own: Sequence[Pair | None], second: float | None = None
) -> list[Pair | None]:
    """``given`` is one pair, a pair for each value, or a mapping from names, in which None stands for the rest."""
    if not isinstance(given, Mapping):
        each = isinstance(given, Sequence | np.ndarray) and not all(map(np.isscalar, given))
        if each and len(given) != len(names):
            raise QffError(f"{option} has {len(given)} pairs for {len(names)} values")
        given = dict(zip(names, given, strict=True)) if each else {None: given}
    for name in given.keys() - {None, *names}:
        nearest = difflib.get_close_matches(str(name), names, n=8, cutoff=0)
        raise QffError(f"{option} names {name!r}, but the model has {', '.join(nearest)}{' ...' * (len(names) > 8)}")
    pairs = {name: _pair(option, pair, second) for name, pair in given.items() if pair is not None}
    return [pairs.get(name) or default or pairs.get(None) for name, default in zip(names, own, strict=True)]


def input_ranges(given: Any, names: Sequence[str], own: Sequence[Pair | None] | None) -> list[Pair | None]:
    return _spread("--range", given, names, own or [None] * len(names))


def counts(option: str, given: Any, names: Sequence[str]) -> Counts | None:
    if given is None:
        return None
    pairs = _spread(option, given, names, [None] * len(names), second=0.0)
    for name, pair in zip(names, pairs, strict=True):
        if pair is None:
            raise QffError(f"{option} makes every value on that side a count, so {name} needs a gain too")
        if pair[0] == 0 or not np.isfinite(pair).all():
            raise QffError(f"{option} needs a finite gain other than 0, and a finite offset, for {name}")
    return Counts(*np.array(pairs).T)
