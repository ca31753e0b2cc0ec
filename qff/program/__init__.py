"""A whole integer network: the file's own list of stages, and what their integers stand for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.program import simulator
from qff.program.formats import ByteFormat
from qff.program.scales import LayerScales, Scale, code_scale
from qff.program.simulator import Answers
from qff.program.stages import Curve, Finish, Inputs, Operation, Outputs, Repeat, Softmax, Stage
from qff.program.streams import Stream
from qff.program.typed_ranges import as_typed, shortest_decimals
from qff.program.units import Counts
from qff.program.walk import memory_cells

__all__ = ["Answers", "IntegerLayer", "LayerScales", "Program", "Scale", "State"]


class IntegerLayer(NamedTuple):
    """The stages that stand for one float layer."""

    operation: Operation
    activation: Curve | Softmax | None
    scales: LayerScales
    finish: Finish | None = None  # An output layer with a curve always has one.
    outputs: Outputs | None = None

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.operation, self.activation, self.finish, self.outputs) if stage]

    @property
    def code_scale(self) -> Scale:
        return code_scale(self.activation, self.scales.after)


@dataclass(frozen=True, eq=False)
class State:
    """The codes that one step leaves for the next."""

    at: int = 0
    initial: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    scale: Scale = field(default_factory=lambda: Scale(np.zeros(0), np.zeros(0)))

    @property
    def cells(self) -> slice:
        return slice(self.at, self.at + len(self.initial))


@dataclass(frozen=True, eq=False)
class Program:
    """The first stage is ``Inputs``. Each ``Operation`` starts a layer, and those are in the float network's order."""

    stages: tuple[Stage | Repeat, ...]
    scales: tuple[LayerScales, ...]
    input_counts: Counts | None = None
    output_counts: Counts | None = None
    state: State = field(default_factory=State)
    stream: Stream | None = None
    input_format: ByteFormat | None = None
    output_format: ByteFormat | None = None

    @classmethod
    def of_layers(cls, inputs: Inputs, layers: Iterable[IntegerLayer], *counts: Counts | None) -> "Program":
        """For layers that need no other stage between them."""
        layers = list(layers)
        stages = (stage for layer in layers for stage in layer.stages)
        return cls((inputs, *stages), tuple(layer.scales for layer in layers), *counts[:2])  # type: ignore[arg-type]

    @property
    def inputs(self) -> Inputs:
        assert isinstance(self.stages[0], Inputs)
        return self.stages[0]

    @cached_property
    def layers(self) -> list[IntegerLayer]:
        layers: list[IntegerLayer] = []
        for stage in self.stages:
            if isinstance(stage, Operation):
                layers.append(IntegerLayer(stage, None, self.scales[len(layers)]))
            elif isinstance(stage, Curve | Softmax):
                layers[-1] = layers[-1]._replace(activation=stage)
            elif isinstance(stage, Finish):
                layers[-1] = layers[-1]._replace(finish=stage)
            elif isinstance(stage, Outputs):
                layers[-1] = layers[-1]._replace(outputs=stage)
        return layers

    @property
    def has_state(self) -> bool:
        return bool(len(self.state.initial))

    @property
    def is_stepwise(self) -> bool:
        """Whether an answer depends on earlier rows."""
        return self.has_state or bool(self.stream)

    @cached_property
    def cells(self) -> int:
        """In the memory of codes."""
        return max(memory_cells(self.stages), self.state.cells.stop)

    def memory(self, state: Ints) -> Ints:
        """One for each row of state."""
        memory = np.zeros((len(state), self.cells), np.int64)
        memory[:, self.state.cells] = state
        return memory

    def physical_ranges(self) -> Floats:
        """The low and high end of each input, as the user gave them."""
        ends, counts = np.stack([self.inputs.low, self.inputs.high]), self.input_counts
        return np.sort(counts.physical(ends), axis=0).T if counts else shortest_decimals(as_typed(ends)).T

    def input_bytes(self, rows: NDArray[Any]) -> list[bytes]:
        """What ``net.input`` holds for each row."""
        return _as_bytes(rows, self.input_format)

    def output_bytes(self, outputs: NDArray[Any]) -> list[bytes]:
        return _as_bytes(outputs, self.output_format)

    def run(self, rows: NDArray[Any]) -> Answers:
        """What a freshly loaded board answers to these rows, in this order. They are floats, or counts.

        Rows of (sequences, steps, inputs) are answered as if the board were reset before each sequence.
        """
        return simulator.run(self, rows)

    def answers(self, rows: NDArray[Any]) -> Answers:
        """Each row alone. It holds the inputs and then any state, in real numbers."""
        return simulator.answers(self, rows)

    def trace(self, rows: NDArray[Any]) -> Iterator[simulator.LayerIntegers]:
        """Each layer's integers, for rows as ``answers`` takes them, or for one sequence of a stream."""
        return simulator.trace(self, rows)


def _as_bytes(rows: NDArray[Any], given: ByteFormat | None) -> list[bytes]:
    return [row.tobytes() for row in (given.packed(rows) if given else rows.astype(rows.dtype.newbyteorder("<")))]
