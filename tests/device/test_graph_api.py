"""What docs/board.md promises of graphs and of state, on real interpreters."""

import numpy as np
import pytest

import qff
import uqff
from qff.board.verify import probing_rows
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.network.view import INPUTS
from qff.quantizer import Quantizer
from tests import graphs
from tests.device.draws import quantized
from tests.examples import EXAMPLES
from tools.rigs.interpreters import copy_uqff
from uqff import CLIPPED, DISTURBED, NOT_FINITE, OUT_OF_RANGE, python_graph


@pytest.fixture
def on_each(rig_and_backend, on_board, tmp_path):
    """Runs a script in which ``net`` is the model."""
    rig, backend = rig_and_backend

    def run(model, script):
        model.save(tmp_path / "graph.qff")
        return on_board(rig, f"net = uqff.load('graph.qff', {backend!r})\n{script}")

    return run


@pytest.mark.parametrize("graph", [graphs.lstm_step, graphs.history])
def test_state_is_fresh_after_loading_and_after_a_reset(graph, on_each):
    model, nan = quantized(graph), float("nan")
    rows = [[1, 0, -1], [0.5, 2, 0], [nan, 0, 0], [0, 1, 1], [1e6, 0, 0], [0, 0, 1], [0, nan, 0], [1, 1, 1]]
    script = f"""
nan = float('nan')
for _ in range(2):
    show(*net.output)
    for row in {rows}:
        for i, value in enumerate(row):
            net.input[i] = value
        show(locked(net.run), [value == value and value for value in net.output])
    locked(net.reset)"""
    printed = on_each(model, script)
    assert printed[:9] == printed[9:]
    zeros, *answers = printed[:9]
    status, outputs = zip(*answers, strict=True)
    assert zeros == [0, 0]
    assert status == (0, 0, NOT_FINITE, 0, OUT_OF_RANGE | CLIPPED, DISTURBED, NOT_FINITE, DISTURBED)
    finite = np.isfinite(rows).all(axis=1)
    assert np.array(outputs)[finite] == pytest.approx(model.predict(np.array(rows)[finite]), rel=1e-6)


def test_decision_is_about_its_own_outputs(on_each):
    model = quantized(graphs.two_heads)
    rows = np.random.default_rng(0).uniform(-2, 2, (40, 7)).round(2)
    outputs = model.predict(rows)
    expected = outputs[:, 2:].argmax(axis=1)
    assert len(set(expected)) > 1 and (outputs.argmax(axis=1) < 2).any()
    script = (
        f"for row in {rows.tolist()}:\n net.predict(row); show(locked(net.decision))\nnet.reset(); show(net.decision())"
    )
    assert on_each(model, script) == [[index] for index in (*expected, None)]


@pytest.mark.parametrize("backend", ["viper", "python"])
def test_no_frame_of_a_graph_is_tried_on_the_heap(backend, on_board, tmp_path):
    for graph in graphs.GRAPHS:
        quantized(graph).save(tmp_path / f"{graph.__name__}.qff")
    script = f"""
def requested(net):
    before = micropython.mem_total()
    net.run()
    net.reset()
    net.run()
    return micropython.mem_total() - before
names = {[graph.__name__ for graph in graphs.GRAPHS]}
show(*[requested(uqff.load(name + '.qff', {backend!r})) for name in names])"""
    assert on_board("unix", script) == [[0] * len(graphs.GRAPHS)]


def test_a_chain_can_be_reset_and_imports_nothing_for_graphs(rig, on_board):
    script = """
net = uqff.load('fault.qff')
first = net.predict([250, 0.95, 35])
locked(net.reset)
show(net.decision(), net.predict([250, 0.95, 35]) == first, [m for m in __import__('sys').modules if 'graph' in m])"""
    assert on_board(rig, script) == [[None, True, []]]


