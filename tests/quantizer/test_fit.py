"""The choice of widths, and the accuracy of whole networks."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qff.errors import QffError
from qff.program.stages import Curve
from qff.program.units import Counts
from qff.quantizer import Quantizer
from tests.proof.networks import HIDDEN
from tests.quantizer.networks import errors, fit, layer, network, random_network, uniform
from tools.bench_accuracy import across_the_ranges, rmse, rounded_to_nearest

RANGES = [(-1, 1)] * 4


def widths(tuned):
    return [each.operation.bits for each in tuned.program.layers]


def correlated_rows(count, inputs):
    random = np.random.default_rng(2)
    mix = random.normal(size=(max(1, inputs // 3), inputs))
    return random.normal(size=(count, len(mix))) @ mix / len(mix) ** 0.5 + 0.1 * random.normal(size=(count, inputs))


def fragile_network(position):
    """Three linear layers, of which one has weights that 8 bits cannot hold."""
    layers = [layer(np.eye(32))] * 3
    layers[position] = layer(np.random.default_rng(0).normal(size=(32, 32)))
    return network(*layers)


def test_auto_keeps_eight_bits_where_they_are_enough():
    assert widths(fit(Quantizer(random_network((4, 16, 16, 2), "tanh"), ranges=RANGES))) == [8, 8, 8]


@pytest.mark.parametrize("position", range(3))
def test_auto_widens_only_the_layer_to_blame(position):
    tuned = fit(Quantizer(fragile_network(position), ranges=[(-1, 1)] * 32), max_error=0.01)
    assert widths(tuned) == [16 if index == position else 8 for index in range(3)]
    assert tuned.measured_error.max() <= 0.01


def test_a_deep_network_is_widened_several_layers_at_a_time():
    tuned = fit(Quantizer(random_network((4, *[8] * 24, 1), "tanh"), ranges=RANGES), max_error=1e-3)
    assert tuned.measured_error <= 1e-3
    assert widths(tuned).count(16) >= 3


def test_the_default_budget_is_enforced_only_by_auto():
    net = network(layer([[1, 0.50001], [1, 0.5]], 0.2, "tanh"), layer([[1e5, -1e5]]), output_names=("trim",))
    quantizer = Quantizer(net, ranges=[(-1, 1)] * 2)
    assert widths(fit(quantizer, 8)) == [8, 8]
    assert widths(fit(quantizer, 16)) == [16, 16]
    with pytest.raises(QffError, match=r"even with 16-bit weights, trim has a measured error of .* layer 1 is most"):
        fit(quantizer)


@pytest.mark.parametrize(("bits", "message"), [(8, "with 8-bit.*layer 3 is most.*--bits auto"), (16, "even with 16")])
def test_an_explicit_budget_is_always_enforced(bits, message):
    with pytest.raises(QffError, match=message):
        fit(Quantizer(fragile_network(2), ranges=[(-1, 1)] * 32), bits, max_error=1e-6)


def test_a_budget_finer_than_the_counts_says_so():
    quantizer = Quantizer(network(layer([[10]])), ranges=[(0, 1)], output_counts=Counts(np.ones(1), np.zeros(1)))
    with pytest.raises(QffError, match=r"whole counts alone can cost 0\.5"):
        fit(quantizer, max_error=0.1)


@pytest.mark.parametrize("arguments", [(4,), ("8",), (8, 0), (8, -1), (8, np.nan)])
def test_bad_settings_are_refused(arguments):
    with pytest.raises(QffError, match="--"):
        fit(Quantizer(network(layer([[1]])), ranges=[(0, 1)]), *arguments)


@pytest.mark.parametrize("asked", [[], [8, 8], [12]])
def test_bad_widths_are_refused(asked):
    with pytest.raises(QffError, match="8 or 16 bits"):
        Quantizer(network(layer([[1]])), ranges=[(0, 1)]).build(asked)


def test_building_is_deterministic():
    net, rows = random_network((4, 9, 3), "elu", "softmax"), correlated_rows(100, 4)
    quantizer = Quantizer(net, rows)
    quantizer.build([16, 16])
    assert pickle.dumps(quantizer.build([8, 16])) == pickle.dumps(Quantizer(net, rows).build([8, 16]))


def test_the_measured_error_foretells_that_on_new_rows():
    net, rows = random_network((6, 24, 24, 3)), correlated_rows(2500, 6)
    program, measured, *_ = fit(Quantizer(net, rows[:2000]), 8)
    assert np.abs(errors(net, program, rows[2000:])).max(axis=0) == pytest.approx(measured, rel=0.5)


@pytest.mark.parametrize(
    ("shape", "hidden", "least_gain"),
    [
        ((2, 4, 1), "tanh", 2),
        ((1, 32, 32, 1), "elu", 4),
        ((6, *[24] * 8, 2), "relu", 2),
        ((150, 96, 4), "relu", 1.5),
        ((18, 48, 48, 4), "tanh", 1.5),
    ],
    ids=["tiny", "one input", "deep", "wide", "policy"],
)
def test_better_than_rounding_to_nearest_and_right_across_the_ranges(shape, hidden, least_gain):
    net, (calibration, test) = random_network(shape, hidden), np.split(correlated_rows(900, shape[0]), [400])
    program = fit(Quantizer(net, calibration), 8).program
    baseline = rounded_to_nearest(net, program, calibration, test)
    assert rmse(baseline - net.predict(test)) > least_gain * rmse(program.run(test).outputs - net.predict(test))
    against_nearest, flagged = across_the_ranges(net, program, calibration)
    assert against_nearest <= 1.5
    assert flagged < 0.01


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    shape=st.lists(st.integers(1, 12), min_size=2, max_size=4),
    hidden=st.sampled_from(HIDDEN),
    last=st.sampled_from((*HIDDEN, "softmax")),
    seed=st.integers(0, 1000),
)
def test_scales_say_what_the_integers_mean(shape, hidden, last, seed):
    net, ranges = random_network(shape, hidden, last, seed), [(-2, 3)] * shape[0]
    program, rows = Quantizer(net, ranges=ranges).build([16] * len(net.layers)), uniform(ranges, 2000)
    assert not program.run(rows).status.any()
    for integer, integers, exact in zip(program.layers, program.trace(rows), net.trace(rows), strict=True):
        size = max(np.abs(exact.before).max(), 1)
        drifts = [integer.scales.before.real(integers.before) - exact.before]
        if isinstance(integer.activation, Curve):
            drifts.append(integer.scales.after.real(integers.after + integer.activation.centre) - exact.after)
        for drift in drifts:
            assert np.abs(drift).max() < 1e-3 * size
            assert np.abs(drift.mean(axis=0)).max() < 5e-5 * size
