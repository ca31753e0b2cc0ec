"""Folding. Every importer runs its model on a Signal, which gathers all that is affine between two activations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qff import limits
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.refusals import SKIP_CONNECTION, MixesRowsError
from qff.network.activations import LINEAR, Activation


class Bounds(NamedTuple):
    """A clip with limits for each value."""

    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Stage:
    """``activation(before)``."""

    before: "Signal"
    activation: Activation | Bounds
    depth: int

    def as_clip(self) -> "tuple[Signal, Bounds] | None":
        if isinstance(self.activation, Bounds):
            return self.before, self.activation
        if ramp := self.activation.ramp:
            ones = np.ones(self.before.width)
            return self.before.scaled(ramp.gain, ramp.offset), Bounds(ramp.low * ones, ramp.high * ones)
        return None


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor, each of whose ``batch`` rows is ``scale * (matrix @ source)[index] + offset``.

    The source is the output of ``stage``, or without one the model's input. No matrix means the identity.
    """

    shape: tuple[int, ...]
    batch: int
    stage: Stage | None
    sources: int
    matrix: Floats | None
    index: Ints
    scale: Floats
    offset: Floats
    outer: int = 1  # The size of the axes before the batch's, which a transpose may have moved.
    weights_read: int = 0

    @classmethod
    def source(cls, width: int, stage: Stage | None = None) -> "Signal":
        if width < 1:
            raise QffError("a layer has no inputs or no neurons")
        limits.check_limit(width, limits.MAX_WIDTH, "values in one layer")
        return cls((1, width), 1, stage, width, None, np.arange(width), np.ones(width), np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.index)

    def weights(self) -> Floats:
        if self.matrix is not None:
            return self.scale[:, None] * self.matrix[self.index]
        weights = np.zeros((self.width, self.sources))
        weights[np.arange(self.width), self.index] = self.scale
        return weights

    def coefficients(self) -> Floats:
        """The weights, with the bias as a last column."""
        return np.column_stack([self.weights(), self.offset])

    def row(self, constant: ArrayLike) -> Floats:
        """A constant, broadcast to this tensor, as the value that each row sees."""
        rows = _by_row(np.broadcast_to(np.asarray(constant, np.float64), self.shape), self.batch, self.outer)
        if self.batch > 1 and not np.array_equal(rows[1:], rows[:-1], equal_nan=True):
            raise MixesRowsError
        return rows[0]

    def scaled(self, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> "Signal":
        """Both are one number, or one for each value of a row."""
        scale, offset = np.asarray(scale, np.float64), np.asarray(offset, np.float64)
        return replace(self, scale=self.scale * scale, offset=self.offset * scale + offset)

    def batch_norm(self, mean: Any, variance: Any, epsilon: float, gamma: Any = 1.0, beta: Any = 0.0) -> "Signal":
        """The statistics broadcast against the tensor."""
        gain = self.row(gamma) / np.sqrt(self.row(variance) + epsilon)
        return self.scaled(gain, self.row(beta) - gain * self.row(mean))

    def dense(self, weights: ArrayLike, bias: ArrayLike = 0.0) -> "Signal":
        """A layer along the last axis. ``weights`` has one row for each neuron."""
        weights = np.asarray(weights)
        neurons, inputs = weights.shape
        if inputs != self.shape[-1]:
            raise QffError(f"a layer with {inputs} inputs follows {self.shape[-1]} values")
        if self.width // self.outer % inputs:
            raise MixesRowsError
        if np.size(bias) != neurons and np.ndim(bias):
            raise QffError(f"a layer with {neurons} neurons has {np.size(bias)} biases")
        repeats = self.width // inputs
        result = Signal.source(neurons * repeats)
        weights_read = self.weights_read + result.width * self.width
        limits.check_limit(weights_read, limits.MAX_WEIGHTS, "weights")
        weights = np.kron(np.eye(repeats), weights) if repeats > 1 else weights.astype(np.float64)
        before = self
        # Two linear layers merge, unless the first is a bottleneck that saves work.
        if self.matrix is not None and self.width * (self.sources + result.width) < self.sources * result.width:
            before = self.activate(LINEAR)
        if before.matrix is None and np.array_equal(before.index, np.arange(before.sources)):
            matrix = weights * before.scale
        else:
            matrix = weights @ before.weights()
        return replace(
            before,
            shape=(*self.shape[:-1], neurons),
            weights_read=weights_read,
            matrix=matrix,
            index=result.index,
            scale=result.scale,
            offset=weights @ before.offset + np.tile(np.broadcast_to(np.ravel(bias), neurons), repeats),
        )

    def plus(self, other: "Signal") -> "Signal":
        if other.stage is not self.stage:
            raise QffError(SKIP_CONNECTION)
        if other.outer != self.outer:
            raise MixesRowsError
        offset = self.offset + other.offset
        if other.matrix is self.matrix and np.array_equal(other.index, self.index):
            return replace(self, scale=self.scale + other.scale, offset=offset)
        matrix = self.weights() + other.weights()
        return replace(self, matrix=matrix, index=np.arange(self.width), scale=np.ones(self.width), offset=offset)

    def activate(self, activation: Activation) -> "Signal":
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

    def softmax(self, axis: int = -1) -> "Signal":
        if not self.lies_along(axis):
            raise QffError(f"a softmax over axis {axis} of shape {self.shape} cannot be run; it must span the layer")
        return self.activate(Activation("softmax"))

    def prelu(self, slopes: Floats) -> "Signal":
        """A leaky ReLU with a slope for each value. Unlike slopes cost two ReLU neurons each."""
        if np.all(slopes == slopes[0]):
            return self.activate(Activation("leaky_relu", (slopes[0],)) if slopes[0] else Activation("relu"))
        both = rearrange(lambda parts: np.stack(parts, -1), [self, self.scaled(-1)]).activate(Activation("relu"))
        negative = both.moved(lambda cells: cells[..., 1]).scaled(-slopes)
        return both.moved(lambda cells: cells[..., 0]).plus(negative)

    def clip(self, low: ArrayLike, high: ArrayLike) -> "Signal":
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

    def moved(self, move: Callable[[Ints], Any]) -> "Signal":
        """Apply a reshape, slice, transpose or the like, given as a function of an array of this shape."""
        return rearrange(lambda parts: move(parts[0]), [self])

    def flattened(self) -> "Signal":
        return self.moved(lambda cells: cells.reshape(self.batch, -1))

    def batched(self, shape: Sequence[int], batch: int, outer: int = 1) -> "Signal":
        limits.check_limit(math.prod(shape), limits.MAX_WEIGHTS, "values in one batch")
        return replace(self, shape=tuple(shape), batch=batch, outer=outer)

    def shaped_as(self, other: "Signal") -> "Signal":
        return self.batched(other.shape, other.batch, other.outer)

    def picked(self, values: Ints) -> "Signal":
        """Some values of each row."""
        index, scale, offset = self.index[values], self.scale[values], self.offset[values]
        return replace(self, shape=(self.batch, len(values)), index=index, scale=scale, offset=offset, outer=1)

    def _through(self, activation: Activation | Bounds) -> "Signal":
        depth = self.stage.depth + 1 if self.stage else 1
        limits.check_limit(depth - 1, limits.MAX_DEPTH, "layers")  # The last may be a clip, which is no layer.
        after = Signal.source(self.width, Stage(self, activation, depth)).shaped_as(self)
        return replace(after, weights_read=self.weights_read)

    def as_clip(self) -> "tuple[Signal, Bounds] | None":
        """This tensor as a clip of an earlier one, if it only rescales a clip."""
        inner = self.stage.as_clip() if self.stage and self.matrix is None and self.scale.all() else None
        if inner is None:
            return None
        before, bounds = inner
        ends = [self.scale * end[self.index] + self.offset for end in bounds]
        unclipped = before.picked(self.index).scaled(self.scale, self.offset).shaped_as(self)
        return unclipped, Bounds(np.minimum(*ends), np.maximum(*ends))


def rearrange(move: Callable[[list[Ints]], Any], parts: Sequence[Signal]) -> Signal:
    """Apply an operator that only moves values, by running it on arrays that number them."""
    joined = _joined(parts)
    batch, width = joined.batch, joined.width
    limits.check_limit(batch * width, limits.MAX_WEIGHTS, "values in one batch")
    starts = width * np.arange(batch)[:, None]
    numbers = np.split(starts + np.arange(width), np.cumsum([part.width for part in parts])[:-1], axis=1)
    numbers = [cells.reshape(batch, part.outer, -1).swapaxes(0, 1) for cells, part in zip(numbers, parts, strict=True)]
    result = np.asarray(move([cells.reshape(part.shape) for cells, part in zip(numbers, parts, strict=True)]))
    if result.size == 0:
        raise QffError("a slice of a layer holds no values")
    if result.size % batch:
        raise MixesRowsError
    limits.check_limit(result.size // batch, limits.MAX_WIDTH, "values in one layer")
    inner = int(np.argmax(result.ravel() >= width)) or result.size // batch
    if result.size % (batch * inner):
        raise MixesRowsError
    outer = result.size // (batch * inner)
    rows = _by_row(result, batch, outer) - starts
    if np.any(rows != rows[0]) or rows.max() >= width or rows.min() < 0:
        raise MixesRowsError
    return joined.picked(rows[0]).batched(result.shape, batch, outer)


def common_factor(first: Floats, second: Floats) -> float | None:
    """The one number that turns ``first`` into ``second``, to within rounding to float32, unless it is 0."""
    if first.shape != second.shape or not first.any():
        return None
    largest = np.abs(first).argmax()
    factor = float(second.flat[largest] / first.flat[largest])
    noise = 1e-12 * np.abs(second).max(axis=0)
    return factor if factor and np.all(np.abs(factor * first - second) <= 1e-6 * np.abs(second) + noise) else None


def _by_row(tensor: Any, batch: int, outer: int) -> Any:
    return tensor.reshape(outer, batch, -1).swapaxes(0, 1).reshape(batch, -1)


def _joined(parts: Sequence[Signal]) -> Signal:
    first = parts[0]
    if any(part.stage is not first.stage for part in parts):
        raise QffError(SKIP_CONNECTION)
    if any(part.batch != first.batch for part in parts):
        raise MixesRowsError
    offset = np.concatenate([part.offset for part in parts])
    if all(part.matrix is first.matrix for part in parts):
        index, scale = np.concatenate([part.index for part in parts]), np.concatenate([part.scale for part in parts])
        return replace(first, index=index, scale=scale, offset=offset)
    limits.check_limit(len(offset), limits.MAX_WIDTH, "values in one layer")
    matrix = np.concatenate([part.weights() for part in parts])
    return replace(first, matrix=matrix, index=np.arange(len(offset)), scale=np.ones(len(offset)), offset=offset)
