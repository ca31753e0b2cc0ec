"""Elementwise operators. Exporters spell some activations as several of them, and this module puts those together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qff import limits
from qff.activations import Activation
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.refusals import SKIP_CONNECTION, unsupported
from qff.importers.signal import Signal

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
    )
} | {"erf": _erf, "erfc": lambda z: 1 - _erf(z), "rsqrt": lambda z: z**-0.5}

_POSITIVE = np.concatenate([np.geomspace(1e-4, 1e4, 161), np.geomspace(1e4, 1e38, 35), np.linspace(0.03, 8, 200)])
_PROBES = np.concatenate([-_POSITIVE, [0.0], _POSITIVE])[:, None]
_TOLERANCE = 3e-5  # Wide enough for constants in float16, and 15 times below the gap between the two GELUs.
_MAX_TERMS = 64
_CURVES = ("tanh", "sigmoid", "silu", "softplus", "gelu", "gelu_tanh")


@dataclass(frozen=True, eq=False)
class Term:
    """The result of an elementwise operator. ``signal`` is None while it is only part of an activation."""

    name: str
    function: Callable[..., Any]
    operands: tuple["Term | Signal | Floats", ...]
    parent: "Term | Signal | None"  # The nearest tensor that this one is an elementwise function of.
    like: Signal  # Has this tensor's shape.
    signal: Signal | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.like.shape


@dataclass(frozen=True)
class LogSoftmax:
    """It cannot be an output, but a softmax or a choice of class after it needs only its logits."""

    logits: Signal
    is_normaliser: bool = False  # Only the log of the sum of exponentials, still to be subtracted from the logits.


def varies(value: Any) -> bool:
    """Whether a tensor depends on the model's input."""
    return isinstance(value, Term | Signal | LogSoftmax)


def folded(value: Any) -> Signal:
    if signal := _signal(value):
        return signal
    if isinstance(value, LogSoftmax):
        raise unsupported("LogSoftmax")
    if isinstance(value, Term):
        names = ", ".join(dict.fromkeys(term.name for term in _terms(value, _root(value))))
        raise QffError(f"the activation made of {names} cannot be run; it is none of those that qff has")
    raise QffError("a layer's input does not depend on the model's input")


def activate(value: Any, activation: Activation) -> Any:
    if not varies(value):
        return activation(np.asarray(value, np.float64))
    signal = _signal(value)
    return _term(activation.name, activation, (value,), signal.activate(activation) if signal else None)


