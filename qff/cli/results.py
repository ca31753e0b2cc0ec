"""Writes the board's answers as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any, BinaryIO

from qff.program import Answers

_CELLS_IN_A_CHUNK = 1 << 16


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def write_csv(file: BinaryIO, names: Sequence[str], answers: Answers) -> None:
    header = io.StringIO()
    # Quoted also for the semicolon, which a spreadsheet may take for the separator.
    quoting: Any = csv.QUOTE_ALL if any(";" in name for name in names) else csv.QUOTE_MINIMAL
    csv.writer(header, lineterminator="\n", quoting=quoting).writerow([*map(_as_text, names), "status"])
    file.write(header.getvalue().encode())
    line = "%r," * len(names) + "%d\n"
    step = max(1, _CELLS_IN_A_CHUNK // len(names))
    for start in range(0, len(answers.status), step):
        outputs, status = (part[start : start + step].tolist() for part in answers)
        file.write("".join([line % (*row, flags) for row, flags in zip(outputs, status, strict=True)]).encode())
