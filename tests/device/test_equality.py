"""The plain Python kernel, the simulator and every other back end give the same bits and the same status."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uqff
from tests.device.conftest import EMULATED
from tests.device.draws import CHAINS, LOOPS, MODELS, RANDOM_GRAPHS, answers_of, case, draw_model, hard_rows, simulated
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import run_script
from uqff.graph import END, OCTAVES, OPS
from uqff.layout import Layout


def test_simulator_equals_the_python_kernel():
    for name in MODELS:
        model, rows, expected = case(name)
        assert simulated(model, rows) == expected, name


def test_the_cases_reach_every_status_and_vary():
    answers = [answer for name in CHAINS for answer in case(name)[2]]
    statuses = Counter(status for status, _ in answers)
    assert set(statuses) == {0, 1, 2, 3, 4}
    assert min(statuses.values()) > 50
    assert len(set(answers)) > len(answers) / 2


def test_the_graphs_reach_every_op_and_status_and_vary():
    cases = [case(name) for name in RANDOM_GRAPHS]
    ops = Counter(stage.op for model, _, _ in cases for stage in Layout(memoryview(model.data)).stages)
    assert set(ops) == {*range(END + 1), OCTAVES}
    assert min(ops.values()) > 10
    assert {status for _, _, answers in cases for status, _ in answers} == {0, 1, 2, 3, 4, 16, 17, 18, 19}
    assert sum(len({bits for _, bits in answers}) > 5 for _, _, answers in cases) > 0.7 * len(cases)


def test_the_loops_reach_their_own_ops_and_statuses():
    cases = [case(name) for name in LOOPS]
    ops = Counter(stage.op for model, _, _ in cases for stage in Layout(memoryview(model.data)).stages)
    assert min(ops[op] for op in range(END, OPS)) > 10
    assert {status for _, _, answers in cases for status, _ in answers} >= {0, 1, 2, 3, 4, 8, 10, 16}


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_equals_the_python_kernel(core, backend):
    for name in MODELS:
        model, rows, expected = case(name)
        assert answers_of(EmulatedCore(core, backend).load(model.data), rows, model) == expected, name


def test_interpreters_equal_the_python_kernel_with_the_heap_locked(rig_and_backend, tmp_path):
    rig, backend = rig_and_backend
    cases = [case(name) for name in MODELS]
    for number, (model, rows, _) in enumerate(cases):
        model.save(tmp_path / f"{number}.qff")
        (tmp_path / f"{number}.rows").write_bytes(b"".join(model.program.input_bytes(rows)))
    script = (Path(__file__).parents[1] / "on_board" / "answers.py").read_text()
    printed = run_script(rig, tmp_path, f"{script}\nmain({len(cases)}, {backend!r})")
    assert printed.splitlines() == [f"{status} {bits}" for _, _, answers in cases for status, bits in answers]


@settings(max_examples=40)
@given(seed=st.integers(1000, 2**32), data=st.data())
def test_any_input_bits_give_one_answer(seed, data):
    model = draw_model(seed, small=True)
    rows = hard_rows(model, seed)[:3].copy()
    values = st.integers(-(2**31), 2**31 - 1) if model.program.inputs.counts else st.floats(width=32)
    for row in rows:
        row[data.draw(st.integers(0, len(row) - 1))] = data.draw(values)
    expected = answers_of(uqff.load(model.data, "python"), rows)
    assert simulated(model, rows) == expected
    for core, backend in EMULATED:
        assert answers_of(EmulatedCore(core, backend).load(model.data), rows) == expected