def selu(value: Any, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Any:
    return apply("multiply", activate(value, Activation("elu", (alpha,))), scale)


def apply(name: str, *operands: Any) -> Any:
    """One of ``FUNCTIONS``, with NumPy's broadcasting, on any mix of constants and tensors."""
    shape = np.broadcast_shapes(*(value.shape if varies(value) else np.shape(value) for value in operands))
    limits.check_limit(int(np.prod(shape, dtype=object)), limits.MAX_WEIGHTS, "values in one tensor")
    if not any(map(varies, operands)):
        return np.asarray(FUNCTIONS[name](*operands))
    if name == "subtract" and operands[0] is operands[1]:
        return np.zeros(shape)
    if name == "where" and not varies(operands[0]) and np.ptp(np.asarray(operands[0], int)) == 0:
        return _broadcast(operands[1 if np.all(operands[0]) else 2], shape)
    operands = tuple(_broadcast(value, shape) for value in operands)
    like = _like(next(filter(varies, operands)))
    operands = tuple(value if varies(value) else _collapsed(like.row(value)) for value in operands)
    return _term(name, FUNCTIONS[name], operands, _affine_or_clip(name, operands))


def _signal(value: Any) -> Signal | None:
    return value.signal if isinstance(value, Term) else value if isinstance(value, Signal) else None


def _like(value: Term | Signal) -> Signal:
    return value.like if isinstance(value, Term) else value


def _broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    if not varies(value):
        return np.broadcast_to(value, shape)
    return value if value.shape == shape else folded(value).moved(lambda cells: np.broadcast_to(cells, shape))


def _collapsed(row: Floats) -> Floats:
    """One value where all are equal, so that a formula is probed once and not for each neuron."""
    return row[:1] if np.all(row == row[0]) else row


def _affine_or_clip(name: str, operands: tuple[Any, ...]) -> Signal | None:
    match name, [_signal(value) or value for value in operands]:
        case "positive" | "negative", [Signal() as x]:
            return x.scaled(1 if name == "positive" else -1)
        case "add" | "subtract", [Signal() as x, Signal() as y] if x.stage is y.stage:
            return x.plus(y.scaled(1 if name == "add" else -1))
        case "subtract", [Signal() as x, np.ndarray() as c]:
            return x.scaled(1, -c)
        case "subtract", [np.ndarray() as c, Signal() as x]:
            return x.scaled(-1, c)
        case "divide", [Signal() as x, np.ndarray() as c]:
            return x.scaled(1 / c)
        case _, [Signal() as x, np.ndarray() as c] | [np.ndarray() as c, Signal() as x]:
            if name in ("add", "multiply"):
                return x.scaled(1, c) if name == "add" else x.scaled(c)
            if name in ("maximum", "minimum"):
                return x.clip(c, np.inf) if name == "maximum" else x.clip(-np.inf, c)
    return None


def _ancestors(value: Term | Signal | None) -> Iterator[Term | Signal]:
    while value:
        yield value
        value = value.parent if isinstance(value, Term) else None


def _root(term: Term) -> Term | Signal:
    return next(value for value in _ancestors(term.parent) if _signal(value))


def _term(name: str, function: Callable[..., Any], operands: tuple[Any, ...], signal: Signal | None) -> Term | Signal:
    first, *others = filter(varies, operands)
    lines = [set(_ancestors(other)) for other in others]
    parent = next((value for value in _ancestors(first) if all(value in line for line in lines)), None)
    if parent is None:
        if signal:
            return signal
        if name in ("add", "subtract"):
            raise QffError(SKIP_CONNECTION)
        raise QffError(f"{name} between two layers' values, as in a gate or layer normalisation, cannot be run")
    term = Term(name, function, operands, parent, _like(first), signal)
    return term if signal else Term(name, function, operands, parent, term.like, _recognised(term))


def _terms(last: Term, root: Term | Signal) -> list[Term]:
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


def _recognised(term: Term) -> Signal | None:
    """The formula as ``scale * activation(z) + offset``, where z is one of its own tensors, if it is that."""
    root = _root(term)
    values: dict[Any, Floats] = {root: _PROBES}
    for part in _terms(term, root):
        values[part] = np.asarray(part.function(*(values[x] if varies(x) else x for x in part.operands)), np.float64)
    result = values.pop(term)
    for tensor, z in values.items():
        if (signal := _signal(tensor)) and (match := _match(signal, *np.broadcast_arrays(z, result))):
            return match
    return None


def _match(signal: Signal, z: Floats, result: Floats) -> Signal | None:
    # A spelling such as log(1 + exp(z)) overflows far out, where the activation that it stands for does not.
    usable = np.isfinite(result).all(axis=1) | (np.abs(z).min(axis=1) < 700)
    z, result = z[usable], result[usable]
    if not (np.isfinite(z).all() and np.isfinite(result).all()):
        return None
    positive, negative = np.maximum(z, 0), np.minimum(z, 0)
    if fit := _fit(result, positive, negative):
        offset, scale, slope = fit
        return signal.prelu(np.broadcast_to(_rounded(slope / scale), signal.width)).scaled(scale, offset)
    if (fit := _fit(result, positive, np.expm1(negative))) and np.ptp(alpha := _rounded(fit[2] / fit[1])) == 0:
        return signal.activate(Activation("elu", (alpha[0],))).scaled(fit[1], fit[0])
    for curve in map(Activation, _CURVES):
        if fit := _fit(result, curve(z)):
            return signal.activate(curve).scaled(fit[1], fit[0])
    return None


def _rounded(values: Floats) -> Floats:
    return np.round(values, 10)


def _fit(result: Floats, *curves: Floats) -> list[Floats] | None:
    """For each column, the offset and the gain of each curve that give ``result`` at every probe, if any do."""
    basis = np.stack([np.ones_like(result), *curves], axis=-1)
    weight = 1 / np.abs(basis).sum(axis=-1)
    basis, target = (basis * weight[..., None]).transpose(1, 0, 2), (result * weight).T[..., None]
    gains = np.linalg.pinv(basis) @ target
    size = np.abs(gains[:, 1:2])
    if np.all(size > 1e-9 * np.abs(gains[:, :1])) and np.all(np.abs(basis @ gains - target) < _TOLERANCE * size):
        return list(gains[..., 0].T)
    return None
