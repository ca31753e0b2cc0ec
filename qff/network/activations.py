"""All that is known of each activation as a function of real numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval
from qff.errors import QffError

_GELU_GAIN, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715
_LEAST_POSITIVE, _LARGEST_EXPONENT = 1e-30, 200.0  # Beyond these, a function is held, so that every row has an answer.
_CANCELLING = 1 / 16  # From here on, tanh by exp is right to 1e-14 of itself.


class Ramp(NamedTuple):
    """``clip(gain * z + offset, low, high)``."""

    low: float
    high: float
    gain: float = 1.0
    offset: float = 0.0

    @property
    def corners(self) -> list[float]:
        """The values of ``z`` between which it is not flat."""
        return sorted((limit - self.offset) / self.gain for limit in self[:2]) if self.gain else [0.0, 0.0]


class Smooth(NamedTuple):
    """Any other activation of one value. Its functions take ``z``, then the parameters."""

    function: Callable[..., Floats]
    derivative: Callable[..., Floats]
    joints: tuple[float, ...]  # Between these, the derivative is monotonic.
    turn: float = 0.0  # The function is monotonic on each side of this.
    saturation: tuple[float, float] | None = None  # For an S-curve up to 1: half its curved part, and its low limit.
    domain: tuple[float, float] | None = None  # For one whose slope has no bound. It is flat outside.
    power: float | None = None  # For one that is steep at 0: its exponent, where the logarithm's is 0.
    crest: float | None = None  # For a wave between -1 and 1, with a period of 2 pi. Joints and turn do not apply.


def _sigmoid(z: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


def _tanh(z: Floats) -> Floats:
    """NumPy's own takes four times as long as its ``exp``, so it is kept for where this form would cancel."""
    with np.errstate(over="ignore"):
        values = np.asarray(2 / (1 + np.exp(-2 * z)) - 1)
    small = np.abs(values) < _CANCELLING
    values[small] = np.tanh(np.asarray(z)[small])
    return values


def _normal_below(z: Floats) -> Floats:
    from scipy.special import ndtr  # Slow to import, and most networks do without.

    return ndtr(z)


def _gelu_gate(z: Floats) -> Floats:
    return _sigmoid(_GELU_GAIN * (z + _GELU_CUBIC * z**3))


def _gated_slope(gate: Floats, z_times_rate: Floats) -> Floats:
    return gate * (1 + z_times_rate * (1 - gate))


def _mish_slope(z: Floats) -> Floats:
    gate = np.tanh(np.logaddexp(0, z))
    return gate + z * (1 - gate**2) * _sigmoid(z)


def _held(
    function: Callable[[Floats], Floats],
    derivative: Callable[[Floats], Floats],
    domain: tuple[float, float],
    power: float | None = None,
) -> Smooth:
    low, high = domain
    return Smooth(
        lambda z: function(np.clip(z, low, high)),
        lambda z: np.where((low < z) & (z < high), derivative(np.clip(z, low or _LEAST_POSITIVE, high)), 0.0),
        joints=(),
        domain=domain,
        power=power,
    )


def _power(exponent: float) -> Smooth:
    domain = (0.0 if exponent > 0 else _LEAST_POSITIVE, math.inf)
    return _held(lambda z: z**exponent, lambda z: exponent * z ** (exponent - 1), domain, exponent)


def _softmax(z: Floats) -> Floats:
    powers = np.exp(z - z.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


_RAMPS: dict[str, Callable[..., Ramp]] = {
    "linear": lambda: Ramp(-math.inf, math.inf),
    "relu": lambda: Ramp(0.0, math.inf),
    "relu6": lambda: Ramp(0.0, 6.0),
    "hard_tanh": lambda: Ramp(-1.0, 1.0),
    "hard_sigmoid": lambda gain, offset: Ramp(0.0, 1.0, gain, offset),
    "clip": Ramp,
}
_SMOOTH = {
    "leaky_relu": Smooth(
        lambda z, slope: np.where(z > 0, z, slope * z), lambda z, slope: np.where(z > 0, 1.0, slope), joints=(0.0,)
    ),
    "tanh": Smooth(_tanh, lambda z: 1 - _tanh(z) ** 2, joints=(0.0,), saturation=(6.0, -1.0)),
    "sigmoid": Smooth(_sigmoid, lambda z: (1 - _tanh(z / 2) ** 2) / 4, joints=(0.0,), saturation=(12.0, 0.0)),
    "elu": Smooth(
        lambda z, alpha: np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0))),
        lambda z, alpha: np.where(z > 0, 1.0, alpha * np.exp(np.minimum(z, 0))),
        joints=(0.0,),
    ),
    "silu": Smooth(
        lambda z: z * _sigmoid(z),
        lambda z: _gated_slope(_sigmoid(z), z),
        joints=(-2.3993572805154675, 2.3993572805154675),
        turn=-1.2784645,
    ),
    "gelu": Smooth(
        lambda z: z * _normal_below(z),
        lambda z: _normal_below(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
        joints=(-math.sqrt(2), math.sqrt(2)),
        turn=-0.7517915,
    ),
    "gelu_tanh": Smooth(
        lambda z: z * _gelu_gate(z),
        lambda z: _gated_slope(_gelu_gate(z), _GELU_GAIN * (z + 3 * _GELU_CUBIC * z**3)),
        joints=(-1.4185040087908283, 1.4185040087908283),
        turn=-0.7524614,
    ),
    "softplus": Smooth(lambda z: np.logaddexp(0, z), _sigmoid, joints=()),
    "mish": Smooth(
        lambda z: z * np.tanh(np.logaddexp(0, z)),
        _mish_slope,
        joints=(-2.256376396360793, 1.4905711794854284),
        turn=-1.1924312,
    ),
    "hard_swish": Smooth(
        lambda z: z * np.clip(z / 6 + 0.5, 0, 1),
        lambda z: np.where(np.abs(z) < 3, z / 3 + 0.5, 1.0 * (z > 0)),
        joints=(-3.0, 3.0),
        turn=-1.5,
    ),
    "softsign": Smooth(lambda z: z / (1 + np.abs(z)), lambda z: (1 + np.abs(z)) ** -2.0, joints=(0.0,)),
    "abs": Smooth(np.abs, np.sign, joints=(0.0,)),
    "sin": Smooth(np.sin, np.cos, joints=(), crest=math.pi / 2),
    "cos": Smooth(np.cos, lambda z: -np.sin(z), joints=(), crest=0.0),
    "exp": _held(np.exp, np.exp, (-math.inf, _LARGEST_EXPONENT)),
    "log": _held(np.log, np.reciprocal, (_LEAST_POSITIVE, math.inf), power=0.0),
    "sqrt": _power(0.5),
    "rsqrt": _power(-0.5),
    "reciprocal": _power(-1.0),
}
_DEFAULT_PARAMETERS = {"leaky_relu": (0.01,), "elu": (1.0,), "hard_sigmoid": (1 / 6, 0.5), "clip": (-1.0, 1.0)}
NAMES = (*_RAMPS, *_SMOOTH, "softmax")


