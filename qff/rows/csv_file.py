"""Read the wanted columns of a CSV file, a block of rows at a time."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.rows.columns import Wanted, check_size
from qff.rows.layout import Layout, filled, find_layout, is_comment, records
from qff.rows.numbers import Converter

_BLOCK_CELLS = 2**16
_FIRST_LINES = 250
_FIRST_CHARACTERS = 2**17
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(average|avg|mean|median|min|max|std|stdev):?", re.IGNORECASE)
_SUSPECT_STARTS = "#/\0\x1aAaGgMmSsTt"  # How comments, padding and summaries begin.


def read_csv(path: Path, wanted: Wanted, finite: bool) -> tuple[tuple[str, ...] | None, Floats]:
    _check_bytes(path)
    # Text in another encoding does no harm in the titles, units and labels that are not read.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = _lines(file)
        first_lines = _first_lines(lines)
        layout = find_layout(first_lines, wanted)
        picked, names = wanted.choose(layout.header, layout.width)
        converter, blocks, rows = Converter(layout.delimiter, finite), [], 0
        for numbers, cells in _blocks(chain(first_lines[layout.first_line :], lines), layout, picked):
            rows += len(numbers)
            check_size(rows, len(picked))
            blocks.append(converter.convert(cells, partial(_place, layout, numbers, picked)))
    if not rows:
        raise QffError("the file has no rows of numbers")
    return names, np.concatenate(blocks).reshape(rows, len(picked))


def _check_bytes(path: Path) -> None:
    with path.open("rb") as file:
        if b"\0" in file.read(512):
            raise QffError("this is not UTF-8 text; save a workbook or UTF-16 text as CSV UTF-8, or an array as .npy")
        lines = 0
        while chunk := file.read(2**22):  # Counting takes a hundredth of the time of parsing.
            lines += chunk.count(b"\n")
            if lines > limits.MAX_ROWS + _FIRST_LINES:
                raise QffError(f"too many rows: the limit is {limits.MAX_ROWS:,}")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(limits.MAX_LINE_CHARACTERS + 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            raise QffError(f"a line is too long: the limit is {limits.MAX_LINE_CHARACTERS:,} characters")
        yield line


def _first_lines(lines: Iterator[str]) -> list[str]:
    first, size = [], 0
    for line in islice(lines, _FIRST_LINES):
        first.append(line)
        size += len(line)
        if size > _FIRST_CHARACTERS and len(first) > 12:
            break
    return first


def _blocks(lines: Iterator[str], layout: Layout, picked: list[int]) -> Iterator[tuple[list[int], list[str]]]:
    """Row numbers, as an editor shows them, and the picked cells of those rows."""
    reader = records(lines, layout.delimiter)
    width, whole = layout.width, picked == list(range(layout.width))
    heading = layout.header[-1] if layout.header else None
    numbers: list[int] = []
    cells: list[str] = []
    first: list[str] = []
    line = layout.first_line
    try:
        for row in reader:
            number, line = line + 1, layout.first_line + reader.line_num
            ordinary = len(row) == width and row[0][:1] not in _SUSPECT_STARTS and row[-1] != heading and number == line
            if not ordinary and (_is_summary(row, first) or not _is_data(row, number, line, layout)):
                continue
            first = first or row
            numbers.append(number)
            cells += row[:width] if whole else [row[column] for column in picked]
            if len(cells) >= _BLOCK_CELLS:
                yield numbers, cells
                numbers, cells = [], []
    except csv.Error as error:
        raise QffError(f"row {line + 1} cannot be read ({error}); is a quote left open?") from None
    if numbers:
        yield numbers, cells


def _is_summary(row: list[str], first: list[str]) -> bool:
    """A spreadsheet's last rows. A word such as "average" marks one only in a column of numbers or times."""
    if not (row and first):
        return False
    word = row[0].strip()
    return bool(_TOTAL.fullmatch(word) or (_STATISTIC.fullmatch(word) and first[0].strip("-+ ")[:1].isdigit()))


def _is_data(row: list[str], number: int, last_line: int, layout: Layout) -> bool:
    count = filled(row)
    if count == 0 or is_comment(row) or (count == 1 and not row[0].strip("\0\x1a")):
        return False
    if layout.header and [cell.strip() for cell in row[:count]] == layout.header and not row[count - 1].isdigit():
        return False  # A logger that restarts writes its header again.
    if last_line > number and any(part.count(layout.delimiter) >= layout.width - 1 > 0 for part in _inner_lines(row)):
        raise QffError(f"a quote in row {number} is left open, and takes in the rows after it")
    if count > layout.width or len(row) < layout.width:
        other = "the header has" if layout.header else "the other rows have"
        hint = "; decimal commas need semicolons between cells" if layout.delimiter == "," else ""
        if hint and layout.width == 1:
            hint = "; its comma could be a decimal mark, in which case give the column a header"
        cells = count if count > layout.width else len(row)
        raise QffError(f"row {number} has {cells} cells, and {other} {layout.width}{hint * (count > layout.width)}")
    return True


def _inner_lines(row: list[str]) -> list[str]:
    return [part for cell in row for part in cell.split("\n")[1:]]


def _place(layout: Layout, numbers: list[int], picked: list[int], index: int) -> str:
    row, column = numbers[index // len(picked)], picked[index % len(picked)]
    name = f" ({layout.header[column]!r:.60})" if layout.header else ""
    return f"row {row}, column {column + 1}{name}"
