"""What the picture of the graph shows: a line for each layer, and what it reads."""

from typing import Any, NamedTuple

import numpy as np

from qff import cost
from qff.model import Model
from qff.network import Network, View
from qff.network.view import CONSTANTS, INPUTS, STATE
from qff.report.drift import Drift
from uqff import graph, layout

_STARTS_A_LAYER = (*graph.LEAVES_VALUES, graph.MAXIMUM, graph.NORMALISE)
_ENDS_A_LAYER = (*graph.CURVES, layout.SOFTMAX, layout.FINISH, layout.FLOATS_OUT, layout.COUNTS_OUT)


class Node(NamedTuple):
    title: str
    width: str
    bits: int | None = None  # Of its weights.
    cycles: int | None = None
    error_share: float | None = None
    is_layer: bool = False


class Diagram(NamedTuple):
    nodes: list[Node]
    edges: list[tuple[int, int]]  # One that points back is read a step later.
    board: str
    cycles: int

    @property
    def looks_back(self) -> bool:
        return any(target <= source for source, target in self.edges)


def layer_cycles(model: Model, core: cost.Core) -> list[int]:
    file, cycles = layout.Layout(memoryview(model.data)), []
    for stage, each in zip(file.stages, cost.stage_cycles(file, core), strict=False):
        if stage.op in _STARTS_A_LAYER:
            cycles.append(each)
        elif stage.op in _ENDS_A_LAYER:
            cycles[-1] += each
    return [round(each) for each in cycles]


def layer_kinds(network: Network, summary: dict[str, Any]) -> list[str]:
    """Each one's operation, but a dense layer that slides is called a convolution."""
    kinds = [about.get("operation", "dense") for about in summary["layers"]]
    for index, layer in enumerate(network.layers):
        if kinds[index] == "dense" and layer.view.positions > 1 and not any(index in loop for loop in network.loops):
            kinds[index] = "convolution"
    return kinds


def diagram(model: Model, drift: Drift, summary: dict[str, Any]) -> Diagram:
    network, core, total = drift.network, cost.CORES[0], summary["speed"][0]["cycles"]
    cycles, blame = layer_cycles(model, core), np.maximum(drift.blame, 0)
    shape = network.window.shape if model.program.stream and network.window is not None else (network.inputs,)
    nodes = [Node("inputs, moves and the call", " × ".join(map(str, shape)), cycles=total - sum(cycles))]  # noqa: RUF001
    nodes += [Node("state", str(network.states))] * bool(network.states)
    places = {INPUTS: 0, STATE: 1} | {index: len(nodes) + index for index in range(len(network.layers))}

    def edges_into(place: int, view: View) -> list[tuple[int, int]]:
        return [(places[source], place) for source in np.unique(view.source).tolist() if source != CONSTANTS]

    edges = edges_into(places[STATE], network.next_state) if network.next_state else []
    kinds = layer_kinds(network, summary)
    for index, (layer, about) in enumerate(zip(network.layers, summary["layers"], strict=True)):
        title = f"{index + 1}: {kinds[index]}"
        title += f", {about['activation']}" * (about["activation"] != "linear")
        title += " (output)" * (index in network.output_layers)
        width = f"{layer.view.positions} × " * (layer.view.positions > 1) + str(layer.neurons)  # noqa: RUF001
        nodes.append(Node(title, width, about["bits"], cycles[index], blame[index] / (blame.sum() or 1), True))
        edges += edges_into(places[index], layer.view)
    return Diagram(nodes, edges, core.board, total)
