"""Keeps the rows where the model's logarithms, roots and reciprocals have a value. The board flags any other row."""

from dataclasses import replace

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.quantizer.calibrate.ranges import Box
from qff.quantizer.calibrate.samples import Samples

_DRAWN = ("typical", "uniform", "corners", "around_held_out", "mixed", "kicked")
_NOISE = 1e-12  # What float64 leaves of terms that cancel, as in a variance of 0.
_NEARER = 4  # Times nearer to a pole than any calibration row. Such a row would take all the levels.
_NEEDS = {
    "log": "takes the logarithm of a value that must be above 0",
    "sqrt": "takes the square root of a value that must not be below 0",
    "rsqrt": "divides by the square root of a value that must be above 0",
    "reciprocal": "divides by a value that must be above 0",
}


def within_domains(network: Network, box: Box, samples: Samples) -> Samples:
    """Refuses calibration rows that leave a domain, or ranges that stand in for such rows.

    A drawn row that leaves one, or all but does, gives way to a calibration row.
    """
    steep = [index for index, layer in enumerate(network.layers) if layer.activation.is_steep]
    if not steep:
        return samples
    seen = _least_values(network, steep, box.physical(samples.seen))
    corners = _least_values(network, steep, box.physical(samples.corners)) if samples.made_up else seen
    for index, *values in zip(steep, seen, corners, strict=True):
        _check_domain(network, index, np.vstack(values), samples.made_up)
    limits = np.hstack([_limit(network, *each) for each in zip(steep, seen, strict=True)])

    def inside(rows: Floats) -> Floats:
        outside = (np.hstack(_least_values(network, steep, box.physical(rows))) < limits).any(axis=1, keepdims=True)
        return np.where(outside, np.resize(samples.seen, rows.shape), rows)

    return replace(samples, **{name: inside(getattr(samples, name)) for name in _DRAWN})  # type: ignore[arg-type]


@np.errstate(over="ignore", invalid="ignore")  # Values that large are refused by name.
def _least_values(network: Network, layers: list[int], rows: Floats) -> list[Floats]:
    """For each layer, (rows, neurons)."""
    batches = []
    for batch in network.batches(rows):
        before = network.forward(batch).before
        batches.append([before[i].reshape(len(batch), -1, network.layers[i].neurons).min(axis=1) for i in layers])
    return [np.vstack(parts) for parts in zip(*batches, strict=True)]


def _limit(network: Network, index: int, seen: Floats) -> Floats:
    """The least value of each neuron that a drawn row may have."""
    is_root = network.layers[index].activation.name == "sqrt"
    return -_NOISE * np.abs(seen).max(axis=0) if is_root else seen.min(axis=0) / _NEARER


def _check_domain(network: Network, index: int, values: Floats, made_up: bool) -> None:
    """Just above a pole, the float network holds the function flat, so it is not the model there either."""
    activation, least = network.layers[index].activation, values.min(axis=0)
    assert activation.smooth and activation.smooth.domain
    name = activation.name
    if (least < (_limit(network, index, values) if name == "sqrt" else activation.smooth.domain[0])).any():
        where = "inside the ranges" if made_up else "on the calibration rows"
        cure = "narrow the ranges, give calibration rows" if made_up else "mend the rows"
        raise QffError(
            f"layer {index + 1} {_NEEDS[name]}, and {where} that value reaches {least.min():.3g}; {cure}, or add a "
            "small constant to it in the model"
        )
