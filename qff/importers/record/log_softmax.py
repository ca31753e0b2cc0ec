"""Log-probabilities, from a maximum, exponentials and a logarithm."""

import numpy as np
from numpy.typing import ArrayLike

from qff.importers.record import windows
from qff.importers.record.tensor import Tensor, spread_to
from qff.network.activations import Activation


def log_sum_exp(x: Tensor, axes: ArrayLike | None, keeps_axes: bool = True) -> Tensor:
    """With the largest value taken off, each exponential is at most 1, and their sum at least 1."""
    largest = windows.reduce("max", x, axes, keeps_axes=True)
    powers = x.plus(spread_to(largest, x.shape).scaled(-1)).activate(Activation("exp"))
    result = largest.plus(windows.reduce("sum", powers, axes, keeps_axes=True).activate(Activation("log")))
    if result.width == 1:
        x.record.log_sums[result.values.cells.item()] = x.values, result.values
    squeezed = None if axes is None else tuple(np.ravel(axes).tolist())
    return result if keeps_axes else result.moved(lambda cells: cells.squeeze(squeezed))


def log_sigmoid(x: Tensor) -> Tensor:
    return x.scaled(-1).activate(Activation("softplus")).scaled(-1)


def sigmoid_shares(logits: Tensor) -> Tensor:
    """Each sigmoid over their sum. A quotient would have no digits left where all the logits are far below 0."""
    return log_sigmoid(logits).softmax()


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.plus(spread_to(log_sum_exp(x, axis), x.shape).scaled(-1))
