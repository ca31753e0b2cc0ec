"""The float definition of each activation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError


class Ramp(NamedTuple):
    """``clip(gain * z + offset, low, high)``."""

    low: float
    high: float
    gain: float = 1.0
    offset: float = 0.0


def _sigmoid(z: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -z))


def _gelu(z: Floats) -> Floats:
    from scipy.special import ndtr  # Slow to import, and most networks do without.

    return z * ndtr(z)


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
_CURVES: dict[str, Callable[..., Floats]] = {
    "leaky_relu": lambda z, slope: np.where(z > 0, z, slope * z),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "elu": lambda z, alpha: np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0))),
    "silu": lambda z: z * _sigmoid(z),
    "gelu": _gelu,
    "gelu_tanh": lambda z: z * _sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z**3)),
    "softplus": lambda z: np.logaddexp(0, z),
    "softmax": _softmax,
}
_DEFAULT_PARAMETERS = {"leaky_relu": (0.01,), "elu": (1.0,), "hard_sigmoid": (1 / 6, 0.5), "clip": (-1.0, 1.0)}
NAMES = (*_RAMPS, *_CURVES)


@dataclass(frozen=True)
class Activation:
    """Parameters: ``leaky_relu`` (slope), ``elu`` (alpha), ``hard_sigmoid`` (gain, offset), ``clip`` (low, high)."""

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

    @property
    def ramp(self) -> Ramp | None:
        """The activation as a clipped line, if it is one."""
        return _RAMPS[self.name](*self.parameters) if self.name in _RAMPS else None

    def __call__(self, z: Floats) -> Floats:
        if ramp := self.ramp:
            return np.clip(ramp.gain * z + ramp.offset, ramp.low, ramp.high)
        return _CURVES[self.name](z, *self.parameters)


LINEAR = Activation("linear")
