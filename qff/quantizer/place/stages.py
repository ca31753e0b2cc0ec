"""Turns fitted layers into a list of stages: gives them addresses, and adds the moves that loops and state need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Ints
from qff.errors import QffError
from qff.network import Network, View
from qff.network.view import CONSTANTS, INPUTS, STATE
from qff.program import IntegerLayer
from qff.program.stages import Curve, Delay, Finish, Hold, Inputs, Move, Outputs, Repeat, Softmax, Stage, Sum
from qff.program.stages.stage import WritesMemory, padded
from qff.program.streams import Stream
from qff.program.windows import PADDING, Windows
from qff.quantizer.place.buffers import Buffers
from qff.quantizer.place.lines import Line, plan_lines
from uqff.graph import ring_cells

_SHORTEST_RING = 4  # In frames. A shorter line is as quick to add up.


class Placed(NamedTuple):
    stages: tuple[Stage | Repeat, ...]
    state_at: int


def placed(network: Network, inputs: Inputs, layers: Sequence[IntegerLayer]) -> Placed:
    """Of the layers' windows, only the padding is kept."""
    return _Placer(network, layers).placed(inputs)


def placed_as_stream(
    network: Network, inputs: Inputs, layers: Sequence[IntegerLayer], stream: Stream
) -> tuple[Stage | Repeat, ...]:
    """``inputs`` is the stage for the steps of one run."""
    stages = list(_StreamPlacer(network, layers, stream.steps).placed(inputs).stages)
    last = max(index for index, stage in enumerate(stages) if isinstance(stage, Inputs | Delay))
    # A ring's average goes on to its own last stage.
    while last + 1 < len(stages) and _goes_on(stages[last], stages[last + 1]):
        last += 1
    return (*stages[: last + 1], Hold(stream.runs), *stages[last + 1 :])


def _goes_on(stage: Stage | Repeat, after: Stage | Repeat) -> bool:
    return (isinstance(stage, Delay) and stage.is_ring) or isinstance(after, Curve | Softmax | Finish | Outputs)


def _stride(neurons: int) -> int:
    return padded(neurons, 4)


def _one_window(addresses: Ints, padding: Ints | None = None) -> Windows:
    return Windows(addresses.reshape(1, 1, -1), None if padding is None else padding.reshape(1, -1))


