"""Finds how much an error in each neuron, on each row, matters to the outputs."""

import numpy as np

from qff.arrays import Floats
from qff.network import Network

PROBES = 4  # Random mixes of the outputs, which stand in for one backward pass for each.


def importances(network: Network, rows: Floats, typical: int) -> list[Floats]:
    """For each layer, neuron and row: the squared gradient of the outputs, each in units of its own spread.

    The first ``typical`` rows have a mean of 1 in each layer, and so have the others, unless nothing depends on it.
    """
    trace = network.trace(rows)
    outputs = trace[-1].after
    gradients = np.random.default_rng(0).choice([-1.0, 1.0], (min(PROBES, network.outputs), *outputs.shape))
    if network.layers[-1].activation.name != "softmax":
        spread = outputs[:typical].std(axis=0) + outputs.std(axis=0) / 100
        gradients /= np.where(np.ptp(outputs, axis=0) > 1e-9 * np.abs(outputs[0]) + 1e-100, spread, np.inf)
    found = []
    for layer, (before, _) in zip(reversed(network.layers), reversed(trace), strict=True):
        gradients = layer.activation.backward(before, gradients)
        gradients /= np.abs(gradients).max() or 1  # Only ratios matter, and deep networks would underflow.
        parts = np.split((gradients**2).mean(axis=0).T, [typical], axis=1)
        found.append(np.hstack([part / (part.mean() or 1) for part in parts]))
        gradients = gradients @ layer.weights
    return found[::-1]


def of_neurons(importance: Floats, typical: int) -> Floats:
    """One figure for each neuron, which is never 0: rows that were not drawn may wake it."""
    return importance[:, :typical].mean(axis=1) + importance[:, typical:].mean(axis=1) / 10 + 1e-4
