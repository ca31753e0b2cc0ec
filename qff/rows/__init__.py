"""Rows of inputs, from CSV, ``.npy`` or memory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.rows.columns import ColumnRequest, check_size
from qff.rows.csv_file import read_csv
from qff.rows.sequences import Rows, lengths_of

__all__ = ["Rows", "map_npy", "read_rows"]


def read_rows(
    source: Any,
    count: int,
    names: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    finite: bool = True,
    stepwise: bool = False,
    sequence_column: str | int | None = None,
    label_columns: Sequence[str] = (),
) -> Rows:
    """Read at least one row of ``count`` values, in the model's order.

    ``names`` are the model's input names, and are returned if given; otherwise the header's are. ``columns`` picks
    columns by name, by number from 1, or as a span such as ``"2-5"``. ``finite=False`` lets NaN and infinity through.
    ``stepwise`` is for a model with state or a stream: three or more axes are then (sequences, steps, inputs).
    """
    if sequence_column is not None and not stepwise:
        raise QffError("--sequence-column is for a model with state or a stream, and this one has neither")
    picks = columns.split(",") if isinstance(columns, str) else columns or ()
    request = ColumnRequest(
        count,
        tuple(names or ()),
        tuple(str(pick).strip() for pick in picks),
        stepwise,
        str(sequence_column or "").strip(),
        tuple(label_columns),
    )
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, request, finite)
    path = Path(source)
    try:
        limits.check_file(path, limits.MAX_ROWS_BYTES)
        with path.open("rb") as file:
            start = file.read(512)
        if start.startswith(b"version https://git-lfs"):
            raise QffError("this is a Git LFS pointer, not the rows; fetch them with: git lfs pull")
        if path.suffix.lower() == ".npy":
            return _from_memory(map_npy(path), request, finite)
        if b"\0" in start:
            raise QffError("it holds NUL bytes; save a workbook or UTF-16 text as CSV UTF-8, or an array as .npy")
        return read_csv(path, request, finite)
    except QffError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise QffError(f"{path}: {error.strerror or error}") from None


def map_npy(path: Path) -> Any:
    """Mapped, so that the limits are checked before anything is allocated."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # NumPy's header parser raises errors of several kinds.
        raise QffError(f"this is not a whole .npy file of numbers ({error})") from None


def _from_memory(source: Any, request: ColumnRequest, finite: bool) -> Rows:
    header = None
    if hasattr(source, "columns"):
        header = [str(name) for name in source.columns]
    elif hasattr(source, "iloc") and all(isinstance(label, str) for label in source.index):  # One row of a DataFrame.
        header, source = list(source.index), [source.tolist()]
    elif hasattr(source, "detach"):
        source = source.detach().cpu().double()
    try:
        array = np.asarray(source)
    except ValueError:
        raise QffError("the rows differ in length") from None
    if array.ndim == 0:
        raise QffError(f"rows are a path, an array, a list of lists or a DataFrame, not a {type(source).__name__}")
    if array.dtype.names:
        header = list(array.dtype.names)
    elif array.ndim == 1:
        array = array[:, None] if request.count == 1 and not request.columns else array[None]
    check_size(len(array), request.count)
    lengths = None
    if array.ndim > 2 and request.stepwise:
        if request.sequence_column:
            raise QffError("--sequence-column is for a table, and this array has an axis of sequences already")
        lengths, array = np.full(len(array), array.shape[1]), array.reshape(-1, *array.shape[2:])
        check_size(len(array), request.count)
    if len(array) == 0:
        raise QffError("there are no rows")
    if array.ndim > 2:
        array = array.reshape(len(array), -1)

    def cells_of(column: int) -> Any:
        return array[array.dtype.names[column]] if array.dtype.names else array[:, column]

    width = len(header) if header else array.shape[1]
    picked, names = request.choose(header, width)
    for column in request.sequence_place(header, width):
        lengths = lengths_of(cells_of(column))
    values = np.empty((len(array), len(picked)))
    for place, column in enumerate(picked):
        values[:, place] = _floats(cells_of(column), repr(header[column]) if header else str(column + 1))
    if finite and not np.isfinite(values).all():
        row, place = np.argwhere(~np.isfinite(values))[0]
        label = repr(header[picked[place]]) if header else picked[place] + 1
        raise QffError(f"row {row + 1}, column {label} is {values[row, place]}; these rows must be finite")
    labels = [cells_of(column).astype(str) for column in request.label_places(header, width)]
    return Rows(names, values, lengths, np.transpose(labels) if labels else None)


def _floats(cells: Any, label: str) -> Any:
    if cells.ndim != 1 or cells.dtype.kind not in "biufOUS":
        raise QffError(f"column {label} holds {cells.dtype} values, which are not real numbers")
    if cells.dtype.kind in "biuf":
        return cells
    numbers = []
    for row, cell in enumerate(cells.tolist(), 1):
        try:
            numbers.append(float(cell))
        except (TypeError, ValueError, OverflowError):
            raise QffError(f"row {row}, column {label} is {cell!r:.40}, which is not a number") from None
    return numbers
