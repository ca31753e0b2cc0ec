"""Where time lies in a model's input."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool1d as pooled

from tests.importers.random_torch import Wired
from tests.importers.support import load
from tests.importers.test_torch import exported

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS_FIRST, CHANNELS_FIRST = np.arange(24).reshape(8, 3), np.arange(24).reshape(3, 8).T
CONVOLUTION = nn.Conv1d(3, 2, 3, padding=1, padding_mode="reflect")


def written_out(x, cell):
    state = None
    for step in x.unbind(2):
        state = cell(step, state)
    return state


CASES = {
    "convolution": ((3, 8), lambda x, f: f(x), CONVOLUTION, CHANNELS_FIRST),
    "transposed": ((8, 3), lambda x, f: f(x.transpose(1, 2)), CONVOLUTION, STEPS_FIRST),
    "centred": ((3, 8), lambda x, f: f((x - x.mean(2, keepdim=True)).tanh()), CONVOLUTION, CHANNELS_FIRST),
    "pooled": ((3, 8), lambda x, f: f(pooled(x, 2)), CONVOLUTION, CHANNELS_FIRST),
    "reshaped": ((24,), lambda x, f: f(x.reshape(-1, 3, 8)), CONVOLUTION, CHANNELS_FIRST),
    "image": ((1, 8, 3), lambda x, f: f(x), nn.Conv2d(1, 2, 2), STEPS_FIRST),
    "normalised": ((3, 8), lambda x, f: f(nn.functional.layer_norm(x, [8])), CONVOLUTION, CHANNELS_FIRST),
    "standardised": ((3, 8), lambda x, f: f(x / (x.std(2, keepdim=True) + 0.1)), CONVOLUTION, CHANNELS_FIRST),
    "written_out": ((3, 8), written_out, nn.GRUCell(3, 2), CHANNELS_FIRST),
    "flat_and_written_out": ((24,), lambda x, f: written_out(x.reshape(-1, 3, 8), f), nn.GRUCell(3, 2), CHANNELS_FIRST),
    "shared_by_steps": (
        (8, 3),
        lambda x, f: f(x[:, :, 0]) + f(x[:, :, 1]) + f(x[:, :, 2]),
        nn.Linear(8, 2),
        STEPS_FIRST,
    ),
    "beside_its_mean": (
        (3, 8),
        lambda x, f: f(torch.cat([x[:, :2], x.mean((1, 2), keepdim=True).expand(-1, 1, 8)], 1)),
        CONVOLUTION,
        CHANNELS_FIRST,
    ),
    "reshaped_and_cropped": ((24,), lambda x, f: f(x.reshape(-1, 3, 8)[:, :, 2:]), CONVOLUTION, CHANNELS_FIRST),
    "reshaped_and_pooled": ((24,), lambda x, f: f(pooled(x.reshape(-1, 3, 8), 2)), CONVOLUTION, CHANNELS_FIRST),
    "stacked": ((24,), lambda x, f: f(torch.stack(x.split(8, 1), 1)), CONVOLUTION, CHANNELS_FIRST),
    "one_channel": ((24,), lambda x, f: f(pooled(x[:, None], 2)), nn.Conv1d(1, 2, 3), np.arange(24)[:, None]),
    "row_by_row": ((1, 3, 8), lambda x, f: f(x), nn.Conv2d(1, 2, (1, 3)), CHANNELS_FIRST),
    "across_sensors": ((1, 3, 8), lambda x, f: f(x), nn.Conv2d(1, 2, (3, 1)), CHANNELS_FIRST),
    "across_sensors_last": ((1, 8, 3), lambda x, f: f(x), nn.Conv2d(1, 2, (1, 3)), STEPS_FIRST),
    "recurrence": ((3, 8), lambda x, f: f(x.permute(2, 0, 1))[0][-1], nn.GRU(3, 2), CHANNELS_FIRST),
    "dense": ((8, 3), lambda x, f: f(x.flatten(1)), nn.Linear(24, 2), STEPS_FIRST),
    "flat": ((24,), lambda x, f: f(x), nn.Linear(24, 2), np.arange(24)[:, None]),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_time_is_the_axis_of_the_first_convolution_or_recurrence(name, batch, tmp_path):
    shape, forward, layer, expected = CASES[name]
    network = load(exported(Wired(forward, layer), tmp_path, (batch, *shape), False))
    np.testing.assert_array_equal(network.window, expected)


def test_several_inputs_have_no_window():
    class Two(nn.Linear):
        def forward(self, a, b):
            return super().forward(a + b)

    assert load(Two(3, 2), input_shape=[(1, 3), (1, 3)]).window is None
