"""How much of a network's proof fits in memory at once."""

import math
from typing import NamedTuple

from qff.network import Layer, Network
from qff.network.operations import Maximum, Product
from qff.proof.heuristics.work import certificate_work
from qff.proof.sound.softmax import MOST_PAIRED_CLASSES
from qff.proof.sound.span import LONGEST_SUM

_MOST_TERMS = 1 << 22  # In one array for one box.
_ARRAYS_KEPT = 4
_MOST_PRODUCTS = 1 << 35  # For one box.
_CACHED_TERMS, _MOST_BOXES = 1 << 19, 1024  # In one batch.
_TERMS_OF_A_PAIR_OF_CLASSES = 4
_MOST_COUPLED = 3500  # Symbols in a certificate, whose matrix is held three times.


class Sizes(NamedTuple):
    quota: int  # Of new symbols for each result. What has no symbol is carried as an interval.
    splittable: bool
    batch: int  # Of boxes.
    certificate_work: float  # For one box, or infinite.


def sizes_for(network: Network) -> Sizes:
    ends = [network.layers[index] for index in network.output_layers]
    hidden = [turn for turn in network.schedule if turn.layer not in network.output_layers]
    widths = [network.inputs + network.states, *(turn.elements.stop - turn.elements.start for turn in hidden)]
    targets = sum(map(_targets, ends))
    pooled = [turn.view.element.size for turn in hidden if isinstance(network.layers[turn.layer].operation, Maximum)]
    widest = max(*widths[1:], *pooled, network.outputs, targets)  # Pooling holds all its windows at once.
    symbols = min(
        LONGEST_SUM // 4,
        _MOST_TERMS // max(widest, sum(widths) // _ARRAYS_KEPT),
        _MOST_PRODUCTS // network.multiply_adds,
    )
    quota = symbols if sum(widths) <= symbols else symbols // len(widths)
    splittable = widths[0] <= quota

    softmaxes = [layer for layer in ends if layer.activation.name == "softmax"]
    pairs = _TERMS_OF_A_PAIR_OF_CLASSES * sum(layer.width**2 for layer in softmaxes)
    batch = min(max(1, _CACHED_TERMS // (sum(widths) * widest + pairs)), _MOST_BOXES)
    coupled = 2 * sum(widths[:-1])
    linked = sum(width * _doubts(network.layers[turn.layer]) for width, turn in zip(widths[1:], hidden, strict=True))
    certifiable = splittable and 0 < coupled <= _MOST_COUPLED and all(map(_is_paired, softmaxes))
    each_target = certificate_work(2 * sum(widths), coupled, linked)
    return Sizes(quota, splittable, batch, targets * each_target if certifiable else math.inf)


def _doubts(layer: Layer) -> int:
    """Of each neuron's error: one for the activation, and one for each factor."""
    return 1 + (len(layer.operation.offsets) if isinstance(layer.operation, Product) else 0)


def _is_paired(layer: Layer) -> bool:
    return layer.activation.name == "softmax" and 1 < layer.width <= MOST_PAIRED_CLASSES


def _targets(layer: Layer) -> int:
    """How many forms an output layer ends in."""
    return math.comb(layer.width, 2) if _is_paired(layer) else layer.width
