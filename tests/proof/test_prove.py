"""What ``prove`` reports, and how a limit on it widens layers."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import qff
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.network import Decision
from qff.program.stages import Curve
from qff.proof import Proof, prove
from qff.proof.sound.span import Span
from qff.quantizer import Quantizer
from qff.report.summary import summarize
from qff.report.wording import as_text
from qff.tuning import Goal, tune
from tests.examples import EXAMPLES
from tests.proof import checks
from tests.proof.networks import recipe
from tests.proof.test_any_program import bounds_over
from tests.proof.test_can_fail import dense, pair


def ratio(proof):
    return (np.array(proof.bound) / proof.found).max()


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", ["thrust", "fault"])
def test_the_examples_are_proven_within_twice_their_error(name, bits):
    proof = qff.quantize(EXAMPLES / name / "model.json", bits=bits).proof
    assert 1 <= ratio(proof) <= 2
    assert proof.never_clips and not any(proof.loose)
    assert proof.reason is proof.step_bound is None


@pytest.mark.parametrize(("widths", "hidden", "most"), [((5, 32, 32, 1), "relu", 2), ((18, 64, 64, 4), "tanh", 10)])
def test_tightness(widths, hidden, most):
    case = recipe(widths, hidden)
    assert 1 <= ratio(prove(case.network, case.program)) <= most


def test_a_certificate_is_tighter_than_forms_alone():
    case = recipe((18, 40, 40, 2), "relu")
    box = Span(case.program.inputs.low[None], case.program.inputs.high[None])
    plain, certified = (bounds_over(case.network, case.program, box, flag).bound for flag in (False, True))
    assert (certified < 0.7 * plain).all()


def test_effort_buys_a_tighter_bound_and_the_same_effort_the_same_proof():
    case, fractions = recipe((5, 16, 16, 1), "tanh"), []
    low, again, high = (prove(case.network, case.program, effort) for effort in (0.05, 0.05, 0.5))
    assert low == again == prove(case.network, case.program, 0.05, progress=fractions.append)
    assert high.bound[0] < 0.8 * low.bound[0]
    assert fractions == sorted(fractions) and fractions[0] >= 0 and fractions[-1] == 1


@pytest.mark.parametrize("effort", [0, -1, float("nan"), 1e9])
def test_a_senseless_effort_is_refused(effort):
    with pytest.raises(qff.QffError, match="effort"):
        prove(*pair(), effort)


def test_a_bound_as_wide_as_the_outputs_is_called_loose():
    case = recipe((12, *[24] * 9, 1), "relu")
    assert prove(case.network, case.program, effort=0.05).loose == (True,)


def test_the_bound_of_a_constant_output_is_not():
    network = pair(weight=0.0, bias=5.0)[0]
    proof = prove(network, Quantizer(network, ranges=[(0, 1)]).build([8]))
    assert proof.loose == (False,) and proof.bound[0] < 1e-5


@pytest.mark.parametrize(("top", "never_clips"), [(2000, True), (1999, False)])
def test_one_clipped_code_is_enough_to_withhold_the_claim(top, never_clips):
    network, program = pair(activation="relu", stage=Curve(top, 0))
    proof = prove(network, program)
    assert proof.never_clips is never_clips
    assert proof.bound[0] < 1e-3  # The clipped answer is flagged, so it does not count.
    assert bounds_over(network, program, Span(np.zeros((1, 1)), np.full((1, 1), 2000.0))).may_clip != never_clips


def test_a_model_that_flags_every_answer_has_no_bound():
    proof = prove(*pair(bias=500, activation="relu", dense=dense(bias=500), stage=Curve(100, 0)))
    assert (proof.bound, proof.loose, proof.never_clips) == ((None,), (True,), False)
    assert proof.reason == "every answer is flagged"


@pytest.mark.parametrize(
    ("last", "outputs", "rule"), [("softmax", 3, "highest"), ("linear", 3, "lowest"), ("sigmoid", 1, "threshold")]
)
def test_a_lead_above_the_margin_gives_the_float_networks_class(last, outputs, rule):
    case = recipe((3, 12, outputs), "tanh", last, seed=3)
    assert prove(case.network, case.program, effort=0.1).margin is None
    network = replace(case.network, decision=Decision(tuple("abc"), rule))
    margin, rows = prove(network, case.program).margin, checks.uniform_rows(case.program, 200_000)
    board, exact = (
        np.hstack([scores, 0 * scores + 0.5]) if outputs == 1 else scores * (-1 if rule == "lowest" else 1)
        for scores in (case.program.run(rows).outputs, network.predict(rows))
    )
    lead, differs = np.diff(np.sort(board)[:, -2:])[:, 0], board.argmax(axis=1) != exact.argmax(axis=1)
    assert margin / 20 < lead[differs].max() <= margin


@pytest.fixture(scope="module")
def fitted():
    network = recipe((3, 10, 10, 1), "relu").network
    quantizer = Quantizer(network)
    return quantizer, *(tune(quantizer, Goal(bits, proof_effort=0.2)).proof.bound[0] for bits in (8, 16))


def test_layers_are_widened_only_until_the_limit_is_met(fitted):
    quantizer, at_8, at_16 = fitted
    widened = []
    for limit in (at_8 * 1.01, at_8 * 0.9, at_16 * 1.01):
        program, measured, proof, _ = tune(quantizer, Goal(max_error=1, max_proven_error=limit, proof_effort=0.2))
        assert 0 < measured[0] <= proof.found[0] <= proof.bound[0] <= limit
        widened.append(sum(layer.operation.bits == 16 for layer in program.layers))
    assert 0 == widened[0] < widened[1] < widened[2] == 3


def test_a_limit_out_of_reach_says_how_near_it_came(fitted):
    quantizer, at_8, at_16 = fitted
    for bits, nearest, words in (("auto", at_16, "even with 16-bit"), (8, at_8, "with 8-bit.*--bits auto")):
        with pytest.raises(qff.QffError, match=words) as refusal:
            tune(quantizer, Goal(bits, max_proven_error=nearest / 2, proof_effort=0.2))
        assert nearest <= float(str(refusal.value).split("bound is ")[1].split(",")[0]) <= nearest * 1.01


@pytest.mark.parametrize(
    ("proof", "words"),
    [
        (None, "No error is proven, because the proof was skipped."),
        (Proof((None,), (0.5,), (True,), False, None, "it is so"), "No error is proven, because it is so."),
        (Proof((None,), (0.5,), (True,), False, None, "state", (0.75,)), "not proven; one step, from any state: 0.75"),
        (Proof((None,), (0.5,), (True,), False, None, "state", (None,)), " not proven\n"),
    ],
)
def test_a_file_keeps_and_shows_why_nothing_is_proven(proof, words):
    model = qff.Model(encode(Contents(pair()[1], ("x",), ("y",), proof=proof)))
    assert model.proof == proof
    assert words in as_text(summarize(model))


def test_reading_a_proof_does_not_import_the_prover():
    code = "import sys, qff.proof; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
