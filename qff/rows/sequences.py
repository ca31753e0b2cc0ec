"""The rows of a model with state, which come in sequences. Each starts from a reset."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Flags, Floats, Ints
from qff.errors import QffError
from qff.rows.columns import check_size


class Rows(NamedTuple):
    names: tuple[str, ...] | None
    values: Floats  # (rows, inputs)
    lengths: Ints | None = None  # Of the sequences, if there may be several.
    labels: NDArray[np.str_] | None = None  # (lines, label columns)
    lines: Ints | None = None  # The line of the source that ends each row, where they are not the same.
    line_count: int | None = None  # Of the source, likewise.

    def digest(self) -> str:
        """The SHA-256 of the numbers, whatever held them."""
        digest = hashlib.sha256(np.ascontiguousarray(self.values, "<f8").data)
        if self.lengths is not None and len(self.lengths) > 1:
            digest.update(self.lengths.astype("<i8").tobytes())
        return digest.hexdigest()

    def in_sequences(self) -> tuple[Floats, Flags]:
        """(sequences, steps, inputs), and which steps are real: a short sequence is filled up with its last row."""
        lengths = np.array([len(self.values)]) if self.lengths is None else self.lengths
        check_size(len(lengths) * int(lengths.max()), self.values.shape[1])
        steps, starts = np.arange(lengths.max()), np.cumsum(lengths) - lengths
        return self.values[starts[:, None] + np.minimum(steps, lengths[:, None] - 1)], steps < lengths[:, None]


def lengths_of(labels: Sequence[Any]) -> Ints:
    """From each row's cell in the sequence column."""
    cells = np.char.strip(np.asarray(labels).astype(str))
    for row in np.flatnonzero(np.isin(cells, ["", "nan", "None"]))[:1]:
        raise QffError(f"data row {row + 1} has no value in the sequence column; give every row one")
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    repeats = np.delete(starts, np.unique(cells[starts], return_index=True)[1])
    for row in repeats[:1]:
        raise QffError(
            f"sequence {str(cells[row])!r:.60} starts again in data row {row + 1}; keep each sequence's rows together, "
            "and give each its own value"
        )
    return np.diff(starts, append=len(cells))
