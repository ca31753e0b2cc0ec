"""Ways in which two layers become one."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Ints
from qff.importers.fold.drafts import Draft, Index
from qff.importers.fold.usage import Usage
from qff.importers.record.linear import is_matrix, linear_form
from qff.importers.record.nodes import Record, Values, Weighted
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense, Maximum, Sum

_NEVER_FALLING = ("relu", "relu6", "hard_tanh", "clip", "tanh", "sigmoid", "softplus", "softsign")
_NEVER_FALLING_WITH_A_POSITIVE_PARAMETER = ("leaky_relu", "elu", "hard_sigmoid")


def with_linear_layers_merged(original: Record, usage: Usage) -> Record:
    """A dense layer takes in the sums and dense layers that it alone reads, unless they are what saves work."""
    record = copy.copy(original)
    record.nodes = list(original.nodes)
    can_open = (usage.readers == 1) & np.repeat(list(map(is_matrix, record.nodes)), np.diff(record.starts))
    for number, node in enumerate(record.nodes):
        is_used = usage.readers[record.starts[number] : record.starts[number + 1]].any()
        if not (is_used and isinstance(node, Weighted) and is_matrix(node) and can_open[node.reads.cells].any()):
            continue
        cells, weights = linear_form(record, node.reads.moved(np.ravel), can_open.__getitem__)
        width, sources = weights.shape
        if record.locate(cells)[0]:
            is_dearer = width * (sources + node.neurons) < sources * node.neurons
        else:  # Such as a skip connection, which costs far less as a sum.
            is_dearer = sources > width
        if not is_dearer and sources <= limits.MAX_WIDTH:
            record.nodes[number] = Weighted(Values.of(cells[None, None]), node.weights @ weights)
    return record


def with_siblings_merged(drafts: Sequence[Draft], outputs: Ints) -> list[Draft]:
    """Dense layers with one view and one activation, such as a cell's gates, become one."""
    output_layers = set(Index(drafts).layers(outputs))
    merged: list[Draft] = []
    places: dict[Any, int] = {}
    for number, draft in enumerate(drafts):
        if isinstance(draft.operation, Dense) and draft.activation.name != "softmax":
            key = (draft.cells.shape, draft.cells.tobytes(), draft.activation, draft.loop, number in output_layers)
            first = merged[places[key]] if key in places else None
            if first and first.own.shape[1] + draft.own.shape[1] <= limits.MAX_WIDTH:
                assert isinstance(first.operation, Dense)
                weights = np.vstack([first.operation.weights, draft.operation.weights])
                both = Dense(weights, np.append(first.operation.bias, draft.operation.bias))
                merged[places[key]] = replace(first, operation=both, own=np.hstack([first.own, draft.own]))
                continue
            places[key] = len(merged)
        merged.append(draft)
    return merged


def with_activations_before_maxima(drafts: Sequence[Draft], ends: Ints) -> list[Draft]:
    """``relu(max_pool(convolution))`` needs no layer for its activation if that comes before the pooling."""
    if not any(isinstance(draft.operation, Maximum) for draft in drafts):
        return list(drafts)
    index, kept = Index(drafts), dict(enumerate(drafts))
    readers = Counter(source for cells in (ends, *(draft.cells for draft in drafts)) for source in index.layers(cells))

    def only_source(draft: Draft) -> int | None:
        first, *others = np.unique(index(draft.cells).source).tolist()
        return first if not others and first in kept and readers[first] == 1 else None

    for number, draft in enumerate(drafts):
        pool = only_source(draft) if _only_activates(draft) else None
        if pool is None or not isinstance(kept[pool].operation, Maximum):
            continue
        before = only_source(kept[pool])
        if before is None or not isinstance(kept[before].operation, Dense | Sum):
            continue
        both = _in_turn(kept[before].activation, draft.activation)
        if both and np.array_equal(draft.cells[:, 0], kept[pool].own):
            kept[before] = replace(kept[before], activation=both)
            kept[number] = replace(kept.pop(pool), own=draft.own)
    return list(kept.values())


def _in_turn(first: Activation, second: Activation) -> Activation | None:
    """One activation that does the work of both."""
    if first.name == "clip" and second.ramp and (second.ramp.gain, second.ramp.offset) == (1, 0):
        low, high = second(np.array(first.parameters))
        return Activation("clip", (low, high)) if low < high else None
    return second if first == LINEAR else None


def _only_activates(draft: Draft) -> bool:
    """With a function that keeps values in order."""
    name, parameters = draft.activation.name, draft.activation.parameters
    keeps_order = name in _NEVER_FALLING or (name in _NEVER_FALLING_WITH_A_POSITIVE_PARAMETER and parameters[0] > 0)
    return keeps_order and draft.only_copies
