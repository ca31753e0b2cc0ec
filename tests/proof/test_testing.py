"""``qff.testing.assert_drift``, as users call it."""

import json

import numpy as np
import pytest

import qff
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.program.stages import Curve
from qff.testing import assert_drift
from tests.examples import THRUST
from tests.proof.networks import recipe
from tests.proof.test_can_fail import pair


@pytest.fixture(scope="module")
def thrust():
    return qff.quantize(THRUST)


def test_a_file_or_a_model_meets_its_own_proof(thrust, tmp_path):
    thrust.save(tmp_path / "thrust.qff")
    assert_drift(str(THRUST), tmp_path / "thrust.qff")
    with pytest.raises(AssertionError, match=r"thrust drifts by .* above max_error=.* at mach=.*, altitude_ft="):
        assert_drift(THRUST, thrust, max_error=0.9 * thrust.proof.found[0])


def test_a_retrained_model_fails_even_a_generous_limit(thrust, tmp_path):
    model = json.loads(THRUST.read_text())
    model["layers"][1]["bias"][0] += 0.02
    (tmp_path / "new.json").write_text(json.dumps(model))
    with pytest.raises(AssertionError, match=r"proven bound.*not the one that was quantized"):
        assert_drift(tmp_path / "new.json", thrust, max_error=100)


def test_import_options_and_counts():
    model = qff.quantize(THRUST, output_scale=10, input_counts={"mach": (0.001, 0), "altitude_ft": (2, -100)})
    assert_drift(THRUST, model, rows=[[0.8, 10000]], output_scale=10)
    assert_drift(THRUST, model, effort=0.05)
    with pytest.raises(AssertionError, match="proven bound"):
        assert_drift(THRUST, model, output_scale=1)


def test_without_a_proof_a_limit_is_needed():
    model = qff.quantize(THRUST, proof_effort=0)
    assert_drift(THRUST, model, max_error=[0.05])
    with pytest.raises(qff.QffError, match="no proven bound"):
        assert_drift(THRUST, model)


@pytest.mark.parametrize("limit", [-1, np.nan, [1, 2], "small"])
def test_a_senseless_limit_is_refused(thrust, limit):
    with pytest.raises(qff.QffError, match="max_error"):
        assert_drift(THRUST, thrust, max_error=limit)


def test_another_shape_fails(thrust):
    with pytest.raises(AssertionError, match="has 3 inputs and 1 outputs"):
        assert_drift(recipe((3, 1), "relu").network, thrust)


def test_a_model_that_flags_most_rows_does_not_pass_for_lack_of_answers():
    network, program = pair(activation="relu", counts=False, stage=Curve(100, 0))
    model = qff.Model(encode(Contents(program, ("x",), ("y",))))
    with pytest.raises(AssertionError, match=r"flags 9\d%"):
        assert_drift(network, model, max_error=1)
    assert_drift(network, model, max_error=1, rows=[[5.0], [50.0]])


def test_rows_outside_the_ranges_count_as_flagged(thrust):
    with pytest.raises(AssertionError, match="flags 100% of the rows"):
        assert_drift(THRUST, thrust, rows=[[9, 10000]])
