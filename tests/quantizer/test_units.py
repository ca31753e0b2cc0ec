"""Counts at either end, and the model's own scaling and clipping of its outputs."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.program.units import Counts
from qff.quantizer import Quantizer
from tests.quantizer.networks import errors, fit, layer, network, random_network, uniform

LAST = ["linear", "relu", "hard_tanh", "tanh", "sigmoid", "elu", "softmax"]
RANGES = [(-2, 2)] * 3


def counts(gain, offset=0.0, size=1):
    return Counts(np.full(size, float(gain)), np.full(size, float(offset)))


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.25, 1), (-1e-3, 0.4), (2e-7, -1), (1e-4, -9e4)])
@pytest.mark.parametrize("bits", [8, 16])
def test_input_counts(gain, offset, bits):
    net, unit = random_network((3, 12, 2), "tanh"), counts(gain, offset, 3)
    tuned = fit(Quantizer(net, ranges=RANGES, input_counts=unit), bits)
    given = np.rint(unit.unrounded(uniform(RANGES, 4000)))
    outputs, status = tuned.program.run(given)
    error = outputs - net.predict(unit.physical(given))
    assert not status.any()
    assert max(np.abs(error).max(), tuned.measured_error.max()) < {8: 0.02, 16: 4e-4}[bits]
    assert np.abs(error.mean(axis=0)).max() < {8: 2e-4, 16: 1e-5}[bits]


def test_a_range_in_counts_with_a_negative_gain():
    inputs = Quantizer(network(layer([[1]])), ranges=[(0, 0.3)], input_counts=counts(-0.1, 1)).build([8]).inputs
    assert (inputs.low, inputs.high) == (7, 10)


@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize(("gain", "offset"), [(0.5, 0), (0.002, -3), (-0.002, 3)])
def test_output_counts_are_the_nearest(last, gain, offset):
    net, unit = random_network((3, 12, 2), last=last), counts(gain, offset, 2)
    quantizer, rows = Quantizer(net, ranges=RANGES, output_counts=unit), uniform(RANGES)
    assert (fit(quantizer).measured_error < abs(gain) + 0.1).all()
    outputs = fit(quantizer, 16).program.run(rows).outputs
    assert np.abs(outputs - unit.unrounded(net.predict(rows))).max() < 0.5 + 5e-4 / abs(gain)


@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize(("scale", "offset"), [(500, 1500), (-0.01, 0), (3, -40)])
def test_scaled_outputs(last, scale, offset):
    net = random_network((3, 12, 2), last=last, scale=scale, offset=offset)
    program = fit(Quantizer(net, ranges=RANGES), 16).program
    assert np.abs(errors(net, program, uniform(RANGES))).max() < 1e-3 * abs(scale)


@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize("unit", [None, counts(0.007, 0.1, 2), counts(-0.007, 0, 2)])
def test_a_clip_is_reached_and_never_passed(last, unit):
    net = network(layer([[3, 1, 0], [-3, 0, 1]], 0, last), scale=-1, offset=1, low=0.3, high=0.7)
    outputs = fit(Quantizer(net, ranges=RANGES, output_counts=unit)).program.run(uniform([(-9, 9)] * 3)).outputs
    physical, reach = (unit.physical(outputs).round(12), 0.007) if unit else (outputs.astype(float), 1e-6)
    assert 0.3 <= physical.min() <= 0.3 + reach
    assert 0.7 - reach <= physical.max() <= 0.7


def test_a_clip_on_a_whole_count_keeps_that_count():
    net = network(layer([[1]]), low=-0.3, high=0.3)
    program = fit(Quantizer(net, ranges=[(-1, 1)], output_counts=counts(0.1))).program
    assert program.run(np.array([[-1.0], [1.0]])).outputs[:, 0].tolist() == [-3, 3]


@pytest.mark.parametrize("last", LAST)
def test_an_output_scaled_by_zero_is_constant(last):
    net = random_network((3, 5, 2), last=last, scale=np.array([0, 1]), offset=0.1)
    assert np.abs(errors(net, fit(Quantizer(net, ranges=RANGES)).program, uniform(RANGES))[:, 0]).max() < 1e-6


@pytest.mark.parametrize(
    ("net", "needed"),
    [
        (random_network((3, 2), scale=3, offset=1), False),
        (random_network((3, 2), last="softmax"), False),
        (random_network((3, 2), last="softmax", scale=100), True),
        (random_network((3, 2), last="relu"), True),
        (random_network((3, 2), high=1), True),
    ],
)
def test_finish_is_used_only_where_needed(net, needed):
    assert (Quantizer(net, ranges=RANGES).build([8]).layers[-1].finish is not None) == needed


def test_counts_that_cannot_hold_an_output_are_refused():
    net = network(layer([[1000]]), output_names=("thrust",))
    with pytest.raises(QffError, match=r"thrust could grow past 31 bits.*larger gain"):
        fit(Quantizer(net, ranges=[(0, 1)], output_counts=counts(1e-8)))
