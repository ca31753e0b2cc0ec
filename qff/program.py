"""A whole integer network, and the simulator of the board that runs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.stages import Curve, Dense, Finish, Inputs, Outputs, Softmax
from qff.typed_ranges import as_typed, shortest_decimals
from qff.units import Counts
from uqff.layout import NOT_FINITE

_VALUES_IN_A_BATCH = 1 << 16  # Keeps the simulator's temporaries in cache.


@dataclass(frozen=True, eq=False)
class Scale:
    """What each neuron's integer stands for in the float network: ``step * integer + zero``."""

    step: Floats
    zero: Floats

    def real(self, integers: Ints) -> Floats:
        return self.step * integers + self.zero


@dataclass(frozen=True, eq=False)
class IntegerLayer:
    """The counterpart of one float layer. Every layer but the last has a ``Curve``."""

    dense: Dense
    activation: Curve | Softmax | None
    activation_name: str
    before: Scale  # Of the dense stage's values.
    after: Scale  # Of a curve's levels (code + centre), or of a softmax's values; else the same as ``before``.


class LayerIntegers(NamedTuple):
    before: Ints
    after: Ints
    status: Ints  # Of each row, so far.


class Answers(NamedTuple):
    outputs: NDArray[Any]  # float32, or int32 for counts.
    status: Ints


@dataclass(frozen=True, eq=False)
class Program:
    """A last layer with a ``Curve`` is always followed by a ``Finish``."""

    inputs: Inputs
    layers: tuple[IntegerLayer, ...]
    finish: Finish | None
    outputs: Outputs
    input_counts: Counts | None = None
    output_counts: Counts | None = None

    def physical_ranges(self) -> Floats:
        """The low and high end of each input, as the user gave them."""
        ends, counts = np.stack([self.inputs.low, self.inputs.high]), self.input_counts
        return np.sort(counts.physical(ends), axis=0).T if counts else shortest_decimals(as_typed(ends)).T

    def trace(self, rows: NDArray[Any]) -> Iterator[LayerIntegers]:
        """Each layer's integers for a batch of rows, given as the board takes them: floats, or counts."""
        values, status = self.inputs.run(rows)
        for layer in self.layers:
            before = values = layer.dense.run(values)
            if layer.activation:
                values, flags = layer.activation.run(before)
                status = np.where(status == NOT_FINITE, status, status | flags)
            yield LayerIntegers(before, values, status)

    def run(self, rows: NDArray[Any]) -> Answers:
        """What a freshly loaded board answers to these rows, in this order."""
        width = max(max(layer.dense.weights.shape) for layer in self.layers)
        batch = max(64, _VALUES_IN_A_BATCH // width)
        parts = [self._run_batch(rows[start : start + batch]) for start in range(0, max(len(rows), 1), batch)]
        outputs, status = map(np.concatenate, zip(*parts, strict=True))
        dead = status == NOT_FINITE
        if self.outputs.exponent is not None:
            outputs[dead] = np.nan
        elif dead.any():
            latest = np.maximum.accumulate(np.where(dead, -1, np.arange(len(rows))))
            outputs = np.where(latest[:, None] < 0, 0, outputs[latest])
        return Answers(outputs, status)

    def _run_batch(self, rows: NDArray[Any]) -> Answers:
        *_, (_, values, status) = self.trace(rows)
        return Answers(self.outputs.run(self.finish.run(values) if self.finish else values), status)