class _Placer:
    def __init__(self, network: Network, layers: Sequence[IntegerLayer]) -> None:
        self._network, self._layers, self._buffers = network, layers, Buffers()
        self._stages: list[Stage | Repeat] = []
        self._cells = {  # The address of each value of each source.
            INPUTS: self._buffers.new(network.inputs) + np.arange(network.inputs),
            STATE: self._buffers.new(network.states, lasting=True) + np.arange(network.states),
            CONSTANTS: np.full(len(network.constants), PADDING),
        }

    def placed(self, inputs: Inputs) -> Placed:
        network = self._network
        self._add_inputs(inputs)
        loops = {index: loop for loop in network.loops for index in loop}
        for index in range(len(network.layers)):
            if index not in loops:
                self._add_layer(index)
            elif index == loops[index].start:
                self._add_loop(loops[index])
        if network.next_state:
            self._add_next_state(self._addresses(network.next_state).ravel())
        stages = self._buffers.packed(self._stages)
        return Placed(stages, int(self._buffers.address(self._cells[STATE])[0]) if network.states else 0)

    def _add_inputs(self, inputs: Inputs) -> None:
        self._stages.append(inputs)

    def _add_layer(self, index: int) -> None:
        self._add(index, self._addresses(self._network.layers[index].view), self._target(index))

    def _addresses(self, view: View) -> Ints:
        return view.read({source: cells[None] for source, cells in self._cells.items()})[0]

    def _locate(self, index: int, start: int, stride: int) -> None:
        layer = self._network.layers[index]
        self._cells[index] = (
            start + stride * np.arange(layer.view.positions)[:, None] + np.arange(layer.neurons)
        ).ravel()

    def _target(self, index: int) -> int:
        layer = self._network.layers[index]
        start = self._place_in_state(index)
        if start is None:
            start = self._buffers.new(layer.view.positions * _stride(layer.neurons))
        self._locate(index, start, _stride(layer.neurons))
        return start

    def _place_in_state(self, index: int) -> int | None:
        """A layer writes straight into the state if it is the next state there, and the old one is done with."""
        network, layer = self._network, self._network.layers[index]
        if not network.next_state or layer.view.positions > 1 or layer.neurons != _stride(layer.neurons):
            return None
        cells = np.flatnonzero(network.next_state.source == index)
        in_order = np.array_equal(network.next_state.element.ravel()[cells], np.arange(layer.neurons))
        if not in_order or cells[-1] - cells[0] >= layer.neurons or cells[0] % 2:
            return None
        reads_first = not isinstance(self._layers[index].operation, WritesMemory)
        views = [network.next_state, *(later.view for later in network.layers[index + reads_first :])]
        if any(np.isin(view.element[view.source == STATE], cells).any() for view in views):
            return None
        return int(self._cells[STATE][cells[0]])

    def _add(self, index: int, addresses: Ints, target: int) -> None:
        operation, *others = self._layers[index].stages
        # In a loop it is also the first state, which is needed to place the layer again.
        is_padded = (addresses == PADDING).any() or any(index in loop for loop in self._network.loops)
        padding = self._layers[index].operation.windows.padding if is_padded else None
        for stage in (replace(operation, windows=Windows(addresses, padding)), *others):  # type: ignore[type-var]
            self._stages.append(replace(stage, target=target) if isinstance(stage, WritesMemory) else stage)

    def _add_next_state(self, addresses: Ints) -> None:
        """A move may not overlap itself, so what comes from the old state goes by way of a spare buffer."""
        state = self._cells[STATE]
        changed = np.flatnonzero(addresses != state)
        if np.isin(addresses[changed], state).any():
            spare = self._buffers.new(len(changed))
            self._stages.append(Move(windows=_one_window(addresses[changed]), target=spare))
            addresses = addresses.copy()
            addresses[changed] = spare + np.arange(len(changed))
        for run in np.split(changed, np.flatnonzero(np.diff(changed) > 1) + 1) if len(changed) else ():
            self._stages.append(Move(windows=_one_window(addresses[run]), target=int(state[run[0]])))

    def _add_loop(self, loop: range) -> None:
        """Inside, each layer has a buffer for one position."""
        layers = self._network.layers
        turns = layers[loop.start].view.positions
        current = {index: self._buffers.new(_stride(layers[index].neurons)) for index in loop}
        for index in loop:
            self._locate(index, current[index], 0)
        addresses = {index: self._addresses(layers[index].view) for index in loop}
        endings = [move for index in loop for move in self._carry(index, loop, current[index], addresses)]
        beginnings = self._bring_in(addresses)
        endings += [move for index in loop for move in self._keep_every_position(index, loop, current[index])]
        start = len(self._stages)
        self._stages += beginnings
        for index in loop:
            self._add(index, addresses[index][:1], current[index])
        self._stages += endings
        self._stages.insert(start, Repeat(turns, len(self._stages) - start))

    def _carry(self, carried: int, loop: range, current: int, addresses: dict[int, Ints]) -> list[Move]:
        """Points the readers of a layer's position before at it, and fills that before the first turn."""
        layers, neurons = self._network.layers, self._network.layers[carried].neurons
        readers = {index: back for index in loop if (back := self._reads_back(index, carried)).any()}
        if not readers:
            return []
        overwritten = max(readers) > carried - isinstance(self._layers[carried].operation, WritesMemory)
        previous = self._buffers.new(neurons) if overwritten else current
        first = np.zeros(neurons, np.int64)
        for index, back in readers.items():
            channels, padding = (
                layers[index].view.element[-1][back] % neurons,
                self._layers[index].operation.windows.padding,
            )
            assert padding is not None
            first[channels] = padding[back]
            addresses[index][:, back] = previous + channels
        self._stages.append(Move(windows=_one_window(np.full(neurons, PADDING), first), target=previous))
        return [Move(windows=_one_window(current + np.arange(neurons)), target=previous)] * overwritten

    def _reads_back(self, index: int, source: int) -> Flags:
        """The columns of a layer's window that hold the position before of ``source``."""
        view = self._network.layers[index].view
        turn = np.arange(view.positions)[:, None, None]
        lag = np.where(view.source == source, turn - view.element // self._network.layers[source].neurons, -1)
        back = (lag[1:] == 1).all(axis=0) & (view.source[0] == CONSTANTS) & (view.positions > 1)
        if not ((lag == -1).all(axis=0) | (lag == 0).all(axis=0) | back).all():
            raise QffError(f"layer {index + 1} is part of a recurrence that looks back more than one step")
        return back

    def _bring_in(self, addresses: dict[int, Ints]) -> list[Move]:
        """Columns whose address changes with the turn are copied to a fixed place at the start of each."""
        moving = {index: (cells != cells[0]).any(axis=0) for index, cells in addresses.items()}
        paths = np.hstack([addresses[index][:, columns] for index, columns in moving.items()])
        if not paths.size:
            return []
        windows = {index: self._layers[index].operation.windows for index in moving}
        paddings = [(0 * moving[i] if each.padding is None else each.padding)[moving[i]] for i, each in windows.items()]
        distinct, inverse = np.unique(np.vstack([paths, np.concatenate(paddings)]), axis=1, return_inverse=True)
        paths, padding = distinct[:-1], distinct[-1]
        if (paths == PADDING).any() or np.ptp(np.diff(paths, axis=0)):  # So they are laid out in order first.
            start = self._buffers.new(paths.size)
            self._stages.append(Move(windows=Windows(paths[:, None], padding[None]), target=start))
            paths = start + np.arange(paths.size).reshape(paths.shape)
        place = self._buffers.new(paths.shape[1])
        ends = np.cumsum([columns.sum() for columns in moving.values()])
        for (index, columns), places in zip(moving.items(), np.split(place + inverse.ravel(), ends[:-1]), strict=True):
            addresses[index][:, columns] = places
        return [Move(windows=_one_window(paths[0]), target=place, source_step=int(paths[1, 0] - paths[0, 0]))]

    def _keep_every_position(self, index: int, loop: range, current: int) -> list[Move]:
        """If more than the last is read after the loop."""
        network, layer = self._network, self._network.layers[index]
        views = [later.view for later in network.layers[loop.stop :]] + [network.next_state] * bool(network.next_state)
        if not any(view and (view.element[view.source == index] < layer.width - layer.neurons).any() for view in views):
            return []
        stride = padded(layer.neurons, 2)
        start = self._buffers.new(layer.view.positions * stride)
        self._locate(index, start, stride)
        return [Move(windows=_one_window(current + np.arange(layer.neurons)), target=start, target_step=stride)]


class _StreamPlacer(_Placer):
    """A source computes only some of its positions, and keeps a line of them for the runs to come."""

    def __init__(self, network: Network, layers: Sequence[IntegerLayer], steps: int) -> None:
        super().__init__(network, layers)
        self._lines = plan_lines(network, steps)
        self._rings: dict[int, list[Delay]] = {}  # Each waits for the layer that averages it.

    def _add_inputs(self, inputs: Inputs) -> None:
        window = self._network.window
        assert window is not None
        cells, target, delays = self._room(self._lines[INPUTS], window.shape[1], window.shape[1])
        self._cells[INPUTS][window] = cells
        self._stages += [replace(inputs, target=target), *delays]

    def _add_layer(self, index: int) -> None:
        layer, line = self._network.layers[index], self._lines[index]
        addresses, average = self._addresses(layer.view)[line.computed], self._only_average_of(index)
        cells, target, delays = self._room(line, layer.neurons, _stride(layer.neurons), average is not None)
        self._cells[index] = cells.ravel()
        self._stages += self._rings.pop(index, [])
        self._add(index, addresses, target)
        if average is None:
            self._stages += delays
        else:
            self._rings[average] = delays

    def _only_average_of(self, source: int) -> int | None:
        """The layer that averages all of the source's line, if no other reads it."""
        layers, line = self._network.layers, self._lines[source]
        readers = [index for index, layer in enumerate(layers) if (layer.view.source == source).any()]
        if len(readers) != 1 or line.frames < _SHORTEST_RING or any(readers[0] in loop for loop in self._network.loops):
            return None
        view, operation = layers[readers[0]].view, self._layers[readers[0]].operation
        everything = np.arange(layers[source].width).reshape(1, -1, layers[source].neurons)
        is_average = isinstance(operation, Sum) and (operation.weights == operation.weights[0]).all()
        reads_line = np.array_equal(line.places, np.arange(line.frames * line.kept))
        reads_all = (view.source == source).all() and np.array_equal(view.element, everything)
        return readers[0] if is_average and reads_line and reads_all else None

    def _room(self, line: Line, neurons: int, stride: int, is_ring: bool = False) -> tuple[Ints, int, list[Delay]]:
        """The cells of each position, where the computed ones go, and the stage that keeps them."""
        earlier = line.frames * line.kept * stride
        before = ring_cells(stride) if is_ring else earlier % 2  # A target is even.
        start = before + self._buffers.new(before + earlier + len(line.computed) * stride, lasting=bool(line.kept))
        delays = [Delay.at(start, line.kept * stride, line.frames, is_ring)] if line.kept else []
        return start + stride * line.places[:, None] + np.arange(neurons), start + earlier, delays
