"""Find a CSV file's delimiter, header and first row of numbers, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from qff.errors import QffError
from qff.rows.columns import Wanted
from qff.rows.numbers import is_number

_DELIMITERS = (";", "\t", ",", "|")
_MISSING = re.compile(r"#.*[!?]|#?n/?a|null|none|missing|err(or)?|\?+", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].*[\])]|[-–%]?|(1|[mkcuµμnhMG]?(m|s|g|Pa|Hz|N|Nm|V|A|Ah|W|J|K|T|bar|rad)|°[CF]?|\ufffd[CF]?|[CFG]|deg[CF]?"  # noqa: RUF001
    r"|ft|in|kts?|knots|lbf?|psi|rpm|RPM|dB|dps|sec|min|h|mph|gauss|counts?)(\^?-?\d|[²³])?([/*·].{1,8})?"
)


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_line: int  # The lines before the first row of numbers.


class _Row(NamedTuple):
    line: int
    cells: list[str]


def records(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def is_comment(cells: Sequence[str]) -> bool:
    first = cells[0].strip()
    return first.startswith(("#", "//")) and not _MISSING.fullmatch(first) and not re.fullmatch(r"#+\d*", first)


def _table_start(lines: Sequence[str]) -> int:
    """The line of words above the longest run of lines with numbers. In a short file, a title could outvote them."""
    runs, start = Counter[int](), 0
    for index, line in enumerate(lines):
        if any(is_number(cell[0]) for cell in re.finditer(r'[^\s;,|"]+', line)):
            runs[start] += 1
        elif re.search(r"\w", line):
            start = index
    return max(runs, key=lambda start: (runs[start], start), default=0)


def find_layout(lines: Sequence[str], wanted: Wanted) -> Layout:
    numeric, start = cache(is_number), _table_start(lines)
    table = lines[start:]

    def unexplained(delimiter: str) -> float:
        """The share of the last rows that is in cells other than numbers."""
        cells = [cell for row in _rows(table[-20:], delimiter) for cell in row.cells]
        return 1 - sum(len(cell) + 1 for cell in cells if numeric(cell)) / (sum(len(cell) + 1 for cell in cells) or 1)

    text = "".join(line for line in table if not line.startswith("sep="))
    present = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    # Spaces come last, since time stamps and labels hold them too.
    if " " in text and not any(_splits(_rows(table, other)) for other in present) and _splits(_rows(table, " ")):
        present.append(" ")
    delimiter = min(present or [","], key=lambda delimiter: round(unexplained(delimiter), 6))
    if delimiter == "," and wanted.count == 1 and _has_decimal_commas(_rows(table, ",")):
        delimiter = ";"
    return _layout(_rows(lines, delimiter), delimiter, wanted, start)


def _rows(lines: Sequence[str], delimiter: str) -> list[_Row]:
    rows, line = [], 0
    reader = records(lines, delimiter)
    try:
        for cells in reader:
            if count := filled(cells):
                rows.append(_Row(line, [cell.strip() for cell in cells[:count]]))
            line = reader.line_num
    except csv.Error:
        pass  # With the right delimiter, the full reading names this fault.
    return rows


def _splits(rows: Sequence[_Row]) -> bool:
    """Whether most rows with numbers have several cells."""
    widths = Counter(len(row.cells) for row in rows[-20:] if any(map(is_number, row.cells)))
    return sum(count for width, count in widths.items() if width > 1) > widths.total() / 2


def _has_decimal_commas(rows: Sequence[_Row]) -> bool:
    """One name above cells such as 0,5 is one column, saved where a semicolon would part two."""
    return (
        any(len(row.cells) == 2 for row in rows)
        and any(len(row.cells) == 1 and not is_number(row.cells[0]) for row in rows)
        and all(len(row.cells) == 1 or is_number(",".join(row.cells)) for row in rows)
    )


def _layout(rows: list[_Row], delimiter: str, wanted: Wanted, table_start: int) -> Layout:
    numeric = [row for row in rows if not is_comment(row.cells) and any(map(is_number, row.cells))]
    if not numeric:
        raise QffError("the file has no rows of numbers" + (" in its first lines" if len(rows) > 100 else ""))
    widths = Counter(len(row.cells) for row in [row for row in numeric if row.line >= table_start][-100:] or numeric)
    width = max(widths, key=lambda width: (widths[width], width))
    first = next(row for row in numeric if len(row.cells) >= width)

    named = max(rows, key=lambda row: wanted.matches(_names(row.cells, delimiter)))
    if wanted.matches(_names(named.cells, delimiter)) and (named not in numeric or named.line < numeric[-1].line):
        header: _Row | None = named
    elif first.line < numeric[-1].line and _is_header(first, [row for row in numeric if row.line > first.line]):
        header = first
    else:
        # Lines such as "Rate,100" may stand above the header, so it is sought above the first typical row.
        pattern = Counter(_pattern(row) for row in numeric[:-10:-1]).most_common(1)[0][0]
        typical = next(row for row in numeric if _pattern(row) == pattern)
        whole = next((row for row in numeric if is_number(row.cells[0]) and len(row.cells) >= width), typical)
        header = _header_above([row for row in rows if row.line < min(typical.line, whole.line)], width, delimiter)

    if header is None:  # Only lines of text are titles: a short first row is a fault, as it is further down.
        start = next(row for row in rows if row is first or not (is_comment(row.cells) or _is_title(row.cells, width)))
        for column, cell in enumerate(start.cells):
            if cell and not is_number(cell) and start in numeric[:-1] and _is_numeric_column(numeric, start, column):
                raise QffError(
                    f"row {start.line + 1}, column {column + 1} is {cell!r:.60}, which is not a number; "
                    "if that row is the header, none of its names may be a number"
                )
        return Layout(delimiter, None, width, start.line)
    below = [row for row in rows if row.line > header.line and not is_comment(row.cells)]
    if len(below) > 1 and _is_decoration(below[0].cells):
        below.pop(0)
    names = _names(header.cells, delimiter)
    return Layout(delimiter, names, len(names), below[0].line if below else header.line + 1)


def _pattern(row: _Row) -> tuple[bool, ...]:
    return tuple(map(is_number, row.cells))


def _names(cells: list[str], delimiter: str) -> list[str]:
    """NumPy and many loggers write the header as a comment."""
    if delimiter == " " and cells[0] == "#":
        return cells[1:]
    return [re.sub(r"^(#|//)\s*(?=\S)", "", cells[0]), *cells[1:]]


def _is_numeric_column(rows: list[_Row], first: _Row, column: int) -> bool:
    return all(column < len(row.cells) and is_number(row.cells[column]) for row in rows if row.line > first.line)


def _is_title(cells: list[str], width: int) -> bool:
    return not is_number(cells[0]) and not _MISSING.fullmatch(cells[0]) and (len(cells) < width or width == 1)


def _is_decoration(cells: list[str]) -> bool:
    """A row of units, or a rule, under the header."""
    if all(re.fullmatch(r"[-=_]{2,}", cell) for cell in cells):
        return True
    units = [cell for cell in cells if _UNIT.fullmatch(cell)]
    return (
        not any(is_number(cell) and cell != "1" for cell in cells)
        and not any(map(_MISSING.fullmatch, cells))
        and any(unit not in ("", "1") for unit in units)
        and 2 * len(units) >= len(cells)
    )


def _header_above(rows: list[_Row], width: int, delimiter: str) -> _Row | None:
    texts = [row for row in rows if not any(map(is_number, row.cells)) and not any(map(_MISSING.fullmatch, row.cells))]
    full = [row for row in texts if len(_names(row.cells, delimiter)) >= width]
    if plain := [row for row in full if not is_comment(row.cells)]:
        full = plain
    else:
        full = [row for row in full if len(_names(row.cells, delimiter)) == width]
    if not full:  # A header with too few names must not pass for a title: the rows may be split wrongly.
        short = texts and texts[-1] is rows[-1] and delimiter != " " and not is_comment(texts[-1].cells)
        return texts[-1] if short and 1 < len(texts[-1].cells) >= width / 2 else None
    under_a_header = len(full) > 1 and (width > 1 or full[-1].line == full[-2].line + 1)
    return full[-2] if under_a_header and _is_decoration(full[-1].cells) else full[-1]


def _is_header(first: _Row, others: list[_Row]) -> bool:
    """Whether the first row with numbers is the 0, 1, 2 that pandas writes for columns without names."""
    cells = first.cells[1:] if first.cells[0] == "" else first.cells
    if cells != [str(number) for number in range(len(cells))]:
        return False
    if first.cells[0] == "" or len(cells) >= 8:
        return True
    whole_rows = any(all(re.fullmatch(r"-?\d+", cell) for cell in row.cells) for row in others)
    if len(cells) == 1 or (len(cells) == 2 and whole_rows):
        return False
    if len(cells) == 2 or whole_rows:
        raise QffError(
            f"row {first.line + 1} is {', '.join(cells)}, which could be column numbers or values; "
            "give the file a header with names"
        )
    return True
