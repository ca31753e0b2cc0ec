"""Builds float graphs with random weights, for tests and for timing."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qff.arrays import Ints
from qff.network import Layer, Network, OutputMap, View
from qff.network.activations import Activation
from qff.network.operations import Dense, Operation, Product, Sum
from qff.network.view import CONSTANTS

SPAN = 1 << 24  # A cell is one number, so that NumPy can move cells about: source * SPAN + element.


def cells(source: int, *shape: int) -> Ints:
    return source * SPAN + np.arange(np.prod(shape)).reshape(shape)


def view(windows: Ints) -> View:
    return View(*np.divmod(np.array(windows), SPAN))


class Builder:
    """A tensor is an array of cells, (positions, channels). Methods take windows, (positions, taps, channels)."""

    def __init__(self, inputs: int, seed: int = 0) -> None:
        self.inputs, self.random = inputs, np.random.default_rng(seed)
        self.layers: list[Layer] = []
        self.constants: list[float] = []
        self.loops: list[range] = []

    def layer(self, windows: Ints, operation: Operation, activation: str = "linear") -> Ints:
        self.layers.append(Layer(view(windows), operation, Activation(activation)))
        return cells(len(self.layers) - 1, len(windows), self.layers[-1].neurons)

    def constant(self, values: Any) -> Ints:
        self.constants += list(values)
        return cells(CONSTANTS, len(self.constants))[-len(values) :]

    def dense(self, windows: Ints, neurons: int, activation: str = "linear") -> Ints:
        windows = windows if windows.ndim == 3 else windows[:, None]
        weights = self.random.normal(0, 1.2 / windows[0].size ** 0.5, (neurons, windows[0].size))
        return self.layer(windows, Dense(weights, self.random.normal(0, 0.2, neurons)), activation)

    def sum(self, windows: Ints, activation: str = "linear", weight: float | None = None) -> Ints:
        weights = (
            self.random.normal(0, 0.5, windows.shape[1:]) if weight is None else np.full(windows.shape[1:], weight)
        )
        return self.layer(windows, Sum(weights, np.zeros(windows.shape[2])), activation)

    def product(
        self,
        pairs: Iterable[tuple[Ints, Ints]],
        addends: Sequence[Ints] = (),
        activation: str = "linear",
        complement: bool = False,
    ) -> Ints:
        """With ``complement``, the last left factor is taken from 1."""
        left, right = zip(*pairs, strict=True)
        channels = left[0].shape[1]
        gains, offsets = np.ones((len(left), channels)), np.zeros((2 * len(left), channels))
        if complement:
            gains[-1], offsets[len(left) - 1] = -1, -1
        rest = Sum(np.ones((len(addends), channels)), np.zeros(channels))
        return self.layer(np.stack([*left, *right, *addends], axis=1), Product(gains, offsets, rest), activation)

    def windows(
        self,
        tensor: Ints,
        taps: int,
        stride: int = 1,
        dilation: int = 1,
        before: int = 0,
        after: int = 0,
        padding: float = 0.0,
    ) -> Ints:
        pad = self.constant(np.zeros(tensor.shape[1]) + padding)
        tensor = np.vstack([*[pad] * before, tensor, *[pad] * after])
        return sliding_window_view(tensor, (taps - 1) * dilation + 1, axis=0)[::stride, :, ::dilation].swapaxes(1, 2)

    def image_windows(self, tensor: Ints, height: int, kernel: tuple[int, int], stride: int = 1) -> Ints:
        """Of an image whose positions are row by row, with the padding that Keras calls "same"."""
        image = tensor.reshape(height, -1, tensor.shape[1])
        more = [
            max((size - 1) // stride * stride + taps - size, 0) for size, taps in zip(image.shape, kernel, strict=False)
        ]
        edges = [*((each // 2, each - each // 2) for each in more), (0, 0)]
        inside = np.pad(np.ones(image.shape, bool), edges)
        image = np.where(inside, np.pad(image, edges), self.constant(np.zeros(tensor.shape[1])))
        windows = sliding_window_view(image, kernel, axis=(0, 1))[::stride, ::stride]
        return windows.reshape(-1, tensor.shape[1], kernel[0] * kernel[1]).swapaxes(1, 2)

    def earlier(self, layers_on: int, steps: int, neurons: int) -> Ints:
        """The position before of the layer that will be added ``layers_on`` from now."""
        return np.vstack([self.constant(np.zeros(neurons)), cells(len(self.layers) + layers_on, steps - 1, neurons)])

    def lstm(self, x: Ints, h: Ints, c: Ints) -> tuple[Ints, Ints]:
        both = np.hstack([x, h])
        i, f, o = np.split(self.dense(both, 3 * h.shape[1], "sigmoid"), 3, axis=1)
        c = self.product([(f, c), (i, self.dense(both, h.shape[1], "tanh"))])
        return self.product([(o, self.sum(c[:, None], "tanh", 1.0))]), c

    def gru(self, x: Ints, h: Ints) -> Ints:
        r, z = np.split(self.dense(np.hstack([x, h]), 2 * h.shape[1], "sigmoid"), 2, axis=1)
        n = self.product([(r, self.dense(h, h.shape[1]))], [self.dense(x, h.shape[1])], "tanh")
        return self.product([(z, h), (z, n)], complement=True)

    def loop(self, start: int) -> None:
        self.loops.append(range(start, len(self.layers)))

    def network(self, *outputs: Ints, next_state: Ints | None = None, **fields: Any) -> Network:
        return Network(
            self.inputs,
            tuple(self.layers),
            tuple(int(output.flat[0] // SPAN) for output in outputs),
            OutputMap.identity(sum(output.size for output in outputs)),
            np.array(self.constants),
            tuple(self.loops),
            None if next_state is None else view(next_state[:, None]),
            **fields,
        )
