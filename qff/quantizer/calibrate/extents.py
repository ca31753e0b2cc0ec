"""Finds how far each neuron's value before its activation may go, and how much of that its codes should cover."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval
from qff.errors import QffError
from qff.network import Layer, Network
from qff.network.operations import Dense
from qff.network.view import CONSTANTS
from qff.quantizer.calibrate.headroom import Headroom
from qff.quantizer.calibrate.ranges import Box
from qff.quantizer.calibrate.samples import Samples
from qff.quantizer.copies import preimage
from qff.quantizer.sharing import Ties

TYPICAL_HEADROOM = 2.0  # Times the span on typical rows, about its centre.
UNIFORM_HEADROOM = 1.5  # The same for rows across the ranges. Their corners get only the slack.
MOST_WHEN_STEADY = 8.0  # The same for a state that keeps growing while the inputs stand still, anywhere.
SLACK = 1.06  # Room for the quantizer's own error past a bound that inputs can reach.
TIGHT_SHARE = 0.15  # What tight layers keep of the room beyond the calibration rows and their mixtures.
MOST_FOR_EXP = 32.0  # Times its greatest result on typical rows.
POLE_HEADROOM = 4.0  # Times below the least value on typical rows.
GUARDED_LOG_HEADROOM = 256.0  # The same for a logarithm that the model keeps from its pole.
_ENOUGH_SAMPLES = 256
_LARGEST = 1e30
_STEADY_SAMPLES = 16  # From each run.


class Extent(NamedTuple):
    """For each neuron, over all positions."""

    proven: Interval  # No input inside the ranges takes the float network past it.
    wanted: Interval
    floor: Floats  # The least value that a steep activation should answer. A root's is negative if its value can be.

    def padded(self, margin: Floats) -> "Extent":
        return self._replace(wanted=Interval(self.wanted.low - margin, self.wanted.high + margin))


@np.errstate(over="ignore", invalid="ignore")  # Refused by name.
def layer_extents(
    network: Network, box: Box, samples: Samples, headroom: Headroom, ties: dict[int, Ties]
) -> list[Extent]:
    def spans(*parts: Floats) -> list[Interval]:
        return _spans(network, box.physical(np.vstack(parts)))

    typical, uniform, seen, corners, mixed = map(
        spans, (samples.typical, samples.uniform, samples.seen, samples.corners, samples.mixed)
    )
    kicked = spans(samples.kicked) if headroom is Headroom.KICKS else seen
    steady = seen
    if samples.sequences:
        runs = samples.sequences.steady
        seen = spans(*samples.sequences.rows)
        steady = spans(*runs[:, :: -(runs.shape[1] // _STEADY_SAMPLES)], *samples.sequences.across)
    low, high = box.physical_ends(*box.cover)
    any_state = np.full(network.states, _LARGEST)
    limits = network.intervals(Interval(np.append(low, -any_state), np.append(high, any_state)))
    extents, limited = [], _limited_layers(network)
    for index, layer in enumerate(network.layers):
        possible = _by_neuron(layer, np.nan_to_num(limits[index], nan=np.inf).clip(-1e200, 1e200))
        usual = _hull(typical[index], seen[index], mixed[index])
        proven, rows = possible.stretched(SLACK), usual.stretched(SLACK)
        wanted = _hull(
            rows,
            typical[index].stretched(_typical_headroom(len(samples.typical) * layer.view.positions)),
            uniform[index].stretched(UNIFORM_HEADROOM),
            _hull(uniform[index], corners[index], seen[index]).stretched(SLACK),
            kicked[index].stretched(SLACK),
        )
        wanted = Interval(*np.clip(wanted, *proven))
        if layer.activation.name == "exp":  # Its headroom is in its result.
            reached = _hull(usual, uniform[index], corners[index], kicked[index]).high + np.log(SLACK)
            highest = usual.high + np.clip(reached - usual.high, *np.log([TYPICAL_HEADROOM, MOST_FOR_EXP]))
            rows, wanted = (Interval(each.low, np.minimum(each.high, highest)) for each in (rows, wanted))
        if headroom.tightens_layers:
            wanted = _drawn_in(wanted, rows)
        if samples.sequences:
            wanted = _hull(
                wanted, Interval(*np.clip(steady[index].stretched(UNIFORM_HEADROOM), *rows.stretched(MOST_WHEN_STEADY)))
            )
        if index in limited:
            first, last = ramp.corners if (ramp := layer.activation.ramp) else (-np.inf, np.inf)
            wanted = _hull(wanted, Interval(*np.clip(proven, first, last)))
        proven, wanted = (_tied(layer, interval, ties[index]) for interval in (proven, wanted))
        extents.append(Extent(proven, wanted, ties[index].extreme(np.minimum, _floor(layer, possible, usual))))
    return extents


def _typical_headroom(samples: int) -> float:
    """A large CNN is fitted to few rows, so after its pooling a new row would often pass all that a neuron has met."""
    return TYPICAL_HEADROOM * max(_ENOUGH_SAMPLES / samples, 1) ** 0.5


def _limited_layers(network: Network) -> set[int]:
    """Those with a quantized tensor's limits, and those that read a few such values. Real rows may fill that room."""
    limited: set[int] = set()
    for index, layer in enumerate(network.layers if network.was_quantized else ()):
        is_clip = (ramp := layer.activation.ramp) and np.isfinite(ramp[:2]).all()
        reads_few = not isinstance(layer.operation, Dense)
        if is_clip or (reads_few and {part.source for part in layer.view.parts} <= {*limited, CONSTANTS}):
            limited.add(index)
    return limited


def _floor(layer: Layer, possible: Interval, usual: Interval) -> Floats:
    """Near a pole, any error in the value swamps the result, so the board flags what lies far below the rows."""
    power = layer.activation.smooth and layer.activation.smooth.power
    if power is None or power > 0:
        return possible.low
    headroom = np.where((power == 0) & (possible.low > 0), GUARDED_LOG_HEADROOM, POLE_HEADROOM)
    return np.max([possible.low / 2, possible.stretched(SLACK).low, usual.low / headroom], axis=0)


def _spans(network: Network, rows: Floats) -> list[Interval]:
    ends = []
    for batch in network.batches(rows):
        before = network.forward(batch).before
        ends.append([_by_neuron(layer, before[index]) for index, layer in enumerate(network.layers)])
    spans = [_hull(*parts) for parts in zip(*ends, strict=True)]
    for number, span in enumerate(spans, 1):
        if not np.abs(span).max() < _LARGEST:
            raise QffError(f"layer {number} passes {_LARGEST:g} inside the input ranges; check its weights")
    return spans


def _by_neuron(layer: Layer, values: Floats) -> Interval:
    return Interval.spanning(values.reshape(-1, layer.neurons))


def _hull(*intervals: Interval) -> Interval:
    return Interval.spanning(np.vstack(intervals))


def _drawn_in(outer: Interval, inner: Interval) -> Interval:
    low, high = np.clip(inner, *outer)
    return Interval(low + TIGHT_SHARE * (outer.low - low), high + TIGHT_SHARE * (outer.high - high))


def _tied(layer: Layer, interval: Interval, ties: Ties) -> Interval:
    needed = np.array(ties.needed)
    ends = np.vstack([interval, np.where(np.isfinite(needed), preimage(layer.activation, needed), np.nan)])
    return ties.hull(Interval(np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)))
