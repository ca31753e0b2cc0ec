"""A stream gives the bits of the program on the whole window, and computes no more than it must."""

from dataclasses import replace

import numpy as np
import pytest

import uqff
from qff import Model
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.names import default_names
from qff.network.operations import Maximum, Normalise
from qff.network.view import INPUTS
from qff.program.stages import Delay, Operation
from qff.proof.sound.stream import answers_alike
from qff.quantizer import Quantizer
from qff.quantizer.copies import with_copies
from qff.quantizer.streaming import streamed
from qff.report.whole_window import on_whole_windows
from qff.stream_rows import as_rows
from tests import graphs
from tests.device.conftest import EMULATED
from tests.device.draws import answers_of, simulated
from tools.graph_builder import Builder, cells
from tools.rigs.emulated import EmulatedCore
from uqff import CLIPPED, NOT_FINITE, OUT_OF_RANGE, WARMING_UP


def programs(network, window, steps):
    network = replace(graphs.named(network), window=window)
    quantizer = Quantizer(network, graphs.rows_for(network, steps=4), stream=True)
    whole = quantizer.build([8] * len(quantizer.network.layers))
    return whole, streamed(quantizer.network, whole, steps)


def time_first(steps, channels):
    return np.arange(steps * channels).reshape(steps, channels)


def random_network(seed):
    random = np.random.default_rng(seed)
    steps, channels = int(random.integers(9, 30)), int(random.integers(1, 4))
    window = time_first(steps, channels) if seed % 2 else time_first(channels, steps).T
    b = Builder(window.size, seed)
    x = cells(INPUTS, window.size)[window]
    for _ in range(random.integers(1, 4)):
        taps, stride, dilation = (int(n) for n in random.integers(1, [4, 3, 3]))
        before, after = (int(n) for n in random.choice([0, 0, 1, 2], 2))
        windows = b.windows(x, taps, stride, dilation, before + max((taps - 1) * dilation + 1 - len(x), 0), after)
        match random.integers(5):
            case 0:
                x = b.sum(windows, "relu")
            case 1:
                x = b.layer(b.windows(x, min(taps, len(x)), stride), Maximum())
            case 2:
                x = b.sum(np.stack([x, b.dense(b.windows(x, 3, before=2), x.shape[1], "tanh")], axis=1), weight=1.0)
            case _:
                x = b.dense(windows, int(random.integers(1, 6)), "relu")
        x = x.repeat(2, axis=0) if random.random() < 0.1 else x
    ending = [x[-1:], x[:1], x.reshape(1, -1)][seed % 3] if seed % 4 else b.sum(x[None], weight=1 / len(x))
    return b.network(b.dense(ending, 2)), window, int(random.choice([1, 1, 2, 3, 4, steps]))


def normalised_steps():
    b = Builder(8 * 3)
    x = b.layer(b.dense(cells(INPUTS, 8, 3), 5)[:, None], Normalise(True, 1e-3))
    return b.network(b.dense(x.reshape(1, -1), 2))


