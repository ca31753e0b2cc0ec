"""The float reference: what importers produce, and what error is measured against."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qff.activations import LINEAR, Activation
from qff.arrays import Floats


@dataclass(frozen=True, eq=False)
class Layer:
    weights: Floats  # One row for each neuron.
    bias: Floats
    activation: Activation = LINEAR


@dataclass(frozen=True, eq=False)
class OutputMap:
    """``clip(scale * a + offset, low, high)`` after the last activation. Each field has one value for each output."""

    scale: Floats
    offset: Floats
    low: Floats
    high: Floats

    @classmethod
    def identity(cls, outputs: int) -> "OutputMap":
        return cls(np.ones(outputs), np.zeros(outputs), np.full(outputs, -np.inf), np.full(outputs, np.inf))

    def __call__(self, values: Floats) -> Floats:
        return np.clip(self.scale * values + self.offset, self.low, self.high)


@dataclass(frozen=True)
class Decision:
    """How outputs become a class. ``threshold`` has one output and two classes, and picks the second above it."""

    classes: tuple[str, ...]
    rule: Literal["highest", "lowest", "threshold"] = "highest"
    threshold: float = 0.5


class LayerValues(NamedTuple):
    before: Floats
    after: Floats


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers in float64, from the user's units to the user's units. Only the last may be a softmax."""

    layers: tuple[Layer, ...]
    output_map: OutputMap
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    input_ranges: tuple[tuple[float, float] | None, ...] | None = None
    decision: Decision | None = None

    @property
    def inputs(self) -> int:
        return self.layers[0].weights.shape[1]

    @property
    def outputs(self) -> int:
        return self.layers[-1].weights.shape[0]

    def input_name(self, index: int) -> str:
        return self.input_names[index] if self.input_names else f"input {index + 1}"

    def output_name(self, index: int) -> str:
        return self.output_names[index] if self.output_names else f"output {index + 1}"

    def trace(self, rows: ArrayLike) -> list[LayerValues]:
        """Each layer's values before and after its activation, for one row or a batch."""
        values = np.asarray(rows, dtype=np.float64)
        trace = []
        for layer in self.layers:
            before = values @ layer.weights.T + layer.bias
            values = layer.activation(before)
            trace.append(LayerValues(before, values))
        return trace

    def predict(self, rows: ArrayLike) -> Floats:
        """The outputs for one row or a batch."""
        return self.output_map(self.trace(rows)[-1].after)
