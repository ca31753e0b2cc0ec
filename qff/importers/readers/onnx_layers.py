"""ONNX's convolution, pooling, padding, upsampling, normalisation and recurrence."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.record import operators, recurrence, spectra, windows
from qff.importers.record.formulas import Complex, apply, recorded
from qff.importers.record.tensor import Tensor, rearrange
from qff.importers.record.windows import Sliding, channels_first, channels_last
from qff.importers.refusals import not_understood
from qff.network.activations import Activation

Attributes = Mapping[str, Any]
_OF_WINDOWS = "auto_pad dilations kernel_shape pads strides"
_OF_CELLS = "activations direction hidden_size layout output_sequence"
_PADDINGS = {b"VALID": "valid", b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}
_CELL_ACTIVATIONS = {b"sigmoid": "sigmoid", b"tanh": "tanh", b"relu": "relu", b"softplus": "softplus"}
_USUAL_ACTIVATIONS = {"RNN": [b"tanh"], "GRU": [b"sigmoid", b"tanh"], "LSTM": [b"sigmoid", b"tanh", b"tanh"]}
_NORMS = {"L1": 1, "L2": 2}
_DIRECTIONS = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}
# Where a new place lies among the old ones, from its number, the factor, the old size and the new.
_COORDINATES: dict[bytes, Callable[[Ints, float, int, int], Any]] = {
    b"asymmetric": lambda at, factor, old, new: at / factor,
    b"half_pixel": lambda at, factor, old, new: (at + 0.5) / factor - 0.5,
    b"pytorch_half_pixel": lambda at, factor, old, new: ((at + 0.5) / factor - 0.5) * (new > 1),
    b"tf_half_pixel_for_nn": lambda at, factor, old, new: (at + 0.5) / factor,
    b"align_corners": lambda at, factor, old, new: at * (old - 1) / max(new - 1, 1),
}
_ROUNDINGS: dict[bytes, Callable[[Floats], Floats]] = {
    b"floor": np.floor,
    b"ceil": np.ceil,
    b"round_prefer_floor": lambda at: np.ceil(at - 0.5),
    b"round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def run(kind: str, attributes: Attributes, opset: int, x: Any, *others: Any) -> list[Any]:
    if kind in _USUAL_ACTIVATIONS:
        return _recurrent(kind, attributes, recorded(x), *others)
    operators.require_constants(kind, others)
    if kind == "Upsample" or (kind == "Resize" and opset < 11):
        attributes = {**attributes, "coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
        others = (None, *others)
    if kind == "DFT" and opset < 20:
        attributes = {"axis": 1, **attributes}
    return [_OPERATORS[kind][0](attributes, x, *others)]


def _choice(attributes: Attributes, name: str, choices: Mapping[bytes, Any], default: bytes) -> Any:
    if (value := attributes.get(name, default)) not in choices:
        raise not_understood("an operator", "attribute", f"{name}={value.decode()}")
    return choices[value]


def _sliding(attributes: Attributes, x: Tensor, sizes: Any) -> list[Sliding]:
    get, count = attributes.get, len(sizes)
    pads, ones = get("pads", [0] * 2 * count), [1] * count
    fields = zip(sizes, get("strides", ones), get("dilations", ones), pads[:count], pads[count:], strict=True)
    axes = [Sliding(*each, overhangs=bool(get("ceil_mode"))) for each in fields]
    if get("auto_pad", b"NOTSET") in (b"NOTSET", b""):
        return axes
    padding = _choice(attributes, "auto_pad", _PADDINGS, b"")
    return [axis.padded(padding, length) for axis, length in zip(axes, x.shape[2:], strict=True)]


def _convolution(attributes: Attributes, x: Any, kernel: Floats, bias: Floats | None = None) -> Tensor:
    sliding, groups = _sliding(attributes, x, kernel.shape[2:]), attributes.get("group", 1)
    return channels_first(
        windows.convolve(channels_last(recorded(x)), np.moveaxis(kernel, 1, -1), bias, sliding, groups)
    )


def _max_pool(attributes: Attributes, x: Any) -> Tensor:
    sliding = _sliding(attributes, x, attributes["kernel_shape"])
    return channels_first(windows.max_pool(channels_last(recorded(x)), sliding))


def _average_pool(attributes: Attributes, x: Any) -> Tensor:
    sliding, counts_padding = _sliding(attributes, x, attributes["kernel_shape"]), attributes.get("count_include_pad")
    return channels_first(windows.average_pool(channels_last(recorded(x)), sliding, bool(counts_padding)))


def _global_pool(kind: str, attributes: Attributes, x: Any) -> Any:
    return operators.reduce(kind, x, range(2, len(x.shape)), keeps_axes=True)


def _reduction(kind: str, attributes: Attributes, x: Any, axes: Any = None) -> Any:
    axes, keeps_axes = attributes.get("axes", axes), bool(attributes.get("keepdims", 1))
    x = apply("square", x) if kind == "SumSquare" else x
    if axes is None or not len(axes):
        if attributes.get("noop_with_empty_axes"):
            return apply("abs", x) if kind in _NORMS else x
        axes = None
    if kind in _NORMS:
        return operators.norm(x, _NORMS[kind], axes, keeps_axes)
    return operators.reduce(kind.removesuffix("Square").lower(), x, axes, keeps_axes)


def _unit_length(attributes: Attributes, x: Any) -> Any:
    return apply("divide", x, operators.norm(x, attributes.get("p", 2), attributes.get("axis", -1), keeps_axes=True))


def _parts(x: Any) -> list[Tensor]:
    """The last axis holds a real value, or a real and an imaginary one."""
    if x.shape[-1] > 2:
        raise QffError(f"the input of a DFT has the shape {x.shape}, whose last axis must have 1 or 2 values")
    return [recorded(x).moved(partial(np.take, indices=part, axis=-1)) for part in range(x.shape[-1])]


def _side_by_side(spectrum: Complex) -> Any:
    return operators.move(lambda parts: np.stack(parts, -1), [spectrum.real, spectrum.imaginary])


def _dft(attributes: Attributes, x: Any, length: Any = None, axis: Any = None) -> Any:
    one_sided, inverse, parts = bool(attributes.get("onesided")), bool(attributes.get("inverse")), _parts(x)
    if one_sided and inverse:
        raise QffError("the inverse of a one-sided DFT cannot be run")
    axis = attributes.get("axis", -2 if axis is None else axis.item()) % len(x.shape)
    signal = Complex(*parts) if len(parts) > 1 else parts[0]
    return _side_by_side(spectra.dft(signal, axis, None if length is None else length.item(), one_sided, inverse))


def _stft(attributes: Attributes, x: Any, step: Any, window: Any = None, length: Any = None) -> Any:
    if len(x.shape) > 2:  # PyTorch leaves the last axis out.
        x, *imaginary = _parts(x)
        if imaginary:
            raise QffError("an STFT of complex values cannot be run")
    if window is None:
        window = np.ones(len(windows.counted(x.shape[-1] if length is None else length.item())))
    return _side_by_side(spectra.stft(x, window, step.item(), None, bool(attributes.get("onesided", 1))))


def _pad(attributes: Attributes, x: Any, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    amounts = np.zeros((len(x.shape), 2), np.int64)
    amounts[slice(None) if axes is None else axes] = np.reshape(attributes.get("pads", pads), (2, -1)).T
    value = attributes.get("value", 0.0) if value is None else value.item()
    return windows.pad(recorded(x), amounts.tolist(), attributes.get("mode", b"constant").decode(), value)


def _resize(attributes: Attributes, x: Any, _region: Any = None, scales: Any = None, sizes: Any = None) -> Tensor:
    if (mode := attributes.get("mode", b"nearest")) != b"nearest":
        raise QffError(f"{mode.decode()} upsampling cannot be run; qff runs nearest-neighbour upsampling")
    _choice(attributes, "keep_aspect_ratio_policy", {b"stretch": None}, b"stretch")
    coordinate = _choice(attributes, "coordinate_transformation_mode", _COORDINATES, b"half_pixel")
    rounded = _choice(attributes, "nearest_mode", _ROUNDINGS, b"round_prefer_floor")
    places, scales = [np.arange(size) for size in x.shape], attributes.get("scales", scales)
    has_sizes = sizes is not None and len(sizes)
    for axis, given in zip(attributes.get("axes", range(len(places))), sizes if has_sizes else scales, strict=True):
        old = x.shape[axis]
        new, factor = (int(given), given / old) if has_sizes else (math.floor(np.float32(old * given)), given)
        # Runtimes compute these in float32, where a place that should be whole is so, or is taken to be.
        places[axis] = rounded(coordinate(windows.counted(new), factor, old, new).round(5)).astype(np.int64)
    return windows.resample(recorded(x), places)


def _normalisation(centred: bool, attributes: Attributes, x: Any, gain: Floats, bias: Any = None) -> Tensor:
    axes = range(len(x.shape))[attributes.get("axis", -1) :]
    result = windows.normalise(recorded(x), axes, centred, attributes.get("epsilon", 1e-5))
    return result.scaled(result.row(gain), 0 if bias is None else result.row(bias))


def _recurrent(kind: str, attributes: Attributes, x: Tensor, on_input: Any, on_state: Any, *others: Any) -> list[Any]:
    biases, lengths, h, c, peepholes = (*others, *[None] * 5)[:5]
    operators.require_constants(kind, [on_input, on_state, biases, lengths, peepholes])
    is_batch_first, directions = attributes.get("layout", 0), _choice(attributes, "direction", _DIRECTIONS, b"forward")

    def swapped(value: Any) -> Any:
        return operators.move(lambda parts: parts[0].swapaxes(0, 1), [value]) if is_batch_first else value

    x, count = swapped(x), len(_USUAL_ACTIVATIONS[kind])
    if lengths is not None and np.any(lengths != x.shape[0]):
        raise QffError(f"{kind} on sequences that are shorter than its input cannot be run")
    if peepholes is not None and np.any(peepholes):
        raise QffError("an LSTM with peepholes cannot be run")
    names = attributes.get("activations", _USUAL_ACTIVATIONS[kind] * len(directions))
    curves = [
        partial(
            Tensor.activate,
            activation=Activation(_choice({"activations": name.lower()}, "activations", _CELL_ACTIVATIONS, b"")),
        )
        for name in names
    ]
    zeros = np.zeros((len(directions), x.shape[1], on_state.shape[-1]))
    initial = [zeros if part is None else swapped(part) for part in ((h, c) if kind == "LSTM" else (h,))]
    sequences, states = [], []
    for number, backwards in enumerate(directions):
        bias = np.zeros(2 * on_input.shape[1]) if biases is None else biases[number]
        cell = _cell(kind, attributes, on_input[number], on_state[number], bias, curves[number * count :][:count])
        own = [operators.move(partial(_direction, number), [part]) for part in initial]
        sequence, state = recurrence.run(cell, x, own, backwards)
        sequences.append(sequence)
        states.append(state)
    every_step = rearrange(lambda parts: np.stack(parts, 1), sequences)
    every_step = every_step.moved(lambda cells: cells.transpose(2, 0, 1, 3)) if is_batch_first else every_step
    return [every_step, *(swapped(rearrange(np.stack, parts)) for parts in zip(*states, strict=True))]


def _direction(number: int, parts: list[Any]) -> Any:
    return parts[0][number]


def _cell(kind: str, attributes: Attributes, on_input: Floats, on_state: Floats, biases: Floats, curves: Any) -> Any:
    input_bias, state_bias = np.split(biases, 2)
    if kind == "RNN":
        return recurrence.Rnn(*recurrence.gates(on_input, on_state, input_bias + state_bias, curves))
    gate, candidate = curves[:2]
    if kind == "LSTM":
        admit, emit, forget, new = recurrence.gates(
            on_input, on_state, input_bias + state_bias, [gate] * 3 + [candidate]
        )
        return recurrence.Lstm(admit, forget, new, emit, curves[2])
    return recurrence.gru(
        on_input, on_state, input_bias, state_bias, gate, candidate, attributes.get("linear_before_reset", 0)
    )


# Each operator's function, and the attributes that it follows or that cannot change an answer.
_OPERATORS: dict[str, tuple[Callable[..., Any], str]] = {
    "Conv": (_convolution, f"{_OF_WINDOWS} group"),
    "MaxPool": (_max_pool, f"{_OF_WINDOWS} ceil_mode storage_order"),
    "AveragePool": (_average_pool, f"{_OF_WINDOWS} ceil_mode count_include_pad"),
    "GlobalMaxPool": (partial(_global_pool, "max"), ""),
    "GlobalAveragePool": (partial(_global_pool, "mean"), ""),
    **{
        f"Reduce{kind}": (partial(_reduction, kind), "axes keepdims noop_with_empty_axes")
        for kind in ("Mean", "Sum", "Max", "Min", "SumSquare", *_NORMS)
    },
    "LpNormalization": (_unit_length, "axis p"),
    "DFT": (_dft, "axis inverse onesided"),
    "STFT": (_stft, "onesided"),
    "Pad": (_pad, "mode pads value"),
    "Upsample": (_resize, "mode scales"),
    "Resize": (
        _resize,  # The last four apply only to other modes.
        "mode axes coordinate_transformation_mode keep_aspect_ratio_policy nearest_mode "
        "antialias cubic_coeff_a exclude_outside extrapolation_value",
    ),
    "LayerNormalization": (partial(_normalisation, True), "axis epsilon stash_type"),
    "RMSNormalization": (partial(_normalisation, False), "axis epsilon stash_type"),
}
ATTRIBUTES = {kind: attributes for kind, (_, attributes) in _OPERATORS.items()} | {
    "RNN": _OF_CELLS,
    "GRU": f"{_OF_CELLS} linear_before_reset",
    "LSTM": f"{_OF_CELLS} input_forget",
}
