"""Keras's convolution, pooling, padding, cropping and upsampling layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.record import windows
from qff.importers.record.formulas import recorded
from qff.importers.record.tensor import Tensor
from qff.importers.record.windows import Sliding


def _in_its_format(function: Callable[..., Tensor], x: Any, config: Any, *arrays: Floats) -> Tensor:
    if config.get("data_format") != "channels_first":
        return function(recorded(x), config, *arrays)
    return windows.channels_first(function(windows.channels_last(recorded(x)), config, *arrays))


def _for_each_axis(x: Tensor, setting: Any) -> list[int]:
    return np.broadcast_to(setting, len(x.shape) - 2).tolist()


def _sliding(x: Tensor, config: Any, sizes: Any) -> list[Sliding]:
    settings = (sizes, config.get("strides") or sizes, config.get("dilation_rate", 1))
    axes = zip(*(_for_each_axis(x, setting) for setting in settings), x.shape[1:-1], strict=True)
    return [Sliding(*fields).padded(config["padding"], length) for *fields, length in axes]


def _convolution(x: Tensor, config: Any, kernel: Floats, bias: Floats | None = None) -> Tensor:
    sliding = _sliding(x, config, kernel.shape[:-2])
    return windows.convolve(x, np.moveaxis(kernel, -1, 0), bias, sliding, config.get("groups", 1))


def _depthwise(x: Tensor, config: Any, kernel: Floats, bias: Floats | None = None) -> Tensor:
    return _convolution(x, config | {"groups": x.shape[-1]}, kernel.reshape(*kernel.shape[:-2], 1, -1), bias)


def _separable(x: Tensor, config: Any, depthwise: Floats, pointwise: Floats, bias: Any = 0.0) -> Tensor:
    return _depthwise(x, config, depthwise).dense(pointwise.reshape(pointwise.shape[-2:]).T, bias)


def _pool(pool: Callable[..., Tensor], x: Tensor, config: Any) -> Tensor:
    return pool(x, _sliding(x, config, config["pool_size"]))


def _global_pool(kind: str, x: Tensor, config: Any) -> Tensor:
    return windows.reduce(kind, x, range(1, len(x.shape) - 1), config.get("keepdims", False))


def _pad(setting: str, sign: int, x: Tensor, config: Any) -> Tensor:
    return windows.pad(x, [(0, 0), *(sign * np.reshape(config[setting], (-1, 2))).tolist(), (0, 0)])


def _upsample(x: Tensor, config: Any) -> Tensor:
    if (mode := config.get("interpolation", "nearest")) != "nearest":
        raise QffError(f"{mode} upsampling cannot be run; qff runs nearest-neighbour upsampling")
    factors = zip(x.shape, [1, *_for_each_axis(x, config["size"]), 1], strict=True)
    return windows.resample(x, [windows.counted(size * factor) // factor for size, factor in factors])


_OF_CONVOLUTIONS = "filters kernel_size strides padding dilation_rate groups activation use_bias"
# Without their 1D or 2D: each layer's function, and the settings that it follows.
_LAYERS: dict[str, tuple[Callable[..., Tensor], str]] = {
    "Conv": (_convolution, _OF_CONVOLUTIONS),
    "DepthwiseConv": (_depthwise, f"{_OF_CONVOLUTIONS} depth_multiplier"),
    "SeparableConv": (_separable, f"{_OF_CONVOLUTIONS} depth_multiplier"),
    "MaxPooling": (partial(_pool, windows.max_pool), "pool_size strides padding"),
    "AveragePooling": (partial(_pool, windows.average_pool), "pool_size strides padding"),
    "GlobalMaxPooling": (partial(_global_pool, "max"), "keepdims"),
    "GlobalAveragePooling": (partial(_global_pool, "mean"), "keepdims"),
    "ZeroPadding": (partial(_pad, "padding", 1), "padding"),
    "Cropping": (partial(_pad, "cropping", -1), "cropping"),
    "UpSampling": (_upsample, "size interpolation"),
}
LAYERS = {f"{kind}{axes}D": partial(_in_its_format, _LAYERS[kind][0]) for kind in _LAYERS for axes in (1, 2)}
SETTINGS = {kind: f"{_LAYERS[kind[:-2]][1]} data_format" for kind in LAYERS}
