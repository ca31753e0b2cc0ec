"""Keras's recurrent layers, their cells and the wrapper that runs one both ways."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.readers import keras_settings
from qff.importers.record import recurrence
from qff.importers.record.formulas import recorded, varies
from qff.importers.record.tensor import Tensor, concatenated
from qff.importers.refusals import not_understood, unsupported

Activate = Callable[[Any, Any], Any]  # A tensor, through an activation as a configuration states it.
_MERGES: dict[str | None, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda forward, backward: [concatenated([forward, backward])],
    "sum": lambda forward, backward: [forward.plus(backward)],
    "ave": lambda forward, backward: [forward.plus(backward).scaled(0.5)],
    "mul": lambda forward, backward: [forward.times(backward)],
    None: lambda forward, backward: [forward, backward],
}


def cells_of(layer: Any) -> list[Any]:
    """Of a recurrent layer, first to last. One such as GRU holds its cell's settings itself."""
    config = layer["config"]
    if layer["class_name"] == "StackedRNNCells":
        return config["cells"]
    return cells_of(config["cell"]) if layer["class_name"] == "RNN" else [layer]


def directions_of(layer: Any) -> list[Any]:
    forward = layer["config"]["layer"]
    turned = forward | {"config": forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}}
    return [forward, layer["config"].get("backward_layer") or turned]


def weight_count(layer: Any) -> int:
    if layer["class_name"] == "Bidirectional":
        return sum(map(weight_count, directions_of(layer)))
    return sum(2 + cell["config"].get("use_bias", True) for cell in cells_of(layer))


def call(layer: Any, arrays: Sequence[Floats], x: Any, initial: Sequence[Any], activate: Activate) -> list[Tensor]:
    """The output, then the last state if the layer returns it."""
    if layer["class_name"] != "Bidirectional":
        return _one_way(layer, arrays, recorded(x), initial, activate)
    (forward, backward), mode = directions_of(layer), layer["config"].get("merge_mode", "concat")
    if mode not in _MERGES:
        raise not_understood("the Bidirectional layer", "setting", f"merge_mode={mode}")
    count, half = weight_count(forward), len(initial) // 2
    first, *first_state = _one_way(forward, arrays[:count], recorded(x), initial[:half], activate)
    second, *second_state = _one_way(backward, arrays[count:], recorded(x), initial[half:], activate)
    if forward["config"].get("return_sequences"):
        second = second.moved(lambda cells: np.flip(cells, 0 if forward["config"].get("time_major") else 1))
    return [*_MERGES[mode](first, second), *first_state, *second_state]


def _one_way(
    layer: Any, arrays: Sequence[Floats], x: Tensor, initial: Sequence[Any], activate: Activate
) -> list[Tensor]:
    get = layer["config"].get
    if layer["class_name"] not in keras_settings.RECURRENT:
        raise unsupported(layer["class_name"], "layer")
    keras_settings.check_layer(layer)
    if get("stateful"):
        raise QffError(
            f"the layer {get('name')!r} is stateful, which cannot be run. Give it an initial_state and return_state, "
            "and pair the two with --state"
        )

    def swapped(tensor: Tensor) -> Tensor:
        return tensor if get("time_major") else tensor.moved(lambda cells: cells.swapaxes(0, 1))

    x = swapped(x).moved(lambda cells: cells[:: -1 if get("go_backwards") else 1])
    arrays, given, last = list(arrays), [recorded(part) if varies(part) else part for part in initial], []
    for each in cells_of(layer):
        own, arrays = arrays[: weight_count(each)], arrays[weight_count(each) :]
        cell = _cell(each, activate, *own)
        count = 2 if isinstance(cell, recurrence.Lstm) else 1
        first, given = given[:count] if initial else [np.zeros((x.shape[1], len(own[1])))] * count, given[count:]
        x, state = recurrence.run(cell, x, first)
        last += state
    return [swapped(x) if get("return_sequences") else state[0], *last * bool(get("return_state"))]


def _cell(layer: Any, activate: Activate, kernel: Floats, recurrent_kernel: Floats, bias: Any = None) -> Any:
    kind, get = layer["class_name"].removesuffix("Cell"), layer["config"].get
    keras_settings.check_layer(layer)

    def curve(name: str, x: Tensor) -> Tensor:
        return recorded(activate(x, get(name)))

    gate, candidate = partial(curve, "recurrent_activation"), partial(curve, "activation")
    on_input, on_state, zeros = kernel.T, recurrent_kernel.T, np.zeros(kernel.shape[1])
    bias = zeros if bias is None else bias
    match kind:
        case "SimpleRNN":
            return recurrence.Rnn(*recurrence.gates(on_input, on_state, bias, [candidate]))
        case "LSTM":
            admit, forget, new, emit = recurrence.gates(on_input, on_state, bias, [gate, gate, candidate, gate])
            return recurrence.Lstm(admit, forget, new, emit, candidate)
        case "GRU":
            input_bias, state_bias = bias if bias.ndim == 2 else (bias, zeros)
            return recurrence.gru(
                on_input, on_state, input_bias, state_bias, gate, candidate, get("reset_after", False)
            )
    raise unsupported(layer["class_name"], "cell")
