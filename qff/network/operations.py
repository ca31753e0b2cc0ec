"""The few operations that every layer is made of, each with its forward pass, backward pass and interval."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats, Interval


class Operation(ABC):
    """From windows, (rows, positions, taps, channels), to values, (rows, positions, neurons)."""

    @abstractmethod
    def forward(self, windows: Floats) -> Floats: ...

    @abstractmethod
    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        """From a gradient by the values to that by the windows. It may have more axes in front."""

    @abstractmethod
    def interval(self, windows: Interval) -> Interval: ...

    def neurons(self, channels: int) -> int:
        return channels


@dataclass(frozen=True, eq=False)
class Dense(Operation):
    """Every neuron reads the whole window. Over several positions, this is a convolution."""

    weights: Floats  # One row for each neuron, with the window's taps in turn.
    bias: Floats

    def forward(self, windows: Floats) -> Floats:
        return _times(windows, self.weights) + self.bias

    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        flat = gradient.reshape(*gradient.shape[:-3], -1, len(self.bias))
        return (flat @ self.weights).reshape(*gradient.shape[:-1], *windows.shape[-2:])

    def interval(self, windows: Interval) -> Interval:
        centre = _times(windows.low + windows.high, self.weights) / 2 + self.bias
        radius = _times(windows.high - windows.low, np.abs(self.weights)) / 2
        return Interval(centre - radius, centre + radius)

    def neurons(self, channels: int) -> int:
        return len(self.bias)


def _times(windows: Floats, weights: Floats) -> Floats:
    return (windows.reshape(-1, weights.shape[1]) @ weights.T).reshape(*windows.shape[:2], len(weights))


@dataclass(frozen=True, eq=False)
class Sum(Operation):
    """Each channel weighs its own taps: a skip connection, average pooling, a depthwise convolution, a copy."""

    weights: Floats  # (taps, channels)
    bias: Floats

    def forward(self, windows: Floats) -> Floats:
        return np.einsum("rptc,tc->rpc", windows, self.weights) + self.bias

    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        return gradient[..., None, :] * self.weights

    def interval(self, windows: Interval) -> Interval:
        ends = np.array(windows) * self.weights
        return Interval(ends.min(axis=0).sum(axis=-2) + self.bias, ends.max(axis=0).sum(axis=-2) + self.bias)


@dataclass(frozen=True, eq=False)
class Product(Operation):
    """For each channel, ``sum(gain * (left + left_offset) * (right + right_offset)) + rest``: a gate, or a square.

    The taps are each product's left factor, then each one's right factor, then those of ``rest``, if it has any.
    """

    gains: Floats  # (products, channels)
    offsets: Floats  # (2 * products, channels)
    rest: Sum
    squares: bool = False  # Each right factor is its left one.

    def forward(self, windows: Floats) -> Floats:
        left, right, others = self.split(windows)
        return np.einsum("rptc,rptc,tc->rpc", left, right, self.gains) + self.rest.forward(others)

    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        left, right, others = self.split(windows)
        scaled = gradient[..., None, :] * self.gains
        return np.concatenate([scaled * right, scaled * left, self.rest.backward(others, gradient)], axis=-2)

    def interval(self, windows: Interval) -> Interval:
        left, right, others = self.split(np.array(windows))
        corners = self.gains * left[:, None] * right[None]
        if self.squares:
            corners = self.gains * np.array([*left, np.clip(0, *left)])[None] ** 2
        rest = self.rest.interval(Interval(*others))
        return Interval(
            corners.min(axis=(0, 1)).sum(axis=-2) + rest.low, corners.max(axis=(0, 1)).sum(axis=-2) + rest.high
        )

    def split(self, windows: Floats) -> tuple[Floats, Floats, Floats]:
        """The left and the right factors, with their offsets, and the other taps."""
        count = len(self.gains)
        factors = windows[..., : 2 * count, :] + self.offsets
        return factors[..., :count, :], factors[..., count:, :], windows[..., 2 * count :, :]


@dataclass(frozen=True)
class Maximum(Operation):
    """Each channel's largest tap."""

    def forward(self, windows: Floats) -> Floats:
        return windows.max(axis=-2)

    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        return gradient[..., None, :] * (np.arange(windows.shape[-2])[:, None] == windows.argmax(-2, keepdims=True))

    def interval(self, windows: Interval) -> Interval:
        return Interval(*map(self.forward, windows))


@dataclass(frozen=True)
class Normalise(Operation):
    """LayerNorm or RMSNorm over the channels of a window of one tap. Their gain and bias belong to what reads this."""

    centred: bool
    epsilon: float

    def forward(self, windows: Floats) -> Floats:
        deviations, size = self._measured(windows)
        return deviations / size

    def backward(self, windows: Floats, gradient: Floats) -> Floats:
        deviations, size = self._measured(windows)
        values = deviations / size
        gradient = (gradient - values * (gradient * values).mean(axis=-1, keepdims=True)) / size
        return (gradient - self.centred * gradient.mean(axis=-1, keepdims=True))[..., None, :]

    def interval(self, windows: Interval) -> Interval:
        reach = np.full_like(windows.low[..., 0, :], np.sqrt(windows.low.shape[-1] - self.centred))
        return Interval(-reach, reach)

    def _measured(self, windows: Floats) -> tuple[Floats, Floats]:
        deviations = windows[..., 0, :] - self.centred * windows[..., 0, :].mean(axis=-1, keepdims=True)
        return deviations, np.sqrt(np.mean(deviations**2, axis=-1, keepdims=True) + self.epsilon)
