"""What a line of a CSV file looks like: a comment, a header, or a row of units."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

from qff.rows.numbers import is_number

MISSING = re.compile(r"#\S+[!?]|#{3,15}|#?n/?a|null|none|missing|err(or)?|\?+", re.IGNORECASE)
COMMENT_MARK = re.compile(r"^(#+|//|```)\s*")
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
SUMMARY = re.compile(rf"{TOTAL.pattern}|(average|avg|mean|median|min|max|std|stdev):?", re.IGNORECASE)
_TIME = re.compile(r"\d[\d\s:./,+-]*(T[\d:.+-]+)?(Z|[AP]M)?")
_UNIT = re.compile(
    r"[\[(](1?|[\d.,]*[^\d.,].*)[\])]|[-–%]|[-=_]{2,}|(1(?=/)|[mkcuµμnhMG]?(m|s|g|Pa|Hz|N|Nm|V|A|Ah|W|J|K|T|bar|rad)"  # noqa: RUF001
    r"|[°\ufffd][CF]?|[CFG]|deg[CF]?|ft|in|kts?|knots|lbf?|psi|rpm|RPM|dB|dps|sec|min|h|mph|gauss|counts?)"
    r"(\^?-?\d|[²³])?([/*·].{1,8})?"
)


def records(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":  # A mark that stands alone would count as a column.
        lines = (re.sub(r"^(#+|//) +", "#\t", line.strip()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def trimmed(row: Sequence[str]) -> list[str]:
    """The cells up to the last that holds anything, without their padding."""
    cells = [cell.strip().strip("\0\x1a") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(cells: Sequence[str]) -> bool:
    return bool(COMMENT_MARK.match(cells[0])) and not MISSING.fullmatch(cells[0]) and not cells[0][1:].isdigit()


def is_number_or_time(cell: str) -> bool:
    return is_number(cell) or bool(_TIME.fullmatch(cell))


def is_decoration(cells: Sequence[str]) -> bool:
    """A row of units, or a rule. 1 is a unit only beside a real one."""
    units = set(filter(_UNIT.fullmatch, cells))
    values = {cell for cell in cells if is_number_or_time(cell) or MISSING.fullmatch(cell)}
    mostly = 2 * sum(cell in units or cell in ("", "1") for cell in cells) >= len(cells)
    return mostly and (bool(units) if not values else values == {"1"} and bool(units - {"-"}))


def as_header(cells: list[str]) -> list[str]:
    """NumPy and many loggers write the header as a comment."""
    return [COMMENT_MARK.sub("", cells[0]) or cells[0], *cells[1:]]
