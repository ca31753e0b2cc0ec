"""Each operation's backward pass and interval, against its forward pass."""

import numpy as np
import pytest
from scipy.special import expit

from qff.arrays import Interval
from qff.network.activations import Activation
from tests.graphs import GRAPHS

each_graph = pytest.mark.parametrize("graph", GRAPHS)


@each_graph
def test_the_backward_pass_is_the_gradient(graph):
    net, random = graph(), np.random.default_rng(0)
    rows, direction = random.normal(size=(2, 20, net.inputs + net.states))
    mix = random.normal(size=(3, 20, net.outputs))
    gradients = net.backward(net.forward(rows), mix)
    slope = (net.answers(rows + 1e-6 * direction) - net.answers(rows - 1e-6 * direction)) / 2e-6
    by_row = np.concatenate([gradients[-1], gradients[-2]], axis=2)
    assert np.allclose((by_row * direction).sum(axis=2), (mix * slope).sum(axis=2), atol=1e-6)


@each_graph
@pytest.mark.parametrize("half", [0, 0.01, 2])
def test_intervals_hold_every_row_of_a_box(graph, half):
    net, random = graph(), np.random.default_rng(0)
    middle = random.normal(size=net.inputs + net.states)
    before = net.forward(middle + half * random.uniform(-2, 2, (300, len(middle))).clip(-1, 1)).before
    for index, (low, high) in enumerate(net.intervals(Interval(middle - half, middle + half))):
        assert (low - 1e-9 <= before[index]).all() and (before[index] <= high + 1e-9).all()


@pytest.mark.parametrize(("name", "exact"), [("tanh", np.tanh), ("sigmoid", expit)])
def test_curves_by_exp_keep_their_digits_near_zero_and_far_out(name, exact):
    sizes = np.concatenate([[0, np.inf], np.logspace(-200, 2.5, 20000), np.linspace(0.01, 1, 20000), [1e4, 1e300]])
    z = np.concatenate([-sizes, sizes])
    assert np.allclose(Activation(name)(z), exact(z), rtol=1e-14, atol=0)
