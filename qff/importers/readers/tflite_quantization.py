"""Quantized tensors as real numbers. Their rounding is left out, but their limits are part of the model's function."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Interval
from qff.errors import QffError
from qff.importers.readers.tflite_schema import RESHAPES, each, type_name
from qff.importers.record import operators
from qff.importers.record.formulas import apply, recorded, varies
from qff.network.activations import Activation

_TYPES = ("int8", "uint8", "int16")
_WITH_WEIGHTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")
MOVES = {*RESHAPES, "TRANSPOSE", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "PACK", "UNPACK", "GATHER", "TILE"}
MOVES |= {"REVERSE_V2", "BROADCAST_TO", "PAD", "PADV2", "MIRROR_PAD", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"}
MOVES |= {"RESIZE_NEAREST_NEIGHBOR", "DYNAMIC_UPDATE_SLICE", "ASSIGN_VARIABLE", "READ_VARIABLE"}
# These kernels hand on some of their codes as they are, whatever the scale of their output.
_PICKS = {*MOVES, "MAX_POOL_2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "SELECT", "SELECT_V2"}
_RESCALES = {*_WITH_WEIGHTS, "QUANTIZE", "DEQUANTIZE", "CONCATENATION", "ADD", "SUB", "MUL", "DIV", "MEAN", "SUM"}
_RESCALES |= {"SQUARED_DIFFERENCE", "PRELU", "ABS", "EXP", "LOG", "SQRT", "RSQRT", "L2_NORMALIZATION", "LOG_SOFTMAX"}
_COMPARES = {"ARG_MAX", "ARG_MIN", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "SHAPE"}
_ROUNDING = 1.01  # In steps. A probability of 1 lies one step past the last code.


class Grid(NamedTuple):
    """A code stands for ``scale * (code - zero)``."""

    scale: float
    zero: int
    type: str

    @property
    def limits(self) -> tuple[float, float]:
        codes = np.iinfo(self.type)
        return self.scale * (codes.min - self.zero), self.scale * (codes.max - self.zero)

    def holds(self, low: float, high: float) -> bool:
        first, last = self.limits
        return max(first - low, high - last) <= _ROUNDING * self.scale


def is_quantized(tensor: Any) -> bool:
    quantization = tensor.Quantization()
    if quantization and quantization.DetailsType():
        raise QffError("a tensor with a custom or blockwise quantization cannot be read")
    return type_name(tensor) in _TYPES and bool(quantization and quantization.ScaleLength() and scales(tensor).any())


def scales(tensor: Any) -> Floats:
    found: Floats = tensor.Quantization().ScaleAsNumpy().astype(np.float64)
    if not (np.isfinite(found) & (found >= 0)).all():
        raise QffError("a quantized tensor has a scale that is negative, NaN or infinite")
    return found


def _zeros(tensor: Any) -> Any:
    return np.atleast_1d(tensor.Quantization().ZeroPointAsNumpy())


def grid_of(tensor: Any) -> Grid | None:
    """Of any tensor but weights, which may have a scale for each channel."""
    if not is_quantized(tensor):
        return None
    if len(scales(tensor)) > 1:
        raise QffError("only weights may have a scale for each channel")
    return Grid(scales(tensor).item(), int(_zeros(tensor)[0]), type_name(tensor))


def dequantized(codes: Any, tensor: Any) -> Any:
    """A constant. A bias stays whole, since its kernel takes its scale from elsewhere."""
    if not is_quantized(tensor):
        return codes
    scale, shape = scales(tensor), [1] * codes.ndim
    if len(scale) > 1:
        shape[tensor.Quantization().QuantizedDimension() * (codes.ndim > 1)] = -1
    return scale.reshape(shape) * (codes.astype(np.int64) - _zeros(tensor).reshape(shape))


def limited(value: Any, low: float, high: float) -> Any:
    return recorded(value).clip(low, high) if varies(value) else np.clip(value, low, high)


def recoded(value: Any, written: Any, read: Any) -> Any:
    """What the codes of one tensor stand for in another."""
    old, new = grid_of(written), grid_of(read)
    if old == new:
        return value
    if not (old and new and old.type == new.type):
        raise QffError(f"codes of {type_name(written)} pass unchanged to a tensor of another type, or with no scale")
    return apply("add", apply("multiply", value, new.scale / old.scale), new.scale * (old.zero - new.zero))


def real_weights(kind: str, x: Any, tensor: Any, weights: Any) -> Any:
    """``x`` is the tensor that they multiply."""
    if not is_quantized(tensor):
        if type_name(tensor) not in operators.FLOAT_TYPES or is_quantized(x):
            raise QffError(f"{kind} has weights of {type_name(tensor)} with no scale")
        return weights
    if type_name(tensor) == type_name(x) == "uint8":
        return weights
    if _zeros(tensor).any() and not (kind in ("FULLY_CONNECTED", "BATCH_MATMUL") and is_quantized(x)):
        raise QffError(f"{kind} has weights with a zero point, which TFLite's kernel for {type_name(x)} ignores")
    if type_name(tensor) == "uint8":  # Early converters stored signed weights so, beside float inputs.
        scale = scales(tensor).item()
        return weights - 256 * scale * (weights > 127.5 * scale)
    return weights


def real_bias(x: Any, weights: Any, bias: Any) -> Any:
    """The kernels add its codes to their sums, whatever scale it states."""
    grid = grid_of(x)
    return bias * grid.scale * scales(weights) if grid and bias is not None else bias


class Step(NamedTuple):
    """An operator, with its tensors. One that it does without is None."""

    kind: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    activation: Activation | None  # If the operator is one.

    @property
    def is_quantized(self) -> bool:
        return any(map(is_quantized, filter(None, (*self.inputs, *self.outputs))))

    def operands(self, values: Sequence[Any]) -> list[Any]:
        """As its kernel reads them."""
        x, *others = values
        if self.kind in _WITH_WEIGHTS and not varies(others[0]):
            source, weights = self.inputs[:2]
            real = real_weights(self.kind, source, weights, others[0])
            return [x, real, *(real_bias(source, weights, bias) for bias in others[1:])]
        if not self.is_quantized:
            return list(values)
        if self.kind in _PICKS or self.kind == "AVERAGE_POOL_2D":
            pairs = zip(values, self.inputs, strict=True)
            return [recoded(value, own, self.outputs[0]) if is_quantized(own) else value for value, own in pairs]
        if not (self.activation or self.kind in _RESCALES | _COMPARES):
            raise QffError(f"the operator {self.kind} cannot be run on quantized tensors")
        return [self._without_idle_limits(x), *others]

    def results(self, values: Sequence[Any]) -> list[Any]:
        """Each within the limits of its tensor. A clip that cannot act is left out, as it might cost a layer."""
        if self.kind in _PICKS | _COMPARES or not self.is_quantized:
            return list(values)
        (value,), (tensor,) = values, self.outputs
        if grid := grid_of(tensor):
            return [value if grid.holds(*self._reach()) else limited(value, *grid.limits)]
        if type_name(tensor) not in operators.FLOAT_TYPES:
            raise QffError(f"{self.kind} from quantized tensors to {type_name(tensor)} cannot be run")
        return [value]

    def _reach(self) -> tuple[float, float]:
        if not (self.activation or self.kind in ("QUANTIZE", "CONCATENATION")):
            return -np.inf, np.inf
        reach = Interval.spanning(np.ravel([_limits(tensor) for tensor in self.inputs])[:, None])
        low, high = self.activation.interval(reach) if self.activation else reach
        return low.item(), high.item()

    def _without_idle_limits(self, x: Any) -> Any:
        """Those of an S-curve's input, if they lie where its codes are flat already."""
        grid = grid_of(self.outputs[0]) if self.kind in ("LOGISTIC", "TANH") and varies(x) else None
        if grid and self.activation and (clip := recorded(x).as_clip()):
            gaps = self.activation(np.array(clip[1])) - self.activation(np.array([[-np.inf], [np.inf]]))
            if np.abs(gaps).max() < grid.scale / 2:
                return clip[0]
        return x


def _limits(tensor: Any) -> tuple[float, float]:
    grid = grid_of(tensor)
    return grid.limits if grid else (-1e30, 1e30)


def own_range(index: int, tensors: Sequence[Any], steps: Sequence[tuple[str, Any]]) -> tuple[float, float] | None:
    """An input's limits. One of floats has some if it is only moved, and then quantized."""
    holders, grids = {index}, [grid_of(tensors[index])]
    if not grids[0]:
        grids = []
        for kind, step in steps:
            if kind in (*MOVES, "CONCATENATION") and holders.intersection(each(step, "Inputs")):
                holders.update(each(step, "Outputs"))
            elif kind != "SHAPE" and holders.intersection(each(step, "Inputs")):
                grids.append(grid_of(tensors[step.Outputs(0)]) if kind == "QUANTIZE" else None)
    limits = [grid.limits for grid in grids if grid]
    return (float(np.min(limits)), float(np.max(limits))) if grids and all(grids) else None
