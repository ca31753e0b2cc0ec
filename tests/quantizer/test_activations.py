"""Each activation against its float definition, on every integer that can reach it."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.network.activations import Activation
from qff.program.stages.curve import NO_TAIL
from qff.program.stages.softmax import PROBABILITY_BITS
from qff.quantizer import Quantizer
from tests.quantizer.networks import errors, fit, layer, network, random_network, uniform

MONOTONIC = [
    ("linear",),
    ("relu",),
    ("relu6",),
    ("hard_tanh",),
    ("hard_sigmoid",),
    ("hard_sigmoid", 0.2, 0.5),
    ("clip", -0.3, 2.5),
    ("clip", -np.inf, 1.0),
    ("clip", 0.001, np.inf),
    ("leaky_relu",),
    ("leaky_relu", 0.3),
    ("leaky_relu", 3.0),
    ("tanh",),
    ("sigmoid",),
    ("elu",),
    ("elu", 1.6732632),
    ("softplus",),
]
ALL = [*MONOTONIC, ("silu",), ("gelu",), ("gelu_tanh",), ("leaky_relu", -1.0), ("hard_sigmoid", -0.25, 0.5)]
SPANS = [(-8, 8), (-0.5, 0.5), (-300, 500), (-6, -2), (-40, 0.01)]


def name(value):
    return ":".join(map(str, value))


def hidden_layer(activation, span):
    net = network(layer([[1]], 0, *activation), layer([[1]]))
    return Quantizer(net, ranges=[span]).build([16, 16]).layers[0]


@pytest.mark.parametrize("span", SPANS, ids=name)
@pytest.mark.parametrize("activation", ALL, ids=name)
def test_every_value_of_a_curve(activation, span):
    integer, exact = hidden_layer(activation, span), Activation(activation[0], activation[1:])
    first, last = np.sort(np.rint((np.array(span) - integer.scales.before.zero) / integer.scales.before.step)).astype(
        int
    )
    values = np.arange(first, last + 1, 1 + 2 * ((last - first) >> 21))[:, None]
    codes, status = integer.activation.run(values)
    error = (integer.scales.after.real(codes + integer.activation.centre) - exact(integer.scales.before.real(values)))[
        :, 0
    ]
    level, height = abs(integer.scales.after.step[0]), np.ptp(exact(np.linspace(*span, 1001)))
    assert not status.any()
    assert np.abs(error).max() <= 3 * level
    assert abs(error.mean()) <= 0.5 * level
    if activation[0] == "leaky_relu":  # Its step follows the value before it, however flat the negative side.
        height = max(height, span[1] - span[0])
    assert level <= max(height, 1) / 2**13
    if activation in MONOTONIC:
        assert (np.diff(codes[:, 0]) >= 0).all()


@pytest.mark.parametrize("span", [(-0.5, 0.5), (-6, -2), (1, 3)], ids=name)
@pytest.mark.parametrize("activation", [a for a in ALL if a[0] not in ("relu6", "hard_tanh", "hard_sigmoid")], ids=name)
def test_past_its_codes_a_curve_is_right_or_flagged(activation, span):
    integer, exact = hidden_layer(activation, span), Activation(activation[0], activation[1:])
    z = np.linspace(span[0], 12, 20001)[:, None]
    values = np.rint(np.clip((z - integer.scales.before.zero) / integer.scales.before.step, -(2**30), 2**30)).astype(
        np.int64
    )
    codes, status = integer.activation.run(values)
    error = integer.scales.after.real(codes + integer.activation.centre) - exact(z)
    assert np.abs(error[status == 0]).max() <= 3 * integer.scales.after.step[0]


@pytest.mark.parametrize("hidden", [True, False], ids=["hidden", "last"])
@pytest.mark.parametrize("activation", ALL, ids=name)
def test_every_input_code(activation, hidden):
    net = network(layer([[1]], 0, *activation), *[layer([[1]])] * hidden)
    program = fit(Quantizer(net, ranges=[(-7, 7)]), 16).program
    step = 2.0 ** program.inputs.exponent[0]
    rows = np.arange(-7, 7 + step / 2, step)[:, None]
    error, height = errors(net, program, rows), np.ptp(net.predict(rows))
    assert len(rows) > 2**15
    assert np.abs(error).max() < 1e-4 * height
    assert abs(error.mean()) < 5e-6 * height


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_saturating_curves_share_one_table_on_the_fast_path(activation):
    net = random_network((3, 8, 8, 2), activation, activation)
    curves = [each.activation for each in Quantizer(net, ranges=[(-2, 2)] * 3).build([8, 16, 8]).layers]
    for curve in curves:
        assert (len(curve.table), curve.tail_shift, curve.flag_below, curve.flag_above) == (513, NO_TAIL, False, False)
        assert np.array_equal(curve.table, curves[0].table)


@pytest.mark.parametrize(("activation", "expected"), [("tanh", [-1, 1]), ("sigmoid", [0, 1])])
def test_saturating_outputs_reach_their_limits_exactly(activation, expected):
    program = fit(Quantizer(network(layer([[1]], 0, activation)), ranges=[(-30, 30)])).program
    assert program.run(np.array([[-30.0], [30.0]])).outputs[:, 0].tolist() == expected


@pytest.mark.parametrize("size", [1, 30, 1000])
@pytest.mark.parametrize("classes", [1, 2, 10, 300])
def test_softmax_is_a_distribution_in_the_order_of_its_logits(classes, size):
    weights = np.random.default_rng(0).normal(size=(classes, 3)) * size
    program = Quantizer(network(layer(weights, 0, "softmax")), ranges=[(-1, 1)] * 3).build([16])
    rows = uniform([(-1, 1)] * 3, 500)
    (logits, probabilities), scale = next(program.trace(rows)), program.layers[0].scales.before
    outputs = program.run(rows).outputs
    assert outputs.min() >= 0
    assert np.abs(outputs.sum(axis=1, dtype=float) - 1).max() <= (classes + 32) * 2.0**-PROBABILITY_BITS
    assert (np.diff(np.take_along_axis(probabilities, logits.argsort(axis=1), axis=1)) >= 0).all()
    assert np.abs(outputs - Activation("softmax")(scale.real(logits))).max() < 5e-5


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (network(layer(np.ones((1025, 1)), 0, "softmax")), "up to 1024 classes"),
        (network(layer([[1]], 0, "hard_sigmoid", 0, 0.5), layer([[1]])), "gain of 0"),
        (network(layer([[1]], 0, "leaky_relu", 1e5)), "too steep"),
    ],
)
def test_what_cannot_be_encoded_is_refused(net, message):
    with pytest.raises(QffError, match=message):
        fit(Quantizer(net, ranges=[(-1, 1)]))
