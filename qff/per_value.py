"""Settings that users give for all inputs or outputs at once, by name, or one for each."""

import difflib
import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
    pairs = {key: _pair(option, pair, second) for key, pair in given.items() if pair is not None}
    by_pattern = _by_pattern(option, {key: pairs.get(key) for key in given.keys() - {None, *names}}, names)
    chosen = (pairs.get(name) or by_pattern(name) or default for name, default in zip(names, own, strict=True))
    return [pair or pairs.get(None) for pair in chosen]


def _by_pattern(option: str, pairs: dict[Any, Pair | None], names: Sequence[str]) -> Callable[[str], Pair | None]:
    """A * stands for any text. Of the patterns that fit a name, the one that spells out most of it counts."""
    fitting: dict[str, list[str]] = defaultdict(list)
    for pattern in sorted(pairs, key=str):
        fits = re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", str(pattern)))).match
        matches = [name for name in names if isinstance(pattern, str) and fits(name)]
        if not matches:
            nearest = ", ".join(difflib.get_close_matches(str(pattern), names, n=8, cutoff=0))
            raise QffError(f"{option} names {pattern!r}, but the model has {nearest}{' ...' * (len(names) > 8)}")
        for name in matches:
            fitting[name].append(pattern)

    def pair_for(name: str) -> Pair | None:
        spelled = {pattern: len(pattern.replace("*", "")) for pattern in fitting[name]}
        best = [pattern for pattern, length in spelled.items() if length == max(spelled.values())]
        if len({pairs[pattern] for pattern in best}) > 1:
            raise QffError(f"{option}: {name} fits {' and '.join(map(repr, best))}, which differ; give it by name")
        return pairs[best[0]] if best else None

    return pair_for


def input_ranges(
    given: Any, names: Sequence[str], own: Sequence[Pair | None] | None, own_are_defaults: bool = False
) -> list[Pair | None]:
    """A range that the model states for one input outranks one given for all, unless it is only a default."""
    unset = [None] * len(names)
    ranges = _spread("--range", given, names, unset if own_are_defaults else own or unset)
    return [pair or default for pair, default in zip(ranges, own or unset, strict=True)]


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
