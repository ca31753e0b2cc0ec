"""Windows below, at and above each unrolled loop of the graph kernels, which the random graphs are too small for."""

import functools

import numpy as np
import pytest

from qff.network.operations import Maximum, Normalise
from qff.network.view import INPUTS
from tests.device.conftest import EMULATED
from tests.device.draws import answers_of, hard_rows, simulated
from tools.graph_builder import Builder, cells
from tools.graph_workloads import quantized_graph
from tools.rigs.emulated import EmulatedCore
from tools.workloads import quantized

TAPS = (15, 16, 17, 32, 33, 65)


def long_windows(taps, channels, activation):
    b, x = Builder((taps + 4) * channels, taps), cells(INPUTS, taps + 4, channels)
    windows = b.windows(x, taps, before=1)
    ends = [
        b.dense(windows, 5, activation),
        b.sum(windows, activation),
        b.sum(windows, activation, 1 / taps),
        b.layer(windows, Maximum()),
        b.product([(windows[:, 0], windows[:, 1])], list(windows[:, 2:].swapaxes(0, 1)), activation),
        b.layer(windows.reshape(len(windows), 1, -1), Normalise(True, 1e-5))[:, -3:],
    ]
    return b.network(b.dense(np.hstack(ends).reshape(1, -1), 2))


@functools.cache
def cases():
    models = {name: quantized_graph(name) for name in ("imu_cnn", "ds_cnn", "tcn", "res_ln_policy")}
    for number, taps in enumerate(TAPS):
        network = long_windows(taps, (2, 1, 3, 4)[number % 4], ("relu", "relu6", "linear")[number % 3])
        rows = np.random.default_rng(0).uniform(-1, 1, (64, network.inputs))
        models[f"{taps} taps"] = quantized(network, rows, bits=16 if taps == 33 else 8)
    rows = {name: hard_rows(model, 0)[::2] for name, model in models.items()}
    return {name: (model, rows[name], simulated(model, rows[name])) for name, model in models.items()}


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_equals_the_simulator(core, backend):
    for name, (model, rows, expected) in cases().items():
        assert answers_of(EmulatedCore(core, backend).load(model.data), rows) == expected, name
