"""The float reference: what importers produce, and what error is measured against."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qff.arrays import Floats, Interval, Ints
from qff.network.activations import Activation
from qff.network.layer import Layer
from qff.network.operations import Dense
from qff.network.outputs import Decision, OutputMap
from qff.network.view import CONSTANTS, INPUTS, STATE, View

__all__ = ["Decision", "Layer", "Network", "OutputMap", "View"]

_VALUES_IN_A_BATCH = 1 << 18  # In the widest turn. Keeps the temporaries in cache.
_VALUES_IN_A_TRACE, _LEAST_BATCH = 1 << 23, 4
_LARGEST_LIMIT = 1e150  # Of an interval, so that the product of two is finite.


class LayerValues(NamedTuple):
    before: Floats
    after: Floats


class Trace(NamedTuple):
    """(rows, width) arrays, by source."""

    before: dict[int, Floats]  # Each layer's activation.
    after: dict[int, Floats]


class Turn(NamedTuple):
    """Some positions of a layer, which can be computed together."""

    layer: int
    view: View
    elements: slice


@dataclass(frozen=True, eq=False)
class Network:
    """A graph of layers in float64, from the user's units to the user's units.

    A layer reads only what comes before it. In a loop, the layers take their positions in turn, so each may also read
    any of them one position back. An output layer has one position and no readers, and only it may be a softmax.
    """

    inputs: int
    layers: tuple[Layer, ...]
    output_layers: tuple[int, ...]  # Their values lie side by side.
    output_map: OutputMap
    constants: Floats = field(default_factory=lambda: np.zeros(0))  # Such as padding.
    loops: tuple[range, ...] = ()  # Of layers.
    next_state: View | None = None  # What STATE holds in the next step. It starts at zero.
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    input_ranges: tuple[tuple[float, float] | None, ...] | None = None
    decision: Decision | None = None
    window: Ints | None = None  # The inputs' indices as (steps, values of one step), if the model has one input.
    series: tuple[Ints, ...] = ()  # Sets of inputs that are the samples of one signal, and so have one range.
    was_quantized: bool = False  # Its clips are then the limits of its tensors, which real values fill.
    input_scaling: Floats | None = None  # The gains and offsets that are folded into the layers, for people to read.

    @classmethod
    def chain(
        cls, layers: Iterable[tuple[Dense, Activation]], output_map: OutputMap | None = None, **fields: Any
    ) -> "Network":
        """Dense layers, each of which reads all of the one before."""
        chained = tuple(
            Layer(View.of(index - 1 if index else INPUTS, dense.weights.shape[1]), dense, activation)
            for index, (dense, activation) in enumerate(layers)
        )
        output_map = output_map or OutputMap.identity(chained[-1].width)
        return cls(chained[0].view.shape[2], chained, (len(chained) - 1,), output_map, **fields)

    @property
    def outputs(self) -> int:
        return len(self.output_map.scale)

    @property
    def states(self) -> int:
        return self.next_state.element.size if self.next_state else 0

    @cached_property
    def outputs_of(self) -> dict[int, slice]:
        """For each output layer, which of the outputs are its."""
        ends = accumulate(self.layers[index].width for index in self.output_layers)
        pairs = zip(self.output_layers, ends, strict=True)
        return {index: slice(end - self.layers[index].width, end) for index, end in pairs}

    @cached_property
    def widths(self) -> dict[int, int]:
        """Of every source."""
        own = {index: layer.width for index, layer in enumerate(self.layers)}
        return {INPUTS: self.inputs, STATE: self.states, CONSTANTS: len(self.constants), **own}

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @cached_property
    def chain_weights(self) -> list[Floats]:
        """Each layer's, if the network is a chain of dense layers. Otherwise none."""
        weights = []
        for index, layer in enumerate(self.layers):
            whole = View.of(index - 1 if index else INPUTS, self.widths[index - 1 if index else INPUTS])
            reads_all = np.array_equal([layer.view.source, layer.view.element], [whole.source, whole.element])
            if not (reads_all and isinstance(layer.operation, Dense)):
                return []
            weights.append(layer.operation.weights)
        return weights

    def input_name(self, index: int) -> str:
        return self.input_names[index] if self.input_names else f"input {index + 1}"

    def output_name(self, index: int) -> str:
        return self.output_names[index] if self.output_names else f"output {index + 1}"

    @cached_property
    def schedule(self) -> list[Turn]:
        """An order in which everything is computed before it is read."""
        turns = []
        looped = {index for loop in self.loops for index in loop}
        starts = {loop.start: loop for loop in self.loops}
        for index, layer in enumerate(self.layers):
            if index in starts:
                turns += [self._turn(each, at) for at in range(layer.view.positions) for each in starts[index]]
            elif index not in looped:
                turns.append(Turn(index, layer.view, slice(0, layer.width)))
        return turns

    def _turn(self, index: int, position: int) -> Turn:
        view, neurons = self.layers[index].view, self.layers[index].neurons
        return Turn(index, view.by_position[position], slice(position * neurons, (position + 1) * neurons))

    def forward(self, rows: Floats, given: Mapping[int, Floats] | None = None) -> Trace:
        """Each row holds the inputs, then any state. Layers whose values are ``given`` are not computed."""
        before: dict[int, Floats] = {}
        after = self._start(rows) | dict(given or {})
        for index, view, elements in self.schedule:
            if not (given and index in given):
                layer = self.layers[index]
                values = layer.operation.forward(view.read(after))
                self._store(before, index, elements, values)
                self._store(after, index, elements, layer.activation(values))
        return Trace(before, after)

    def backward(self, trace: Trace, gradient: Floats, by_next_state: Floats | None = None) -> dict[int, Floats]:
        """From a gradient by the output layers' values, (..., rows, outputs), to that by every source.

        A layer's is by its values before the activation.
        """
        front = gradient.shape[:-1]
        gradients = {source: np.zeros((*front, width)) for source, width in self.widths.items()}
        for index, outputs in self.outputs_of.items():
            gradients[index] += gradient[..., outputs]
        if self.next_state and by_next_state is not None:
            self.next_state.spread(by_next_state[..., None, None, :], gradients)
        for index, view, elements in reversed(self.schedule):
            layer = self.layers[index]
            by_values = layer.activation.backward(trace.before[index][:, elements], gradients[index][..., elements])
            gradients[index][..., elements] = by_values
            by_values = by_values.reshape(*front, view.positions, layer.neurons)
            view.spread(layer.operation.backward(view.read(trace.after), by_values), gradients)
        return gradients

    def intervals(self, box: Interval) -> list[Interval]:
        """Limits on each layer's values before its activation, for all rows inside ``box``."""
        before: dict[int, Floats] = {}
        after = self._start(np.array(box))
        for index, view, elements in self.schedule:
            layer, (low, high) = self.layers[index], view.read(after)[:, None]
            limits = layer.operation.interval(Interval(low, high))
            self._store(before, index, elements, np.vstack(limits))
            activated = np.vstack(layer.activation.interval(limits))
            self._store(after, index, elements, np.clip(activated, -_LARGEST_LIMIT, _LARGEST_LIMIT))
        return [Interval(*before[index]) for index in range(len(self.layers))]

    def _start(self, rows: Floats) -> dict[int, Floats]:
        constants = np.broadcast_to(self.constants, (len(rows), len(self.constants)))
        return {INPUTS: rows[:, : self.inputs], STATE: rows[:, self.inputs :], CONSTANTS: constants}

    def _store(self, values: dict[int, Floats], index: int, elements: slice, part: Floats) -> None:
        flat = part.reshape(len(part), elements.stop - elements.start)
        if flat.shape[1] == self.widths[index]:
            values[index] = flat
            return
        if index not in values:
            values[index] = np.zeros((len(part), self.widths[index]))
        values[index][:, elements] = flat

    def unmapped(self, trace: Trace) -> Floats:
        """The output layers' values, side by side."""
        return np.hstack([trace.after[index] for index in self.output_layers])

    @cached_property
    def _batch(self) -> int:
        widest = max(max(view.element.size, elements.stop - elements.start) for _, view, elements in self.schedule)
        return max(min(_VALUES_IN_A_BATCH // widest, _VALUES_IN_A_TRACE // sum(self.widths.values())), _LEAST_BATCH)

    def batches(self, rows: Floats) -> Iterator[Floats]:
        size = self._batch
        return (rows[start : start + size] for start in range(0, max(len(rows), 1), size))

    def answers(self, rows: Floats) -> Floats:
        """The outputs for rows that hold the inputs, then any state."""
        return np.vstack([self.output_map(self.unmapped(self.forward(batch))) for batch in self.batches(rows)])

    def with_state(self, sequences: Floats) -> Floats:
        """From (sequences, steps, inputs) to the same with the state that each step meets."""
        rows = np.concatenate([sequences, np.zeros((*sequences.shape[:2], self.states))], axis=2)
        for step in range(1, rows.shape[1] if self.next_state else 0):
            assert self.next_state
            rows[:, step, self.inputs :] = self.next_state.read(self.forward(rows[:, step - 1]).after)[:, 0, 0]
        return rows

    def trace(self, rows: ArrayLike) -> list[LayerValues]:
        """Each layer's values before and after its activation, for rows as ``predict`` takes them."""
        flat, front = self._flat(rows)
        trace = self.forward(flat)
        return [LayerValues(*(part[i].reshape(*front, -1) for part in trace)) for i in range(len(self.layers))]

    def predict(self, rows: ArrayLike) -> Floats:
        """The outputs for one row or a batch. With state, for one sequence or for (sequences, steps, inputs)."""
        flat, front = self._flat(rows)
        return self.answers(flat).reshape(*front, self.outputs)

    def _flat(self, rows: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        values = np.asarray(rows, dtype=np.float64)
        front = values.shape[:-1]
        if values.shape[-1:] != (self.inputs,):
            raise ValueError(f"a row has {self.inputs} values, which an array of shape {values.shape} does not fit")
        if self.next_state:
            values = self.with_state(values.reshape(-1, front[-1] if front else 1, self.inputs))
        return values.reshape(-1, self.inputs + self.states), front
