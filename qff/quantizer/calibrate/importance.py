"""Finds how much an error in each neuron, on each row, matters to the outputs."""

import numpy as np

from qff.arrays import Floats
from qff.network import Network

PROBES = 4  # Random mixes of the outputs, which stand in for one backward pass for each.


def importances(network: Network, rows: Floats, typical: int) -> list[Floats]:
    """For each layer, (neuron, row and position): the squared gradient of the outputs, each in units of its spread.

    The first ``typical`` rows have a mean of 1 in each layer, and so have the others, unless nothing depends on it.
    """
    batches = list(network.batches(rows))
    traces = [network.forward(batch) for batch in batches]
    outputs = np.vstack([network.unmapped(trace) for trace in traces])
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (min(PROBES, network.outputs), *outputs.shape))
    spread = outputs[:typical].std(axis=0) + outputs.std(axis=0) / 100
    spread = np.where(np.ptp(outputs, axis=0) > 1e-9 * np.abs(outputs[0]) + 1e-100, spread, np.inf)
    for index, own in network.outputs_of.items():
        if network.layers[index].activation.name == "softmax":
            spread[own] = 1
    pieces = np.split(probes / spread, np.cumsum([len(batch) for batch in batches])[:-1], axis=1)
    sizes = []
    for trace, piece in zip(traces, pieces, strict=True):
        gradients = network.backward(trace, piece)
        sizes.append([np.hypot.reduce(gradients[index], initial=0) for index in range(len(network.layers))])
    found = []
    for layer, parts in zip(network.layers, zip(*sizes, strict=True), strict=True):
        size = np.vstack(parts).reshape(-1, layer.neurons).T
        squares = (size / (size.max() or 1)) ** 2  # Only ratios matter, and deep networks would underflow.
        halves = np.split(squares, [typical * layer.view.positions], axis=1)
        found.append(np.hstack([half / (half.mean() or 1) for half in halves]))
    return found


def of_neurons(importance: Floats, typical: int) -> Floats:
    """One figure for each neuron, which is never 0: rows that were not drawn may wake it."""
    return importance[:, :typical].mean(axis=1) + importance[:, typical:].mean(axis=1) / 10 + 1e-4