@dataclass(frozen=True)
class Activation:
    """Parameters: ``leaky_relu`` (slope), ``elu`` (alpha), ``hard_sigmoid`` (gain, offset), ``clip`` (low, high).

    Softmax is neither a ramp nor smooth. It acts along the last axis.
    """

    name: str
    parameters: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise QffError(f"unknown activation {self.name!r}; qff has {', '.join(NAMES)}")
        defaults = _DEFAULT_PARAMETERS.get(self.name, ())
        parameters = tuple(map(float, self.parameters)) or defaults
        if len(parameters) != len(defaults):
            raise QffError(f"{self.name} takes {len(defaults)} parameters, not {len(parameters)}")
        if self.name == "clip":
            if not parameters[0] < parameters[1]:
                raise QffError(f"clip needs its low limit below its high one, not {parameters}")
        elif not all(map(math.isfinite, parameters)):
            raise QffError(f"the parameters of {self.name} must be finite, not {parameters}")
        object.__setattr__(self, "parameters", parameters)

    @cached_property
    def ramp(self) -> Ramp | None:
        """The activation as a clipped line, if it is one."""
        return _RAMPS[self.name](*self.parameters) if self.name in _RAMPS else None

    @property
    def smooth(self) -> Smooth | None:
        return _SMOOTH.get(self.name)

    @property
    def is_steep(self) -> bool:
        """At 0, below which it has no value: a logarithm, a root or a reciprocal."""
        return bool(self.smooth and self.smooth.power is not None)

    def __call__(self, z: Floats) -> Floats:
        if ramp := self.ramp:
            line = z if (ramp.gain, ramp.offset) == (1, 0) else ramp.gain * z + ramp.offset
            return line if self.name == "linear" else np.clip(line, ramp.low, ramp.high)
        return self.smooth.function(z, *self.parameters) if self.smooth else _softmax(z)

    def derivative(self, z: Floats) -> Floats:
        if ramp := self.ramp:
            first, last = ramp.corners
            return np.where((first < z) & (z < last), ramp.gain, 0.0)
        return _SMOOTH[self.name].derivative(z, *self.parameters)

    def backward(self, z: Floats, gradient: Floats) -> Floats:
        """From a gradient by the activation's result to the gradient by ``z``."""
        if self.name == "linear":
            return gradient
        if self.name != "softmax":
            return gradient * self.derivative(z)
        shares = _softmax(z)
        return shares * (gradient - (shares * gradient).sum(axis=-1, keepdims=True))

    def interval(self, z: Interval) -> Interval:
        """The least and the greatest result over each interval."""
        if self.name == "softmax":
            return Interval(np.zeros_like(z.low), np.ones_like(z.low))
        if self.smooth and self.smooth.crest is not None:
            return wave_interval(z, self.smooth.crest)
        return Interval.spanning(self(np.array([*z, np.clip(self.smooth.turn if self.smooth else 0.0, *z)])))


def wave_interval(z: Interval, crest: float) -> Interval:
    """Of ``cos(z - crest)``."""
    low, high = Interval.spanning(np.cos(np.array(z) - crest))
    first, last = (np.array(z) - crest) / (2 * math.pi)
    has_crest, has_trough = (np.floor(last + shift) >= np.ceil(first + shift) for shift in (0, 0.5))
    return Interval(np.where(has_trough, -1.0, low), np.where(has_crest, 1.0, high))


LINEAR = Activation("linear")
