"""Finds how far each neuron's value before its activation may go, and how much of that its codes should cover."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval
from qff.errors import QffError
from qff.network import Network
from qff.quantizer.headroom import Headroom
from qff.quantizer.ranges import Box
from qff.quantizer.samples import Samples

TYPICAL_HEADROOM = 2.0  # Times the span on typical rows, about its centre.
UNIFORM_HEADROOM = 1.5  # The same for rows across the ranges. Their corners get only the slack.
SLACK = 1.06  # Room for the quantizer's own error past a bound that inputs can reach.
TIGHT_SHARE = 0.15  # What tight layers keep of the room beyond the calibration rows and their mixtures.
_LARGEST = 1e30


class Extent(NamedTuple):
    proven: Interval  # No input inside the ranges takes the float network past it.
    wanted: Interval
    deviation: Floats  # Of the activated value, on typical rows.

    def padded(self, margin: Floats) -> "Extent":
        return self._replace(wanted=Interval(self.wanted.low - margin, self.wanted.high + margin))


@np.errstate(over="ignore", invalid="ignore")  # Refused by name below.
def layer_extents(network: Network, box: Box, samples: Samples, headroom: Headroom) -> list[Extent]:
    low, high = box.physical_ends(*box.cover)
    parts, factors = zip(*_rows_to_cover(samples, headroom), strict=True)
    values, ends = box.physical(np.vstack(parts)), np.cumsum([len(part) for part in parts])[:-1]
    extents = []
    for number, layer in enumerate(network.layers, 1):
        centre, radius = layer.weights @ (low + high) / 2 + layer.bias, np.abs(layer.weights) @ (high - low) / 2
        proven = Interval(centre - radius, centre + radius).stretched(SLACK)
        values = values @ layer.weights.T + layer.bias
        if not np.abs(values).max() < _LARGEST:
            raise QffError(f"layer {number} passes {_LARGEST:g} inside the input ranges; check its weights")
        spans = [
            Interval.spanning(part).stretched(factor)
            for part, factor in zip(np.split(values, ends), factors, strict=True)
        ]
        wanted = Interval(*np.clip([np.min(spans, axis=(0, 1)), np.max(spans, axis=(0, 1))], *proven))
        if headroom.tightens_layers:
            wanted = _drawn_in(wanted, spans[0])
        values = layer.activation(values)
        extents.append(Extent(proven, wanted, values[: len(samples.typical)].std(axis=0)))
        low, high = np.clip(layer.activation.interval(Interval(centre - radius, centre + radius)), -1e150, 1e150)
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
    return Interval(low + TIGHT_SHARE * (outer.low - low), high + TIGHT_SHARE * (outer.high - high))