CASES = {
    **{f"random{seed}": lambda seed=seed: random_network(seed) for seed in range(24)},
    "cnn": lambda: (graphs.cnn(), time_first(16, 3), 2),
    "recurrent": lambda: (graphs.recurrent_window(), time_first(6, 3), 1),
    "features": lambda: (graphs.features(), time_first(6, 2), 4),
    "heads": lambda: (graphs.two_heads(), time_first(7, 1), 1),
    "normalised": lambda: (normalised_steps(), time_first(8, 3), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_stream_gives_the_bits_of_the_latest_window(name):
    network, window, steps = CASES[name]()
    whole, stream = programs(network, window, steps)
    assert answers_alike(stream, whole, window)
    inputs = steps * window.shape[1]
    model = Model(encode(Contents(stream, default_names(inputs), graphs.named(network).output_names)))
    rows = np.random.default_rng(0).normal(size=(len(window) + 70, inputs)).clip(-2, 2).astype(np.float32)
    outputs, status = model.run(rows)
    expected = whole.run(as_rows(stream.stream.windows(rows, slice(None)), window))
    assert np.array_equal(outputs, expected.outputs)
    assert np.array_equal(status & WARMING_UP > 0, steps * np.arange(1, len(rows) + 1) < len(window))
    assert not (expected.status & ~status).any()
    undone = on_whole_windows(with_copies(replace(network, window=window)), model.program)
    assert np.array_equal(undone.run(as_rows(stream.stream.windows(rows, slice(None)), window)).outputs, outputs)
    assert answers_of(uqff.load(model.data, "python"), rows[:12]) == simulated(model, rows[:12])


def test_a_convolution_computes_only_its_new_positions():
    b = Builder(32 * 2)
    x = b.dense(b.windows(cells(INPUTS, 32, 2), 5), 4, "relu")
    x = b.dense(b.windows(b.layer(b.windows(x, 2, stride=2), Maximum()), 3, before=1, after=1), 4, "relu")
    _, stream = programs(b.network(b.dense(b.sum(x[None], weight=0.1), 2)), time_first(32, 2), 2)
    # The padded ends of the second convolution are computed afresh.
    assert [stage.windows.positions for stage in stream.stages if isinstance(stage, Operation)] == [2, 1, 3, 1, 1]


@pytest.mark.parametrize(("steps", "is_output"), [(1, False), (2, False), (2, True)])
def test_an_average_over_the_window_is_a_running_sum(steps, is_output):
    b, window = Builder(14 * 2), time_first(14, 2)
    x = b.dense(b.windows(cells(INPUTS, 14, 2), 3), 5, "relu")
    x = b.sum(x[None], weight=0.1)
    whole, stream = programs(b.network(x if is_output else b.dense(x, 2)), window, steps)
    assert [stage.is_ring for stage in stream.stages if isinstance(stage, Delay)] == [False, True]
    model = Model(encode(Contents(stream, default_names(2 * steps), default_names(5 if is_output else 2))))
    rows = np.random.default_rng(0).normal(size=(40, 2 * steps)).astype(np.float32)
    assert np.array_equal(model.predict(rows), whole.run(as_rows(stream.stream.windows(rows, slice(None)), window))[0])
    for core, backend in EMULATED:
        assert answers_of(EmulatedCore(core, backend).load(model.data), rows) == simulated(model, rows)


def test_flags_last_while_their_step_is_in_the_window():
    _, stream = programs(graphs.cnn(), time_first(16, 3), 4)
    rows = np.zeros((20, 12), np.float32)
    rows[5, 0], rows[7, 3], rows[14, 1] = 1e6, np.nan, stream.inputs.high[1] * 1.001
    flagged = OUT_OF_RANGE | CLIPPED
    expected = [*[WARMING_UP] * 3, 0, 0, flagged, flagged, NOT_FINITE, flagged, flagged, 0, 0, 0, 0]
    assert stream.run(rows).status.tolist() == [*expected, *[OUT_OF_RANGE] * 4, 0, 0]


def test_the_proof_notices_a_line_that_is_read_one_frame_late():
    window = time_first(16, 3)
    whole, stream = programs(graphs.cnn(), window, 2)
    index, delay = next((i, stage) for i, stage in enumerate(stream.stages) if isinstance(stage, Delay))
    reader = stream.stages[index + 1]
    addresses = reader.windows.addresses.copy()
    addresses[0, -1] -= delay.frame
    late = replace(reader, windows=replace(reader.windows, addresses=addresses))
    other_weights = replace(reader, weights=reader.weights + 1)
    other_codes = replace(stream.inputs, offset=stream.inputs.offset + 1)
    for at, stage in ((index + 1, late), (index + 1, other_weights), (0, other_codes)):
        stages = (*stream.stages[:at], stage, *stream.stages[at + 1 :])
        assert not answers_alike(replace(stream, stages=stages), whole, window)
