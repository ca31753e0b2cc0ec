"""Undoes ``--stream``, so that a window can be traced and searched like any other row."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from qff.arrays import Ints
from qff.float_model import channel_of
from qff.network import Network
from qff.network.view import CONSTANTS
from qff.program import IntegerLayer, Program
from qff.program.simulator import walk_in_order
from qff.program.stages import Operation
from qff.program.walk import Visit
from qff.program.windows import Windows
from qff.quantizer.place.lines import plan_lines
from qff.quantizer.place.stages import placed


def on_whole_windows(network: Network, program: Program) -> Program:
    """It gives the same bits from the float model's rows."""
    if not program.stream:
        return program
    assert network.window is not None
    newest, channels = program.inputs, channel_of(network.window)
    fields = {name: getattr(newest, name)[channels] for name in ("low", "high", "exponent", "offset", "boost")}
    lines, layers = plan_lines(network, program.stream.steps), []
    for index, (layer, operand) in enumerate(zip(program.layers, _operands(program), strict=True)):
        layers.append(_with_padding(layer, network.layers[index].view.source[lines[index].computed], operand))
    stages = placed(network, replace(newest, target=0, **fields), layers).stages
    counts = program.input_counts and program.input_counts[channels]
    return replace(program, stages=stages, input_counts=counts, stream=None, input_format=None)


def _operands(program: Program) -> list[Ints]:
    """The codes that each layer reads in one run, position by position."""
    operands: list[list[Ints]] = [[] for _ in program.layers]

    def rule(visit: Visit, operand: Any) -> Any:
        if isinstance(visit.stage, Operation):
            operands[visit.layer].append(operand[0])
        return visit.stage.run(operand).integers

    deque(walk_in_order(program, program.inputs.low[None], rule), maxlen=0)
    return [np.concatenate(turns) for turns in operands]


def _with_padding(layer: IntegerLayer, sources: Ints, operand: Ints) -> IntegerLayer:
    """A file keeps the first state of a loop apart from its layers, so the codes are taken from a run."""
    first = (sources == CONSTANTS).argmax(axis=0)[None]
    padding = np.take_along_axis(operand.reshape(sources.shape), first, axis=0)[0]
    windows = Windows(layer.operation.windows.addresses, padding)
    return layer._replace(operation=replace(layer.operation, windows=windows))
