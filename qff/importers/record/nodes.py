"""The record: a list of nodes, each of which computes some numbered cells from earlier ones."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qff import limits
from qff.arrays import Floats, Ints
from qff.network.activations import Activation


@dataclass(frozen=True, eq=False)
class Values:
    """``scale * cell + offset``, in three arrays of one shape. Moving and scaling values needs no node."""

    cells: Ints
    scale: Floats
    offset: Floats

    @classmethod
    def of(cls, cells: Ints) -> "Values":
        return cls(cells, np.ones(cells.shape), np.zeros(cells.shape))

    @classmethod
    def joined(cls, parts: Sequence["Values"], join: Callable[..., Any] = np.concatenate) -> "Values":
        return cls(*map(join, zip(*((part.cells, part.scale, part.offset) for part in parts), strict=True)))

    def moved(self, move: Callable[[Any], Any]) -> "Values":
        return Values(move(self.cells), move(self.scale), move(self.offset))

    def __getitem__(self, index: Any) -> "Values":
        return Values(self.cells[index], self.scale[index], self.offset[index])

    def __setitem__(self, index: Any, values: "Values") -> None:
        self.cells[index], self.scale[index], self.offset[index] = values.cells, values.scale, values.offset

    def __len__(self) -> int:
        return len(self.cells)

    def scaled(self, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> "Values":
        scale, offset = np.asarray(scale, np.float64), np.asarray(offset, np.float64)
        return Values(self.cells, self.scale * scale, self.offset * scale + offset)

    def without_offset(self) -> "Values":
        return Values(self.cells, self.scale, np.zeros(self.cells.shape))


class Bounds(NamedTuple):
    """A clip with limits for each value."""

    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Given:
    """The inputs, or the state."""

    source: int  # As a View names it.
    size: int


@dataclass(frozen=True, eq=False)
class Constant:
    numbers: Floats

    @property
    def size(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True, eq=False)
class Elementwise:
    """Each cell comes from its own place along the last axis of ``reads``."""

    reads: Values

    @property
    def size(self) -> int:
        return self.reads.cells.shape[-1]

    def read_by(self, index: Ints) -> Values:
        """What some of this node's cells need."""
        return self.reads[..., index]


class Added(Elementwise):
    """The sum of two rows of values, less their offsets, which the tensor carries."""


class Multiplied(Elementwise):
    """The product of two rows of values."""


@dataclass(frozen=True, eq=False)
class Squared(Elementwise):
    """``sum(weights * reads ** 2) + constant``, along the first axis. Only the fold makes these."""

    weights: Floats
    constant: Floats


@dataclass(frozen=True, eq=False)
class Activated(Elementwise):
    activation: Activation | Bounds

    @property
    def is_softmax(self) -> bool:
        return isinstance(self.activation, Activation) and self.activation.name == "softmax"

    def as_clip(self) -> tuple[Values, Bounds] | None:
        if isinstance(self.activation, Bounds):
            return self.reads, self.activation
        if ramp := self.activation.ramp:
            ones = np.ones(self.size)
            return self.reads.scaled(ramp.gain, ramp.offset), Bounds(ramp.low * ones, ramp.high * ones)
        return None


@dataclass(frozen=True, eq=False)
class Windowed:
    """``reads`` is (positions, taps, channels), and the cells are each position's neurons in turn."""

    reads: Values

    @property
    def positions(self) -> int:
        return len(self.reads)

    @property
    def neurons(self) -> int:
        return self.reads.cells.shape[2]

    @property
    def size(self) -> int:
        return self.positions * self.neurons

    def read_by(self, index: Ints) -> Values:
        """(taps, cells), for a node in which each neuron reads its own channel."""
        return self.reads[index // self.neurons, :, index % self.neurons].moved(np.transpose)


@dataclass(frozen=True, eq=False)
class Weighted(Windowed):
    """``weights @ (window - carried)``. The rest, and any bias, is in the offset of the tensor."""

    weights: Floats  # One row for each neuron.

    @property
    def neurons(self) -> int:
        return len(self.weights)

    @property
    def carried(self) -> Floats:
        return self.reads.offset[0].ravel()

    def read_by(self, index: Ints) -> Values:
        return self.reads[np.unique(index // self.neurons)]


@dataclass(frozen=True, eq=False)
class Summed(Windowed):
    weights: Floats  # (taps, channels)


class Largest(Windowed):
    """Each channel's largest tap."""


@dataclass(frozen=True, eq=False)
class Normalised(Windowed):
    centred: bool
    epsilon: float

    def read_by(self, index: Ints) -> Values:
        return self.reads[np.unique(index // self.neurons)]


Node = Given | Constant | Elementwise | Windowed


class Record:
    """Nodes are only ever appended. Some are guesses that nothing ends up reading, and the fold passes over those."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.starts = [0]  # Each node's first cell, then the number of cells.
        self.next_state: Values | None = None
        self.carried: list[Ints] = []  # Cells that a recurrence hands to its next step, if it has one.
        self.input_shape: tuple[int, ...] | None = ()  # Without the batch. It is empty if flat, and None for several.
        self.reshaped: tuple[int, ...] | None = None  # The first shape that the model gives to all of a flat input.
        self.timed: Ints | None = None  # The cells that the first convolution or recurrence reads, step by step.
        self.series: list[Ints] = []  # Each is (series, samples): the cells that a DFT or a reduction treats alike.
        self.log_sums: dict[int, tuple[Values, Values]] = {}  # By its cell: a log-sum-exp's operand and result.
        self._values_held = self._weights = 0
        self._sums: dict[Any, Values] = {}

    def add(self, node: Node) -> Values:
        self._values_held += node.size + (node.reads.cells.size if isinstance(node, Elementwise | Windowed) else 0)
        limits.check_limit(self._values_held, limits.MAX_RECORDED_VALUES, "values that the operators read and write")
        limits.check_limit(len(self.nodes) + 1, limits.MAX_RECORDED_OPERATORS, "operators, with recurrence written out")
        self._weights += node.weights.size if isinstance(node, Weighted) else 0
        limits.check_limit(self._weights, limits.MAX_RECORDED_WEIGHTS, "weights, with recurrence written out")
        self.nodes.append(node)
        self.starts.append(self.starts[-1] + node.size)
        return Values.of(np.arange(*self.starts[-2:]))

    def add_once(self, node: Summed) -> Values:
        """A variance takes a mean of its own, which must be seen to be the one that the model subtracts."""
        parts = node.reads.cells, node.reads.scale, node.reads.offset, node.weights
        key = (node.reads.cells.shape, *(hashlib.sha256(part.tobytes()).digest() for part in parts))
        if key not in self._sums:
            self._sums[key] = self.add(node)
        return self._sums[key]

    def owner(self, cell: int) -> int:
        """The number of the node that computes it."""
        return bisect_right(self.starts, cell) - 1

    def locate(self, cells: Ints) -> tuple[Node | None, Ints]:
        """The node that all these cells belong to, if there is one, and their places in it."""
        number = self.owner(cells.min())
        return self.nodes[number] if cells.max() < self.starts[number + 1] else None, cells - self.starts[number]