def test_a_graph_falls_to_a_back_end_that_runs_it_or_says_why(on_board, tmp_path):
    quantized(graphs.cnn).save(tmp_path / "cnn.qff")
    copy_uqff(tmp_path)
    (tmp_path / "uqff" / "viper_graph.py").unlink()
    assert on_board("unix", "show(uqff.load('cnn.qff').backend)") == [["python"]]
    (tmp_path / "uqff" / "graph.py").unlink()
    assert "lacks a stage that the model needs" in on_board("unix", "show(refusal(lambda: uqff.load('cnn.qff')))")[0][0]


def test_predict_takes_steps_and_names_a_disturbed_state():
    model, rows = quantized(graphs.gru_step), [[1, 0, 0, -1]] * 2
    net = uqff.load(model.data)
    assert [net.predict(row) for row in rows] == model.predict(rows).tolist()
    with pytest.raises(uqff.RangeError, match="x0 is 1000"):
        net.predict([1000, 0, 0, 0])
    with pytest.raises(uqff.RangeError, match=r"until reset\(\)"):
        net.predict(rows[0])
    net.reset()
    assert net.predict(rows[0]) == model.predict(rows[0]).tolist()


def test_an_interrupted_step_disturbs_the_state(monkeypatch):
    net = uqff.load(quantized(graphs.gru_step).data, "python")

    def interrupt(*_):
        raise KeyboardInterrupt

    assert net.run() == 0
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uqff.python.pack_into", interrupt)
        net.run()
    assert net.run() == DISTURBED
    net.reset()
    assert net.run() == 0


def test_the_self_test_notices_a_kernel_that_forgets_its_state(monkeypatch):
    def forgetful(model, x, y, last_status, bind=python_graph.bind):
        run = bind(model, x, y, last_status)
        return lambda: last_status.__setitem__(1, 0) or run()

    monkeypatch.setattr(python_graph, "bind", forgetful)
    with pytest.raises(ValueError, match="self-test failed"):
        uqff.load(quantized(graphs.lstm_step).data, "python")


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_long_window_costs_neither_flash_nor_heap_for_its_names_and_ranges(channels_first, rig, on_board, tmp_path):
    b = graphs.Builder(2000, 0)
    x = graphs.cells(INPUTS, 2, 1000).T if channels_first else graphs.cells(INPUTS, 1000, 2)
    x = b.dense(b.windows(x, 10, stride=10), 2, "relu")
    network = graphs.named(b.network(b.dense(b.sum(x[None], weight=0.01), 1)))
    program = Quantizer(network, graphs.rows_for(network, steps=4)).build([8] * 3)
    model = qff.Model(encode(Contents(program, network.input_names, network.output_names)))
    assert len(model.data) < network.inputs
    assert model.input_names == network.input_names
    model.save(tmp_path / "long.qff")
    script = """
net = uqff.load('long.qff', inputs=['x%d' % i for i in range(2000)])
gc.collect()
before = gc.mem_alloc()
names, ranges = net.input_names, net.input_ranges
gc.collect()
show(gc.mem_alloc() - before, len(names), names[-1], names[3:5], ranges[1999], sum(1 for _ in ranges))
show(refusal(lambda: net.predict([0] * 1500 + [99] * 500)))"""
    (kept, *facts), (refusal,) = on_board(rig, script)
    assert kept < 1000
    assert facts == [2000, "x1999", ["x3", "x4"], pytest.approx(model.input_ranges[-1], rel=1e-5), 2000]
    assert refusal.startswith("RangeError: x1500 is 99, outside")


def test_a_classifier_in_bytes_decides_and_predicts(on_each):
    fault = EXAMPLES / "fault" / "model.json"
    formats = {"input_counts": 0.01, "input_format": ">xi2h", "output_counts": 0.004, "output_format": "3B"}
    model = qff.quantize(fault, **formats, proof_effort=0)
    rows = probing_rows(model, 20)[:20]
    outputs = model.predict(rows)
    assert len(set(outputs.argmax(axis=1))) > 1
    script = f"for row in {rows.tolist()}:\n show(net.predict(row), locked(net.decision), len(net.input))"
    assert on_each(model, script) == [[each.tolist(), each.argmax(), 9] for each in outputs]
