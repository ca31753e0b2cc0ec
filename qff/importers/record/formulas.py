"""Elementwise operators. Exporters spell some activations as several of them, and this module puts those together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.record import curves, probing, spellings, windows
from qff.importers.record.linear import common_factor, shared_coefficients
from qff.importers.record.log_softmax import log_sigmoid, log_softmax
from qff.importers.record.nodes import Weighted
from qff.importers.record.scores import Scores
from qff.importers.record.spellings import Quotient
from qff.importers.record.tensor import Tensor, rearrange, spread_to
from qff.network.activations import Activation

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _erf(z: Floats) -> Floats:
    from scipy.special import erf  # Slow to import, and most networks do without.

    return erf(z)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "negative", "positive", "maximum", "minimum", "power", "square"),
        *("sqrt", "exp", "expm1", "log", "log1p", "abs", "sign", "reciprocal", "where", "isnan", "logical_not"),
        *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal", "logical_and", "logical_or"),
        *("sin", "cos", "log2", "log10"),
    )
} | {"erf": _erf, "erfc": lambda z: 1 - _erf(z), "rsqrt": lambda z: z**-0.5}

_COMPARISONS = ("greater", "greater_equal", "less", "less_equal")
_SWITCHES = (*_COMPARISONS, "maximum", "minimum")
_MAX_TERMS = 64
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Term:
    """The result of an elementwise operator. ``tensor`` is None while it may be only part of an activation."""

    name: str
    function: Callable[..., Any]
    operands: tuple["Term | Tensor | Floats", ...]
    parent: "Term | Tensor | None"  # The nearest tensor that this one is an elementwise function of.
    like: Tensor  # Has this tensor's shape.
    tensor: Tensor | None
    built: list[Tensor] = field(default_factory=list, init=False)  # Operator by operator, if it turned out to be none.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.like.shape


@dataclass(frozen=True)
class Complex:
    real: Any
    imaginary: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape


def varies(value: Any) -> bool:
    """Whether a tensor depends on the model's input."""
    return isinstance(value, Term | Tensor | Quotient | Complex)


def recorded(value: Any) -> Tensor:
    """A value as a tensor in the record. A formula that is no activation is built from its operators, or refused."""
    if isinstance(value, Quotient):
        return _finished(value)
    if tensor := _recorded(value):
        return tensor
    if isinstance(value, Complex):
        raise QffError("complex values cannot be run; take their real part, imaginary part or abs after the DFT")
    if isinstance(value, Term):
        if tensor := _built(value):
            return tensor
        if value.name in _COMPARISONS:
            raise QffError(f"a comparison ({value.name}) that switches between values cannot be run, as it can jump")
        names = ", ".join(dict.fromkeys(term.name for term in _terms(value, _root(value))))
        raise QffError(f"the activation made of {names} cannot be run; it is none of those that qff has")
    raise QffError("a layer's input does not depend on the model's input")


def activate(value: Any, activation: Activation) -> Any:
    if not varies(value):
        return activation(np.asarray(value, np.float64))
    value = _finished(value) if isinstance(value, Quotient) else value
    tensor = _recorded(value)
    return _term(activation.name, activation, (value,), tensor.activate(activation) if tensor else None)


