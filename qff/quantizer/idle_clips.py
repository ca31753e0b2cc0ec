"""Spares the board the layer that keeps a quantized model's inputs within their limits, where the ranges do that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qff.arrays import Floats
from qff.network import Layer, Network, View
from qff.network.operations import Sum
from qff.network.view import INPUTS
from qff.program import Program
from qff.quantizer.calibrate.ranges import Range
from qff.quantizer.copies import with_copies

_ROUNDING = 1 / 255  # Of the span between the limits: one step of an int8 input.


def for_ranges(network: Network, ranges: Sequence[Range | None] | None) -> Network:
    """The network that programs will stand for, layer by layer. Inside the ranges it is the same function."""
    whole, clips = with_copies(network), _input_clips(network)
    pairs = zip(ranges or [None] * network.inputs, network.input_ranges or [None] * network.inputs, strict=False)
    ends = np.array([given or own or (-np.inf, np.inf) for given, own in pairs], np.float64)
    if not (clips and len(ends) == network.inputs and all(_is_idle(network.layers[index], ends) for index in clips)):
        return whole
    return min(whole, with_copies(_without(network, clips)), key=lambda each: len(each.layers))


def behind(program: Program, network: Network) -> Network:
    """What ``for_ranges`` gave when this program was made."""
    whole, clips = with_copies(network), _input_clips(network)
    return with_copies(_without(network, clips)) if clips and len(program.layers) < len(whole.layers) else whole


def _input_clips(network: Network) -> list[int]:
    return [
        index
        for index, layer in enumerate(network.layers if network.was_quantized else ())
        if _only_clips(layer) and (layer.view.source == INPUTS).all() and index not in network.output_layers
        if not any(index in loop for loop in network.loops)
    ]


def _only_clips(layer: Layer) -> bool:
    operation, ramp = layer.operation, layer.activation.ramp
    if not (ramp and np.isfinite(ramp.high - ramp.low) and (ramp.gain, ramp.offset) == (1, 0)):
        return False
    is_one_tap = layer.view.shape[1] == 1
    return (
        isinstance(operation, Sum) and is_one_tap and bool((operation.weights == 1).all() and not operation.bias.any())
    )


def _is_idle(layer: Layer, ends: Floats) -> bool:
    ramp, reached = layer.activation.ramp, ends[layer.view.element.ravel()]
    assert ramp
    return bool(max(ramp.low - reached.min(), reached.max() - ramp.high) <= _ROUNDING * (ramp.high - ramp.low))


def _without(network: Network, clips: list[int]) -> Network:
    def place(index: int) -> int:
        return index - int(np.searchsorted(clips, index))

    def direct(view: View) -> View:
        source, element = view.source - np.searchsorted(clips, view.source), view.element.copy()
        for index in clips:
            own = view.source == index
            source[own], element[own] = INPUTS, network.layers[index].view.element.ravel()[view.element[own]]
        return View(source, element)

    kept = (layer for index, layer in enumerate(network.layers) if index not in clips)
    return replace(
        network,
        layers=tuple(replace(layer, view=direct(layer.view)) for layer in kept),
        output_layers=tuple(map(place, network.output_layers)),
        loops=tuple(range(place(loop.start), place(loop.start) + len(loop)) for loop in network.loops),
        next_state=network.next_state and direct(network.next_state),
    )
