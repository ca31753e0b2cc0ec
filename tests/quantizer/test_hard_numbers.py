"""Kinds of number that other quantizers get wrong, under default settings."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.program.overflow import check_overflow
from qff.quantizer import Quantizer
from tests.quantizer.networks import errors, fit, layer, network, random_network, relative_error, uniform
from uqff.layout import CLIPPED, OUT_OF_RANGE

HIDDEN = ["linear", "relu", "leaky_relu", "tanh", "sigmoid", "elu", "silu", "gelu", "softplus"]


@pytest.mark.parametrize("net", [network(layer([[1]])), network(layer([[1], [-1]], 0, "relu"), layer([[1, -1]]))])
def test_values_past_the_calibration_keep_their_sign_and_are_flagged(net):
    program = fit(Quantizer(net, np.linspace(-1, 1, 200)[:, None])).program
    assert np.abs(errors(net, program, np.array([[1.01], [-1.01]]))).max() < 1e-3
    far = np.array([[50], [1e9], [3e38], [-50], [-1e9]])
    outputs, status = program.run(far)
    assert (outputs * np.sign(far) > 1.4).all()
    assert (status == OUT_OF_RANGE | CLIPPED).all()


@pytest.mark.parametrize("hidden", HIDDEN)
def test_unlike_inputs_both_count(hidden):
    weights = np.array([[1 / 500, 100], [1 / 500, -100]])
    net = network(layer(weights, -101325 / 500, hidden), layer([[1, 0.3]]))
    assert relative_error(net, [(100825, 101825), (-0.01, 0.01)]) < 2e-3


@pytest.mark.parametrize("span", [(1e6, 1e6 + 10), (-273.2, -273.1), (-5e-20, -4e-20), (3e20, 4e20), (-9, -1)], ids=str)
@pytest.mark.parametrize("calibrated", [False, True])
def test_inputs_far_from_zero(span, calibrated):
    width = span[1] - span[0]
    net = network(layer([[2 / width]], -2 * span[0] / width - 1, "tanh"), layer([[1]]))
    quantizer = Quantizer(net, uniform([span], seed=5)) if calibrated else Quantizer(net, ranges=[span])
    assert np.abs(errors(net, fit(quantizer).program, uniform([span]))).max() < 1e-3


@pytest.mark.parametrize("hidden", ["linear", "relu"])
def test_a_large_offset_that_reaches_a_hidden_layer(hidden):
    net = network(layer([[1]], 0, hidden), layer([[2]], 7, hidden), layer([[1]], -202657))
    assert relative_error(net, [(101320, 101330)]) < 1e-3


@pytest.mark.parametrize(("gain", "bias"), [(95, 0), (26.5, 23.5), (1e-12, 0), (1e12, 0), (2, -1000), (500, 101325)])
def test_outputs_have_their_full_physical_range(gain, bias):
    assert relative_error(network(layer([[gain]], bias)), [(-1, 1)]) < 2e-4


@pytest.mark.parametrize("hidden", [None, *HIDDEN])
@pytest.mark.parametrize("weight", [1e-7, 1e-30])
def test_a_large_bias_beside_tiny_weights(hidden, weight):
    net = network(layer([[weight] * 3], 5, hidden or "linear"), *[layer([[1]])] * bool(hidden))
    program = fit(Quantizer(net, ranges=[(-1, 1)] * 3)).program
    assert np.abs(errors(net, program, uniform([(-1, 1)] * 3))).max() < (2e-4 if hidden else 2e-6)


@pytest.mark.parametrize("hidden", HIDDEN)
def test_dead_and_empty_neurons(hidden):
    net = network(layer([[1, 1], [0, 0], [0.5, 0.5], [0, 0]], [0, 0, -30, 2], hidden), layer([[1, 2, 0.3, 1]]))
    assert relative_error(net, [(-1, 1)] * 2) < 2e-3


def test_a_dead_neuron_with_large_weights_costs_nothing():
    net = network(layer([[1], [100]], [0, -1e4], "relu"), layer([[1, 1000]]))
    assert relative_error(net, [(-1, 1)]) < 2e-3


@pytest.mark.parametrize("hidden", HIDDEN)
@pytest.mark.parametrize("empty", [0, 1])
def test_a_layer_of_zeros(hidden, empty):
    net = network(layer(np.full((3, 2), empty), 0, hidden), layer(np.full((2, 3), 1 - empty), [0, -2.5]))
    program = fit(Quantizer(net, ranges=[(-1, 1)] * 2)).program
    assert np.abs(errors(net, program, uniform([(-1, 1)] * 2))).max() < 1e-4


@pytest.mark.parametrize("value", [0, 1, -9.81, 101325])
def test_a_constant_column_still_counts_when_it_moves(value):
    net = network(layer([[1, 0.5, -1]], -0.5 * value, "tanh"), layer([[1]]))
    program = fit(Quantizer(net, uniform([(-1, 1), (value, value), (-1, 1)]))).program
    assert np.abs(errors(net, program, uniform([(-1, 1), (value - 0.5, value + 0.5), (-1, 1)]))).max() < 0.01


@pytest.mark.parametrize("hidden", HIDDEN)
@pytest.mark.parametrize("bits", [8, 16, "auto"])
def test_hidden_neurons_of_unlike_size(hidden, bits):
    net = network(layer([[1, 0.7], [0.001, -0.0006]], 0, hidden), layer([[1, 0], [0, 1000]]))
    bends_at_zero = hidden in ("elu", "silu", "gelu", "softplus")  # Such a curve cannot be magnified as far.
    assert (relative_error(net, [(-1, 1)] * 2, bits) < (0.01 if bends_at_zero else 2e-3)).all()


@pytest.mark.parametrize("last", ["linear", "relu", "tanh", "leaky_relu"])
def test_outputs_of_unlike_size(last):
    net = network(layer([[1, 0.7], [0.001, -0.0006], [1e-6, 3e-7]], 0, last))
    assert (relative_error(net, [(-1, 1)] * 2) < 2e-3).all()


@pytest.mark.parametrize("inputs", [1, 255, 256, 640, 1100])
@pytest.mark.parametrize("bits", [8, 16])
def test_largest_weights_at_the_corner_that_agrees(inputs, bits):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], inputs)
    net = network(layer([signs, np.ones(inputs)], 0, "relu"), layer([[1, 0], [0, -1]]))
    program = Quantizer(net, ranges=[(-1, 1)] * inputs).build([bits] * 2)
    check_overflow(program)
    corners = np.array([signs, -signs, np.ones(inputs), -np.ones(inputs)])
    assert np.abs(errors(net, program, corners)).max() < 5e-3 * inputs


@pytest.mark.parametrize("hidden", ["relu", "tanh", "leaky_relu", "gelu"])
def test_a_wide_hidden_layer_narrows_its_codes(hidden):
    net = random_network((2, 1000, 2), hidden)
    program = Quantizer(net, ranges=[(-1, 1)] * 2).build([16, 16])
    assert program.layers[0].activation.top < 65535
    assert np.abs(errors(net, program, uniform([(-1, 1)] * 2))).max() < 2e-3


@pytest.mark.parametrize(("size", "common"), [(300, 0), (1, 800), (200, -500), (1, 1e7)])
def test_logits_in_the_hundreds(size, common):
    net = network(layer(np.array([[1, 0.2], [-0.4, 0.9], [0.1, -1]]) * size, common, "softmax"))
    program = fit(Quantizer(net, ranges=[(-1, 1)] * 2)).program
    assert np.abs(errors(net, program, uniform([(-1, 1)] * 2))).max() < 0.01


@pytest.mark.parametrize("hidden", ["linear", "relu", "tanh"])
def test_neurons_that_nearly_cancel(hidden):
    net = network(layer([[1, 0.51], [1, 0.5]], 0.2, hidden), layer([[100, -100]]))
    assert relative_error(net, [(-1, 1)] * 2) < 0.01


@pytest.mark.parametrize("hidden", ["linear", "relu", "leaky_relu", "silu"])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_hidden_neuron_that_cancels_exactly_is_not_flagged(hidden, bits):
    net = network(layer([[1, 0.3], [3, 0.9], [0, 1]]), layer([[3, -1, 0], [0, 0, 1]], 0, hidden), layer([[1, 1]]))
    assert relative_error(net, [(-1, 1)] * 2, bits) < 0.01


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_calibration_cell_is_named(bad):
    rows = uniform([(0, 1)] * 2, 10)
    rows[6, 1] = bad
    with pytest.raises(QffError, match=r"row 7, column 2 \(altitude\)"):
        Quantizer(network(layer([[1, 1]]), input_names=("mach", "altitude")), rows)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (network(layer([[1e20]]), layer([[1e20]])), "layer 2 passes"),
        (network(layer([[1e12], [-1e12]], 0, "softmax")), "overflow the board's integers in layer 1"),
    ],
)
def test_values_too_large_for_the_board_are_refused(net, message):
    with pytest.raises(QffError, match=message):
        fit(Quantizer(net, ranges=[(-1, 1)]))
