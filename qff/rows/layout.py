"""Find a CSV file's delimiter, header and first row of numbers, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from qff.errors import QffError
from qff.rows.columns import ColumnRequest
from qff.rows.lines import MISSING, SUMMARY, as_header, is_comment, is_decoration, is_number_or_time, records, trimmed
from qff.rows.numbers import is_number


class TableShape(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    top_lines: int  # The titles, and the header if there is one.
    labelled: bool  # The first column holds more than numbers or times, so any word may be data there.


class _Row(NamedTuple):
    line: int
    cells: list[str]
    length: int  # With the empty cells at its end.
    numbers: tuple[bool, ...]


def find_layout(lines: Sequence[str], request: ColumnRequest) -> TableShape:
    table_start = _table_start(lines)
    delimiter = _delimiter(lines[table_start:], request)
    rows = _rows(lines, delimiter)
    numeric = [row for row in rows if any(row.numbers)]
    numeric = [row for row in numeric if not is_comment(row.cells)] or numeric
    if not numeric:
        raise QffError("the file has no rows of numbers" + (" in its first lines" if len(rows) > 100 else ""))
    last = [row for row in numeric if row.line >= table_start][-100:] or numeric
    length = Counter(sorted((row.length for row in last), reverse=True)).most_common(1)[0][0]
    width = max(len(row.cells) for row in last if row.length == length)
    if header := _named_header(rows, numeric, width, request) or _other_header(rows, numeric, width, delimiter):
        names, width, top_lines = as_header(header.cells), len(header.cells), header.line + 1
    else:
        names, top_lines = None, _first_row(rows, numeric, width).line
    labels = [row.cells[0] for row in numeric if row.line >= top_lines and not SUMMARY.fullmatch(row.cells[0])]
    return TableShape(delimiter, names, width, top_lines, not (labels and all(map(is_number_or_time, labels))))


def _table_start(lines: Sequence[str]) -> int:
    """The line of words above the longest run of lines with numbers. In a short file, a title could outvote them."""
    runs, start = Counter[int](), 0
    for index, line in enumerate(lines):
        if any(is_number(cell[0]) for cell in re.finditer(r'[^\s;,|"]+', line)):
            runs[start] += 1
        elif re.search(r"\w", line):
            start = index
    return max(runs, key=lambda start: (runs[start], start), default=0)


def _delimiter(lines: Sequence[str], request: ColumnRequest) -> str:
    def explained(delimiter: str) -> float:
        """The share of the last rows that is in numbers."""
        cells = [cell for row in _rows(lines[-20:], delimiter) for cell in row.cells]
        return round(sum(len(c) + 1 for c in cells if is_number(c)) / (sum(len(c) + 1 for c in cells) or 1), 6)

    def splits(delimiter: str) -> bool:
        several = [len(row.cells) > 1 for row in _rows(lines, delimiter)[-20:] if any(row.numbers)]
        return 2 * sum(several) > len(several)

    text = "".join(line for line in lines if not line.startswith("sep="))
    present = [delimiter for delimiter in ";\t,|" if delimiter in text]
    if " " in text and not any(map(splits, present)) and splits(" "):  # Last, as times and labels hold spaces too.
        present.append(" ")
    delimiter = max(present or [","], key=explained)
    if delimiter == "," and request.count == 1:
        # One name above cells such as 0,5 is one column, saved where a semicolon would part two.
        rows = _rows(lines, ",")
        split = [",".join(row.cells) for row in rows if len(row.cells) > 1]
        if split and all(map(is_number, split)) and any(row.numbers == (False,) for row in rows):
            return ";"
    return delimiter


def _rows(lines: Sequence[str], delimiter: str) -> list[_Row]:
    rows, line, reader = [], 0, records(lines, delimiter)
    with suppress(csv.Error):  # With the right delimiter, the full reading names this fault.
        for row in reader:
            if cells := trimmed(row):
                rows.append(_Row(line, cells, len(row), tuple(map(is_number, cells))))
            line = reader.line_num
    return rows


def _named_header(rows: list[_Row], numeric: list[_Row], width: int, request: ColumnRequest) -> _Row | None:
    """A line that names an input is never a title, however it is split: the columns may be in any order."""
    first = next(row.line for row in numeric if row.length >= width)
    candidates = [row for row in rows if row.line < numeric[-1].line or row.line == first]
    split_otherwise = [
        row._replace(cells=re.findall(name, ",".join(as_header(row.cells))) or row.cells)
        for row in rows
        for name in (r"[^;,|\t]+", r"[^;,|\s()\[\]:]+")
        if row.line < numeric[0].line
    ]
    for choices in (candidates, split_otherwise):
        matches = [request.matches(as_header(row.cells), numbers_too=row.line <= first) for row in choices]
        if any(matches):
            return choices[matches.index(max(matches))]
    return None


def _other_header(rows: list[_Row], numeric: list[_Row], width: int, delimiter: str) -> _Row | None:
    if _counts_columns(first := next(row for row in numeric if row.length >= width), numeric):
        return first
    # Lines such as "Rate,100" may stand above the header, so it is sought above the first typical row.
    typical = Counter(row.numbers for row in numeric[:-10:-1]).most_common(1)[0][0]
    data = next(row for row in numeric if row.numbers == typical or (row.numbers[0] and len(row.cells) >= width))
    above = [row for row in rows if row.line < data.line]
    texts = [row for row in above if not _could_be_data(row, data)]
    full = [row for row in texts if len(row.cells) >= width and not is_comment(row.cells)]
    if not full or (delimiter == " " and is_comment(texts[-1].cells)):  # Spaces split any title into cells.
        full = [row for row in texts if len(row.cells) == width] or full
    if not full:  # A header with too few names must not pass for a title: the rows may be split wrongly.
        short = texts and texts[-1] is above[-1] and delimiter != " " and not is_comment(texts[-1].cells)
        return texts[-1] if short and 1 < len(texts[-1].cells) >= width / 2 else None
    under_a_header = len(full) > 1 and (width > 1 or full[-1].line == full[-2].line + 1)
    return full[-2] if under_a_header and is_decoration(full[-1].cells) else full[-1]


def _counts_columns(first: _Row, numeric: list[_Row]) -> bool:
    """Whether the first row with numbers is the 0, 1, 2 that pandas writes for columns without names."""
    cells, others = first.cells[first.cells[0] == "" :], [row for row in numeric if row.line > first.line]
    if not others or cells != [str(number) for number in range(len(cells))]:
        return False
    whole = any(all(re.fullmatch(r"-?\d+", cell) for cell in row.cells) for row in others)
    certain = first.cells[0] == "" or len(cells) >= (8 if whole else 3)
    if not certain and len(cells) >= (3 if whole else 2):
        raise QffError(f"row {first.line + 1} could be column numbers or values; give the file a header with names")
    return certain


def _could_be_data(row: _Row, data: _Row) -> bool:
    """It holds a value, or the mark of a missing one, or starts with a label or time like that of ``data``."""
    alike = re.sub(r"\d+", "0", row.cells[0]) == re.sub(r"\d+", "0", data.cells[0]) != ""
    return alike or any(row.numbers) or any(map(MISSING.fullmatch, row.cells))


def _first_row(rows: list[_Row], numeric: list[_Row], width: int) -> _Row:
    """Of a file without a header. Only text is a title: a faulty first row is refused, as it is further down."""
    plain = (row for row in rows if not is_comment(row.cells))
    first = next((row for row in plain if _could_be_data(row, numeric[0]) or len(row.cells) >= width), numeric[0])
    for column, cell in enumerate(first.cells if first in numeric[:-1] else ()):
        if cell and not is_number(cell) and all(row.numbers[column : column + 1] == (True,) for row in numeric[1:]):
            raise QffError(
                f"row {first.line + 1}, column {column + 1} is {cell!r:.60}, which is not a number; "
                "if that row is the header, give the inputs its names, or rename the columns that are numbers"
            )
    return first
