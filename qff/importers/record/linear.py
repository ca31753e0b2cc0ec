"""Values as weighted sums of earlier cells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.importers.record.nodes import Added, Node, Record, Values, Weighted
from qff.importers.record.tensor import Tensor


class LinearForm(NamedTuple):
    """``weights @ cells``, without the values' offsets."""

    cells: Ints
    weights: Floats


def is_matrix(node: Node | None) -> bool:
    """Whether a node's cells can be written out as weights, at no more than the size of a dense layer."""
    return isinstance(node, Added) or (isinstance(node, Weighted) and node.positions == 1)


def linear_form(record: Record, values: Values, may_open: Callable[[Ints], Flags] | None = None) -> LinearForm:
    """Traces values back through sums and dense layers, as far as ``may_open`` lets it."""
    cells, weights = collected(values.cells, np.diag(values.scale))
    while True:
        is_open = np.array([is_matrix(record.nodes[record.owner(cell)]) for cell in cells.tolist()])
        if may_open:
            is_open &= may_open(cells)
        if not is_open.any():
            return LinearForm(cells, weights)
        opened = is_open & (cells >= record.starts[record.owner(cells[is_open].max())])
        node, index = record.locate(cells[opened])
        assert isinstance(node, Added | Weighted)
        reads = node.read_by(index)
        if isinstance(node, Weighted):
            new = weights[:, opened] @ (node.weights[index] * reads.scale.ravel())
        else:
            new = np.tile(weights[:, opened], 2) * reads.scale.ravel()
        cells, weights = collected(np.append(cells[~opened], reads.cells), np.hstack([weights[:, ~opened], new]))


def collected(cells: Ints, weights: Floats) -> LinearForm:
    """With one column for each cell, in the order in which they first appear."""
    distinct, firsts, places = np.unique(cells, return_index=True, return_inverse=True)
    if len(distinct) == len(cells):
        return LinearForm(cells, weights)
    sums = np.zeros((len(weights), len(distinct)))
    np.add.at(sums.T, places, weights.T)
    order = np.argsort(firsts)
    return LinearForm(distinct[order], sums[:, order])


def shared_weights(first: Tensor, second: Tensor) -> tuple[Floats, Floats]:
    """Each tensor's weights, on the same cells."""
    weights = linear_form(first.record, Values.joined([first.values, second.values])).weights
    return weights[: first.width], weights[first.width :]


def shared_coefficients(first: Tensor, second: Tensor) -> tuple[Floats, Floats]:
    """The same, with the bias as a last column."""
    one, other = shared_weights(first, second)
    return np.column_stack([one, first.values.offset]), np.column_stack([other, second.values.offset])


def common_factor(first: Floats, second: Floats) -> float | None:
    """The one number that turns ``first`` into ``second``, to within rounding to float32, unless it is 0."""
    if first.shape != second.shape or not first.any():
        return None
    largest = np.abs(first).argmax()
    factor = float(second.flat[largest] / first.flat[largest])
    noise = 1e-12 * np.abs(second).max(axis=0)
    return factor if factor and np.all(np.abs(factor * first - second) <= 1e-6 * np.abs(second) + noise) else None
