"""Fills the report's template."""

import csv
import io
import warnings
from collections import Counter
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np

from qff.arrays import Floats, Ints
from qff.model import Model
from qff.reference import Original
from qff.report import figures, scaling, wording
from qff.report.diagram import diagram, layer_kinds
from qff.report.drift import Drift
from qff.report.provenance import Files, Provenance
from qff.report.summary import summarize
from qff.report.truth import Scores
from qff.report.worst import Worst
from qff.tuning.budget import PROBABILITY_ERROR
from uqff import CLIPPED, OUT_OF_RANGE

_CHART_LINES = 32
_SCATTER_PLOTS = 6


class Findings(NamedTuple):
    drift: Drift
    alarms: list[str]  # Signs of another float model.
    worst: list[Worst]  # On the rows, and then in the ranges.
    scores: Scores | None


def _as_csv(table: wording.Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(table)
    return text.getvalue()


def _standing(model: Model, findings: Findings) -> str:
    """The colour of the verdict. What the report finds itself can only make it worse."""
    verdict = model.verdict
    if verdict and (verdict.excess or any(worst.share > 1 for worst in findings.worst)):
        return "over"
    return "proven" if verdict and verdict.proven else "open"


def _worst(badness: Floats, most: int) -> Ints:
    """The indices of the largest, in the model's order."""
    return np.sort(np.argsort(-badness, kind="stable")[:most])


def _picked(names: tuple[str, ...], indices: Ints) -> list[str]:
    return [names[index] for index in indices]


def _changed_labels(model: Model, drift: Drift) -> wording.Table | None:
    if not (model.decision and drift.labels):
        return None
    classes = model.decision.classes
    changes = Counter(pair for pair in zip(*drift.labels, drift.status != 0, strict=True) if pair[0] != pair[1])
    rows = [
        [classes[was], classes[now], "flagged" if flagged else "0", str(count)]
        for (was, now, flagged), count in changes.most_common()
    ]
    return [["float", "integer", "status", "rows"], *rows]


def render(model: Model, original: Original, findings: Findings, files: Files, provenance: Provenance) -> str:
    drift, standing = findings.drift, _standing(model, findings)
    summary, trusted = summarize(model), drift.status == 0
    integer, reference = drift.integer[trusted], drift.reference[trusted]
    rms, largest = np.sqrt(np.mean((integer - reference) ** 2, axis=0)), np.abs(integer - reference).max(axis=0)
    proven, budget = (np.array([each[key] for each in summary["outputs"]], float) for key in ("proven_error", "budget"))
    badness = largest / np.maximum(np.ptp(reference, axis=0), 1e-30)
    low, high = model.input_ranges.T
    used_from, used_to = (np.array([drift.inputs.min(axis=0), drift.inputs.max(axis=0)]) - low) / np.maximum(
        high - low, 1e-30
    )
    span_names, firsts = zip(*wording.input_spans(summary), strict=True)
    used_from, used_to = np.minimum.reduceat(used_from, firsts), np.maximum.reduceat(used_to, firsts)

    picture = diagram(model, drift, summary)
    layer_names = [node.title for node in picture.nodes if node.is_layer]
    for layer, kind in zip(summary["layers"], layer_kinds(drift.network, summary), strict=True):
        if "operation" in layer:
            layer["operation"] = kind
    lines, plots = _worst(badness, _CHART_LINES), _worst(badness, _SCATTER_PLOTS)
    errors = np.array([rms, largest, proven, budget])
    fullest = _worst(np.maximum(-used_from, used_to - 1), _CHART_LINES)
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        charts = {
            "errors": figures.errors(_picked(model.output_names, lines), *errors[:, lines]),
            "scatter": figures.integer_against_float(
                _picked(model.output_names, plots), integer[:, plots], reference[:, plots]
            ),
            "drift": figures.drift(layer_names, drift.layers),
            "ranges": figures.range_use(_picked(span_names, fullest), used_from[fullest], used_to[fullest]),
        }
        if model.program.is_stepwise and np.ptp(drift.steps[trusted]):
            unit = "run" if model.program.stream else "step"
            charts["time"] = figures.error_in_time(
                drift.steps[trusted], drift.shares[trusted], f"{unit} since the reset"
            )

    outputs = wording.with_columns(
        wording.outputs_table(summary),
        {"RMS on these rows": [f"{e:.3g}" for e in rms], "largest on these rows": [f"{e:.3g}" for e in largest]},
    )
    layers = wording.with_columns(
        wording.layers_table(summary),
        {
            "drift before": [f"{layer.before:.3%}" for layer in drift.layers],
            "drift after": [f"{layer.after:.3%}" for layer in drift.layers],
            "codes used": ["-" if layer.codes_used is None else f"{layer.codes_used:.0%}" for layer in drift.layers],
        },
    )
    inputs = wording.with_columns(
        wording.inputs_table(summary),
        {"used": [f"{share:.0%}" for share in np.clip(used_to, 0, 1) - np.clip(used_from, 0, 1)]},
    )
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters["csv"] = _as_csv
    return templates.get_template("page.html").render(
        title=files.model.name,
        float_name=files.float_model.name,
        standing=standing,
        overrules=standing == "over" and not (model.verdict and model.verdict.excess),
        findings=findings,
        has_budget=bool(model.verdict),
        budget_note=model.verdict and wording.budget_note(summary, PROBABILITY_ERROR if drift.budget.logits else None),
        has_state=model.program.has_state,
        provenance=provenance,
        input_scaling=scaling.input_scaling(model, original),
        output_scaling=scaling.output_scaling(model, original),
        diagram=picture,
        rows=len(trusted),
        out_of_range=np.count_nonzero(drift.status & OUT_OF_RANGE),
        clipped=np.count_nonzero(drift.status & CLIPPED),
        verdict=wording.verdict_lines(summary),
        chart_lines=_CHART_LINES,
        scatter_plots=_SCATTER_PLOTS,
        charts=charts,
        inputs=inputs,
        layers=layers,
        outputs=outputs,
        changed_labels=_changed_labels(model, drift),
        changes=drift.labels and np.count_nonzero(np.not_equal(*drift.labels)),
        speed=wording.speed_table(summary),
        notes=wording.trust_notes(summary),
        size=" ".join([*wording.loop_notes(summary), wording.size_note(summary)]),
    )
