"""Functions of one value that are no activation of a layer, and quotients, as curves and products."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from qff.arrays import Floats
from qff.importers.record.nodes import Activated
from qff.importers.record.squares import squares_in
from qff.importers.record.tensor import Tensor
from qff.network.activations import Activation

_MOST_FACTORS = 8


def _curve(name: str, x: Tensor) -> Tensor:
    return x.activate(Activation(name))


def _radicand(x: Tensor) -> Tensor | None:
    """``x ** 2``, if ``x`` is a multiple of a length. That is how a power spectrum is spelled, by way of ``abs``."""
    node, index = x.origin()
    if not (isinstance(node, Activated) and node.activation == Activation("sqrt")) or x.values.offset.any():
        return None
    squares = squares_in(x.record, inner := node.reads[index])
    if squares is None or (squares.weights < 0).any() or (squares.constant < 0).any():
        return None
    return x.holding(inner).scaled(x.values.scale**2)


def product(x: Tensor, y: Tensor) -> Tensor:
    pairs = zip(vars(x.values).values(), vars(y.values).values(), strict=True)
    return (all(np.array_equal(*pair) for pair in pairs) and _radicand(x)) or x.times(y)


def power(x: Tensor, exponents: Floats) -> Tensor:
    """Only a whole exponent, the same for all, allows values that are negative."""
    exponent = float(exponents[0]) if np.ptp(exponents) == 0 else math.nan
    if exponent in (0.5, -0.5, -1):
        return _curve({0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[exponent], x)
    if exponent == 1:
        return x
    if exponent in range(2, _MOST_FACTORS + 1):
        half = power(x, np.array([exponent // 2]))
        return reduce(product, [half, half, *[x] * int(exponent % 2)])
    if exponent in range(-_MOST_FACTORS, 0):
        return _curve("reciprocal", power(x, -exponents))
    if exponent == 1.5:
        return x.times(_curve("sqrt", x))
    return _curve("exp", _curve("log", x).scaled(exponents))


def quotient(x: Tensor | Floats, y: Tensor) -> Tensor:
    reciprocal = _curve("reciprocal", y)
    return x.times(reciprocal) if isinstance(x, Tensor) else reciprocal.scaled(x)


CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: partial(_curve, name) for name in ("abs", "sqrt", "rsqrt", "reciprocal", "log", "exp", "sin", "cos")},
    "log1p": lambda x: _curve("log", x.scaled(1, 1)),
    "log2": lambda x: _curve("log", x).scaled(1 / math.log(2)),
    "log10": lambda x: _curve("log", x).scaled(1 / math.log(10)),
    "expm1": lambda x: _curve("exp", x).scaled(1, -1),
}
