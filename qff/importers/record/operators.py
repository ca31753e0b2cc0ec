"""Operators on whole tensors that the graph formats share. Each takes constants and traced tensors alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.record import spellings, windows
from qff.importers.record.formulas import Complex, Term, apply, recorded, varies
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import EmptyTensorError, rearrange
from qff.importers.refusals import unsupported

FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
_MIRRORED = {"greater": "less", "greater_equal": "less_equal", "less": "greater", "less_equal": "greater_equal"}


def widened(array: Any) -> Any:
    """Floats of every width as float64."""
    array = np.asarray(array)
    if array.dtype.name in FLOAT_TYPES:
        return array.astype(np.float64)
    if array.dtype.kind not in "biuOUS":
        raise unsupported(f"{'quantized ' * (array.dtype.itemsize == 1)}{array.dtype.name}", "type")
    return array


def move(function: Callable[[list[Any]], Any], parts: Sequence[Any]) -> Any:
    """Apply a function that only moves values about, such as a reshape, a slice or a concatenation."""
    if all(isinstance(part, Complex) for part in parts):
        return Complex(
            move(function, [part.real for part in parts]), move(function, [part.imaginary for part in parts])
        )
    if len(parts) == 1 and (label := as_label(parts[0])):
        is_several = label.rule == "threshold" and recorded(label.values).width > 1
        return replace(label, values=move(function, [label.values])) if is_several else label
    if any(isinstance(part, Scores) for part in parts):
        raise QffError("joining a chosen class to other values cannot be run")
    if not any(map(varies, parts)):
        return function(list(parts))
    try:
        return rearrange(function, [recorded(part) if varies(part) else np.asarray(part) for part in parts])
    except EmptyTensorError as error:  # Such as the steps before the first, which are then joined to it.
        return np.zeros(error.shape)


def reshape(value: Any, shape: Sequence[int]) -> Any:
    return move(lambda parts: parts[0].reshape(shape), [value])


def transpose(value: Any) -> Any:
    return move(lambda parts: np.swapaxes(parts[0], -1, -2), [value])


def require_constants(kind: str, values: Sequence[Any]) -> None:
    if any(map(varies, values)):
        raise QffError(f"{kind} with weights or settings that depend on the model's input cannot be run")


def reduce(kind: str, value: Any, axes: Any, keeps_axes: bool) -> Any:
    """A ``mean``, ``sum``, ``max`` or ``min``. No axes means all."""
    if isinstance(value, np.ndarray):
        return getattr(np, kind)(value, None if axes is None else tuple(np.ravel(axes)), keepdims=keeps_axes)
    result = windows.reduce(kind, recorded(value), axes, keeps_axes)
    return np.zeros(result.shape) if spellings.is_mean_of_deviations(result) else result


def norm(value: Any, order: float, axes: Any, keeps_axes: bool) -> Any:
    """Of the vectors along these axes."""
    if order == 2:
        return apply("sqrt", reduce("sum", apply("square", value), axes, keeps_axes))
    if order in (1, np.inf):
        return reduce("sum" if order == 1 else "max", apply("abs", value), axes, keeps_axes)
    raise QffError(f"a norm of order {order} cannot be run; qff has those of order 1, 2 and infinity")


def unit_length(value: Any, order: float) -> Any:
    """Along the last axis."""
    return apply("divide", value, norm(value, order, -1, keeps_axes=True))


def variance(value: Any, axes: Any, keeps_axes: bool) -> Any:
    deviations = apply("subtract", value, reduce("mean", value, axes, keeps_axes=True))
    return reduce("mean", apply("square", deviations), axes, keeps_axes)


def matmul(left: Any, right: Any) -> Any:
    if varies(left) and varies(right):
        raise QffError("a product of two layers' values, as in attention, cannot be run")
    if varies(right):
        if len(right.shape) == 1:
            return matmul(right, np.transpose(left))
        return transpose(matmul(transpose(right), transpose(np.atleast_2d(left))))
    if not varies(left):
        limits.check_limit(left.size * right.size // left.shape[-1] ** 2, limits.MAX_WEIGHTS, "weights")
        return np.matmul(left, right)
    if right.ndim == 1:
        return recorded(left).dense(right[None]).moved(lambda cells: cells[..., 0])
    if any(size != 1 for size in right.shape[:-2]):
        raise QffError(f"a stack of weight matrices, of shape {right.shape}, cannot be run")
    result = recorded(left).dense(right.reshape(right.shape[-2:]).T)
    return replace(result, shape=(1,) * (right.ndim - len(result.shape)) + result.shape)


def clip(value: Any, low: Any, high: Any) -> Any:
    """Either limit may be None."""
    value = value if low is None else apply("maximum", value, low)
    return value if high is None else apply("minimum", value, high)


def prelu(value: Any, slopes: Any) -> Any:
    if varies(slopes):
        raise QffError("a PReLU whose slopes depend on the input cannot be run")
    tensor = recorded(value)
    return tensor.prelu(tensor.row(slopes))


def arg_best(value: Any, axis: int, highest: bool) -> Scores:
    tensor = recorded(value)
    if not tensor.lies_along(axis):
        raise QffError(f"choosing a class along axis {axis} of shape {tensor.shape} cannot be run")
    return Scores(tensor.before_log_softmax() or tensor, "highest" if highest else "lowest", is_label=True)


def as_label(value: Any) -> Scores | None:
    """The chosen class that a value stands for, if it does: an arg-max, or a comparison with a threshold."""
    if isinstance(value, Scores):
        return value
    if isinstance(value, Term) and value.name in _MIRRORED:
        (scores, threshold), comparison = value.operands, value.name
        if not varies(scores):
            scores, threshold, comparison = threshold, scores, _MIRRORED[comparison]
        if isinstance(threshold, np.ndarray) and threshold.size == 1:
            return Scores(recorded(scores), "threshold", None, threshold.item(), is_label=True, comparison=comparison)
    return None


def named_classes(label: Scores, classes: Any) -> Scores:
    if label.classes:
        raise QffError("a class is looked up in one table after another, which cannot be run")
    names = (name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(classes).tolist())
    return replace(label, classes=tuple(names))


def cast(value: Any, dtype: Any) -> Any:
    """The float reference is exact, so a change between float types changes nothing."""
    dtype = np.dtype(dtype)
    is_float = dtype.name in FLOAT_TYPES
    if is_float or dtype.kind in "biuO":
        if isinstance(value, np.ndarray | np.generic):
            return np.asarray(value).astype(dtype)
        if is_float:
            return value
        if (label := as_label(value)) and (dtype.kind != "b" or label.rule == "threshold"):
            return label
    raise QffError(f"a Cast of a layer's values to {dtype.name} cannot be run")
