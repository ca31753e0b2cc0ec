"""Runs the steps in order, layer by layer, each on the integers that the layers before it really give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.network import Layer, Network
from qff.overflow import SMALL_INT, OverflowRisk, check_overflow
from qff.program import IntegerLayer, Program, Scale
from qff.quantizer.curves import encode_activation
from qff.quantizer.equalise import Reader
from qff.quantizer.extents import Extent, Interval
from qff.quantizer.inputs import encode_inputs
from qff.quantizer.outputs import encode_outputs
from qff.quantizer.ranges import Box
from qff.quantizer.refit import refit
from qff.quantizer.rounding import round_layer
from qff.quantizer.samples import Samples
from qff.stages import Dense
from qff.units import Counts


class _Caution(NamedTuple):
    """What is assumed of weights that have not been rounded yet."""

    mean_byte: int  # The mean magnitude of a row's bytes. Low bytes average 64.
    growth: float  # Of a neuron's reach.


_HOPEFUL, _SAFE = _Caution(72, 1.125), _Caution(129, 4.0)


def assemble(
    network: Network, box: Box, samples: Samples, extents: list[Extent], widths: Sequence[int], counts: Counts | None
) -> Program:
    def attempt(caution: _Caution) -> Program:
        readers = [_reader(layer, bits, caution) for layer, bits in zip(network.layers, widths, strict=True)]
        inputs, scale = encode_inputs(box, samples.typical, readers[0])
        rows = np.vstack([samples.typical, samples.uniform])
        codes, real = inputs.run(rows)[0], box.physical(rows)
        layers = []

        def fitted(layer: Layer, reader: Reader, before: Scale) -> Dense:
            weights = layer.weights * scale.step / before.step[:, None]
            moments = refit(weights, codes.astype(np.float64), (real - before.zero) / before.step, len(samples.typical))
            return round_layer(moments, reader.bits, (reader.top + 1) // 2)

        for layer, extent, reader, following in zip(network.layers, extents, readers, readers[1:], strict=False):
            real = real @ layer.weights.T + layer.bias
            reach = _reach(layer, scale, reader, caution)
            curve, before, after = encode_activation(layer.activation, extent, reach, following)
            dense = fitted(layer, reader, before)
            layers.append(IntegerLayer(dense, curve, layer.activation.name, before, after))
            codes, real = curve.run(dense.run(codes))[0], layer.activation(real)
            scale = Scale(after.step, after.real(np.array(curve.centre)))

        layer, reader = network.layers[-1], readers[-1]
        real = real @ layer.weights.T + layer.bias
        end = encode_outputs(network, extents[-1], _reach(layer, scale, reader, caution), counts)
        dense = fitted(layer, reader, end.before)
        layers.append(IntegerLayer(dense, end.activation, layer.activation.name, end.before, end.after))
        program = Program(inputs, tuple(layers), end.finish, end.outputs, box.counts, counts)
        check_overflow(program)
        return program

    try:
        return attempt(_HOPEFUL)
    except OverflowRisk:
        return attempt(_SAFE)


def _reader(layer: Layer, bits: int, caution: _Caution) -> Reader:
    largest_code = SMALL_INT / (caution.mean_byte * layer.weights.shape[1])
    return Reader(layer.weights, bits, min(16, 1 + math.floor(math.log2(largest_code))))


def _reach(layer: Layer, codes: Scale, reader: Reader, caution: _Caution) -> Interval:
    """Bounds on the layer's values before its activation, over every possible code."""
    centre: Floats = layer.weights @ codes.zero + layer.bias
    radius = np.abs(layer.weights) @ np.abs(codes.step) * (reader.top + 1) / 2 * caution.growth
    return centre - radius, centre + radius
