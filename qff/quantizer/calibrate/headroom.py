"""How far past the calibration rows the codes reach. Each doubling of that reach costs one bit of precision."""

from dataclasses import replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.network import Network
from qff.quantizer.calibrate.importance import importances, of_neurons
from qff.quantizer.calibrate.ranges import Box, board_limits
from qff.quantizer.calibrate.samples import Samples
from qff.quantizer.calibrate.tails import MARGIN
from qff.quantizer.decimals import round_down, round_up

_SPARED = 0.01  # The inputs that together cause this share of the variance of the error keep their headroom.
_FILL = 0.98  # Of the codes: the input stage leaves a few spare at each end.


class Headroom(Enum):
    """From the most to the least."""

    KICKS = "kicks"  # Any one input may go far beyond the rows.
    RANGES = "ranges"  # Inputs may go a little past their ranges, and further in a heavy tail.
    TIGHT_INPUTS = "tight inputs"  # The inputs that matter most may not.
    TIGHT_LAYERS = "tight layers"  # Nor may hidden values go far past the rows': corners of the ranges may clip.
    TIGHT_RANGES = "tight ranges"  # And derived ranges shrink, where that halves the step of an input that matters.

    @property
    def tightens_layers(self) -> bool:
        return self in (Headroom.TIGHT_LAYERS, Headroom.TIGHT_RANGES)


def covering(network: Network, box: Box, samples: Samples, headroom: Headroom) -> Box:
    """The ranges, with the cover that the input codes need."""
    if headroom is Headroom.RANGES:
        return box
    if headroom is Headroom.KICKS:
        reached = np.vstack([*box.cover, samples.kicked[:, : network.inputs]])
        return replace(box, cover=(reached.min(axis=0), reached.max(axis=0)))
    variances = (_sensitivities(network, box, samples) * (box.cover[1] - box.cover[0])) ** 2
    order = np.argsort(variances, kind="stable")
    costly = (np.cumsum(variances[order]) > _SPARED * variances.sum())[np.argsort(order)]
    if headroom is Headroom.TIGHT_RANGES:
        box = _shrunk(box, samples.seen[:, : network.inputs], costly & ~box.stated)
    return replace(box, cover=(np.where(costly, box.low, box.cover[0]), np.where(costly, box.high, box.cover[1])))


def _shrunk(box: Box, seen: Floats, which: NDArray[np.bool_]) -> Box:
    """Steps are powers of two, so a range gains only by fitting the next one. The usual margin is kept."""
    seen_ends, ends = np.array([seen.min(axis=0), seen.max(axis=0)]), np.array([box.low, box.high])
    seen_width, width = np.ptp(seen_ends, axis=0), np.maximum(box.high - box.low, 1e-30)
    fitting = _FILL * 2.0 ** np.floor(np.log2(width))
    which = which & (fitting > (1 + 2 * MARGIN) * seen_width)
    low, high = seen_ends + (ends - seen_ends) * (fitting - seen_width) / np.maximum(width - seen_width, 1e-30)
    tolerance = np.maximum(fitting / 100, 1 if box.counts else 0)
    inward = np.array([round_up(low, tolerance), round_down(high, tolerance)])
    low, high = np.where(which, board_limits(inward, box.counts), ends)
    return replace(box, low=low, high=high)


def _sensitivities(network: Network, box: Box, samples: Samples) -> Floats:
    """How far one unit of each input moves the outputs, against the other inputs."""
    if not network.chain_weights:
        return 1 / np.maximum(box.cover[1] - box.cover[0], 1e-30)  # So that all count alike.
    rows, typical = box.physical(np.vstack([samples.typical, samples.mixed])), len(samples.typical)
    importance = of_neurons(importances(network, rows, typical)[0].squared, typical)
    return np.sqrt(importance @ network.chain_weights[0] ** 2) * (np.abs(box.counts.gain) if box.counts else 1)
