"""The whole of ``qff report``, from files to the page."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from qff.errors import QffError
from qff.model import load
from qff.reference import ANOTHER_MODEL, float_original, mismatch, read_physical
from qff.report import truth
from qff.report.drift import measure_drift, unexplained_errors
from qff.report.page import Findings, render
from qff.report.provenance import Files, provenance
from qff.report.worst import worst_in_ranges, worst_on_rows


class Report(NamedTuple):
    page: str
    alarm: str | None  # Why it must not be signed.


def make_report(
    model_file: Path, against: Path, rows_file: Path, labels: str | None, options: Mapping[str, Any]
) -> Report:
    """``labels`` is a file, or else columns of the rows."""
    is_file = labels is not None and os.path.exists(labels)
    files = Files(model_file, against, rows_file, Path(labels) if labels and is_file else None)
    label_columns = () if labels is None or is_file else tuple(name.strip() for name in labels.split(","))
    model, options = load(model_file), dict(options)
    picks = options.pop("columns", None), options.pop("sequence_column", None)

    def sample(_names: Any, width: int) -> Any:
        """An output that takes other inputs than the file does is listed without its range."""
        values = model.read_rows(rows_file, *picks, label_columns=label_columns).values
        return values if width == values.shape[1] else values[:0]

    original = float_original(model, against, options, sample)
    if problem := mismatch(model, original.network):
        raise QffError(f"{ANOTHER_MODEL}: {problem}")
    rows = read_physical(model, original.network, rows_file, *picks, label_columns)
    right = None if labels is None else truth.read_truth(model, rows, files.labels, label_columns)
    with threadpool_limits(1), np.errstate(all="ignore"):
        drift = measure_drift(model, original.network, rows)
        alarms = [ANOTHER_MODEL] * (original.is_same is False) + unexplained_errors(model, drift, original.is_same)
        worst = [worst_on_rows(model, drift), None if alarms else worst_in_ranges(model, drift)]
        scores = right and truth.scores(model, drift, right)
    findings = Findings(drift, alarms, [each for each in worst if each], scores)
    page = render(model, original, findings, files, provenance(model, files, original, rows))
    return Report(page, "; ".join(alarms[:2]) or None)
