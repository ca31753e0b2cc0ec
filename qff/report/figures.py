"""The report's charts, each as the address of an embedded SVG image."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from qff.arrays import Floats, Ints
from qff.report.drift import LayerDrift

STYLE: Any = {
    "text.parse_math": False,  # Names are the user's text.
    "svg.fonttype": "none",
    "svg.hashsalt": "qff",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_WIDTH = 9.5
_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9730d", "#9aa3ab"
_POINTS = 2000
_NAME_LENGTH = 32
_TIME_BINS = 400


def _embedded(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _short(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def _one_line_each(names: Sequence[str]) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH, 1.1 + 0.24 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [_short(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    return figure, axes


def _marked(names: Sequence[str], series: dict[str, tuple[Floats, str, str]], label: str) -> str:
    figure, axes = _one_line_each(names)
    for title, (values, marker, colour) in series.items():
        if (values > 0).any():
            shown = np.where(values > 0, values, np.nan)
            axes.plot(shown, range(len(names)), marker, color=colour, markersize=7, markeredgewidth=2, label=title)
    if axes.lines:
        axes.set_xscale("log")
        low, high = np.log10(axes.get_xlim())
        axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        figure.legend(loc="outside upper right", ncols=len(series))
    axes.set_xlabel(label)
    return _embedded(figure)


def errors(names: Sequence[str], rms: Floats, largest: Floats, proven: Floats, budget: Floats) -> str:
    series = {"RMS": (rms, ".", _GREY), "largest": (largest, "o", _BLUE), "proven bound": (proven, "|", _ORANGE)}
    series["budget"] = budget, "x", "black"
    return _marked(names, series, "error, in each output's own units")


def drift(names: Sequence[str], layers: Sequence[LayerDrift]) -> str:
    before, after = (100 * np.array([(layer.before, layer.after) for layer in layers])).T
    series = {"before the activation": (before, "x", _GREY), "after it": (after, "o", _BLUE)}
    return _marked(names, series, "RMS drift, % of the layer's standard deviation")


def range_use(names: Sequence[str], low: Floats, high: Floats) -> str:
    """``low`` and ``high`` are where the rows end, as shares of each range."""
    figure, axes = _one_line_each(names)
    low, high = (100 * np.clip(ends, -0.25, 1.25) for ends in (low, high))
    axes.barh(range(len(names)), 100, height=0.7, color="#e6e9ec")
    colours = [_ORANGE if outside else _BLUE for outside in (low < 0) | (high > 100)]
    axes.barh(range(len(names)), np.maximum(high - low, 0.3), left=low, height=0.4, color=colours)
    axes.set_xlabel("% of the input's range; orange where rows leave it")
    return _embedded(figure)


def error_in_time(steps: Ints, shares: Floats, label: str) -> str:
    """Over all sequences. Where they are long, a point stands for several steps."""
    width = -(-(int(np.ptp(steps)) + 1) // _TIME_BINS)
    bins = (steps - steps.min()) // width
    counts = np.bincount(bins)
    largest, times = np.zeros(len(counts)), 1 + steps.min() + width * np.arange(len(counts))
    np.maximum.at(largest, bins, shares)
    rms = np.sqrt(np.bincount(bins, shares**2) / np.maximum(counts, 1))
    figure = Figure((_WIDTH, 2.8), layout="constrained")
    axes = figure.subplots()
    for title, values, colour in (("largest", largest, _BLUE), ("RMS", rms, _GREY)):
        shown = np.where(counts, 100 * values, np.nan)
        axes.plot(times, shown, ".-", color=colour, linewidth=1, markersize=2, label=title)
    if largest.max() > 0.5:
        axes.axhline(100, color=_ORANGE, linewidth=1, label="budget")
    axes.set(xlabel=label, ylabel="error, % of the budget", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3)
    return _embedded(figure)


def integer_against_float(names: Sequence[str], integer: Floats, reference: Floats) -> str:
    step = -(-len(integer) // _POINTS)
    figure = Figure((_WIDTH, 2.1 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), 2, squeeze=False)
    for (same, difference), name, ours, theirs in zip(
        panels, names, integer[::step].T, reference[::step].T, strict=True
    ):
        same.plot(*[[theirs.min(), theirs.max()]] * 2, color=_GREY, linewidth=0.8)
        difference.axhline(0, color=_GREY, linewidth=0.8)
        for axes, values, label in ((same, ours, "integer"), (difference, ours - theirs, "integer - float")):
            axes.plot(theirs, values, ".", color=_BLUE, markersize=3, alpha=0.6, rasterized=True)
            axes.set(xlabel=f"{_short(name)}, float", ylabel=label)
    return _embedded(figure)
