"""Measures a program on rows that it was not fitted to, says what error is allowed, and finds the layer to blame."""

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.quantizer.outputs import output_name
from qff.quantizer.ranges import Box
from qff.quantizer.samples import Samples
from qff.stages import Curve

SHARE_OF_SPREAD = 0.01
PROBABILITY_ERROR = 0.01
LEAST_SPREAD = 0.01  # Of an output's spread across the ranges, or of its size if it is constant there too.


class Judge:
    def __init__(self, network: Network, box: Box, samples: Samples) -> None:
        self._network, self._box, self._samples = network, box, samples
        self._expected = network.predict(box.physical(samples.held_out))

    def largest_error(self, program: Program) -> Floats:
        answers = program.run(self._samples.held_out).outputs.astype(np.float64)
        if program.output_counts:
            answers = program.output_counts.physical(answers)
        return np.abs(answers - self._expected).max(axis=0)

    def default_budget(self, program: Program) -> Floats:
        """A share of each output's spread, plus the rounding that its type forces."""
        network, last = self._network, program.layers[-1]
        size = np.abs(self._expected).max(axis=0)
        rounding = size * 2.0**-22
        if last.activation_name in ("softmax", "sigmoid"):
            allowed = PROBABILITY_ERROR * np.abs(network.output_map.scale)
            if last.activation_name == "sigmoid" and not network.decision and (network.output_map.scale != 1).any():
                allowed = np.minimum(allowed, SHARE_OF_SPREAD * self._spread(size, rounding))
        else:
            allowed = SHARE_OF_SPREAD * self._spread(size, rounding)
        if isinstance(last.activation, Curve):
            rounding = rounding + np.abs(last.after.step * network.output_map.scale)
        if counts := program.output_counts:
            rounding = rounding + np.abs(counts.gain) * (1 if program.finish else 0.5)  # A limit rounds inward.
        return np.maximum(allowed + rounding, np.finfo(np.float32).tiny)

    def _spread(self, size: Floats, rounding: Floats) -> Floats:
        seen, across = (
            np.ptp(self._network.predict(self._box.physical(rows)), axis=0)
            for rows in (self._samples.seen, self._samples.uniform)
        )
        spread = np.maximum(seen, LEAST_SPREAD * across)
        return np.where(np.maximum(seen, across) > rounding, spread, LEAST_SPREAD * np.where(size > 0, size, 1))

    def blame(self, program: Program, importance: Floats) -> Floats:
        """How much each layer adds to the weighted outputs' squared error, when the layers after it are exact."""
        network, errors = self._network, [0.0]
        for index, (layer, integers) in enumerate(
            zip(program.layers, program.trace(self._samples.held_out), strict=True)
        ):
            if isinstance(layer.activation, Curve):
                values = layer.after.real(integers.after + layer.activation.centre)
            else:
                values = network.layers[index].activation(layer.before.real(integers.before))
            for later in network.layers[index + 1 :]:
                values = later.activation(values @ later.weights.T + later.bias)
            errors.append(float((((network.output_map(values) - self._expected) * importance) ** 2).mean()))
        return np.diff(errors)

    def refusal(self, program: Program, error: Floats, budget: Floats) -> QffError:
        worst = int((error / budget).argmax())
        culprit = int(self.blame(program, np.arange(len(error)) == worst).argmax())
        if all(layer.dense.bits == 16 for layer in program.layers):
            width, fix = "even with 16-bit weights", "narrow the input ranges, or allow more with --max-error"
        else:
            width, fix = "with 8-bit weights", "use --bits auto, or allow more with --max-error"
        return QffError(
            f"{width}, {output_name(self._network, worst)} has a measured error of {error[worst]:.3g}, above the "
            f"{budget[worst]:.3g} allowed; layer {culprit + 1} is most to blame; {fix}"
        )
