"""Finds how far each neuron's value before its activation may go, and how much of that its codes should cover."""

from typing import NamedTuple

import numpy as np

from qff.activations import Activation
from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.quantizer.headroom import Headroom
from qff.quantizer.ranges import Box
from qff.quantizer.samples import Samples

TYPICAL_HEADROOM = 2.0  # Times the span on typical rows, about its centre.
UNIFORM_HEADROOM = 1.5  # The same for rows across the ranges. Their corners get only the slack.
SLACK = 1.06  # Room for the quantizer's own error past a bound that inputs can reach.
TIGHT_SHARE = 0.15  # What tight layers keep of the room beyond the calibration rows and their mixtures.
_TURNING_POINTS = {"silu": -1.2784645, "gelu": -0.7517915, "gelu_tanh": -0.7524614, "leaky_relu": 0.0}
_LARGEST = 1e30

Interval = tuple[Floats, Floats]


class Extent(NamedTuple):
    proven: Interval  # No input inside the ranges takes the float network past it.
    wanted: Interval
    deviation: Floats  # Of the activated value, on typical rows.

    def padded(self, margin: Floats) -> "Extent":
        return self._replace(wanted=(self.wanted[0] - margin, self.wanted[1] + margin))


@np.errstate(over="ignore", invalid="ignore")  # Refused by name below.
def layer_extents(network: Network, box: Box, samples: Samples, headroom: Headroom) -> list[Extent]:
    low, high = box.physical_ends(*box.cover)
    parts, factors = zip(*_rows_to_cover(samples, headroom), strict=True)
    values, ends = box.physical(np.vstack(parts)), np.cumsum([len(part) for part in parts])[:-1]
    extents = []
    for number, layer in enumerate(network.layers, 1):
        centre, radius = layer.weights @ (low + high) / 2 + layer.bias, np.abs(layer.weights) @ (high - low) / 2
        proven = _stretched((centre - radius, centre + radius), SLACK)
        values = values @ layer.weights.T + layer.bias
        if not np.abs(values).max() < _LARGEST:
            raise QffError(f"layer {number} passes {_LARGEST:g} inside the input ranges; check its weights")
        spans = [_stretched(_span(part), factor) for part, factor in zip(np.split(values, ends), factors, strict=True)]
        wanted = np.clip(np.min(spans, axis=(0, 1)), *proven), np.clip(np.max(spans, axis=(0, 1)), *proven)
        if headroom.tightens_layers:
            wanted = _drawn_in(wanted, spans[0])
        values = layer.activation(values)
        extents.append(Extent(proven, wanted, values[: len(samples.typical)].std(axis=0)))
        low, high = np.clip(image(layer.activation, (centre - radius, centre + radius)), -1e150, 1e150)
    return extents


def _rows_to_cover(samples: Samples, headroom: Headroom) -> list[tuple[Floats, float]]:
    """Sets of rows, each with the factor by which its span is stretched about its centre."""
    covered = [
        (np.vstack([samples.typical, samples.seen, samples.mixed]), SLACK),
        (samples.typical, TYPICAL_HEADROOM),
        (samples.uniform, UNIFORM_HEADROOM),
        (np.vstack([samples.uniform, samples.corners, samples.seen]), SLACK),
    ]
    return [*covered, (samples.kicked, SLACK)] if headroom is Headroom.KICKS else covered


def _drawn_in(outer: Interval, inner: Interval) -> Interval:
    low, high = np.clip(inner, *outer)
    return low + TIGHT_SHARE * (outer[0] - low), high + TIGHT_SHARE * (outer[1] - high)


def image(activation: Activation, interval: Interval) -> Interval:
    """The least and the greatest value of an activation over each interval."""
    turn = np.clip(_TURNING_POINTS.get(activation.name, 0.0), *interval)
    return _span(activation(np.array([*interval, turn])))


def _span(rows: Floats) -> Interval:
    return rows.min(axis=0), rows.max(axis=0)


def _stretched(interval: Interval, factor: float) -> Interval:
    extra = (interval[1] - interval[0]) * (factor - 1) / 2
    return interval[0] - extra, interval[1] + extra
