"""From a folded Signal to dense layers and an output map."""

from dataclasses import dataclass, replace

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.signal import Bounds, Signal, Stage
from qff.network import Network, OutputMap
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense

_NAMED_CLIPS = {(-np.inf, np.inf): "linear", (0, np.inf): "relu", (0, 6): "relu6", (-1, 1): "hard_tanh"}


@dataclass(frozen=True, eq=False)
class Layer:
    weights: Floats
    bias: Floats
    activation: Activation = LINEAR


def to_network(output: Signal) -> Network:
    output_map = OutputMap.identity(output.width)
    output, bounds = _without_final_clip(output)
    if bounds:
        output_map = replace(output_map, low=bounds.low, high=bounds.high)
    if output.stage is None or output.matrix is not None:
        output = output.activate(LINEAR)
    stages = _stages(output)
    limits.check_limit(len(stages), limits.MAX_DEPTH, "layers")
    limits.check_limit(sum(s.before.width * s.before.sources for s in stages), limits.MAX_WEIGHTS, "weights")

    layers = []
    scale, offset = np.ones(stages[0].before.sources), np.zeros(stages[0].before.sources)
    for stage in stages:
        weights = stage.before.weights()
        layer = Layer(weights * scale, stage.before.offset + weights @ offset)
        layer, scale, offset = _activated(layer, stage.activation)
        layers.append(layer)
    layers[-1] = _picked(layers[-1], output)
    scale, offset = output.scale * scale[output.index], output.scale * offset[output.index] + output.offset
    if (last := layers[-1]).activation == LINEAR:
        layers[-1] = Layer(scale[:, None] * last.weights, scale * last.bias + offset)
    else:
        output_map = replace(output_map, scale=scale, offset=offset)
    _check(layers, output_map)
    return Network.chain([(Dense(layer.weights, layer.bias), layer.activation) for layer in layers], output_map)


def _stages(output: Signal) -> list[Stage]:
    stages = []
    while output.stage:
        stages.append(output.stage)
        output = output.stage.before
    return stages[::-1]


def _without_final_clip(output: Signal) -> tuple[Signal, Bounds | None]:
    """A last clip belongs in the output map, unless it is a layer's own named activation."""
    clipped = output.as_clip()
    if clipped is None or output.stage is None:
        return output, None
    if isinstance(output.stage.activation, Activation) and output.stage.before.matrix is not None:
        return output, None
    return clipped


def _activated(layer: Layer, activation: Activation | Bounds) -> tuple[Layer, Floats, Floats]:
    """The layer, and the scale and offset that its output still needs.

    A layer has one activation, so neurons with limits of their own are rescaled to share them.
    """
    scale, offset = np.ones(len(layer.bias)), np.zeros(len(layer.bias))
    if isinstance(activation, Activation):
        return replace(layer, activation=activation), scale, offset
    low, high = activation
    if np.all(low == low[0]) and np.all(high == high[0]) and low[0] < high[0]:
        name = _NAMED_CLIPS.get((low[0], high[0]))
        if name or np.isfinite(high[0] - low[0]):
            shared = Activation(name) if name else Activation("clip", (low[0], high[0]))
            return replace(layer, activation=shared), scale, offset
    if np.isfinite(high - low).all():
        shared, scale, offset = Activation("hard_tanh"), (high - low) / 2, (high + low) / 2
    elif np.all(np.isfinite(low) != np.isfinite(high)):
        shared = Activation("relu")
        scale, offset = np.where(np.isfinite(low), 1.0, -1.0), np.where(np.isfinite(low), low, high)
    else:
        raise QffError("a clip before the last layer must give all its values two finite limits, or all of them one")
    divisor = np.where(scale == 0, np.inf, scale)
    return Layer(layer.weights / divisor[:, None], (layer.bias - offset) / divisor, shared), scale, offset


def _picked(last: Layer, output: Signal) -> Layer:
    """The last layer, with one neuron for each output."""
    index, neurons = output.index, len(last.bias)
    if last.activation.name != "softmax" or np.array_equal(np.sort(index), np.arange(neurons)):
        return Layer(last.weights[index], last.bias[index], last.activation)
    if neurons != 2:
        raise QffError("the output is only part of a softmax; export all of its classes")
    weights, bias = last.weights[index] - last.weights[1 - index], last.bias[index] - last.bias[1 - index]
    return Layer(weights, bias, Activation("sigmoid"))


def _check(layers: list[Layer], output_map: OutputMap) -> None:
    for number, layer in enumerate(layers, 1):
        if not (np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()):
            raise QffError(f"layer {number}, or the scaling folded into it, has NaN or infinite weights or biases")
        if layer.activation.name == "softmax":
            if number < len(layers):
                raise QffError(f"layer {number} of {len(layers)} has a softmax, which only the last layer may have")
            if len(layer.bias) == 1:
                raise QffError("a softmax over one output is always 1; a binary classifier's activation is sigmoid")
            limits.check_limit(len(layer.bias), limits.MAX_CLASSES, "classes in a softmax")
    if not (np.isfinite(output_map.scale).all() and np.isfinite(output_map.offset).all()):
        raise QffError("the scaling of the outputs is NaN or infinite")
