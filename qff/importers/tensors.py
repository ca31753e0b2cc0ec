"""Operators on whole tensors that the graph formats share. Each takes constants and traced tensors alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.formulas import Term, apply, folded, varies
from qff.importers.graph import Scores
from qff.importers.signal import rearrange


def widened(array: Any) -> Any:
    """Floats of every width as float64."""
    array = np.asarray(array)
    return array if array.dtype.kind in "biuOUS" else array.astype(np.float64, casting="same_kind")


def move(function: Callable[[list[Any]], Any], parts: Sequence[Any]) -> Any:
    """Apply a function that only moves values about, such as a reshape, a slice or a concatenation."""
    if len(parts) == 1 and (label := as_label(parts[0])):
        return label
    if not any(map(varies, parts)):
        return function(list(parts))
    if not all(map(varies, parts)):
        raise QffError("joining constants to a layer's values cannot be run; make them part of the next bias")
    return rearrange(function, [folded(part) for part in parts])


def reshape(value: Any, shape: Sequence[int]) -> Any:
    return move(lambda parts: parts[0].reshape(shape), [value])


def transpose(value: Any) -> Any:
    return move(lambda parts: np.swapaxes(parts[0], -1, -2), [value])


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
        return folded(left).dense(right[None]).moved(lambda cells: cells[..., 0])
    if any(size != 1 for size in right.shape[:-2]):
        raise QffError(f"a stack of weight matrices, of shape {right.shape}, cannot be run")
    result = folded(left).dense(right.reshape(right.shape[-2:]).T)
    return replace(result, shape=(1,) * (right.ndim - len(result.shape)) + result.shape)


def clip(value: Any, low: Any, high: Any) -> Any:
    """Either limit may be None."""
    value = value if low is None else apply("maximum", value, low)
    return value if high is None else apply("minimum", value, high)


def prelu(value: Any, slopes: Any) -> Any:
    if varies(slopes):
        raise QffError("a PReLU whose slopes depend on the input cannot be run")
    signal = folded(value)
    return signal.prelu(signal.row(slopes))


def arg_best(value: Any, axis: int, highest: bool) -> Scores:
    signal = folded(value)
    if not signal.lies_along(axis):
        raise QffError(f"choosing a class along axis {axis} of shape {signal.shape} cannot be run")
    return Scores(signal, "highest" if highest else "lowest", is_label=True)


def as_label(value: Any) -> Scores | None:
    """The chosen class that a value stands for, if it does: an arg-max, or a comparison with a threshold."""
    if isinstance(value, Scores):
        return value
    if isinstance(value, Term) and value.name in ("greater", "greater_equal"):
        scores, threshold = value.operands
        if isinstance(threshold, np.ndarray) and threshold.size == 1:
            return Scores(folded(scores), "threshold", threshold=threshold.item(), is_label=True)
    return None


def named_classes(label: Scores, classes: Any) -> Scores:
    names = (name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(classes).tolist())
    return replace(label, classes=tuple(names))


def cast(value: Any, dtype: Any) -> Any:
    """The float reference is exact, so a change between float types changes nothing."""
    kind = np.dtype(dtype).kind
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).astype(dtype)
    if kind in "biuO" and (label := as_label(value)):
        return label
    if kind in "biuO":
        raise QffError(f"a Cast of a layer's values to {np.dtype(dtype).name} cannot be run")
    return value
