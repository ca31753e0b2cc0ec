"""Small float graphs of every kind, built by hand."""

from dataclasses import replace

import numpy as np

from qff.network import Decision
from qff.network.operations import Maximum, Normalise
from qff.network.view import INPUTS, STATE
from tools.graph_builder import Builder, cells


def cnn(seed=0):
    b = Builder(16 * 3, seed)
    x = b.dense(b.windows(cells(INPUTS, 16, 3), 3, before=1, after=1, padding=0.25), 6, "relu")
    x = b.layer(b.windows(x, 2, stride=2), Maximum())
    x = b.sum(b.windows(x, 3, before=1, after=1), "relu6")
    x = b.dense(b.windows(x, 2, dilation=2), 5, "tanh")
    return b.network(b.dense(b.sum(x[None], weight=1 / len(x)), 3, "softmax"), decision=Decision(tuple("abc")))


def channels_first(seed=0):
    b = Builder(2 * 9, seed)
    x = b.dense(b.windows(cells(INPUTS, 2, 9).T[2:], 2, before=1), 4, "elu")
    skipped = b.sum(np.stack([x, b.dense(b.windows(x, 3, before=2), 4)], axis=1), "relu", 1.0)
    return b.network(b.dense(skipped.reshape(1, -1), 2))


def normalised(seed=0):
    b = Builder(5, seed)
    h = b.dense(cells(INPUTS, 1, 5), 12)
    inner = b.dense(b.dense(b.layer(h[:, None], Normalise(True, 1e-5)), 9, "gelu"), 12)
    h = b.sum(np.stack([h, inner], axis=1), weight=1.0)
    return b.network(b.dense(b.layer(h[:, None], Normalise(False, 1e-3)), 2, "tanh"))


def two_heads(seed=0):
    b, x = Builder(7, seed), cells(INPUTS, 1, 7)
    both = np.hstack([b.dense(x[:, :4], 6, "relu"), b.dense(x[:, 4:], 3, "tanh")])
    gated = b.product([(both, b.dense(both, 9, "sigmoid"))])
    classes, values = b.dense(gated, 3, "softmax"), b.dense(np.hstack([gated, x[:, :1]]), 2)
    return b.network(values, classes, decision=Decision(tuple("abc"), first=2))


def features(seed=0):
    """Each of these needs a copy or a shared scale that no layer has by itself."""
    b, x = Builder(12, seed), cells(INPUTS, 6, 2)
    squares, peaks = b.product([(row[None], row[None]) for row in x]), b.layer(x[None], Maximum())
    spread = b.dense(np.hstack([squares, peaks, b.constant([2.0])[None]]), 8, "relu").reshape(4, 2)
    mixed = np.vstack([spread, b.dense(peaks, 2, "tanh")])
    return b.network(b.dense(b.dense(b.windows(mixed, 2, after=1, padding=-1.0), 3).reshape(1, -1), 1))


def scores(seed=0):
    """The power in two bands, an RMS, an angle's sine, and curves of those."""
    b, x = Builder(8, seed), cells(INPUTS, 1, 8)
    bins = b.dense(x, 8).reshape(4, 1, 2)
    logs, roots = (b.product([(each, each) for each in bins], activation=name) for name in ("log", "sqrt"))
    both = np.hstack([logs, roots, b.sum(x[:, None, :1], "sin", 1.0), b.sum(roots[:, None], "exp", -1.0)])
    return b.network(b.dense(b.dense(both, 6, "softsign"), 2))


def recurrent_window(seed=0):
    b, x = Builder(6 * 3, seed), cells(INPUTS, 6, 3)
    h, _ = b.lstm(x, b.earlier(4, 6, 5), b.earlier(2, 6, 5))
    b.loop(0)
    h = b.gru(h[::-1], b.earlier(4, 6, 4))
    b.loop(5)
    return b.network(b.dense(h[-1:], 2))


def lstm_step(seed=0):
    b, state = Builder(3, seed), cells(STATE, 1, 16)
    h, c = b.lstm(cells(INPUTS, 1, 3), state[:, :8], state[:, 8:])
    return b.network(b.dense(h, 2), next_state=np.hstack([h, c]))


def gru_step(seed=0):
    b = Builder(4, seed)
    h = b.gru(b.dense(cells(INPUTS, 1, 4), 6, "relu"), cells(STATE, 1, 5))
    return b.network(b.dense(h, 2), next_state=h)


def history(seed=0):
    """Two earlier frames, and the last action."""
    b, x, state = Builder(3, seed), cells(INPUTS, 1, 3), cells(STATE, 1, 8)
    action = b.dense(b.dense(np.hstack([x, state]), 8, "tanh"), 2, "tanh")
    return b.network(b.sum(action[:, None], weight=1.0), next_state=np.hstack([x, state[:, :3], action]))


STATELESS = (cnn, channels_first, normalised, two_heads, features, scores, recurrent_window)
STATEFUL = (lstm_step, gru_step, history)
GRAPHS = (*STATELESS, *STATEFUL)


def rows_for(network, seed=1, sequences=8, steps=50):
    rows = np.random.default_rng(seed).normal(size=(sequences, steps, network.inputs)).clip(-2.5, 2.5)
    return rows if network.next_state else rows.reshape(-1, network.inputs)


def named(network):
    names = [tuple(f"{letter}{i}" for i in range(n)) for letter, n in (("x", network.inputs), ("y", network.outputs))]
    return replace(network, input_names=names[0], output_names=names[1])
