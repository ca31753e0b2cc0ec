import numpy as np
import pytest

from qff.errors import QffError
from qff.program.units import Counts
from qff.quantizer import Quantizer
from tests.quantizer.networks import errors, fit, layer, network, random_network, uniform
from uqff.layout import OUT_OF_RANGE

PAIR = network(layer([[1, 1]]), input_names=("mach", "altitude"))


def ends(*arguments, **options):
    return Quantizer(*arguments, **options).build([8]).physical_ranges().tolist()


def test_a_given_range_is_kept_and_overrides_the_models():
    net = network(layer([[1, 1]]), input_ranges=((0, 2), (0, 50000)))
    assert ends(net, uniform([(0, 1)] * 2), [None, (-0.1, 7)]) == [[0, 2], [-0.1, 7]]


def test_a_derived_range_adds_a_quarter_and_is_round():
    rows = np.linspace([0, 100003], [100, 100401], 1000)
    assert ends(network(layer([[1, 1]])), rows) == [[-25, 125], [99903, 100501]]


@pytest.mark.parametrize("draw", ["normal", "laplace", "exponential"])
@pytest.mark.parametrize(("inputs", "rows"), [(1, 30), (18, 500), (200, 100)])
def test_derived_ranges_flag_few_new_rows(draw, inputs, rows):
    values = getattr(np.random.default_rng(0), draw)(size=(rows + 3000, inputs))
    program = Quantizer(random_network((inputs, 8, 1)), values[:rows]).build([8, 8])
    assert np.mean(program.run(values[rows:]).status != 0) < 0.01


def test_an_outlier_in_a_heavy_tail_is_flagged_but_not_saturated():
    rows = np.random.default_rng(0).standard_cauchy((500, 1))
    program = fit(Quantizer(network(layer([[1]])), rows)).program
    outputs, status = program.run(np.array([[4 * rows.max()]]))
    assert status == OUT_OF_RANGE
    assert outputs == pytest.approx(4 * rows.max(), rel=1e-3)


@pytest.mark.parametrize("count", [1, 2, 5, 17])
def test_a_few_calibration_rows(count):
    net, rows = random_network((4, 16, 2), "tanh"), uniform([(-1, 1)] * 4, count)
    program = fit(Quantizer(net, rows)).program
    assert np.abs(errors(net, program, np.vstack([rows, rows + 0.01]))).max() < 0.02


@pytest.mark.parametrize("span", [(-5, 5), (50, 60)])
def test_calibration_rows_outside_a_given_range(span):
    net, ranges = random_network((3, 16, 2)), [(-1, 1)] * 3
    program = fit(Quantizer(net, uniform([span] * 3), ranges)).program
    rows = uniform(ranges)
    assert np.abs(errors(net, program, rows)).max() < 0.01 * np.ptp(net.predict(rows))


def test_a_range_of_one_value():
    program = fit(Quantizer(PAIR, ranges=[(0, 1), (3, 3)])).program
    assert np.abs(errors(PAIR, program, uniform([(0, 1), (3, 3)]))).max() < 1e-3


def test_equalising_leaves_an_idle_input_enough_codes():
    inputs = Quantizer(network(layer([[1, 1e-6]] * 4)), ranges=[(-1, 1)] * 2).build([8]).inputs
    assert np.diff(inputs.run(np.array([[-1, -1], [1, 1]]))[0], axis=0).min() >= 2**11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": [(0, 1), None]}, "no range for altitude;"),
        ({"ranges": [(0, 1)]}, "2 inputs, but 1 ranges"),
        ({"ranges": [(0, 1), (2, 1)]}, "altitude is 2 to 1"),
        ({"ranges": [(np.nan, 1), (0, 1)]}, "mach is nan to 1"),
        ({"ranges": [(0, np.inf), (0, 1)]}, "mach is 0 to inf"),
        ({"calibration": np.array([[0, 0], [0, 1e300]])}, "altitude is 0 to 1e\\+300"),
        ({"calibration": np.zeros((5, 3))}, "rows of 2 values"),
        ({"calibration": np.zeros((0, 2))}, "rows of 2 values"),
        ({"ranges": [(0, 1)] * 2, "input_counts": Counts(np.array([1, 1e-9]), np.zeros(2))}, "altitude.*larger gain"),
    ],
)
def test_bad_ranges_are_refused(options, message):
    with pytest.raises(QffError, match=message):
        Quantizer(PAIR, **options)
