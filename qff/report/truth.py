"""Reads the right answers for the rows, and scores the float and the integer model against them."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff import limits
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.model import Model
from qff.network import Decision
from qff.report.drift import Drift
from qff.report.wording import Table
from qff.rows import Rows, map_npy, read_rows
from qff.rows.columns import OtherColumns, key
from qff.rows.lines import records, trimmed

Cells = NDArray[Any]  # (labels, columns), as text or numbers.


class Truth(NamedTuple):
    values: Floats | Ints  # Targets, or the index of each class.
    decision: Decision | None
    of_row: Ints  # The label of each row, or -1.


class Scores(NamedTuple):
    headline: str
    table: Table


def read_truth(model: Model, rows: Rows, path: Path | None, columns: Sequence[str] = ()) -> Truth:
    """From a file, or else from the label columns of the rows."""
    try:
        cells = _from_file(model, path) if path else rows.labels
        assert cells is not None
        cells = cells[:, _order(model, columns)]
        of_row = _label_of_each_row(rows, len(cells))
        decision, outputs = _decision(model), len(model.output_names)
        if decision and cells.shape[1] == 1:
            return Truth(_classes(cells[:, 0], decision), decision, of_row)
        if model.decision and cells.shape[1] == len(model.decision.classes) and _is_one_hot(_targets(cells)):
            return Truth(_targets(cells).argmax(axis=1), decision, of_row)
        if cells.shape[1] != outputs:
            raise QffError(f"a label has {cells.shape[1]} values; give one class, or one for each of {outputs} outputs")
        if model.decision and _counts_rows(_targets(cells)):
            raise QffError("one of the columns only numbers the rows; give the column of classes alone")
        return Truth(_targets(cells), None, of_row)
    except QffError as error:
        raise QffError(f"--labels: {error}") from None


def scores(model: Model, drift: Drift, truth: Truth) -> Scores:
    """Flagged answers count too, as the board still gives them."""
    labelled = truth.of_row[drift.rows] >= 0
    if not labelled.any():
        raise QffError("--labels: no row with a label is answered; is a sequence longer than the window?")
    right, trusted = truth.values[truth.of_row[drift.rows][labelled]], drift.status[labelled] == 0
    answers = drift.reference[labelled], drift.integer[labelled]
    groups = [("", np.ones(len(right), bool))] + [(", at status 0", trusted)] * (not trusted.all())
    if decision := truth.decision:
        errors = np.transpose([decision.labels(each) == right for each in answers])
        groups += [(f" on class {decision.classes[index]}", right == index) for index in np.unique(right)]
        lines = [
            (f"accuracy{name}", own.sum(), *(f"{share:.2%}" for share in errors[own].mean(axis=0)))
            for name, own in groups
            if own.any()
        ]
    else:
        errors = np.stack([(each - right) ** 2 for each in answers], axis=2)
        parts = [(f"RMSE{name}", errors[own]) for name, own in groups if own.any()]
        if len(model.output_names) > 1:
            parts += [(f"RMSE of {name}", errors[:, [index]]) for index, name in enumerate(model.output_names)]
        lines = [(name, len(own), *(f"{e:.6g}" for e in np.sqrt(own.mean(axis=(0, 1))))) for name, own in parts]
    table = [[name, f"{count:,}", *both] for name, count, *both in lines]
    headline = "Against the truth, {0} is {2} for the float model and {3} for the integer one.".format(*table[0])
    return Scores(headline, [["", "rows", "float", "integer"], *table])


def _decision(model: Model) -> Decision | None:
    """One label for several outputs can only be a class, so plain logits are taken as scores."""
    return model.decision or (Decision(model.output_names) if len(model.output_names) > 1 else None)


def _namings(model: Model) -> list[Sequence[str]]:
    """What a label's columns may be called."""
    return [model.output_names, *([model.decision.classes] if model.decision else [])]


def _order(model: Model, columns: Sequence[str]) -> list[int] | slice:
    """Columns that are named after the outputs or the classes go by those names."""
    given = [key(column) for column in columns]
    for names in _namings(model):
        wanted = [key(name) for name in names]
        if sorted(set(given)) == sorted(wanted) and len(given) == len(wanted) and not "".join(given).isdigit():
            return [given.index(name) for name in wanted]
    return slice(None)


def _counts_rows(targets: Floats) -> bool:
    return len(targets) > 2 and bool((np.diff(targets, axis=0) == 1).all(axis=0).any())


