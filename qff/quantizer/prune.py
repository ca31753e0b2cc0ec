"""Folds neurons that cannot move into the next layer's bias, so that their weights set no one's scale."""

from dataclasses import replace

from qff.network import Layer, Network
from qff.quantizer.extents import Extent


def pruned(network: Network, extents: list[Extent]) -> Network:
    """The same function inside the ranges, and the same shape."""
    layers = [network.layers[0]]
    for source, extent, layer in zip(network.layers, extents, network.layers[1:], strict=False):
        low, high = source.activation.interval(extent.proven)
        fixed = low == high
        layers.append(Layer(layer.weights * ~fixed, layer.bias + layer.weights @ (low * fixed), layer.activation))
    return replace(network, layers=tuple(layers))
