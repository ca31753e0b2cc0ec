"""Where time lies in a model's inputs."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from qff.arrays import Ints
from qff.importers.record.nodes import Activated, Elementwise, Normalised, Record, Weighted, Windowed
from qff.importers.record.tensor import Tensor

_SHORTEST_SERIES = 16
_TURNS_LOOKED_AT = 4


def note_axis(x: Tensor, axis: int) -> None:
    """A convolution or a recurrence runs along this axis. The first that has more than one step counts."""
    if x.record.timed is None and x.shape[axis] > 1:
        rows = np.arange(x.width).reshape(x.outer, 1, -1).repeat(x.batch, axis=1).reshape(x.shape)
        steps = x.values.cells[np.moveaxis(rows, axis, 0).reshape(x.shape[axis], -1)]
        x.record.timed = steps[:, (steps != steps[0]).any(axis=0)]  # Not what is broadcast to every step.


def window(record: Record) -> Ints | None:
    """The inputs' indices as (steps, values of one step), unless the model has several inputs."""
    if record.input_shape is None:
        return None
    inputs = np.arange(record.nodes[0].size).reshape(record.input_shape or -1)
    timed = () if record.timed is None else record.timed
    steps = [behind for cells in timed if len(behind := _inputs_behind(record, cells))]
    some_steps = steps or _steps_of_a_loop(record)
    if sum(size > 1 for size in inputs.shape) > 1:
        return _along(inputs, _axis_of(some_steps, inputs.shape) or 0)
    if record.reshaped and (axis := _axis_of(some_steps, record.reshaped)) is not None:
        return _along(inputs.reshape(record.reshaped), axis)
    # A flat input may also be cut into channels. Padding can repeat a step.
    distinct = sorted({tuple(behind.tolist()) for behind in steps})
    is_even = len(distinct) > 1 and len(set(map(len, distinct))) == 1
    if is_even and np.array_equal(np.sort(distinct, axis=None), inputs.ravel()):
        return np.array(distinct)
    return inputs.reshape(-1 if steps else len(inputs), 1 if steps else -1)


def _steps_of_a_loop(record: Record) -> list[Ints]:
    """The first few of a recurrence that is written out, in which the same weights meet ever more of the inputs."""
    uses: dict[tuple[tuple[int, ...], bytes], list[Weighted]] = defaultdict(list)
    for node in record.nodes:
        if isinstance(node, Weighted):
            uses[node.weights.shape, node.weights[0].tobytes()].append(node)
    for nodes in (nodes for nodes in uses.values() if len(nodes) > 1):
        found = (_inputs_behind(record, node.reads.cells) for node in nodes[:_TURNS_LOOKED_AT])
        seen = [np.zeros(0, np.int64), *filter(len, found)]
        if len(seen) > 2 and all(len(a) < len(b) and np.isin(a, b).all() for a, b in pairwise(seen)):
            return [np.setdiff1d(b, a) for a, b in pairwise(seen)]
    return []


def _along(inputs: Ints, axis: int) -> Ints:
    return np.moveaxis(inputs, axis, 0).reshape(inputs.shape[axis], -1)


def _axis_of(steps: list[Ints], shape: tuple[int, ...]) -> int | None:
    """The one along which the inputs behind these steps move. Those that every step reads say nothing."""
    readers = np.bincount(np.concatenate([np.zeros(0, np.int64), *steps]))
    firsts = [first for behind in steps for first in behind[readers[behind] < len(steps)][:1]]
    if not firsts:
        return None
    return int(np.argmax([len(np.unique(along)) for along in np.unravel_index(firsts, shape)]))


def series(record: Record) -> tuple[Ints, ...]:
    """Sets of inputs that a feature treats alike, such as the samples of one DFT."""
    long = (cells for each in record.series if each.shape[1] >= _SHORTEST_SERIES for cells in each)
    found = (_inputs_behind(record, cells, through_layers=False) for cells in long)
    return tuple(inputs for inputs in found if len(inputs))


def _inputs_behind(record: Record, cells: Ints, through_layers: bool = True) -> Ints:
    """In order. What is broadcast into a sum or a product, such as the window's mean, is passed over."""
    cells = np.unique(cells)
    while len(cells) and (number := record.owner(cells[-1])):
        node, is_own = record.nodes[number], cells >= record.starts[number]
        index, cells = cells[is_own] - record.starts[number], cells[~is_own]
        if isinstance(node, Windowed) and not through_layers:
            return cells[:0]
        if isinstance(node, Normalised):
            cells = np.union1d(cells, node.reads.cells.ravel()[index])
        elif isinstance(node, Elementwise | Windowed):
            read = node.read_by(index).cells
            if isinstance(node, Elementwise) and read.ndim > 1:
                counts = np.array([_distinct(record, side) for side in node.reads.cells])
                read = read[counts == counts.max()]
            cells = np.union1d(cells, read)
    return cells


def _distinct(record: Record, cells: Ints) -> int:
    """A divisor is broadcast before its reciprocal is taken, so this counts the values before any curve."""
    node, index = record.locate(cells)
    return _distinct(record, node.reads.cells[index]) if isinstance(node, Activated) else len(np.unique(cells))
