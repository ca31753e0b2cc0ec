"""Runs the steps in order, layer by layer, each on the integers that the layers before it really give."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.network import Layer, Network
from qff.overflow import SMALL_INT, OverflowRisk, check_overflow
from qff.program import IntegerLayer, Program, Scale
from qff.quantizer.curves import code_scale, encode_activation
from qff.quantizer.equalise import Reader
from qff.quantizer.extents import layer_extents
from qff.quantizer.headroom import Headroom, covering
from qff.quantizer.importance import importances, of_neurons
from qff.quantizer.inputs import encode_inputs
from qff.quantizer.moments import moments
from qff.quantizer.outputs import Ending, encode_outputs
from qff.quantizer.prune import pruned
from qff.quantizer.ranges import Box
from qff.quantizer.refit import refit
from qff.quantizer.rounding import round_layer
from qff.quantizer.samples import Samples
from qff.quantizer.tables import Encoding
from qff.stages import Curve, Dense
from qff.units import Counts

WORK = 1 << 33  # Multiply-adds for giving each neuron its own covariance. The smallest layers get them first.


class _Caution(NamedTuple):
    """What is assumed of weights that have not been rounded yet."""

    mean_byte: dict[int, int]  # For each width, the mean magnitude of a weight's top byte.
    growth: float  # Of a neuron's reach.


# Low bytes average 64, and their sum has a bit more room: they count as 36.
_CAUTIONS = (_Caution({8: 72, 16: 36}, 1.125), _Caution({8: 72, 16: 72}, 1.125), _Caution({8: 129, 16: 129}, 4.0))
_TRIES = 3


class Assembler:
    """Holds what does not depend on the widths."""

    def __init__(
        self, network: Network, box: Box, samples: Samples, headroom: Headroom, output_counts: Counts | None
    ) -> None:
        box = covering(network, box, samples, headroom)
        self._box, self._output_counts = box, output_counts
        across = samples.mixed if headroom.tightens_layers else samples.uniform
        self._rows, self._typical = np.vstack([samples.typical, across]), len(samples.typical)
        self._extents = layer_extents(network, box, samples, headroom)
        self._network = network = pruned(network, self._extents)
        self._values = [layer.before for layer in network.trace(box.physical(self._rows))]
        self._importances = importances(network, box.physical(self._rows), self._typical)
        work = np.array([len(self._rows) * layer.weights.size * layer.weights.shape[1] for layer in network.layers])
        order = np.argsort(work, kind="stable")
        self._by_neuron = set(order[np.cumsum(work[order]) <= WORK].tolist())

    def assemble(self, widths: Sequence[int]) -> Program:
        for caution in _CAUTIONS[:-1]:
            with suppress(OverflowRisk):
                return self._attempt(widths, caution)
        try:
            return self._attempt(widths, _CAUTIONS[-1])
        except OverflowRisk as risk:
            raise OverflowRisk(
                f"{risk}: its values are too large; narrow the input ranges, or check the weights"
            ) from None

    def _attempt(self, widths: Sequence[int], caution: _Caution) -> Program:
        readers = [self._reader(index, bits, caution) for index, bits in enumerate(widths)]
        inputs, scale = encode_inputs(self._box, self._rows[: self._typical], readers[0])
        codes, _ = inputs.run(self._rows)
        layers = []
        for index, (layer, extent) in enumerate(zip(self._network.layers, self._extents, strict=True)):
            reach = _reach(layer, scale, readers[index], caution)
            for _ in range(_TRIES):
                form: Encoding | Ending
                if index + 1 < len(readers):
                    form = encode_activation(layer.activation, extent, reach, readers[index + 1])
                else:
                    form = end = encode_outputs(self._network, extent, reach, self._output_counts)
                dense = self._dense(readers[: index + 1], codes, scale, form.before)
                values = dense.run(codes)
                if not (isinstance(form.activation, Curve) and form.activation.run(values)[1].any()):
                    break
                # A neuron whose terms cancel can be narrower than its own error.
                extent = extent.padded(4 * np.abs(form.before.real(values) - self._values[index]).max(axis=0))
            layers.append(IntegerLayer(dense, form.activation, layer.activation.name, form.before, form.after))
            if isinstance(form.activation, Curve):
                codes, scale = form.activation.run(values)[0], code_scale(form.activation, form.after)
        program = Program(inputs, tuple(layers), end.finish, end.outputs, self._box.counts, self._output_counts)
        check_overflow(program)
        return program

    def _reader(self, index: int, bits: int, caution: _Caution) -> Reader:
        weights = self._network.layers[index].weights
        code_bits = 1 + math.floor(math.log2(SMALL_INT / (caution.mean_byte[bits] * weights.shape[1])))
        importance = of_neurons(self._importances[index], self._typical)
        return Reader(weights * np.sqrt(importance)[:, None], bits, min(16, code_bits))

    def _dense(self, readers: list[Reader], codes: Ints, scale: Scale, before: Scale) -> Dense:
        """The layer that is the last of ``readers``, from ``codes`` in ``scale`` to values in ``before``."""
        *earlier, reader = readers
        index = len(earlier)
        weights = self._network.layers[index].weights * scale.step / before.step[:, None]
        values = (self._values[index] - before.zero) / before.step
        importance = self._importances[index]
        if index not in self._by_neuron:
            importance = importance.mean(axis=0, keepdims=True)
        found = moments(weights, codes.astype(np.float64), values, importance, self._typical)
        if any(other.bits == 8 for other in earlier):  # Otherwise there is only noise to fit.
            found = refit(found)
        return round_layer(found, reader.bits, (reader.top + 1) // 2)


def _reach(layer: Layer, codes: Scale, reader: Reader, caution: _Caution) -> Interval:
    """Bounds on the layer's values before its activation, over every possible code."""
    centre: Floats = layer.weights @ codes.zero + layer.bias
    radius = np.abs(layer.weights) @ np.abs(codes.step) * (reader.top + 1) / 2 * caution.growth
    return Interval(centre - radius, centre + radius)
