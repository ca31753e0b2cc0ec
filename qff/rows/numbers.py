"""Numbers as spreadsheets and loggers write them: with a decimal point or a decimal comma, perhaps in groups."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError

_AS_ASCII = str.maketrans("\u2212\u00a0\u202f\u2009\u2019\uff0e\uff0c\uff0d\uff0b", "-   '.,-+")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_WORDS = {"true": 1.0, "false": 0.0}


def parse(cell: str, mark: str) -> float | None:
    """The cell's value where ``mark`` is the decimal mark, or None."""
    text = cell.strip() if cell.isascii() else cell.translate(_AS_ASCII).strip()
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (mark == "," and "." in text):
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return _WORDS.get(text.lower())


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


class Converter:
    """Converts the cells of one file, which has one decimal mark."""

    def __init__(self, delimiter: str, finite: bool) -> None:
        self.delimiter, self.finite = delimiter, finite
        self.mark: str | None = None
        self.evidence = ""

    def convert(self, cells: Sequence[str], where: Callable[[int], str]) -> Floats:
        """``where`` names the row and column of a cell."""
        text = "\0".join(cells)
        if self.mark is None and ("." in text or "," in text):
            self.mark = self._decimal_mark(cells, where)
        values = self._plain(text, cells)
        if values is None:
            values = np.array([self._value(cell, index, where) for index, cell in enumerate(cells)])
        if self.finite and not np.isfinite(values).all():
            index = int(np.argmin(np.isfinite(values)))
            raise QffError(f"{where(index)} is {cells[index].strip()!r}; these rows must be finite")
        return values

    def _plain(self, text: str, cells: Sequence[str]) -> Floats | None:
        """The fast way, for cells with no grouping and no fault."""
        if "_" in text or (self.mark == "," and ("." in text or text.count("\0") >= len(cells))):
            return None
        try:
            return np.fromiter(map(float, text.replace(",", ".").split("\0") if self.mark == "," else cells), float)
        except ValueError:
            return None

    def _value(self, cell: str, index: int, where: Callable[[int], str]) -> float:
        value = parse(cell, self.mark or ".")
        if value is not None:
            return value
        if not cell.strip():
            raise QffError(f"{where(index)} is empty")
        if is_number(cell):
            raise QffError(f"{where(index)} is {cell.strip()!r}, but {self.evidence}; use one decimal mark throughout")
        raise QffError(f"{where(index)} is {cell.strip()!r:.60}, which is not a number")

    def _decimal_mark(self, cells: Sequence[str], where: Callable[[int], str]) -> str | None:
        if self.delimiter == "," and not any("," in cell for cell in cells):
            self.evidence = "earlier rows have decimal points"
            return "."
        doubtful = []
        for index, cell in enumerate(cells):
            point, comma = parse(cell, "."), parse(cell, ",")
            if (point is None) != (comma is None):
                self.evidence = f"{where(index)} is {cell.strip()!r}"
                return "." if comma is None else ","
            if point != comma and ("." in cell or "," in cell):
                doubtful.append(index)
        if not doubtful:
            return None
        # Every mark so far has three digits after it. Semicolons go with decimal commas, and the rest with points.
        mark = "," if self.delimiter == ";" else "."
        for index in doubtful:
            if mark not in cells[index]:
                cell = cells[index].strip()
                raise QffError(
                    f"{where(index)} is {cell!r}, which could be {parse(cell, '.'):g} or {parse(cell, ','):g}; save "
                    "the file with commas between cells, decimal points and no thousands separators"
                )
        self.evidence = f"{where(doubtful[0])} is {cells[doubtful[0]].strip()!r}"
        return mark
