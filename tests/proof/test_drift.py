"""Quantized networks against their float ones, and against their proofs."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, target
from hypothesis import strategies as st

from qff.proof import prove
from tests.proof import checks
from tests.proof.networks import HIDDEN, recipe, recipes

SHARE_OF_SPREAD = {8: 0.02, 16: 0.001}


@settings(max_examples=2 * settings().max_examples)
@given(recipes())
def test_no_unflagged_answer_passes_the_bound_and_few_are_flagged(case):
    network, program = case.network, case.program
    proof = prove(network, program, effort=0.1)
    target(checks.assert_within_bound(network, program, proof, [checks.hard_rows(network, program)]))
    assert (np.array(proof.found) <= proof.bound).all()
    assert np.count_nonzero(program.run(checks.uniform_rows(program)).status) <= 20
    assert not (proof.never_clips and program.run(checks.hard_rows(network, program)).status.any())


@cache
def proof_of(case):
    return prove(case.network, case.program, effort=0.3)


@pytest.mark.parametrize(
    "case",
    [
        recipe((3, 8, 2), "relu"),
        recipe((2, 6, 6, 1), "tanh", bits=16, offset=100),
        recipe((3, 6, 3), "gelu", "softmax", counts=True),
        recipe((4, 5, 1), "leaky_relu", "sigmoid", bits=16, mapped=True),
    ],
)
@given(data=st.data())
def test_a_search_aimed_at_the_largest_error_stays_within_the_bound(case, data):
    network, program = case.network, case.program
    place = np.array(data.draw(st.tuples(*[st.floats(0, 1)] * network.inputs)))
    row = checks.inside(program, program.inputs.low + place * (program.inputs.high - program.inputs.low))[None]
    rows = np.vstack([row, *checks.around_ties(program, row), checks.at_joints(network, program, row.repeat(8, 0))])
    target(checks.assert_within_bound(network, program, proof_of(case), [rows]))


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("hidden", "last"), [*zip(HIDDEN, (*HIDDEN[5:], *HIDDEN[:5]), strict=True), ("elu", "softmax")]
)
def test_every_code_of_one_input(hidden, last, bits):
    case = recipe((1, 5, 2), hidden, last, bits, seed=bits)
    proof = prove(case.network, case.program, effort=0.3)
    assert checks.assert_within_bound(case.network, case.program, proof, checks.every_code(case.program)) > 0.4


@pytest.mark.parametrize(
    "case",
    [
        recipe((2, 6, 1), "relu", offset=30_000),
        recipe((2, 4, 2), "tanh", "softmax", bits=16, offset=30_000),
        recipe((2, 4, 3, 1), "silu", counts=True, output_counts=True),
    ],
)
def test_every_code_of_two_inputs(case):
    """Ranges far from zero hold few float32 values, and these sensors have few counts, so the pairs can be listed."""
    proof = prove(case.network, case.program)
    assert checks.assert_within_bound(case.network, case.program, proof, checks.every_code(case.program)) > 0.4


@pytest.mark.parametrize("bits", [8, 16])
@given(hidden=st.sampled_from(HIDDEN), inputs=st.integers(2, 8), width=st.integers(8, 24), seed=st.integers(0, 1 << 16))
@settings(max_examples=settings().max_examples // 2)
def test_drift_is_a_small_share_of_the_spread(bits, hidden, inputs, width, seed):
    case = recipe((inputs, width, width, 2), hidden, bits=bits, seed=seed)
    checks.assert_small_drift(case.network, case.program, SHARE_OF_SPREAD[bits])


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("hidden", HIDDEN)
def test_the_mean_error_is_near_zero(hidden, bits):
    case = recipe((4, 16, 16, 3), hidden, bits=bits)
    checks.assert_unbiased(case.network, case.program)
