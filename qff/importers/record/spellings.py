"""A GRU's blend, LayerNorm and RMSNorm, where a model spells them out in several operators."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from qff import limits
from qff.arrays import Floats, Ints
from qff.importers.record.nodes import Activated, Added, Multiplied, Node, Normalised, Record, Summed, Values
from qff.importers.record.tensor import Tensor

_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5}
_ROUNDING = 1e-6  # Of constants that an exporter has multiplied in float32.


def blend(product: Tensor, other: Tensor) -> Tensor | None:
    """``z * (h - n) + n`` as ``z * h + (1 - z) * n``, which is one layer."""
    record, (node, index) = product.record, product.origin()
    if not isinstance(node, Multiplied) or product.outer != other.outer:
        return None
    factors, cells = node.read_by(index), other.values.cells
    for gate, difference in ((factors[0], factors[1]), (factors[1], factors[0])):
        terms = _terms(record, difference)
        for same in range(2 * (len(terms) == 2)):
            if np.array_equal(terms.cells[same], cells):
                gate = gate.scaled(product.values.scale)
                first = product.holding(gate).times(product.holding(terms[1 - same].scaled(1, difference.offset)))
                share = product.holding(gate.scaled(terms.scale[same], other.values.scale))
                second = share.times(product.holding(Values.of(cells)))
                return first.plus(second).scaled(1, product.values.offset + other.values.offset)
    return None


@dataclass(eq=False)
class Quotient:
    """``numerator / sqrt(variance) + offset``, with the variance a mean of squares. It may become a LayerNorm.

    Exporters spread the division over a sum, so only the finished numerator can be matched with what was squared.
    """

    variance: Tensor
    numerator: Any  # A Tensor or an array. None stands for the root itself, which has yet to divide something.
    offset: Any = 0.0
    finished: Tensor | None = field(default=None, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(
            *(getattr(part, "shape", ()) for part in (self.variance, self.numerator, self.offset))
        )


def root(name: str, variance: Tensor, exponent: Any = None) -> Quotient | None:
    """The start of a normalisation, if the operator takes the root of a mean of squares."""
    power = np.ravel(exponent)[0] if name == "power" and np.size(exponent) == 1 else _ROOTS.get(name)
    if power not in _ROOTS.values() or _squares(variance.record, variance.values) is None:
        return None
    return Quotient(variance, None if power == _ROOTS["sqrt"] else np.ones(()))


def continued(name: str, operands: tuple[Any, ...], apply: Any) -> Quotient | None:
    """Arithmetic on a Quotient that leaves it one. ``apply`` does the same on anything else."""
    first, second = (*operands, None)[:2]
    if isinstance(second, Quotient) and not isinstance(first, Quotient):
        if name == "divide" and second.numerator is None:
            return replace(second, numerator=first)
        if name == "subtract":
            return continued("add", (continued("negative", (second,), apply), first), apply)
        first, second = (second, first) if name in ("add", "multiply") else (None, None)
    if not isinstance(first, Quotient):
        return None
    if first.numerator is None:
        return replace(first, numerator=np.ones(())) if name == "reciprocal" else None
    is_constant = second is None or isinstance(second, np.ndarray | np.generic | float | int)
    if name in ("add", "subtract") and isinstance(second, Quotient):
        if second.variance is first.variance and second.numerator is not None:
            numerator = apply(name, first.numerator, second.numerator)
            return Quotient(first.variance, numerator, apply(name, first.offset, second.offset))
    elif name in ("add", "subtract") and is_constant:
        return replace(first, offset=apply(name, first.offset, second))
    elif name in ("multiply", "divide", "negative") and is_constant:
        others = () if second is None else (second,)
        return Quotient(first.variance, apply(name, first.numerator, *others), apply(name, first.offset, *others))
    elif name == "multiply" and isinstance(first.numerator, np.ndarray) and not np.any(first.offset):
        return None if isinstance(second, Quotient) else replace(first, numerator=apply(name, second, first.numerator))
    return None


def normalised(quotient: Quotient, numerator: Tensor | None) -> Tensor | None:
    """The finished layer, with its gain and bias, if it is one."""
    if numerator is None or numerator.shape != quotient.shape:
        return None
    variance = quotient.variance.moved(lambda cells: np.broadcast_to(cells, numerator.shape))
    record, squares = variance.record, _squares(variance.record, variance.values)
    if squares is None or numerator.width * squares.places.shape[1] > limits.MAX_RECORDED_VALUES:
        return None
    deviations, places, weight = squares
    epsilon = variance.values.offset / weight
    if len(deviations) != numerator.width or not (np.all(weight > 0) and np.ptp(epsilon) == 0 and epsilon[0] >= 0):
        return None
    # Each value must be among those that its own variance was taken over, and those must be the same for all of them.
    groups = places[np.sort(np.unique(variance.values.cells, return_index=True)[1])]
    own = (places == np.arange(numerator.width)[:, None]).sum(axis=1) == 1
    gain = _gain(record, deviations, numerator.values)
    if gain is None or groups.size != numerator.width or not own.all():
        return None
    uncentred = _before_centring(record, deviations[groups])
    node = Normalised(
        (deviations[groups] if uncentred is None else uncentred)[:, None], uncentred is not None, float(epsilon[0])
    )
    result = numerator.holding(record.add(node)[np.argsort(groups.ravel())])
    return result.scaled(gain / np.sqrt(weight), result.row(quotient.offset))


def is_mean_of_deviations(mean: Tensor) -> bool:
    """That is 0. Keras subtracts its square from a variance, to make up for rounding."""
    total, index = mean.origin()
    if not isinstance(total, Summed) or np.ptp(total.weights) or mean.values.offset.any():
        return False
    return _before_centring(mean.record, total.read_by(index).moved(np.transpose)) is not None


class _Squares(NamedTuple):
    """Each value of a variance, less its offset, is ``weight * mean(deviations[places] ** 2)``."""

    deviations: Values
    places: Ints
    weight: Floats


def _squares(record: Record, variance: Values) -> _Squares | None:
    node, index = record.locate(variance.cells)
    if isinstance(node, Summed):
        taps = node.read_by(index)
        square, places = record.locate(taps.cells.T)
        weights = taps.scale * node.weights[:, index % node.neurons]
        if (squared := _squared(square)) is None or taps.offset.any() or np.ptp(weights, axis=0).any():
            return None
        return _Squares(squared, places, variance.scale * weights.sum(axis=0))
    if isinstance(node, Added):
        return _from_moments(record, node.read_by(index).scaled(variance.scale))
    if isinstance(node, Activated) and (clip := node.as_clip()):  # max(variance, 0) only guards against rounding.
        inner, (low, high) = clip[0][index], clip[1]
        squares = None if inner.offset.any() or low.any() or np.isfinite(high).any() else _squares(record, inner)
        if squares and np.all(squares.weight > 0):
            return squares._replace(weight=squares.weight * variance.scale)
    return None


def _from_moments(record: Record, terms: Values) -> _Squares | None:
    """``mean(x ** 2) - mean(x) ** 2``."""
    square, index = record.locate(terms.cells[1])
    if (means := _squared(square)) is None or not isinstance(record.locate(terms.cells[0])[0], Summed):
        return None
    squares = _squares(record, terms[0])
    if squares is None:
        return None
    x, places, weight = squares
    means = means[index].scaled(-np.sqrt(-terms.scale[1] / weight))
    group = np.zeros(len(x), np.int64)
    group[places] = np.arange(len(places))[:, None]
    deviations = record.add(Added(Values.joined([x, means[group]], np.stack))).scaled(1, x.offset + means.offset[group])
    return None if _before_centring(record, deviations[places]) is None else squares._replace(deviations=deviations)


def _squared(node: Node | None) -> Values | None:
    if not isinstance(node, Multiplied):
        return None
    is_square = all(np.array_equal(*pair) for pair in (node.reads.cells, node.reads.scale, node.reads.offset))
    return node.reads[0] if is_square else None


def _terms(record: Record, values: Values) -> Values:
    """One more axis in front: a sum's two terms, the earlier cell first, or else the values alone. No offsets."""
    node, index = record.locate(values.cells)
    if not isinstance(node, Added):
        return values.without_offset()[None]
    terms = node.read_by(index).without_offset().scaled(values.scale)
    order = np.argsort(terms.cells, axis=0)
    return terms.moved(lambda array: np.take_along_axis(array, order, 0))


