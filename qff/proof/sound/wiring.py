"""Establishes that every stage reads exactly the values that its float layer reads.

The program is walked as a board would run it, but each cell of the memory holds a label that says whose code is there.
"""

from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.network import Network, View
from qff.network.view import CONSTANTS, INPUTS, STATE
from qff.program import Program, stages
from qff.program.stages.stage import LARGEST_CODE, ReadsMemory, WritesMemory
from qff.program.walk import Visit, visits, walk
from qff.program.windows import PADDING
from qff.proof.sound.unprovable import Unprovable, assume

# A label is one of these, or _PADDING_ZERO plus a code of padding, or _FIRST_VALUE plus the number of a value.
_UNKNOWN = 0  # What the walk leaves wherever a board may leave anything.
_PADDING_ZERO = 1 + LARGEST_CODE
_FIRST_VALUE = _PADDING_ZERO + LARGEST_CODE

ANOTHER_SHAPE = "the program has not the shape of the float network"


class Numbering:
    """Gives each value of a network a number: first the constants, the state and the inputs, then layer by layer."""

    def __init__(self, network: Network) -> None:
        self.sources = range(CONSTANTS, len(network.layers))
        self._starts = np.array([0, *accumulate(network.widths[source] for source in self.sources)])
        self.count = int(self._starts[-1])

    def of_source(self, source: int) -> Ints:
        return np.arange(self._starts[source - CONSTANTS], self._starts[source - CONSTANTS + 1])

    def of_view(self, view: View) -> Ints:
        return self._starts[view.source - CONSTANTS] + view.element


def check_wiring(network: Network, program: Program) -> list[Ints]:
    """Returns, for each layer, the codes that it finds where its view has constants."""
    ours = len(program.inputs.low), len(program.state.initial), len(program.layers)
    assume(ours == (network.inputs, network.states, len(network.layers)), ANOTHER_SHAPE)
    for visit in visits(program.stages):
        _check_addresses(visit, program.cells)
    return _Labeller(network, program).run()


def _check_addresses(visit: Visit, cells: int) -> None:
    stage, turn = visit.stage, visit.turn
    source, target = (turn * stage.source_step, turn * stage.target_step) if isinstance(stage, stages.Move) else (0, 0)
    if isinstance(stage, WritesMemory):
        assume(stage.target + target >= 0, "a stage writes outside the memory")
    if isinstance(stage, ReadsMemory):
        addresses, padding = stage.windows.addresses, stage.windows.padding
        read = source + (addresses if padding is None else addresses[addresses != PADDING])
        assume(((read >= 0) & (read < cells)).all(), "a stage reads outside the memory")
        assume(padding is None or are_codes(padding), "a stage's padding is not a code")


def are_codes(integers: Ints) -> bool:
    return bool(((integers >= -LARGEST_CODE) & (integers < LARGEST_CODE)).all())


class _Labeller:
    def __init__(self, network: Network, program: Program) -> None:
        self._network, self._program, self._numbering = network, program, Numbering(network)
        self._padding: list[list[Ints]] = [[] for _ in network.layers]
        self._positions_done = [0] * len(network.layers)
        self._answered: list[int] = []
        self._due: deque[stages.Stage] = deque([program.inputs])  # What is left of the layer that has started.
        self._latest = np.zeros(0, np.int64)  # That layer's labels.

    def run(self) -> list[Ints]:
        program = self._program
        memory = program.memory(_FIRST_VALUE + self._numbering.of_source(STATE)[None])
        for _ in walk(program.stages, None, memory, self._labels):
            pass
        positions = [layer.view.positions for layer in self._network.layers]
        assume(not self._due and self._positions_done == positions, ANOTHER_SHAPE)
        assume(tuple(self._answered) == self._network.output_layers, "the program answers with other layers")
        if next_state := self._network.next_state:
            right = memory[0, program.state.cells] == _FIRST_VALUE + self._numbering.of_view(next_state).ravel()
            assume(right.all(), "the program keeps other values for the next step")
        return [np.concatenate(codes) for codes in self._padding]

    def _labels(self, visit: Visit, operand: Ints) -> Ints:
        stage = visit.stage
        if isinstance(stage, ReadsMemory):
            assume(not self._due, ANOTHER_SHAPE)
            operand = np.where(stage.windows.addresses == PADDING, operand + _PADDING_ZERO, operand)
        else:
            assume(self._due and self._due.popleft() is stage, ANOTHER_SHAPE)
        return STAGE_RULES[type(stage)](self, visit, operand)

    def inputs(self, _visit: Visit, _operand: Ints) -> Ints:
        return _FIRST_VALUE + self._numbering.of_source(INPUTS)[None]

    def move(self, _visit: Visit, operand: Ints) -> Ints:
        return operand.reshape(*operand.shape[:2], -1)

    def of_a_stream(self, _visit: Visit, _operand: Ints) -> Ints:
        raise Unprovable("a stream is proven on its whole window, before it is placed")

    def operation(self, visit: Visit, operand: Ints) -> Ints:
        index, labels = visit.layer, operand[0]
        layer, integer = self._network.layers[index], self._program.layers[index]
        start = self._positions_done[index]
        self._positions_done[index] = end = start + len(labels)
        view = View(layer.view.source[start:end], layer.view.element[start:end])
        assume(view.shape == labels.shape and layer.neurons == integer.operation.neurons, ANOTHER_SHAPE)

        constant, is_padding = view.source == CONSTANTS, (labels > _UNKNOWN) & (labels < _FIRST_VALUE)
        right = np.where(constant, is_padding, labels == _FIRST_VALUE + self._numbering.of_view(view))
        assume(right.all(), f"layer {index + 1} reads other values than it does in the float network")
        self._padding[index].append(labels[constant] - _PADDING_ZERO)

        self._due.extend(integer.stages[1:])
        numbers = self._numbering.of_source(index).reshape(1, -1, layer.neurons)[:, start:end]
        self._latest = _FIRST_VALUE + numbers
        # Without a stage for it, an activation is left to the outputs.
        finished = integer.activation is None and layer.activation.name == "linear"
        return self._latest if finished else np.full_like(numbers, _UNKNOWN)

    def curve(self, _visit: Visit, _operand: Ints) -> Ints:
        return self._latest

    def on_the_way_out(self, _visit: Visit, operand: Ints) -> Ints:
        return operand

    def outputs(self, visit: Visit, operand: Ints) -> Ints:
        assume(operand.shape[1] == 1, ANOTHER_SHAPE)
        self._answered.append(visit.layer)
        return operand


STAGE_RULES: dict[type[stages.Stage], Callable[[_Labeller, Visit, Any], Ints]] = {
    stages.Inputs: _Labeller.inputs,
    stages.Move: _Labeller.move,
    stages.Dense: _Labeller.operation,
    stages.Sum: _Labeller.operation,
    stages.Product: _Labeller.operation,
    stages.Maximum: _Labeller.operation,
    stages.Normalise: _Labeller.operation,
    stages.Curve: _Labeller.curve,
    stages.Softmax: _Labeller.on_the_way_out,
    stages.Finish: _Labeller.on_the_way_out,
    stages.Outputs: _Labeller.outputs,
    stages.Delay: _Labeller.of_a_stream,
    stages.Hold: _Labeller.of_a_stream,
}
