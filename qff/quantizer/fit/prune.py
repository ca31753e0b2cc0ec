"""Folds neurons that cannot move into the next layer's bias, so that their weights set no one's scale."""

from dataclasses import replace

import numpy as np

from qff.network import Layer, Network
from qff.network.operations import Dense
from qff.quantizer.calibrate.extents import Extent


def pruned(network: Network, extents: list[Extent]) -> Network:
    """The same function inside the ranges, and the same shape."""
    limits = {source: np.tile([[-np.inf], [np.inf]], width) for source, width in network.widths.items()}
    for index, (layer, extent) in enumerate(zip(network.layers, extents, strict=True)):
        limits[index] = np.tile(layer.activation.interval(extent.proven), layer.view.positions)

    def without_fixed_columns(layer: Layer) -> Layer:
        if not isinstance(dense := layer.operation, Dense):
            return layer
        low, high = layer.view.read(limits).reshape(2, layer.view.positions, -1)
        fixed = low.min(axis=0) == high.max(axis=0)
        bias = dense.bias + dense.weights @ np.where(fixed, low[0], 0)
        return replace(layer, operation=Dense(dense.weights * ~fixed, bias))

    return replace(network, layers=tuple(map(without_fixed_columns, network.layers)))
