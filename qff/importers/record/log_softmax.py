"""Log-probabilities, from a maximum, exponentials and a logarithm."""

from numpy.typing import ArrayLike

from qff.importers.record import windows
from qff.importers.record.tensor import Tensor, spread_to
from qff.network.activations import Activation


def log_sum_exp(x: Tensor, axes: ArrayLike | None) -> Tensor:
    """It keeps the axes. With the largest value taken off, each exponential is at most 1, and their sum at least 1."""
    largest = windows.reduce("max", x, axes, keeps_axes=True)
    powers = x.plus(spread_to(largest, x.shape).scaled(-1)).activate(Activation("exp"))
    result = largest.plus(windows.reduce("sum", powers, axes, keeps_axes=True).activate(Activation("log")))
    if result.width == 1:
        x.record.log_sums[result.values.cells.item()] = x.values, result.values
    return result


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.plus(spread_to(log_sum_exp(x, axis), x.shape).scaled(-1))
