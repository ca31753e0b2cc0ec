"""Which columns of a table are the model's inputs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from qff import limits
from qff.errors import QffError

_PLACEHOLDER = re.compile(r"(x|c|f|v|in|col|column|input|feature|var|obs)?_?(\d+)")
_INDEX = re.compile(r"|unnamed:_\d+")  # What pandas and R write above their row numbers.


class OtherColumns(QffError):
    """The table does not have the columns that were asked for."""


def key(name: str) -> str:
    """A name without the differences that retyping brings: case, spacing, Unicode form, and 400.0 for 400."""
    name = re.sub(r"^(\d+)[.,]0*$", r"\1", name)
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def check_size(rows: int, count: int) -> None:
    limits.check_limit(rows, limits.MAX_ROWS, "rows")
    limits.check_limit(rows * count, limits.MAX_CELLS, "cells")


@dataclass(frozen=True)
class ColumnRequest:
    count: int
    names: tuple[str, ...]
    columns: tuple[str, ...]
    stepwise: bool = False
    sequence_column: str = ""
    label_columns: tuple[str, ...] = ()

    def matches(self, cells: Sequence[str], numbers_too: bool) -> int:
        """How many of the wanted names a row holds. Numbers, such as wavelengths, count only if it holds most."""
        held = set(map(key, cells))
        inputs = len(held.intersection(map(key, self.names)))
        if numbers_too and 2 * inputs > self.count and not _are_placeholders(self.names):
            return inputs
        return sum(key(name) in held for name in self.columns or self.names if not re.fullmatch(r"[-\d.]*", name))

    def choose(self, header: Sequence[str] | None, width: int) -> tuple[list[int], tuple[str, ...] | None]:
        """The column of each input, and the inputs' names."""
        header = [" ".join(name.split()) for name in header] if header else None
        places = _places(header)
        if self.columns:
            picked = [column for pick in self.columns for column in _picked(pick, header, places, width)]
            if len(picked) != self.count:
                raise OtherColumns(f"--columns picks {len(picked)} columns, and the model has {self.count} inputs")
        elif header and self.names and self._by_name(header, places):
            picked = [_named(name, header, places) for name in self.names]
        else:
            picked = sorted(
                set(range(width)) - {*self.sequence_place(header, width), *self.label_places(header, width)}
            )
            while header and picked and _INDEX.fullmatch(key(header[picked[0]])):
                picked.pop(0)
            if len(picked) != self.count:
                listing = f" ({_listing([header[column] for column in picked])})" if header else ""
                index = " besides an unnamed index" if len(picked) < width else ""
                fix = "; pick them with --columns" if width >= self.count else ""
                raise OtherColumns(
                    f"the rows have {len(picked)} columns{listing}{index}, and the model has {self.count} inputs{fix}"
                )
        return picked, self.names or _names(header, picked)

    def sequence_place(self, header: Sequence[str] | None, width: int) -> Sequence[int]:
        """The sequence column, if one was asked for."""
        if not self.sequence_column:
            return ()
        return _picked(self.sequence_column, header, _places(header), width, "--sequence-column")[:1]

    def label_places(self, header: Sequence[str] | None, width: int) -> list[int]:
        option = "--labels is no file, and in the rows"
        return [place for pick in self.label_columns for place in _picked(pick, header, _places(header), width, option)]

    def _by_name(self, header: Sequence[str], places: dict[str, list[int]]) -> bool:
        missing = [name for name in self.names if key(name) not in places]
        if not missing:
            return True
        if len(missing) == self.count and (_are_placeholders(self.names) or _are_placeholders(header)):
            return False
        raise OtherColumns(
            f"no column is named {_listing(missing)}; the header has {_listing(header)}. Rename them, or give "
            f"--columns with the column for each of the model's {self.count} inputs, in its order"
        )


def _places(header: Sequence[str] | None) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for column, name in enumerate(header or ()):
        places.setdefault(key(name), []).append(column)
    return places


def _are_placeholders(names: Sequence[str]) -> bool:
    """Names such as x0, x1, x2 only count the columns."""
    matches = [_PLACEHOLDER.fullmatch(key(name)) for name in names if not _INDEX.fullmatch(key(name))]
    numbers = [int(match[2]) if match else -1 for match in matches]
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _named(name: str, header: Sequence[str], places: dict[str, list[int]]) -> int:
    found = places[key(name)]
    found = [column for column in found if header[column] == name] or found  # Inputs may be both p and P.
    if len(found) > 1:
        raise QffError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}; rename one, or pick by number with "
            "--columns"
        )
    return found[0]


def _picked(
    pick: str, header: Sequence[str] | None, places: dict[str, list[int]], width: int, option: str = "--columns"
) -> Sequence[int]:
    if header and key(pick) in places:
        return [_named(pick, header, places)]
    span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", pick)
    if not span:
        known = f"the header has {_listing(header)}" if header else "the rows have no header, so give numbers from 1"
        raise QffError(f"{option}: no column is named {pick!r}; {known}")
    first, last = int(span[1]), int(span[2] or span[1])
    if not 1 <= first <= last <= width:
        raise QffError(f"{option}: there is no column {pick}; they are numbered from 1 to {width}")
    return range(first - 1, last)


def _names(header: Sequence[str] | None, picked: list[int]) -> tuple[str, ...] | None:
    names = tuple(header[column] for column in picked) if header else ()
    if not all(names) or all(name.isdigit() for name in names):
        return None
    seen = set()
    for name in names:
        if "\ufffd" in name:
            raise QffError(f"the column name {name!r} is not UTF-8; save the file as UTF-8")
        if not limits.is_printable(name):
            raise QffError(f"the column name {name!r} is not printable text")
        limits.check_limit(len(name.encode()), limits.MAX_NAME_BYTES, f"bytes in the column name {name[:20]!r}")
        if name in seen:
            raise QffError(f"two inputs would be named {name!r}; rename a column, or give --input-names")
        seen.add(name)
    return names


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(f"{name!r:.60}" for name in names[:20])
    return shown if len(names) <= 20 else f"{shown} and {len(names) - 20} more"
