"""The plain Python kernel, the simulator and every other back end give the same bits and the same status."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uqff
from tests.device.conftest import EMULATED
from tests.device.draws import answers_of, case, draw_model, hard_rows, simulated
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import run_script

SEEDS = range(150)


def test_simulator_equals_the_python_kernel():
    for seed in SEEDS:
        model, rows, expected = case(seed)
        assert simulated(model, rows) == expected, seed


def test_the_cases_reach_every_status_and_vary():
    answers = [answer for seed in SEEDS for answer in case(seed)[2]]
    statuses = Counter(status for status, _ in answers)
    assert set(statuses) == {0, 1, 2, 3, 4}
    assert min(statuses.values()) > 50
    assert len(set(answers)) > len(answers) / 2


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_equals_the_python_kernel(core, backend):
    for seed in SEEDS:
        model, rows, expected = case(seed)
        assert answers_of(EmulatedCore(core, backend).load(model.data), rows) == expected, seed


def test_interpreters_equal_the_python_kernel_with_the_heap_locked(rig_and_backend, tmp_path):
    rig, backend = rig_and_backend
    for seed in SEEDS:
        model, rows, _ = case(seed)
        model.save(tmp_path / f"{seed}.qff")
        (tmp_path / f"{seed}.rows").write_bytes(rows.tobytes())
    script = (Path(__file__).parents[1] / "on_board" / "answers.py").read_text()
    printed = run_script(rig, tmp_path, f"{script}\nmain({len(SEEDS)}, {backend!r})")
    assert printed.splitlines() == [f"{status} {bits}" for seed in SEEDS for status, bits in case(seed)[2]]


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