def selu(value: Any, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Any:
    return apply("multiply", activate(value, Activation("elu", (alpha,))), scale)


def apply(name: str, *operands: Any) -> Any:
    """One of ``FUNCTIONS``, with NumPy's broadcasting, on any mix of constants and tensors."""
    if any(isinstance(value, Scores) for value in operands):
        raise QffError(f"{name} on a chosen class cannot be run; export the scores")
    shape = np.broadcast_shapes(*(value.shape if varies(value) else np.shape(value) for value in operands))
    limits.check_limit(int(np.prod(shape, dtype=object)), limits.MAX_WEIGHTS, "values in one tensor")
    if not any(map(varies, operands)):
        return np.asarray(FUNCTIONS[name](*operands))
    if any(isinstance(value, Complex) for value in operands):
        return _of_complex(name, *operands)
    if any(isinstance(value, Quotient) for value in operands):
        if quotient := spellings.continued(name, operands, apply):
            return quotient
        # One that has its numerator may be what the other is about to divide.
        pending = [value for value in operands if isinstance(value, Quotient)]
        first = next((value for value in pending if varies(value.numerator)), pending[0])
        return apply(name, *(_finished(first) if value is first else value for value in operands))
    alone = None if any(map(varies, operands[1:])) else _recorded(operands[0])
    if alone and (quotient := spellings.root(name, alone, *operands[1:2])):
        return quotient
    if alone and name == "exp" and (logits := alone.before_log_softmax()):
        return logits.activate(Activation("softmax"))
    if alone and name == "log" and (logits := alone.before_softmax()):
        return alone.holding(log_softmax(logits.flattened()).values)
    if alone and name == "log" and (logits := alone.before_sigmoid()):
        return log_sigmoid(logits)
    if name == "subtract" and operands[0] is operands[1]:
        return np.zeros(shape)
    if name == "where" and not varies(operands[0]) and np.ptp(np.asarray(operands[0], int)) == 0:
        return _broadcast(operands[1 if np.all(operands[0]) else 2], shape)
    if name == "where" and not varies(operands[0]) and any(map(_recorded, operands[1:])):  # A fixed mask only picks.
        choices = [recorded(value) if varies(value) else np.asarray(value) for value in operands[1:]]
        return rearrange(lambda parts: np.where(operands[0], *parts), choices)
    if name == "where" and (radicand := _guarded_radicand(*operands)):
        return apply("sqrt", radicand)
    operands = tuple(_broadcast(value, shape) for value in operands)
    like = _like(next(filter(varies, operands)))
    operands = tuple(value if varies(value) else _collapsed(like.row(value)) for value in operands)
    return _term(name, FUNCTIONS[name], operands, _affine_or_clip(name, operands))


def _guarded_radicand(condition: Any, at_zero: Any, elsewhere: Any) -> Term | Tensor | None:
    """``tf.norm`` spells its root as ``where(x == 0, 0, sqrt(maximum(x, tiny)))``, for the sake of its gradient."""
    match condition, elsewhere:
        case Term("equal", _, [x, np.ndarray() as zero]), Term("sqrt", _, [Term("maximum", _, [y, np.ndarray() as c])]):
            is_guard = not (varies(at_zero) or np.any(at_zero) or zero.any()) and np.abs(c).max() < _TINY
            if is_guard and x is y and isinstance(x, Term | Tensor):
                return x
    return None


def _of_complex(name: str, *operands: Any) -> Any:
    match name, operands:
        case "abs", [Complex(real, imaginary)]:
            return apply("sqrt", apply("add", apply("square", real), apply("square", imaginary)))
        case "multiply" | "divide", [Complex(real, imaginary), factor] if not varies(factor):
            return Complex(apply(name, real, factor), apply(name, imaginary, factor))
    return [recorded(value) for value in operands if isinstance(value, Complex)]  # That refuses them.


def _finished(quotient: Quotient) -> Tensor:
    """Only once, however many operators read it."""
    if not quotient.finished:
        quotient.finished = spellings.normalised(quotient, _recorded(quotient.numerator)) or _divided(quotient)
    return quotient.finished


def _divided(quotient: Quotient) -> Tensor:
    """One that is no normalisation."""
    if quotient.numerator is None:
        return curves.CURVES["sqrt"](quotient.variance)
    result = apply("multiply", curves.CURVES["rsqrt"](quotient.variance), quotient.numerator)
    return recorded(apply("add", result, quotient.offset))


def _built(last: Term) -> Tensor | None:
    """A formula that is no one activation, if each of its operators can be run by itself."""
    for term in _terms(last, _root(last)):
        operands = tuple(_made(value) or value for value in term.operands)
        if not (_made(term) or any(isinstance(value, Term) for value in operands)):
            term.built.extend(filter(None, [_by_itself(term.name, term.function, operands)]))
    return _made(last)


def _made(value: Any) -> Tensor | None:
    return _recorded(value) or (value.built[0] if isinstance(value, Term) and value.built else None)


def _by_itself(name: str, function: Callable[..., Any], operands: tuple[Any, ...]) -> Tensor | None:
    if tensor := _affine_or_clip(name, operands) or _of_two_tensors(name, operands):
        return tensor
    match name, operands:
        case _, [Tensor() as x] if isinstance(function, Activation):
            return x.activate(function)
        case _, [Tensor() as x] if name in curves.CURVES:
            return curves.CURVES[name](x)
        case "divide", [x, Tensor() as y]:
            return curves.quotient(x, y)
        case "power", [Tensor() as x, np.ndarray() as exponents]:
            return curves.power(x, exponents)
        case "power", [np.ndarray() as base, Tensor() as x] if np.all(base > 0):
            return curves.CURVES["exp"](x.scaled(np.log(base)))
    return None


def _recorded(value: Any) -> Tensor | None:
    return value.tensor if isinstance(value, Term) else value if isinstance(value, Tensor) else None


def _like(value: Term | Tensor) -> Tensor:
    return value.like if isinstance(value, Term) else value


def _broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    if not varies(value):
        return np.broadcast_to(value, shape)
    return value if value.shape == shape else spread_to(recorded(value), shape)


def _collapsed(row: Floats) -> Floats:
    """One value where all are equal, so that a formula is probed once and not for each neuron."""
    return row[:1] if np.all(row == row[0]) else row


def _affine_or_clip(name: str, operands: tuple[Any, ...]) -> Tensor | None:
    match name, [_recorded(value) or value for value in operands]:
        case "positive" | "negative", [Tensor() as x]:
            return x.scaled(1 if name == "positive" else -1)
        case "add" | "subtract", [Tensor() as x, Tensor() as y] if np.array_equal(x.values.cells, y.values.cells):
            return x.plus(y.scaled(1 if name == "add" else -1))
        case "subtract", [Tensor() as x, np.ndarray() as c]:
            return x.scaled(1, -c)
        case "subtract", [np.ndarray() as c, Tensor() as x]:
            return x.scaled(-1, c)
        case "divide", [Tensor() as x, np.ndarray() as c]:
            return x.scaled(1 / c)
        case _, [Tensor() as x, np.ndarray() as c] | [np.ndarray() as c, Tensor() as x]:
            if name in ("add", "multiply"):
                return x.scaled(1, c) if name == "add" else x.scaled(c)
            if name in ("maximum", "minimum"):
                return x.clip(c, np.inf) if name == "maximum" else x.clip(-np.inf, c)
    return None


def _ancestors(value: Term | Tensor | None) -> Iterator[Term | Tensor]:
    while value:
        yield value
        value = value.parent if isinstance(value, Term) else None


def _root(term: Term) -> Term | Tensor:
    return next(value for value in _ancestors(term.parent) if _recorded(value))


def _term(name: str, function: Callable[..., Any], operands: tuple[Any, ...], tensor: Tensor | None) -> Term | Tensor:
    parent = _common_ancestor(operands)
    if parent is None and not tensor:
        operands = _with_multiples_traced(operands)
        parent = _common_ancestor(operands)
    if parent is None:
        if tensor := tensor or _by_itself(name, function, tuple(recorded(x) if varies(x) else x for x in operands)):
            return tensor
        raise QffError(f"{name} between two layers' values cannot be run; qff has sums, products, quotients and maxima")
    term = Term(name, function, operands, parent, _like(next(filter(varies, operands))), tensor)
    return term if tensor else replace(term, tensor=_recognised(term) or _of_two_tensors(name, operands))


def _of_two_tensors(name: str, operands: tuple[Any, ...]) -> Tensor | None:
    """An operator that is no part of an activation, as a node of its own."""
    match name, [_recorded(value) or value for value in operands]:
        case "add" | "subtract", [Tensor() as x, Tensor() as y]:
            y = y.scaled(1 if name == "add" else -1)
            return spellings.blend(x, y) or spellings.blend(y, x) or x.plus(y)
        case "multiply", [Tensor() as x, Tensor() as y]:
            return curves.product(x, y)
        case "square", [Tensor() as x]:
            return curves.product(x, x)
        case "power", [Tensor() as x, np.ndarray() as exponent] if np.all(exponent == 2):
            return curves.product(x, x)
        case "maximum" | "minimum", [Tensor() as x, Tensor() as y]:
            sign = 1 if name == "maximum" else -1
            both = rearrange(lambda parts: np.stack([np.atleast_1d(part) for part in parts], -2), [x, y])
            return x.holding(windows.largest(both.scaled(sign)).values).scaled(sign)
    return None


def _common_ancestor(operands: tuple[Any, ...]) -> Term | Tensor | None:
    first, *others = filter(varies, operands)
    lines = [set(_ancestors(other)) for other in others]
    return next((value for value in _ancestors(first) if all(value in line for line in lines)), None)


def _with_multiples_traced(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """TFLite's converter folds a factor, such as SELU's, into a second copy of the layer before. This undoes that."""
    for operand in filter(_recorded, operands):
        copy = recorded(operand)
        for earlier in (
            value for other in operands if varies(other) and other is not operand for value in _ancestors(other)
        ):
            original = _recorded(earlier)
            if original and (factor := _factor(original, copy)):
                return tuple(apply("multiply", earlier, factor) if value is operand else value for value in operands)
    return operands


def _factor(original: Tensor, copy: Tensor) -> float | None:
    if (original.shape, original.outer) != (copy.shape, copy.outer):
        return None
    (one, places), (other, copied_places) = original.origin(), copy.origin()
    if np.array_equal(original.values.cells, copy.values.cells):
        return common_factor(*(np.stack([each.values.scale, each.values.offset], 1) for each in (original, copy)))
    if not (isinstance(one, Weighted) and isinstance(other, Weighted) and np.array_equal(places, copied_places)):
        return None
    if not (np.array_equal(one.reads.cells, other.reads.cells) and one.weights.shape == other.weights.shape):
        return None
    return common_factor(*shared_coefficients(original, copy)) if one.positions == 1 else None


def _terms(last: Term, root: Term | Tensor) -> list[Term]:
    """The terms after ``root`` that ``last`` needs, operands first."""
    found: dict[Term, None] = {}

    def visit(value: Any, depth: int) -> None:
        if isinstance(value, Term) and value is not root and value not in found:
            limits.check_limit(depth + len(found), _MAX_TERMS, "operators in one activation")
            for operand in value.operands:
                visit(operand, depth + 1)
            found[value] = None

    visit(last, 0)
    return list(found)


def _recognised(term: Term) -> Tensor | None:
    """The formula as ``scale * activation(z) + offset``, where z is one of its own tensors, if it is that."""
    root = _root(term)
    parts = _terms(term, root)
    if any(part.name in ("equal", "not_equal") and part.operands[0] is not part.operands[1] for part in parts):
        return None  # It singles out a value that rounding can keep every probe from meeting.
    if any(part.name in ("sin", "cos") for part in parts):
        return None  # No activation has one, and the probes are too far apart for it.

    def values_at(points: Floats, count: int = len(parts)) -> dict[Any, Floats]:
        values: dict[Any, Floats] = {root: points}
        for part in parts[:count]:
            values[part] = np.asarray(
                part.function(*(values[x] if varies(x) else x for x in part.operands)), np.float64
            )
        return values

    def matched(points: Floats) -> Tensor | None:
        values = values_at(points[:, None])
        result = values.pop(term)
        for value, z in values.items():
            if (tensor := _recorded(value)) and (found := probing.match(tensor, *np.broadcast_arrays(z, result))):
                return found
        return None

    def gaps(count: int, points: Floats) -> Floats:
        return _gaps(parts[count], values_at(points, count))

    if not matched(probing.PROBES):
        return None
    points = probing.with_breakpoints([partial(gaps, count) for count in range(len(parts))])
    return None if points is None else matched(points)


def _gaps(part: Term, values: dict[Any, Floats]) -> Floats:
    """Columns that change sign wherever an operator may switch, bend or have a pole."""
    operands: list[Any] = [values[x] if varies(x) else x for x in part.operands]
    gaps = [value for x, value in zip(part.operands, operands, strict=True) if varies(x)]
    if part.name in _SWITCHES:
        gaps.append(operands[0] - operands[1])
    if part.name == "log1p":
        gaps.append(operands[0] + 1)
    if isinstance(part.function, Activation) and (ramp := part.function.ramp):
        gaps += [ramp.gain * operands[0] + ramp.offset - limit for limit in (ramp.low, ramp.high)]
    return np.hstack(gaps)
