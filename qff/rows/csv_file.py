"""Read the wanted columns of a CSV file. A line that could be data is read or refused, never passed over."""

import csv
import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.rows.columns import ColumnRequest, check_size
from qff.rows.layout import TableShape, find_layout
from qff.rows.lines import SUMMARY, TOTAL, as_header, is_comment, is_decoration, is_number_or_time, records, trimmed
from qff.rows.numbers import Converter, is_number
from qff.rows.sequences import Rows, lengths_of

_RowNumbers = list[int]  # As an editor shows them.
_BLOCK_CELLS = 2**16
_FIRST_LINES = 250
_SUSPECT_STARTS = "#/`\t\0\x1aAaGgMmSsTt"  # How comments, padding and summaries begin.
_DOUBT = "row {} starts with {!r:.60}, and could be a {} or data; delete the row, or if it is data, change that cell"


def read_csv(path: Path, request: ColumnRequest, finite: bool) -> Rows:
    with path.open("rb") as raw:  # Counting takes a hundredth of the time of parsing.
        if sum(chunk.count(b"\n") for chunk in iter(partial(raw.read, 2**22), b"")) > limits.MAX_ROWS + _FIRST_LINES:
            raise QffError(f"too many rows: the limit is {limits.MAX_ROWS:,}")
    # Text in another encoding does no harm in the titles, units and labels that are not read.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = _lines(file)
        top = list(islice(lines, 13))
        top += islice(lines, min(_FIRST_LINES - 13, 2**17 // max(map(len, top), default=1)))  # Fewer if they are long.
        layout = find_layout(top, request)
        picked, names = request.choose(layout.header, layout.width)
        converter, blocks, read, passed_over = Converter(layout.delimiter, finite), [], _RowNumbers(), _RowNumbers()
        sequence, truth = (find(layout.header, layout.width) for find in (request.sequence_place, request.label_places))
        labels: dict[int, list[str]] = {column: [] for column in (*sequence, *truth)}
        cells = _cells(chain(top, lines), layout, picked, read, passed_over, labels)
        while block := list(islice(cells, _BLOCK_CELLS // len(picked) * len(picked))):
            check_size(len(read), len(picked))
            blocks.append(converter.convert(block, partial(_place, layout, read[-len(block) // len(picked) :], picked)))
    if not read:
        raise QffError("the file has no rows of numbers")
    if skipped := len(passed_over):
        listing = ", ".join(map(str, passed_over[:10])) + ", ..." * (skipped > 10)
        logging.getLogger("qff").warning(f"{path}: passed over {skipped:,} line{'s' * (skipped > 1)} ({listing}).")
    lengths = lengths_of(labels[sequence[0]]) if sequence else None
    texts = np.transpose([labels[column] for column in truth]) if truth else None
    return Rows(names, np.concatenate(blocks).reshape(-1, len(picked)), lengths, texts)


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(limits.MAX_LINE_CHARACTERS + 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            raise QffError(f"a line is too long: the limit is {limits.MAX_LINE_CHARACTERS:,} characters")
        yield line


def _cells(
    lines: Iterator[str],
    layout: TableShape,
    picked: list[int],
    read: _RowNumbers,
    passed_over: _RowNumbers,
    labels: dict[int, list[str]],
) -> Iterator[str]:
    """The picked cells of each row of data. Adds the number of every row to ``read`` or to ``passed_over``.

    ``labels`` collects the text of other columns.
    """
    reader, width, heading = records(lines, layout.delimiter), layout.width, layout.header and layout.header[-1]
    line, summary, whole = 0, "", picked == list(range(width))
    try:
        for row in reader:
            number, line = line + 1, reader.line_num
            ordinary = len(row) == width and row[0][:1] not in _SUSPECT_STARTS and row[-1] != heading and number == line
            if summary or not (ordinary and read):
                if any(part.count(layout.delimiter) >= width - 1 for cell in row for part in cell.split("\n")[1:]):
                    raise QffError(f"a quote in row {number} is left open, and takes in the rows after it")
                if layout.header and number == layout.top_lines:
                    continue
                cells = trimmed(row)
                if not cells or not _is_data(cells, number, layout, picked, bool(read)):
                    passed_over.append(number)
                    if cells and number > layout.top_lines and 0 not in picked and SUMMARY.fullmatch(cells[0]):
                        summary = _DOUBT.format(number, cells[0], "summary")
                    continue
                if summary:  # Only the last rows can be one.
                    raise QffError(summary)
                if not len(cells) <= width <= len(row):
                    raise QffError(_wrong_width(number, len(cells) if len(cells) > width else len(row), layout))
            read.append(number)
            for column, texts in labels.items():
                texts.append(row[column])
            yield from row[:width] if whole else [row[column] for column in picked]
    except csv.Error as error:
        raise QffError(f"row {line + 1} cannot be read ({error}); is a quote left open?") from None


def _is_data(cells: list[str], number: int, layout: TableShape, picked: list[int], started: bool) -> bool:
    inputs = [cells[column] if column < len(cells) else "" for column in picked]
    labelled, names = layout.labelled and 0 not in picked, as_header(cells)
    if layout.header and sorted(names) == sorted(layout.header) and not all(map(is_number, inputs)):
        if names != layout.header:
            raise QffError(f"row {number} is a second header, with the columns in another order; split the file")
        return False  # A logger that restarts writes its header again.
    if is_comment(cells):
        plain = not labelled and (is_number_or_time(names[0]) or len(cells[0].split()) > 1)
        if not plain and not (layout.header and number < layout.top_lines) and any(map(is_number, inputs)):
            raise QffError(_DOUBT.format(number, cells[0], "comment"))
        return False
    if number <= layout.top_lines:
        if all(map(is_number, inputs)) and (labelled or is_number_or_time(cells[0])):
            raise QffError(f"row {number} could be data, but is above the header; move it down, or delete it")
        return False
    if labelled and TOTAL.fullmatch(cells[0]):
        raise QffError(_DOUBT.format(number, cells[0], "summary"))
    units = layout.header and not started and is_decoration(cells) and is_decoration(inputs)
    return not units and (labelled or not SUMMARY.fullmatch(cells[0]))


def _wrong_width(number: int, count: int, layout: TableShape) -> str:
    other = "the header has" if layout.header else "the other rows have"
    hint = "; decimal commas need semicolons between cells"
    if layout.width == 1:
        hint = "; its comma could be a decimal mark, in which case give the column a header"
    split_at_commas = count > layout.width and layout.delimiter == ","
    return f"row {number} has {count} cells, and {other} {layout.width}{hint * split_at_commas}"


def _place(layout: TableShape, rows: _RowNumbers, picked: list[int], index: int) -> str:
    row, column = rows[index // len(picked)], picked[index % len(picked)]
    return f"row {row}, column {column + 1}" + (f" ({layout.header[column]!r:.60})" if layout.header else "")
