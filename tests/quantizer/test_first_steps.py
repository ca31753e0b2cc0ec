"""Loops whose first step reads something other than zeros, as PyTorch exports them."""

import numpy as np
import pytest
import torch
from torch import nn

import qff
from qff.program.stages import Repeat
from qff.quantizer.copies import with_copies
from tests.importers.random_torch import Wired
from tests.importers.support import load, sample
from tests.importers.test_torch import answer, exported, randomised

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPE = (7, 3)


def stepped(step, first, part):
    def run(x, part):
        state = first(x)
        for frame in x.unbind(1):
            state = step(part, frame, state)
        return state[0] if isinstance(state, tuple) else state

    return Wired(run, part)


def cell_loop(kind):
    return stepped(lambda cell, x, state: cell(x, state), lambda _: None, kind(3, 3))


def decoded(kind):
    parts = [kind(3, 3, batch_first=True) for _ in range(2)]
    return Wired(lambda x, encode, decode: decode(x[:, 3:], encode(x[:, :3])[1])[0], *parts)


def highest_so_far(x, first, step, last):
    state = first(x[:, -1]).sigmoid()
    for frame in x[:, :5].unbind(1):
        state = torch.maximum(state, step(frame + state).tanh())
    return last(state)


MODELS = {
    "stacked RNN": lambda: Wired(lambda x, f: f(x)[0][:, -1], nn.RNN(3, 3, 2, batch_first=True)),
    "GRU cell": lambda: cell_loop(nn.GRUCell),
    "LSTM cell": lambda: cell_loop(nn.LSTMCell),
    "GRU decoder": lambda: decoded(nn.GRU),
    "LSTM decoder": lambda: decoded(nn.LSTM),
    "computed state": lambda: Wired(
        lambda x, f, first: f(x, first(x[:, 0]).tanh()[None])[0], nn.GRU(3, 3, batch_first=True), nn.Linear(3, 3)
    ),
    "beyond tanh": lambda: Wired(lambda x, f: f(x, torch.full((1, len(x), 3), 2.0))[0], nn.RNN(3, 3, batch_first=True)),
    "sigmoid": lambda: stepped(lambda f, x, h: (f(h) + x).sigmoid(), lambda x: x[:, -1], nn.Linear(3, 3)),
    "running maximum": lambda: stepped(
        lambda f, x, h: torch.maximum(h, f(x + h).tanh()), lambda x: 0 * x[:, 0], nn.Linear(3, 3)
    ),
    "maximum from a sigmoid": lambda: Wired(highest_so_far, *(nn.Linear(3, 3) for _ in range(3))),
    "maximum": lambda: stepped(lambda f, x, h: torch.maximum(f(h), x), lambda x: x[:, -1], nn.Linear(3, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_stays_a_loop_and_answers_as_pytorch_does(tmp_path, name):
    module, rows = randomised(MODELS[name]()), sample(21, 100)
    path = exported(module, tmp_path, (1, *SHAPE), name == "stacked RNN")
    expected = answer(module, rows.reshape(-1, *SHAPE)).reshape(len(rows), -1)
    copied = with_copies(load(path))
    assert np.allclose(copied.predict(rows), expected, atol=1e-4)
    assert len(with_copies(copied).layers) == len(copied.layers) > len(load(path).layers)

    model = qff.quantize(path, rows, bits=16, proof_effort=0)
    outputs, status = model.run(rows)
    assert any(isinstance(stage, Repeat) for stage in model.program.stages)
    assert not status.any()
    assert np.abs(outputs - expected).max() < 2e-3 * np.ptp(expected)
