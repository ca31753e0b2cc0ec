"""TFLite's convolution, pooling, padding, upsampling, reductions and fused LSTM."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.record import operators, recurrence, windows
from qff.importers.record.formulas import recorded, varies
from qff.importers.record.tensor import Tensor
from qff.importers.record.windows import Sliding
from qff.network.activations import Activation

# By their numbers in the schema.
_PADDINGS = ("same", "valid")
_MIRRORS = ("reflect", "symmetric")


def _sliding(settings: Any, x: Tensor, sizes: Any, is_dilated: bool = True) -> list[Sliding]:
    dilations = (settings.DilationHFactor(), settings.DilationWFactor()) if is_dilated else (1, 1)
    axes: Any = zip(sizes, (settings.StrideH(), settings.StrideW()), dilations, x.shape[1:-1], strict=True)
    return [Sliding(*fields).padded(_PADDINGS[settings.Padding()], length) for *fields, length in axes]


def _convolution(settings: Any, x: Tensor, kernel: Floats, bias: Floats | None = None) -> Tensor:
    return windows.convolve(x, kernel, bias, _sliding(settings, x, kernel.shape[1:3]), x.shape[-1] // kernel.shape[-1])


def _depthwise(settings: Any, x: Tensor, kernel: Floats, bias: Floats | None = None) -> Tensor:
    return _convolution(settings, x, kernel.swapaxes(0, 3), bias)


def _pool(pool: Callable[..., Tensor], settings: Any, x: Tensor) -> Tensor:
    return pool(x, _sliding(settings, x, (settings.FilterHeight(), settings.FilterWidth()), is_dilated=False))


def _reduction(kind: str, settings: Any, x: Tensor, axes: Ints) -> Any:
    return operators.reduce(kind, x, axes, bool(settings and settings.KeepDims()))


def _pad(settings: Any, x: Tensor, pads: Ints, value: Any = None) -> Tensor:
    return windows.pad(x, pads.tolist(), value=0.0 if value is None else value.item())


def _upsample(settings: Any, x: Tensor, sizes: Ints) -> Tensor:
    aligns, centres = (settings.AlignCorners(), settings.HalfPixelCenters()) if settings else (False, False)
    places = [np.arange(size) for size in x.shape]
    for axis, new in enumerate(sizes.tolist(), 1):
        fewer = aligns and new > 1
        step = np.float32(x.shape[axis] - fewer) / np.float32(new - fewer)
        at = (windows.counted(new).astype(np.float32) + np.float32(0.5 * centres)) * step
        places[axis] = np.floor(at + 0.5 * aligns).astype(np.int64)
    return windows.resample(x, places)


def _space_to_batch(settings: Any, x: Tensor, block: Ints, pads: Ints) -> Tensor:
    """With its reverse, this is how the converter spells a dilation."""
    x, count = windows.pad(x, [(0, 0), *pads.tolist(), (0, 0)]), len(block)
    sizes = np.array(x.shape[1:-1]) // block
    split = (x.shape[0], *np.column_stack([sizes, block]).ravel(), x.shape[-1])
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), -1)
    return x.moved(lambda cells: cells.reshape(split).transpose(order).reshape(-1, *sizes, x.shape[-1]))


def _batch_to_space(settings: Any, x: Tensor, block: Ints, crops: Ints) -> Tensor:
    count, (_, *sizes, channels) = len(block), x.shape
    order = (count, *(axis for each in range(count) for axis in (count + 1 + each, each)), -1)
    split, joined = (*block, -1, *sizes, channels), (-1, *(block * sizes), channels)
    x = x.moved(lambda cells: cells.reshape(split).transpose(order).reshape(joined))
    return windows.pad(x, [(0, 0), *(-crops).tolist(), (0, 0)])


LAYERS: dict[str, Callable[..., Any]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "MAX_POOL_2D": partial(_pool, windows.max_pool),
    "AVERAGE_POOL_2D": partial(_pool, windows.average_pool),
    "MEAN": partial(_reduction, "mean"),
    "SUM": partial(_reduction, "sum"),
    "REDUCE_MAX": partial(_reduction, "max"),
    "REDUCE_MIN": partial(_reduction, "min"),
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": lambda settings, x, pads: windows.pad(x, pads.tolist(), _MIRRORS[settings.Mode()]),
    "RESIZE_NEAREST_NEIGHBOR": _upsample,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}


def lstm(settings: Any, activation: Activation, x: Any, *inputs: Any) -> Tensor:
    """Its state lies in two variables, which start each window at zero unless the graph gives them a value."""
    operators.require_constants("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs[:17] + inputs[19:])
    on_input, on_state, peepholes, biases, projection = (
        inputs[a:b] for a, b in ((0, 4), (4, 8), (8, 11), (11, 15), (15, 17))
    )
    extras = {"peepholes": peepholes, "a projection": projection, "layer normalisation": inputs[19:]}
    for name, arrays in extras.items():
        if any(array is not None for array in arrays):
            raise QffError(f"an LSTM with {name} cannot be run")
    if on_input[0] is None:
        raise QffError("an LSTM whose input gate is coupled to its forget gate cannot be run")

    def swapped(tensor: Tensor) -> Tensor:
        return tensor if settings.TimeMajor() else tensor.moved(lambda cells: cells.swapaxes(0, 1))

    x = swapped(recorded(x))
    if x.shape[0] == 1 and any(state is None for state in inputs[17:19]):
        raise QffError(
            "an LSTM of one step that keeps its state in the file's variables cannot be run. Make the state an input "
            "and an output, and pair the two with --state"
        )
    gate, curve = (partial(Tensor.activate, activation=each) for each in (Activation("sigmoid"), activation))
    admit, forget, new, emit = map(recurrence.Gate, on_input, on_state, biases, (gate, gate, curve, gate))
    cell = recurrence.Lstm(admit, forget, new, emit, curve, settings.CellClip() or np.inf)
    zeros = np.zeros((x.shape[1], len(biases[0])))
    first = [zeros if state is None else recorded(state) if varies(state) else state for state in inputs[17:19]]
    return swapped(recurrence.run(cell, x, first)[0])
