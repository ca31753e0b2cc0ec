"""Values as weighted sums of squares."""

from typing import NamedTuple

import numpy as np

from qff import limits
from qff.arrays import Floats, Ints
from qff.importers.record.nodes import Added, Multiplied, Record, Squared, Summed, Values

MOST_SQUARES = limits.MAX_WIDTH // 2  # Each is two taps.
_DEEPEST = 4  # Sums of sums.


class Squares(NamedTuple):
    """``sum(weights * bases ** 2) + constant``, along the first axis of the first two."""

    bases: Values
    weights: Floats
    constant: Floats

    def summed(self, weights: Floats | float) -> "Squares":
        """From squares of (terms, values) to those of the weighted sum of the terms."""
        count = self.constant.shape[1:]
        return Squares(
            self.bases.moved(lambda array: array.swapaxes(0, 1).reshape(-1, *count)),
            (self.weights * weights).swapaxes(0, 1).reshape(-1, *count),
            (self.constant * weights).sum(axis=0),
        )


def squares_in(record: Record, values: Values, depth: int = _DEEPEST) -> Squares | None:
    """If that is all that these values are."""
    found = _of_cells(record, values.cells, depth) if depth and values.cells.size <= limits.MAX_VIEW_CELLS else None
    if found is None or len(found.weights) > MOST_SQUARES:
        return None
    return Squares(found.bases, found.weights * values.scale, found.constant * values.scale + values.offset)


def _of_cells(record: Record, cells: Ints, depth: int) -> Squares | None:
    node, index = record.locate(cells)
    if isinstance(node, Squared):
        return Squares(node.reads[:, index], node.weights[:, index], node.constant[index])
    if isinstance(node, Multiplied):
        left, right = node.reads[0, index], node.reads[1, index]
        is_square = all(map(np.array_equal, vars(left).values(), vars(right).values()))
        return Squares(left[None], np.ones((1, *cells.shape)), np.zeros(cells.shape)) if is_square else None
    if isinstance(node, Summed):
        taps = node.read_by(index.ravel()).moved(lambda array: array.reshape(-1, *cells.shape))
        inner = squares_in(record, taps, depth - 1)
        return inner and inner.summed(node.weights[:, index % node.neurons])
    if isinstance(node, Added):
        one, other = (squares_in(record, node.reads[side, index].without_offset(), depth - 1) for side in (0, 1))
        if one and other:
            weights = np.concatenate([one.weights, other.weights])
            return Squares(Values.joined([one.bases, other.bases]), weights, one.constant + other.constant)
    return None
