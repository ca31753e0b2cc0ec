"""TFLite's fused LSTM, in floats or in integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.readers.tflite_quantization import grid_of, real_bias, real_weights, recoded
from qff.importers.readers.tflite_schema import LSTM, LSTM_STATE
from qff.importers.record import operators, recurrence
from qff.importers.record.formulas import recorded, varies
from qff.importers.record.tensor import Tensor
from qff.network.activations import Activation

_GATE_LIMIT = 8.0  # The integer kernel keeps a gate's sum in 16 bits, of which 12 are its fraction.
_CELL_EXPONENTS = range(-15, -8)  # Of the scales for which it has a tanh.
_HIDDEN = 4  # Of the integer kernel's intermediate tensors, the one that scales its output.


class _SaturatingGate(recurrence.Gate):
    """Its sum over the input saturates before that over the state is added."""

    def __call__(self, both: Tensor) -> Tensor:
        inputs = self.on_input.shape[1]
        x, h = both.moved(lambda cells: cells[..., :inputs]), both.moved(lambda cells: cells[..., inputs:])
        on_input = x.dense(self.on_input, self.bias).clip(-_GATE_LIMIT, _GATE_LIMIT)
        return self.activation(on_input.plus(h.dense(self.on_state)))


@dataclass(frozen=True)
class _LimitedLstm(recurrence.Lstm):
    output_limits: tuple[float, float] = (-np.inf, np.inf)

    def __call__(self, x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        h, c = super().__call__(x, state)
        return [h.clip(*self.output_limits), c]


def steps(settings: Any, x: Any) -> int:
    return int(x.Shape(0 if settings and settings.TimeMajor() else 1))


def lstm(
    settings: Any, activation: Activation, tensors: Sequence[Any], inner: Sequence[Any], output: Any, *values: Any
) -> list[Any]:
    """Gives each step's output, then the last state. A state that is None starts at zero."""
    operators.require_constants(LSTM, values[1:18] + values[20:])
    extras = {"peepholes": values[9:12], "a projection": values[16:18], "layer normalisation": values[20:]}
    for name, arrays in extras.items():
        if any(array is not None for array in arrays):
            raise QffError(f"an LSTM with {name} cannot be run")
    if values[1] is None:
        raise QffError("an LSTM whose input gate is coupled to its forget gate cannot be run")
    weights = [real_weights(LSTM, tensors[0], tensors[i], values[i]) for i in range(1, 9)]
    biases = [real_bias(tensors[0], tensors[1 + i], values[12 + i]) for i in range(4)]

    def swapped(tensor: Tensor) -> Tensor:
        return tensor if settings.TimeMajor() else tensor.moved(lambda cells: cells.swapaxes(0, 1))

    gate, curve = (partial(Tensor.activate, activation=each) for each in (Activation("sigmoid"), activation))
    kind, cell_limit, output_limits = recurrence.Gate, settings.CellClip() or np.inf, (-np.inf, np.inf)
    if grid_of(tensors[0]):
        cell_top, output_limits = _integer_limits(activation, tensors, inner)
        kind, cell_limit = _SaturatingGate, min(cell_limit, cell_top)
    admit, forget, new, emit = map(kind, weights[:4], weights[4:], biases, (gate, gate, curve, gate))
    x = swapped(recorded(values[0]))
    zeros = np.zeros((x.shape[1], len(biases[0])))
    first = [zeros if state is None else recorded(state) if varies(state) else state for state in values[LSTM_STATE]]
    outputs, last = recurrence.run(_LimitedLstm(admit, forget, new, emit, curve, cell_limit, output_limits), x, first)
    return [recoded(swapped(outputs), tensors[LSTM_STATE][0], output), *last]


def _integer_limits(
    activation: Activation, tensors: Sequence[Any], inner: Sequence[Any]
) -> tuple[float, tuple[float, float]]:
    """Of the cell state's size, and of the output."""
    x, h, c = map(grid_of, (tensors[0], *tensors[LSTM_STATE]))
    hidden = grid_of(inner[_HIDDEN]) if len(inner) == _HIDDEN + 1 else None
    if not (x and h and c and hidden and (x.type, c.type, activation.name) == ("int8", "int16", "tanh")):
        raise QffError("an LSTM in integers can be run only with int8 inputs, an int16 cell state and tanh")
    if np.abs(np.subtract(h.limits, hidden.limits)).max() > h.scale:
        raise QffError("an LSTM in integers cannot be run with its state on another scale than its kernel computes in")
    if np.log2(c.scale) not in _CELL_EXPONENTS:
        raise QffError(
            f"an LSTM whose cell state is limited to ±{-c.limits[0]:g} cannot be run, as TFLite's own kernel is right "
            "only for a power of two from 1 to 64; give qff the float model"
        )
    return c.limits[1], h.limits
