"""TFLite's convolution, pooling, padding, upsampling and reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qff.arrays import Floats, Ints
from qff.importers.record import operators, windows
from qff.importers.record.tensor import Tensor
from qff.importers.record.windows import Sliding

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
