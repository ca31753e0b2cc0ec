"""Finds what a streamed model need not compute again.

Two positions of a layer are of one *kind* if they are the same function of the inputs, but for a delay of whole runs.
A run computes the newest position of each kind, and a line keeps those codes until the older positions are due.
Anything else, such as a position that reads padding or one in a recurrence, is a kind of its own.
"""

from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Ints
from qff.network import Layer, Network
from qff.network.view import CONSTANTS, INPUTS

_COST_OF_A_VALUE = 16  # Besides its multiply-adds, in the time that a line takes to move one code.
_NEVER = 1 << 30


class Line(NamedTuple):
    """Where a source's positions lie: ``frames`` frames of ``kept`` positions each, and then the computed ones."""

    computed: Ints  # The positions that a run computes. The first ``kept`` of them are the new frame.
    kept: int
    frames: int
    places: Ints  # Of each position that is read.

    @classmethod
    def whole(cls, positions: int) -> "Line":
        return cls(np.arange(positions), 0, 0, np.arange(positions))


class _Timing(NamedTuple):
    kind: Ints
    lag: Ints  # In runs, of the newest input that it reads.


def plan_lines(network: Network, steps: int) -> dict[int, Line]:
    """For each layer, and for the inputs, whose positions are the steps of the window."""
    assert network.window is not None
    timings = _timings(network, steps)
    read = {source: np.zeros(width, bool) for source, width in network.widths.items()}
    whole = {*network.output_layers, *(index for loop in network.loops for index in loop)}
    lines = {}
    for index, layer in reversed(list(enumerate(network.layers))):
        needed = read[index].reshape(-1, layer.neurons).max(axis=1)
        lines[index] = Line.whole(len(needed))
        if index not in whole and needed.any():
            lines[index] = _line(_worth_keeping(layer, timings[index], needed), needed)
        sources, elements = layer.view.source[lines[index].computed], layer.view.element[lines[index].computed]
        for source in np.unique(sources).tolist():
            read[source][elements[sources == source]] = True
    return lines | {INPUTS: _line_of_inputs(read[INPUTS][network.window].max(axis=1), steps)}


def _timings(network: Network, steps: int) -> dict[int, _Timing]:
    """Of each layer's positions."""
    assert network.window is not None
    window, channels = network.window.shape
    lag, phase = np.divmod(np.arange(window)[::-1, None], steps)
    # Of each source's values, as one row.
    kinds = {INPUTS: np.zeros((1, network.inputs), np.int64), CONSTANTS: np.unique_inverse(network.constants[None])[1]}
    lags = {INPUTS: np.zeros((1, network.inputs), np.int64), CONSTANTS: np.full((1, len(network.constants)), _NEVER)}
    kinds[INPUTS][0, network.window], lags[INPUTS][0, network.window] = phase * channels + np.arange(channels), lag
    looped, timings = {index for loop in network.loops for index in loop}, {}
    for index, layer in enumerate(network.layers):
        view, neurons = layer.view, layer.neurons
        timing = _Timing(np.arange(view.positions), np.zeros(view.positions, np.int64))
        if index not in looped:
            source, kind, lag = (
                part.reshape(view.positions, -1) for part in (view.source, view.read(kinds), view.read(lags))
            )
            newest = lag.min(axis=1, keepdims=True) % _NEVER
            keys = np.hstack([source, kind, np.where(lag == _NEVER, -1, lag - newest)])
            timing = _Timing(np.unique(keys, axis=0, return_inverse=True)[1].ravel(), newest.ravel())
        timings[index] = timing
        kinds[index] = (timing.kind[:, None] * neurons + np.arange(neurons)).reshape(1, -1)
        lags[index] = timing.lag.repeat(neurons)[None]
    return timings


def _ends(timing: _Timing, needed: Flags) -> tuple[Ints, Ints]:
    """For each position, the least and the greatest lag at which its kind is needed."""
    least, greatest = np.full((2, timing.kind.max() + 1), [[_NEVER], [-1]])
    np.minimum.at(least, timing.kind[needed], timing.lag[needed])
    np.maximum.at(greatest, timing.kind[needed], timing.lag[needed])
    return least[timing.kind], greatest[timing.kind]


def _worth_keeping(layer: Layer, timing: _Timing, needed: Flags) -> _Timing:
    """Positions that are few and far apart are quicker to compute than to keep, so each becomes a kind."""
    least, greatest = _ends(timing, needed)
    others = np.bincount(timing.kind, needed)[timing.kind] - 1
    cost = layer.multiply_adds / layer.width + _COST_OF_A_VALUE
    apart = (greatest == least) | (greatest - least > others * cost)
    return timing._replace(kind=np.where(apart, len(needed) + np.arange(len(needed)), timing.kind))


def _line(timing: _Timing, needed: Flags) -> Line:
    least, greatest = _ends(timing, needed)
    newest = np.flatnonzero(needed & (timing.lag == least))
    newest = np.sort(newest[np.unique(timing.kind[newest], return_index=True)[1]])
    is_kept = (greatest > least)[newest]
    computed, kept = np.concatenate([newest[is_kept], newest[~is_kept]]), int(is_kept.sum())
    frames = int((greatest - least)[computed].max()) + 1 if kept else 0
    order = np.zeros(timing.kind.max() + 1, np.int64)
    order[timing.kind[computed]] = np.arange(len(computed))
    in_frame = order[timing.kind]
    frame = np.where(in_frame < kept, frames - 1 - (timing.lag - least), frames)
    return Line(computed, kept, frames, np.where(needed, frame * kept + in_frame, 0))


def _line_of_inputs(needed: Flags, steps: int) -> Line:
    """The board is given whole frames, so it keeps them whole."""
    window = len(needed)
    frames = -(-(window - int(needed.argmax())) // steps) if needed.any() else 1
    places = np.maximum(np.arange(window) + frames * steps - window, 0)
    return Line(np.arange(window - steps, window), *((steps, frames) if frames > 1 else (0, 0)), places)
