"""Logarithms, roots, exponentials and waves: their precision, and what becomes of values outside their domains."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.network import Network
from qff.network.activations import Activation
from qff.network.operations import Dense
from qff.network.view import INPUTS
from qff.quantizer import Quantizer
from qff.tuning.budget import default_budget
from tests.proof.networks import STEEP
from tools.graph_builder import Builder, cells
from uqff.layout import CLIPPED


def alone(name, bias=0.0, **fields):
    return Network.chain([(Dense(np.ones((1, 1)), np.array([bias])), Activation(name))], **fields)


def errors(network, program, rows):
    outputs, status = program.answers(rows)
    return np.abs(outputs - network.answers(rows)).max(axis=1), status


@pytest.mark.parametrize(
    ("name", "low", "high", "share"),
    [
        ("abs", -3, 50, 1e-4),
        ("sin", -0.01, 0.01, 1e-3),
        ("sin", -40, 40, 1e-3),
        ("cos", -0.1, 0.1, 1e-3),
        ("cos", 1000, 1003, 1e-3),
        ("exp", -30, 10, 1e-3),
        ("exp", -1e-3, 1e-3, 1e-3),
        ("softsign", -60, 60, 1e-3),
        ("log", 1, 1.01, 2e-3),
        ("log", 1000, 1001, 3e-3),
        ("log", 1e6, 1e8, 1e-3),
        ("sqrt", 1e-9, 1e-7, 1e-3),
        ("rsqrt", 1, 100, 1e-3),
        ("reciprocal", 1, 20, 1e-3),
    ],
)
def test_a_curve_is_close_over_its_whole_range(name, low, high, share):
    network, rows = alone(name, input_ranges=((low, high),)), np.linspace(low, high, 5001)[:, None]
    error, status = errors(network, Quantizer(network).build([16]), rows)
    assert not status.any() and error.max() < share * np.ptp(network.answers(rows))


def powers(name, count):
    b, x = Builder(count), cells(INPUTS, count, 1, 1)
    return b.network(b.product([(each, each) for each in x], activation=name))


@pytest.mark.parametrize("count", [8, 128])
@pytest.mark.parametrize("name", ["log", "sqrt"])
def test_the_power_of_a_quiet_signal_is_as_exact_as_that_of_a_loud_one(name, count):
    """Four decades of power."""
    random, network = np.random.default_rng(0), powers(name, count)
    rows = (
        random.choice([-1, 1], (600, count))
        * random.uniform(0.5, 1, (600, count))
        * np.geomspace(0.01, 1, 600)[:, None]
    )
    program = Quantizer(network, rows[::2], [(-1, 1)] * count).build([16])
    error, status = errors(network, program, rows[1::2])
    assert not status.any()
    assert (error / (1 if name == "log" else network.answers(rows[1::2])[:, 0])).max() < 0.01


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("end", [1, 5, 7, 16])
def test_the_length_of_a_short_vector_is_close(count, end):
    network, rows = powers("sqrt", count), np.random.default_rng(0).uniform(-end, end, (500, count))
    error, status = errors(network, Quantizer(network, None, [(-end, end)] * count).build([16]), rows)
    assert not status.any() and error.max() < 1e-3 * end


def test_the_rms_of_silence_is_zero_and_its_logarithm_is_flagged():
    rows, silence = np.random.default_rng(0).normal(size=(100, 8)), np.zeros((1, 8))
    outputs, status = Quantizer(powers("sqrt", 8), rows).build([16]).answers(silence)
    assert abs(outputs.item()) < 2e-3 and not status.any()
    assert Quantizer(powers("log", 8), rows).build([16]).answers(silence).status == [CLIPPED]


@pytest.mark.parametrize("name", STEEP)
def test_a_range_that_leaves_the_domain_is_flagged_there(name):
    network, rows = alone(name), np.linspace(0.5, 4, 100)[:, None]
    program = Quantizer(network, rows, [(-2, 5)]).build([16])
    assert (program.answers(np.linspace(-2, -1e-3, 2000)[:, None]).status == CLIPPED).all()
    error, status = errors(network, program, rows)
    assert not status.any() and error.max() < 2e-3


@pytest.mark.parametrize("name", ["exp", "sin", "cos", "softsign", "abs"])
def test_past_the_end_of_a_table_an_answer_is_right_or_flagged(name):
    """Far corners of many inputs lie beyond it."""
    network = Network.chain([(Dense(np.full((1, 400), 0.05), np.zeros(1)), Activation(name))])
    program = Quantizer(network, np.random.default_rng(0).normal(size=(200, 400))).build([16])
    error, status = errors(network, program, rows := np.linspace(-3, 3, 3001)[:, None].repeat(400, axis=1))
    error /= 1 + np.abs(network.answers(rows))[:, 0]
    assert 0.1 < (status == CLIPPED).mean() < 0.99 and error[status == 0].max() < 0.02


@pytest.mark.parametrize(
    ("name", "words"),
    [("log", "logarithm"), ("sqrt", "square root"), ("rsqrt", "divides by the square root"), ("reciprocal", "divides")],
)
def test_rows_that_leave_the_domain_are_refused_by_name(name, words):
    with pytest.raises(QffError, match=f"layer 1 .*{words}.* on the calibration rows that value reaches -0.5;"):
        Quantizer(alone(name), np.linspace(-0.5, 4, 100)[:, None])
    with pytest.raises(QffError, match=f"layer 1 .*{words}.* inside the ranges .* narrow the ranges"):
        Quantizer(alone(name), None, [(-1, 4)])


def test_the_budget_of_a_flat_logarithm_is_a_hundredth_of_its_own_spread():
    network = alone("log", input_ranges=((1000, 1001),))
    quantizer = Quantizer(network)
    budget = default_budget(quantizer).for_program(quantizer.build([16]), network)
    assert budget.of_outputs == pytest.approx(0.01 * np.log(1.001), rel=0.2)


@pytest.mark.parametrize("name", ["log", "rsqrt", "reciprocal"])
def test_a_range_that_starts_at_a_pole_is_refused(name):
    with pytest.raises(QffError, match="inside the ranges that value reaches 0;"):
        Quantizer(alone(name), None, [(0, 4)])
    with pytest.raises(QffError, match=r"on the calibration rows that value reaches 1e-35;"):
        Quantizer(alone(name), np.linspace(1e-35, 4, 100)[:, None])


def test_a_root_takes_a_range_that_starts_at_zero():
    network, rows = alone("sqrt"), np.linspace(0, 4, 100)[:, None]
    error, status = errors(network, Quantizer(network, None, [(0, 4)]).build([16]), rows)
    assert not status[1:].any() and error.max() < 2e-3  # 0 itself may round to below 0.


@pytest.mark.parametrize("spread", [0.5, 3])
def test_far_above_the_rows_an_exponential_is_right_or_flagged(spread):
    network, rows = alone("exp"), np.linspace(-spread, spread, 200)[:, None]
    program = Quantizer(network, rows, [(-20, 20)]).build([16])
    error, status = errors(network, program, far := np.linspace(-20, 20, 4001)[:, None])
    highest = np.exp(far[status == 0].max())
    assert 2 * np.exp(spread) < highest <= 32 * np.exp(1.5 * spread)  # The rows' neighbours reach half as far again.
    assert error[status == 0].max() < 1e-3 * highest
