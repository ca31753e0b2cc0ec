"""The tensor that readers run a model on. Whatever is done to it goes into its record."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qff import limits
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.record.nodes import (
    Activated,
    Added,
    Bounds,
    Constant,
    Given,
    Multiplied,
    Node,
    Record,
    Values,
    Weighted,
)
from qff.importers.refusals import MixesRowsError
from qff.network.activations import LINEAR, Activation
from qff.network.view import INPUTS


@dataclass(frozen=True, eq=False)
class Tensor:
    """An export may fix its batch above 1. Each of those rows must be the same function, so ``values`` holds one."""

    record: Record
    values: Values
    shape: tuple[int, ...]
    batch: int = 1
    outer: int = 1  # The size of the axes before the batch's, which a transpose may have moved.

    @classmethod
    def inputs(cls, width: int) -> "Tensor":
        """The start of a new record."""
        if width < 1:
            raise QffError("a layer has no inputs or no neurons")
        limits.check_limit(width, limits.MAX_INPUTS, "inputs")
        record = Record()
        return cls(record, record.add(Given(INPUTS, width)), (1, width))

    @property
    def width(self) -> int:
        return len(self.values)

    def origin(self) -> tuple[Node | None, Ints]:
        """The node that all of this tensor comes from, if there is one, and each value's place in it."""
        return self.record.locate(self.values.cells)

    def note_shape(self, fewest_axes: int) -> None:
        """If this is all of the inputs, in their order, it shows what axes a flat input stands for."""
        record = self.record
        if record.reshaped is None and self.outer == 1 and self.width == record.nodes[0].size:
            sizes = tuple(size for size in self.shape if size > 1)[self.batch > 1 :]
            is_whole = math.prod(sizes) == self.width and np.array_equal(self.values.cells, np.arange(self.width))
            if is_whole and len(sizes) >= fewest_axes:
                record.reshaped = sizes

    def holding(self, values: Values) -> "Tensor":
        """Other values, in this shape."""
        return replace(self, values=values)

    def row(self, constant: ArrayLike) -> Floats:
        """A constant, broadcast to this tensor, as the value that each row sees."""
        rows = _by_row(np.broadcast_to(np.asarray(constant, np.float64), self.shape), self.batch, self.outer)
        if self.batch > 1 and not np.array_equal(rows[1:], rows[:-1], equal_nan=True):
            raise MixesRowsError
        return rows[0]

    def constant(self, numbers: ArrayLike) -> "Tensor":
        """Constants that are not to be computed with yet, so that a recurrence's first step is like the others."""
        return rearrange(lambda parts: parts[1], [self, np.asarray(numbers, np.float64)])

    def scaled(self, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> "Tensor":
        """Both are one number, or one for each value of a row."""
        return self.holding(self.values.scaled(scale, offset))

    def batch_norm(self, mean: Any, variance: Any, epsilon: float, gamma: Any = 1.0, beta: Any = 0.0) -> "Tensor":
        """The statistics broadcast against the tensor."""
        gain = self.row(gamma) / np.sqrt(self.row(variance) + epsilon)
        return self.scaled(gain, self.row(beta) - gain * self.row(mean))

    def windows(self, taps: int, channels: int) -> Values:
        """The last ``taps * channels`` values at each position, as (positions, taps, channels)."""
        if self.width // self.outer % (taps * channels):
            raise MixesRowsError
        return self.values.moved(lambda array: array.reshape(-1, taps, channels))

    def dense(self, weights: ArrayLike, bias: ArrayLike = 0.0, taps: int = 1) -> "Tensor":
        """A layer along the last axis. ``weights`` has one row for each neuron."""
        weights = np.asarray(weights, np.float64)
        neurons, inputs = weights.shape
        if inputs != self.shape[-1]:
            raise QffError(f"a layer with {inputs} inputs follows {self.shape[-1]} values")
        if np.size(bias) != neurons and np.ndim(bias):
            raise QffError(f"a layer with {neurons} neurons has {np.size(bias)} biases")
        if neurons < 1:
            raise QffError("a layer has no inputs or no neurons")
        limits.check_limit(max(neurons, inputs), limits.MAX_WIDTH, "values in one layer")
        node = Weighted(self.windows(taps, inputs // taps), weights)
        offset = np.tile(weights @ node.carried + np.ravel(bias), node.positions)
        values = replace(self.record.add(node), offset=offset)
        return replace(self, values=values, shape=(*self.shape[:-1], neurons))

    def plus(self, other: "Tensor") -> "Tensor":
        both = self._beside(other)
        offset = both.offset[0] + both.offset[1]
        if np.array_equal(*both.cells):
            return self.holding(Values(both.cells[0], both.scale[0] + both.scale[1], offset))
        return self.holding(replace(self.record.add(Added(both)), offset=offset))

    def times(self, other: "Tensor") -> "Tensor":
        return self.holding(self.record.add(Multiplied(self._beside(other))))

    def _beside(self, other: "Tensor") -> Values:
        if other.width != self.width:
            raise QffError(f"a tensor of shape {self.shape} meets one of shape {other.shape}")
        if other.outer != self.outer:
            raise MixesRowsError
        return Values.joined([self.values, other.values], np.stack)

    def activate(self, activation: Activation) -> "Tensor":
        """Ends a layer, even where the activation is linear."""
        ramp = activation.ramp
        if ramp and activation != LINEAR and self.as_clip():
            return self.scaled(ramp.gain, ramp.offset).clip(ramp.low, ramp.high)
        return self._through(activation)

    def lies_along(self, axis: int) -> bool:
        """Whether one axis holds all of a row."""
        if self.shape[axis] != self.width:
            return False
        return self.batch == 1 or self.width == 1 or math.prod(self.shape[:axis]) != self.outer

    def softmax(self, axis: int = -1) -> "Tensor":
        if not self.lies_along(axis):
            raise QffError(f"a softmax over axis {axis} of shape {self.shape} cannot be run; it must span the layer")
        return (self.before_log_softmax() or self).activate(Activation("softmax"))

    def before_softmax(self) -> "Tensor | None":
        """What this tensor is the softmax of, if it is all of one."""
        node, index = self.origin()
        if not (isinstance(node, Activated) and node.is_softmax and np.array_equal(index, np.arange(node.size))):
            return None
        return self.holding(node.reads) if np.all(self.values.scale == 1) and not self.values.offset.any() else None

    def before_sigmoid(self) -> "Tensor | None":
        """What this tensor is the sigmoid of, if it is one."""
        node, index = self.origin()
        if not (isinstance(node, Activated) and node.activation == Activation("sigmoid")):
            return None
        is_plain = np.all(self.values.scale == 1) and not self.values.offset.any()
        return self.holding(node.reads[index]) if is_plain else None

    def before_log_softmax(self) -> "Tensor | None":
        """What this tensor is the log-softmax of, if it is one."""
        node, index = self.origin()
        if not (isinstance(node, Added) and (found := self.record.log_sums.get(node.reads.cells[1, 0]))):
            return None
        logits, log_sum = found
        reads = Values.joined([logits, log_sum[np.zeros(len(logits), int)].scaled(-1)], np.stack)
        own = index, self.values.scale, self.values.offset, node.reads.cells, node.reads.scale
        expected = np.arange(len(logits)), np.ones(len(logits)), reads.offset.sum(axis=0), reads.cells, reads.scale
        return self.holding(logits) if all(map(np.array_equal, own, expected)) else None

    def prelu(self, slopes: Floats) -> "Tensor":
        """A leaky ReLU with a slope for each value. Unlike slopes cost two ReLU neurons each."""
        if np.all(slopes == slopes[0]):
            return self.activate(Activation("leaky_relu", (slopes[0],)) if slopes[0] else Activation("relu"))
        both = rearrange(lambda parts: np.stack(parts, -1), [self, self.scaled(-1)]).activate(Activation("relu"))
        negative = both.moved(lambda cells: cells[..., 1]).scaled(-slopes)
        return both.moved(lambda cells: cells[..., 0]).plus(negative)

    def clip(self, low: ArrayLike, high: ArrayLike) -> "Tensor":
        """Both are one number, or one for each value of a row."""
        lows, highs = (np.broadcast_to(np.asarray(limit, np.float64), self.width) for limit in (low, high))
        if not np.all(lows <= highs):
            raise QffError("a clip has its low limit above its high one, or a limit that is NaN")
        # Exporters write the largest float for "no limit".
        lows, highs = np.where(lows < -3e38, -np.inf, lows), np.where(highs > 3e38, np.inf, highs)
        if np.all(lows == -np.inf) and np.all(highs == np.inf):
            return self
        if inner := self.as_clip():
            unclipped, bounds = inner
            return unclipped._through(Bounds(np.clip(bounds.low, lows, highs), np.clip(bounds.high, lows, highs)))
        return self._through(Bounds(lows, highs))

    def as_clip(self) -> "tuple[Tensor, Bounds] | None":
        """This tensor as a clip of an earlier one, if it only rescales a clip."""
        (node, index), scale, offset = self.origin(), self.values.scale, self.values.offset
        inner = node.as_clip() if isinstance(node, Activated) and scale.all() else None
        if inner is None:
            return None
        before, bounds = inner
        ends = [scale * end[index] + offset for end in bounds]
        return self.holding(before[index].scaled(scale, offset)), Bounds(np.minimum(*ends), np.maximum(*ends))

    def _through(self, activation: Activation | Bounds) -> "Tensor":
        return self.holding(self.record.add(Activated(self.values, activation)))

    def moved(self, move: Callable[[Ints], Any]) -> "Tensor":
        """Apply a reshape, slice, transpose or the like, given as a function of an array of this shape."""
        return rearrange(lambda parts: move(parts[0]), [self])

    def flattened(self) -> "Tensor":
        return self.moved(lambda cells: cells.reshape(self.batch, -1))

    def batched(self, shape: Sequence[int], batch: int, outer: int = 1) -> "Tensor":
        limits.check_limit(math.prod(shape), limits.MAX_WEIGHTS, "values in one batch")
        return replace(self, shape=tuple(shape), batch=batch, outer=outer)

    def as_row(self, values: Values) -> "Tensor":
        """Any number of other values, along one axis."""
        return replace(self, values=values, shape=(self.batch, len(values)), outer=1)

    def picked(self, index: Ints | slice) -> "Tensor":
        """Some values of each row."""
        return self.as_row(self.values[index])


def spread_to(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor.moved(lambda cells: np.broadcast_to(cells, shape))


def concatenated(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    return rearrange(lambda cells: np.concatenate(cells, axis), parts)


def rearrange(move: Callable[[list[Ints]], Any], parts: Sequence[Tensor | Floats]) -> Tensor:
    """Apply an operator that only moves values, by running it on arrays that number them. Some may be constants."""
    tensors = [part for part in parts if isinstance(part, Tensor)]
    first, batch, width = tensors[0], tensors[0].batch, sum(part.width for part in tensors)
    if any(part.batch != batch for part in tensors):
        raise MixesRowsError
    limits.check_limit(batch * width, limits.MAX_WEIGHTS, "values in one batch")
    pool, numbered, start = [part.values for part in tensors], [], 0
    arrays = [np.ravel(part) for part in parts if not isinstance(part, Tensor)]
    constants = np.unique(np.concatenate(arrays)).astype(np.float64) if arrays else np.zeros(0)
    if len(constants):
        pool.append(first.record.add(Constant(constants)))
    for part in parts:
        if isinstance(part, Tensor):
            cells = width * np.arange(batch)[:, None] + np.arange(start, start := start + part.width)
            numbered.append(cells.reshape(batch, part.outer, -1).swapaxes(0, 1).reshape(part.shape))
        else:  # Negative, so that they count from the end of the pool.
            numbered.append(np.searchsorted(constants, part) - len(constants))
    result = np.asarray(move(numbered))
    if result.size == 0:
        raise EmptyTensorError(result.shape)
    limits.check_limit(result.size // batch, limits.MAX_VIEW_CELLS, "values in one tensor")
    row, outer = _one_row(result, batch, width)
    moved = replace(first, values=Values.joined(pool)[row]).batched(result.shape, batch, outer)
    moved.note_shape(fewest_axes=2)
    return moved


class EmptyTensorError(QffError):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__("a slice of a layer holds no values")
        self.shape = shape


def _one_row(numbered: Ints, batch: int, width: int) -> tuple[Ints, int]:
    """The first row's numbers, and the size of the axes before the batch's."""
    if batch == 1:
        return numbered.ravel(), 1
    sizes = np.arange(1, numbered.size // batch + 1)
    for outer in sizes[numbered.size % (batch * sizes) == 0].tolist():
        rows = _by_row(numbered, batch, outer)
        expected = np.where(rows[0] < 0, rows[0], rows[0] + width * np.arange(batch)[:, None])
        if rows[0].max() < width and np.array_equal(rows, expected):
            return rows[0], outer
    raise MixesRowsError


def _by_row(tensor: Any, batch: int, outer: int) -> Any:
    return tensor.reshape(outer, batch, -1).swapaxes(0, 1).reshape(batch, -1)