def _gain(record: Record, deviations: Values, numerator: Values) -> Floats | None:
    """What turns each of the first into the second, if a factor does."""
    one, other = _terms(record, deviations), _terms(record, numerator)
    if not np.array_equal(one.cells, other.cells):
        return None
    gain = other.scale[0] / one.scale[0]
    pairs = (gain * one.scale, other.scale), (gain * deviations.offset, numerator.offset)
    return gain if all(np.allclose(a, b, _ROUNDING, 1e-12 * np.abs(b).max()) for a, b in pairs) else None


def _before_centring(record: Record, deviations: Values) -> Values | None:
    """``x``, if each row is ``x - mean(x)``."""
    terms = _terms(record, deviations)
    total, index = record.locate(terms.cells[-1])
    if len(terms) != 2 or not isinstance(total, Summed) or np.ptp(index, axis=1).any():
        return None
    x, taps = terms[0], total.read_by(index[:, 0]).moved(np.transpose)
    if not np.array_equal(taps.cells, x.cells):
        return None
    taps = taps.scaled(total.weights[:, index[:, 0] % total.neurons].T * terms.scale[1, :, :1])
    count, offset = x.cells.shape[1], deviations.offset
    is_mean = not np.ptp(terms.scale[1], axis=1).any() and np.allclose(-count * taps.scale, x.scale, _ROUNDING, 0)
    is_centred = np.allclose(-taps.offset.sum(axis=1), offset.mean(axis=1), _ROUNDING, 1e-12 * np.abs(offset).max())
    return x.scaled(1, offset) if is_mean and is_centred else None
