"""The end of a network: its output layers, and what is left for the output map."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from qff import limits
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.fold.drafts import Draft, Index, parameters
from qff.importers.fold.grid import labels
from qff.importers.fold.usage import Usage
from qff.importers.record.nodes import Activated, Added, Multiplied, Summed, Values, Weighted
from qff.importers.record.tensor import Tensor
from qff.network import Network, OutputMap
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense, Operation, Product, Sum

_NO_CELL = -1  # Nothing reads an output layer, so its values need no numbers.


def without_final_clips(output: Tensor) -> tuple[Values, Floats, Floats]:
    """A last clip belongs in the output map, unless it is the last layer's own activation, or has other readers."""
    limits.check_limit(output.width, limits.MAX_WIDTH, "outputs")
    record, values = output.record, output.values.moved(np.copy)
    low, high = np.full(output.width, -np.inf), np.full(output.width, np.inf)
    while True:
        readers = Usage.of(record, values, record.next_state).readers
        label = labels([[record.owner(cell) for cell in values.cells.tolist()]])
        groups = [np.flatnonzero(label == each) for each in range(label.max() + 1)]
        parts = [output.as_row(values[members]) for members in groups]
        activations = set(map(_own_activation, parts))
        if len(activations) == 1 and None not in activations:
            return values, low, high
        clips = [part.as_clip() if readers[part.values.cells].max() == 1 else None for part in parts]
        if not any(clips):
            return values, low, high
        for members, clip in zip(groups, clips, strict=True):
            if clip:
                values[members] = clip[0].values
                low[members], high[members] = np.clip(clip[1], low[members], high[members])


def _own_activation(part: Tensor) -> Activation | None:
    node = part.origin()[0]
    if not (isinstance(node, Activated) and isinstance(node.activation, Activation)):
        return None
    follows_sums = isinstance(part.record.locate(node.reads.cells)[0], Weighted | Summed | Added | Multiplied)
    return node.activation if follows_sums else None


def with_output_layers(
    drafts: Sequence[Draft], outputs: Values, next_state: Ints
) -> tuple[list[Draft], list[Draft], OutputMap]:
    """The other layers, and the output layers. One that cannot be an output layer itself is copied by one."""
    index = Index(drafts)
    read = {source for cells in (next_state, *(draft.cells for draft in drafts)) for source in index.layers(cells)}
    found, output_map = index(outputs.cells), OutputMap.identity(len(outputs))
    can_end = {
        number
        for number, draft in enumerate(drafts)
        if number not in read and len(draft.cells) == 1 and isinstance(draft.operation, Dense | Sum | Product)
    }
    sources = [source if source in can_end else None for source in found.source.tolist()]
    last = []
    for source, run in groupby(range(len(outputs)), sources.__getitem__):
        members = np.array(list(run))
        values = outputs[members]
        if source is None:
            layer = Draft(
                values.cells[None, None], Sum(values.scale[None], values.offset), LINEAR, _unnumbered(members)
            )
        elif (layer := _picked(drafts[source], found.element[members])).activation == LINEAR:
            layer = replace(layer, operation=_scaled(layer.operation, values.scale, values.offset))
        else:
            output_map.scale[members], output_map.offset[members] = values.scale, values.offset
        last.append(layer)
    return [draft for number, draft in enumerate(drafts) if number not in sources], last, output_map


def _unnumbered(neurons: Ints) -> Ints:
    return np.full((1, len(neurons)), _NO_CELL)


def _picked(draft: Draft, neurons: Ints) -> Draft:
    """With one neuron for each output."""
    operation, count = draft.operation, draft.own.shape[1]
    draft = replace(draft, own=_unnumbered(neurons))
    if draft.activation.name == "softmax" and not np.array_equal(np.sort(neurons), np.arange(count)):
        if count != 2 or not isinstance(operation, Dense):
            raise QffError("the output is only part of a softmax; export all of its classes")
        weights, bias = (part[neurons] - part[1 - neurons] for part in (operation.weights, operation.bias))
        return replace(draft, operation=Dense(weights, bias), activation=Activation("sigmoid"))
    if isinstance(operation, Dense):
        return replace(draft, operation=Dense(operation.weights[neurons], operation.bias[neurons]))
    rest = operation.rest if isinstance(operation, Product) else operation
    assert isinstance(rest, Sum)
    draft, rest = replace(draft, cells=draft.cells[..., neurons]), Sum(rest.weights[:, neurons], rest.bias[neurons])
    if isinstance(operation, Product):
        gains, offsets = operation.gains[:, neurons], operation.offsets[:, neurons]
        return replace(draft, operation=replace(operation, gains=gains, offsets=offsets, rest=rest))
    return replace(draft, operation=rest)


def _scaled(operation: Operation, scale: Floats, offset: Floats) -> Operation:
    if isinstance(operation, Dense):
        return Dense(scale[:, None] * operation.weights, scale * operation.bias + offset)
    rest = operation.rest if isinstance(operation, Product) else operation
    assert isinstance(rest, Sum)
    rest = Sum(scale * rest.weights, scale * rest.bias + offset)
    return replace(operation, gains=scale * operation.gains, rest=rest) if isinstance(operation, Product) else rest


def check(network: Network) -> None:
    """What only shows once everything is folded."""
    layers = network.layers
    weights = sum(layer.operation.weights.size for layer in layers if isinstance(layer.operation, Dense))
    limits.check_limit(weights, limits.MAX_WEIGHTS, "weights")
    for number, layer in enumerate(layers):
        if not all(np.isfinite(part).all() for part in parameters(layer.operation)):
            raise QffError(f"layer {number + 1}, or the scaling folded into it, has NaN or infinite weights or biases")
        if layer.activation.name == "softmax":
            if number not in network.output_layers:
                raise QffError(f"layer {number + 1} of {len(layers)} has a softmax, which only the last layer may have")
            if layer.neurons == 1:
                raise QffError("a softmax over one output is always 1; a binary classifier's activation is sigmoid")
            limits.check_limit(layer.neurons, limits.MAX_CLASSES, "classes in a softmax")
    if not np.isfinite(network.constants).all():
        raise QffError("padding or a constant, or the scaling folded into it, is NaN or infinite")
    if not (np.isfinite(network.output_map.scale).all() and np.isfinite(network.output_map.offset).all()):
        raise QffError("the scaling of the outputs is NaN or infinite")
