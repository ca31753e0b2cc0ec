"""Graphs of a given shape with random weights, for timing. docs/performance.md lists the standard ones."""

import functools
from collections.abc import Callable

import numpy as np

from qff.arrays import Ints
from qff.model import Model
from qff.network import Network
from qff.network.operations import Maximum, Normalise
from qff.network.view import INPUTS, STATE
from tools.graph_builder import Builder, cells
from tools.workloads import quantized


def _start(steps: int, channels: int) -> tuple[Builder, Ints]:
    return Builder(steps * channels), cells(INPUTS, steps, channels)


def _classified(b: Builder, x: Ints, classes: int) -> Network:
    return b.network(b.dense(b.sum(x[None], weight=1 / len(x)), classes, "softmax"))


def _pooled_cnn(steps: int, channels: int, widths: tuple[int, int], taps: tuple[int, int]) -> Network:
    b, x = _start(steps, channels)
    x = b.dense(b.windows(x, taps[0]), widths[0], "relu")
    x = b.layer(b.windows(x, 2, stride=2), Maximum())
    return _classified(b, b.dense(b.windows(x, taps[1]), widths[1], "relu"), 7)


def tcn() -> Network:
    """Only the positions that the last step depends on, from inputs that lie channel by channel."""
    b = Builder(3 * 32)
    x = cells(INPUTS, 3, 32).T[3:]
    for block in range(3):
        inner = b.dense(b.windows(b.dense(b.windows(x, 3), 12, "relu"), 3, stride=2), 12)
        skip = x[4::2] if block else b.dense(x[4::2], 12)
        x = b.sum(np.stack([inner, skip], axis=1), "relu", 1.0)
    return b.network(b.dense(x, 2))


def ds_cnn() -> Network:
    b, x = _start(24 * 10, 1)
    x = b.dense(b.image_windows(x, 24, (5, 3), 2), 16, "relu")
    for stride, width in ((1, 24), (2, 32)):
        x = b.dense(b.sum(b.image_windows(x, 12, (3, 3), stride), "relu"), width, "relu")
    return _classified(b, x, 10)


def kws() -> Network:
    b, x = _start(49 * 10, 1)
    x = b.dense(b.image_windows(x, 49, (10, 4), 2), 64, "relu")
    for _ in range(4):
        x = b.dense(b.sum(b.image_windows(x, 25, (3, 3)), "relu"), 64, "relu")
    return _classified(b, x, 12)


def gru_policy() -> Network:
    b, x = _start(1, 22)
    h = b.gru(b.dense(x, 16, "relu"), cells(STATE, 1, 16))
    return b.network(b.dense(h, 4), next_state=h)


def _lstm_window(steps: int, widths: tuple[int, ...]) -> Network:
    b, x = _start(steps, 3)
    for width in widths:
        start = len(b.layers)
        x, _ = b.lstm(x, b.earlier(4, steps, width), b.earlier(2, steps, width))
        b.loop(start)
    return b.network(b.dense(x[-1:], 4, "softmax"))


def lstm_step() -> Network:
    (b, x), state = _start(1, 12), cells(STATE, 1, 64)
    h, c = b.lstm(x, state[:, :32], state[:, 32:])
    return b.network(b.dense(b.dense(b.dense(h, 32, "elu"), 16, "elu"), 3), next_state=np.hstack([h, c]))


def res_ln_policy() -> Network:
    b, x = _start(1, 10)
    h, layer_norm = b.dense(x, 64), Normalise(True, 1e-5)
    for _ in range(2):
        inner = b.dense(b.dense(b.layer(h[:, None], layer_norm), 64, "relu"), 64)
        h = b.sum(np.stack([h, inner], axis=1), weight=1.0)
    return b.network(b.dense(b.layer(h[:, None], layer_norm), 3, "tanh"))


def two_heads() -> Network:
    b, x = _start(1, 12)
    both = np.hstack([b.dense(x[:, :8], 24, "relu"), b.dense(x[:, 8:], 12, "tanh")])
    h = b.dense(b.product([(both, b.dense(both, 36, "sigmoid"))]), 20, "relu")
    return b.network(b.dense(h, 2), b.dense(h, 4, "softmax"))


def one_channel() -> Network:
    b, x = _start(128, 1)
    x = b.sum(b.windows(b.dense(b.windows(x, 5), 1, "relu"), 3), "relu")
    return b.network(b.dense(b.layer(b.windows(x, 2, stride=2), Maximum()).reshape(1, -1), 2))


def small_image() -> Network:
    b, x = _start(12 * 12, 3)
    x = b.dense(b.image_windows(x, 12, (3, 3)), 8, "relu")
    x = b.layer(b.image_windows(x, 12, (2, 2), 2), Maximum())
    return _classified(b, b.dense(b.image_windows(x, 6, (3, 3)), 16, "tanh"), 4)


GRAPHS: dict[str, Callable[[], Network]] = {
    "imu_cnn": lambda: _pooled_cnn(64, 6, (16, 32), (5, 3)),
    "tcn": tcn,
    "ds_cnn": ds_cnn,
    "gru_policy": gru_policy,
    "lstm_window": lambda: _lstm_window(32, (24,)),
    "lstm_step": lstm_step,
    "res_ln_policy": res_ln_policy,
    "two_heads": two_heads,
    "kws": kws,
}
AWKWARD_GRAPHS: dict[str, Callable[[], Network]] = {
    "odd_channels": lambda: _pooled_cnn(40, 3, (7, 13), (3, 3)),
    "one_channel": one_channel,
    "long_kernel": lambda: _pooled_cnn(128, 1, (8, 8), (63, 15)),
    "stacked_cells": lambda: _lstm_window(12, (10, 6)),
    "small_image": small_image,
}


@functools.cache
def quantized_graph(name: str, bits: int = 8, counts: bool = False) -> Model:
    network = (GRAPHS | AWKWARD_GRAPHS)[name]()
    rows = np.random.default_rng(1).uniform(-1, 1, (4, 16, network.inputs))
    return quantized(network, rows if network.next_state else rows.reshape(-1, network.inputs), bits, counts)
