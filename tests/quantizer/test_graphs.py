"""Graphs of every operation, from floats to the simulator's answers."""

import numpy as np
import pytest

from qff.errors import QffError
from qff.network.operations import Operation
from qff.network.view import INPUTS
from qff.program.stages import Move, Repeat
from qff.program.units import Counts
from qff.quantizer import Headroom, Quantizer
from qff.quantizer.copies import with_copies
from qff.quantizer.fit.rules import RULES
from tests import graphs
from tests.graphs import GRAPHS, STATEFUL, rows_for
from tests.quantizer.networks import random_network
from tools.graph_builder import Builder, cells
from uqff.layout import CLIPPED, DISTURBED, NOT_FINITE, OUT_OF_RANGE

each_graph = pytest.mark.parametrize("graph", GRAPHS)


def built(net, bits=16, headroom=Headroom.RANGES, counts=None):
    quantizer = Quantizer(net, rows_for(net), None, counts)
    return quantizer.build([bits] * len(quantizer.network.layers), headroom)


def test_every_operation_has_a_rule():
    assert set(RULES) == set(Operation.__subclasses__())


@each_graph
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("bits", "share"), [(8, 0.01), (16, 1.5e-3)])
def test_answers_are_near_the_float_graphs(graph, seed, bits, share):
    net = graph(seed)
    rows = rows_for(net, 2)
    expected, (outputs, status) = net.predict(rows), built(net, bits).run(rows)
    assert not status.any()
    assert np.abs(outputs - expected).max() < share * np.ptp(expected)


@each_graph
@pytest.mark.parametrize("headroom", Headroom)
def test_any_headroom_with_counts(graph, headroom):
    net = graph()
    rows, counts = rows_for(net).round(3), Counts(np.full(net.inputs, -1e-3), np.ones(net.inputs))
    expected, (outputs, status) = net.predict(rows), built(net, 16, headroom, counts).run(counts.nearest(rows))
    assert not status.any()
    assert np.abs(outputs - expected).max() < 2e-3 * np.ptp(expected)


@each_graph
def test_copies_keep_the_function_and_are_needed_once(graph):
    net = graph()
    copied, rows = with_copies(net), rows_for(net)
    assert np.allclose(copied.predict(rows), net.predict(rows), rtol=1e-12, atol=1e-14)
    assert len(with_copies(copied).layers) == len(copied.layers)
    assert (len(copied.layers) > len(net.layers)) == (graph is graphs.features)


def test_a_window_is_a_loop_that_holds_its_weights_once():
    stages = built(graphs.recurrent_window()).stages
    assert [stage.turns for stage in stages if isinstance(stage, Repeat)] == [6, 6]


def test_a_cell_writes_its_state_in_place():
    assert not any(isinstance(stage, Move) for stage in built(graphs.lstm_step()).stages)


@pytest.mark.parametrize("last", ["linear", "tanh", "softmax"])
def test_a_chain_keeps_all_its_codes_at_the_start(last):
    stages = built(random_network((1, 8, 5, 9), last=last)).stages
    assert {getattr(stage, "target", 0) for stage in stages} == {0}


def test_a_wide_head_leaves_the_codes_that_a_later_one_reads():
    b = graphs.Builder(1, 0)
    trunk = b.dense(graphs.cells(graphs.INPUTS, 1, 1), 4, "relu")
    net = b.network(b.dense(trunk, 12, "tanh"), b.dense(trunk, 1))
    assert np.abs(built(net).run(rows_for(net)).outputs - net.predict(rows_for(net))).max() < 1e-3


def test_buffers_are_shared_by_lifetime():
    assert built(graphs.cnn()).cells <= 16 * 3 + 16 * 8 + 8 * 8


@pytest.mark.parametrize("graph", [graphs.cnn, graphs.channels_first])
def test_the_steps_of_a_window_share_a_range_and_must_share_counts(graph):
    net = graph()
    assert len(np.unique(built(net).physical_ranges(), axis=0)) <= 3
    with pytest.raises(QffError, match="give them all the same --input-counts"):
        built(net, counts=Counts(np.linspace(1e-3, 2e-3, net.inputs), np.zeros(net.inputs)))


@pytest.mark.parametrize("graph", STATEFUL)
def test_state_does_not_drift(graph):
    net = graph()
    rows = rows_for(net, 3, sequences=2, steps=3000)
    rows[1, 100:] = rows[1, 100]
    expected, (outputs, status) = net.predict(rows), built(net).run(rows)
    errors = np.abs(outputs - expected).max(axis=2)
    assert not status.any() and errors.max() < 1e-3 * np.ptp(expected)
    assert errors[0, -1000:].mean() < 1.2 * errors[0, :1000].mean()


@pytest.mark.parametrize("graph", STATEFUL)
def test_a_step_that_is_not_finite_leaves_the_state_and_a_clipped_one_disturbs_it(graph):
    net = graph()
    program, rows = built(net), rows_for(net)[0, :6]
    broken = program.run(np.insert(rows, 3, np.nan, axis=0))
    assert broken.status.tolist() == [0, 0, 0, NOT_FINITE, 0, 0, 0]
    assert np.array_equal(np.delete(broken.outputs, 3, axis=0), program.run(rows).outputs)
    kicked = np.insert(rows, [2, 3], [[1e6], [np.nan]], axis=0)[:6]
    expected = [0, 0, OUT_OF_RANGE | CLIPPED, DISTURBED, NOT_FINITE, DISTURBED]
    assert program.run(np.array([kicked, rows])).status.tolist() == [expected, [0] * 6]


def test_a_large_cnn_does_not_clip_new_rows_after_its_pooling():
    b, random = Builder(1024 * 8, 0), np.random.default_rng(0)
    image = b.dense(cells(INPUTS, 1024, 8), 64, "relu")
    net = b.network(b.dense(b.dense(b.sum(image[None], weight=1 / 1024), 256, "relu"), 2))
    rows = np.tile(random.normal(size=(500, 8)), 1024)
    status = Quantizer(net, rows[:100]).build([16] * 4).answers(rows[100:]).status
    assert not (status == CLIPPED).any()