def _from_file(model: Model, path: Path) -> Cells:
    limits.check_file(path, limits.MAX_ROWS_BYTES)
    if path.suffix.lower() == ".npy":
        array = np.atleast_1d(map_npy(path))
        if array.dtype.kind not in "biufUS" or not array.size:
            raise QffError(f"{path} holds no numbers or text")
        widths = (1, len(model.output_names), *([len(model.decision.classes)] if model.decision else ()))
        is_one_each = array.ndim == 1 or (model.program.is_stepwise and array.shape[-1] not in widths)
        if model.program.is_stepwise or is_one_each:
            return array.reshape(-1, 1 if is_one_each else array.shape[-1])
        return array.reshape(len(array), -1)
    if decision := _decision(model):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = list(islice(filter(None, map(trimmed, records(file, ","))), limits.MAX_ROWS))
        if lines and not lines[0][0] and all(len(line) == 2 for line in lines):  # pandas numbers its rows.
            return np.array([line[1:] for line in lines[1:]], str).reshape(-1, 1)
        if lines and all(len(line) == 1 for line in lines) and ";" not in lines[0][0] and "\t" not in lines[0][0]:
            has_header = _number(lines[0][0]) is None and key(lines[0][0]) not in map(key, decision.classes)
            return np.array(lines[has_header:], str).reshape(-1, 1)
        if named := _column_of_class_names(lines, decision):
            return np.array(named, str).reshape(-1, 1)
    for names in _namings(model):
        with suppress(OtherColumns):
            if len(names) == len(model.output_names):
                return read_rows(path, len(names), names).values
    outputs = len(model.output_names)
    try:
        return read_rows(path, outputs).values
    except QffError as error:
        forms = "one column of classes, or " * bool(decision) + f"a column of numbers for each of the {outputs} outputs"
        cause = f"{path} has other columns" if isinstance(error, OtherColumns) else error
        raise QffError(f"{cause}. A file of labels holds {forms}") from None


def _column_of_class_names(lines: list[list[str]], decision: Decision) -> list[str] | None:
    """Beside others, such as a time or a file's name. Numbers could be any of those, so only words count."""
    names = {key(name) for name in decision.classes if _number(name) is None}
    columns = [column for column in zip(*lines, strict=False) if column[1:] and set(map(key, column[1:])) <= names]
    if len(columns) != 1 or len(set(map(len, lines))) > 1:
        return None
    return list(columns[0][key(columns[0][0]) not in names :])


def _label_of_each_row(rows: Rows, labels: int) -> Ints:
    count = len(rows.values)
    if rows.lines is not None and labels == rows.line_count:
        return rows.lines
    if labels == count:
        return np.arange(count)
    if rows.lengths is not None and labels == len(rows.lengths):  # Each is about its sequence's last step.
        of_row = np.full(count, -1)
        of_row[np.cumsum(rows.lengths) - 1] = np.arange(labels)
        return of_row
    raise QffError(f"there are {labels:,} labels for {rows.line_count or count:,} rows")


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(text.strip().lower(), text))
    return None


def _classes(cells: Cells, decision: Decision) -> Ints:
    """By name, or by number from 0 where the classes' names are no numbers."""
    texts, inverse = np.unique(cells.astype(str), return_inverse=True)
    numbers = [_number(name) for name in decision.classes]
    places: dict[Any, int] = {}
    for index, (name, number) in enumerate(zip(decision.classes, numbers, strict=True)):
        places[key(name)] = places[name] = index
        places[index if None in numbers else number] = index
    found = []
    for text in texts.tolist():
        spellings = [each for each in (text.strip(), key(text), _number(text)) if each in places]
        if not spellings:
            known = ", ".join(decision.classes[:20]) + ", or their numbers from 0" * (None in numbers)
            raise QffError(f"{text!r:.60} is no class of the model, which has {known}")
        found.append(places[spellings[0]])
    return np.array(found, np.int64)[inverse]


def _targets(cells: Cells) -> Floats:
    try:
        targets = (np.char.replace(cells.astype(str), ",", ".") if cells.dtype.kind in "US" else cells).astype(float)
    except ValueError as error:
        raise QffError(f"targets must be numbers ({error}); for a classifier, quantize with --classes") from None
    for row, _ in np.argwhere(~np.isfinite(targets))[:1]:
        raise QffError(f"label {row + 1} is NaN or infinite")
    return targets


def _is_one_hot(targets: Floats) -> bool:
    return bool(np.isin(targets, (0, 1)).all() and (targets.sum(axis=1) == 1).all())
