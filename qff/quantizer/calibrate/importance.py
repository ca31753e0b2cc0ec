"""Finds how much an error in each neuron, on each row, matters to the outputs."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.network.operations import Dense
from qff.network.view import STATE
from qff.quantizer.calibrate.sequences import STRETCH

PROBES = 4  # Random mixes of the outputs, which stand in for one backward pass for each.


class Importance(NamedTuple):
    """Of one layer, from the gradient of the outputs, each in units of its spread."""

    # (neurons, rows * positions). The typical rows have a mean of 1, and so have the others, unless none matters.
    squared: Floats
    # (probes, groups, uses, neurons) for the typical rows, where the errors of several uses of a weight add up:
    # a row's positions, or the steps of a stretch.
    signed: Floats | None


def importances(network: Network, rows: Floats, typical: int) -> list[Importance]:
    """For each layer. The first ``typical`` rows are like the calibration rows. With state, they are in stretches."""
    probes = _probes(network, rows, typical)
    in_turn = typical if network.next_state else 0
    pieces = [_through_time(network, rows[:in_turn], probes[:, :in_turn])] if in_turn else []
    start = in_turn
    for batch in network.batches(rows[in_turn:]):
        pieces.append(network.backward(network.forward(batch), probes[:, start : start + len(batch)]))
        start += len(batch)
    found = []
    for index, layer in enumerate(network.layers):
        gradient = np.concatenate([piece.pop(index) for piece in pieces], axis=1)
        gradient /= np.abs(gradient).max() or 1  # Only ratios matter, and deep networks would underflow.
        halves = [(half**2).sum(axis=0).reshape(-1, layer.neurons).T for half in np.split(gradient, [typical], axis=1)]
        uses, signed = layer.view.positions * (STRETCH if in_turn else 1), None
        if uses > 1 and isinstance(layer.operation, Dense):
            signed = gradient[:, :typical].copy().reshape(len(probes), -1, uses, layer.neurons)
        found.append(Importance(np.hstack([half / (half.mean() or 1) for half in halves]), signed))
    return found


def of_neurons(importance: Floats, typical: int) -> Floats:
    """One figure for each neuron, which is never 0: rows that were not drawn may wake it."""
    return importance[:, :typical].mean(axis=1) + importance[:, typical:].mean(axis=1) / 10 + 1e-4


def _probes(network: Network, rows: Floats, typical: int) -> Floats:
    outputs = np.vstack([network.unmapped(network.forward(batch)) for batch in network.batches(rows)])
    spread = outputs[:typical].std(axis=0) + outputs.std(axis=0) / 100
    spread = np.where(np.ptp(outputs, axis=0) > 1e-9 * np.abs(outputs[0]) + 1e-100, spread, np.inf)
    for index, own in network.outputs_of.items():
        if network.layers[index].activation.name == "softmax":
            spread[own] = 1
    count = PROBES if network.next_state else min(PROBES, network.outputs)
    return np.random.default_rng(0).choice([-1.0, 1.0], (count, *outputs.shape)) / spread


def _through_time(network: Network, rows: Floats, probes: Floats) -> dict[int, Floats]:
    """A step's error reaches the later outputs of its stretch too."""
    steps, by_next_state = [], None
    for step in reversed(range(STRETCH)):
        steps.append(network.backward(network.forward(rows[step::STRETCH]), probes[:, step::STRETCH], by_next_state))
        by_next_state = steps[-1][STATE]
    return {
        index: np.stack([step[index] for step in steps[::-1]], axis=2).reshape(len(probes), len(rows), -1)
        for index in range(len(network.layers))
    }
