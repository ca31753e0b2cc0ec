"""What default settings promise: the budget, its proof, headroom, and a verdict that says which of them hold."""

import json
from dataclasses import replace

import numpy as np
import pytest

import qff
from qff.errors import QffError
from qff.network import Decision
from qff.network.activations import Activation
from qff.program.units import Counts
from qff.quantizer import Quantizer
from qff.tuning import Goal, tune
from tests.commands import succeeds
from tests.quantizer.networks import fit, layer, network, random_network, uniform
from uqff.layout import OUT_OF_RANGE

ROWS = np.random.default_rng(0).normal(size=(400, 6)).clip(-2.5, 2.5)


def error_at_status_0(net, program, rows, judged=np.asarray):
    outputs, status = program.run(rows)
    return np.abs(judged(outputs.astype(float)) - judged(net.predict(rows)))[status == 0].max(axis=0)


def mixed(rows, count=200_000):
    random = np.random.default_rng(9)
    first, second = rows[random.integers(len(rows), size=(2, count))]
    return first + random.random((count, 1)) * (second - first)


def clusters(gain, last="softmax", outlier=1):
    """Two classes far apart, with a boundary between them that is as steep as ``gain``."""
    random = np.random.default_rng(1)
    rows = random.normal(size=(300, 3)) * 0.1 + np.repeat([[1.0], [-1.0]], 150, axis=0)
    rows[0] *= outlier
    weights = random.normal(1, 0.3, (8, 3))
    hidden = layer(np.vstack([weights, -weights]), 0, "relu")
    scores = layer(gain / 8 * np.array([[1] * 8 + [0] * 8, [0] * 8 + [1] * 8]), 0, last)
    return network(hidden, scores, decision=Decision(("up", "down"))), rows


def summary_of(tmp_path, net, *options, rows=ROWS):
    layers = [
        {"weights": x.operation.weights.tolist(), "bias": x.operation.bias.tolist(), "activation": x.activation.name}
        for x in net.layers
    ]
    classes = {"classes": net.decision.classes} if net.decision else {}
    (tmp_path / "m.json").write_text(json.dumps({"layers": layers, **classes}))
    if rows is not None:
        np.save(tmp_path / "rows.npy", rows)
        options = ("--calibration", tmp_path / "rows.npy", *options)
    text = succeeds("quantize", tmp_path / "m.json", "-o", tmp_path / "m.qff", *options)
    return text.splitlines(), json.loads(succeeds("inspect", tmp_path / "m.qff", "--json"))


def test_auto_widens_for_an_error_that_only_the_corners_of_the_ranges_have():
    net, rows = random_network((6, 16, 2), "relu"), ROWS / 30
    quantizer = Quantizer(net, rows, [(-2, 2)] * 6)
    narrow, tuned = fit(quantizer, 8), fit(quantizer)
    assert (narrow.measured_error < narrow.verdict.budget).all() and narrow.verdict.excess
    corners = np.sign(uniform([(-1, 1)] * 6)) * 2
    assert (error_at_status_0(net, tuned.program, corners) <= 0.01 * np.ptp(net.predict(rows), axis=0)).all()


def test_auto_widens_further_where_that_lets_the_proof_meet_the_budget():
    net = random_network((6, 32, 32, 2), "tanh", seed=2)
    quantizer = Quantizer(net, ROWS)
    unproven, proven = fit(quantizer), tune(quantizer, Goal())
    assert {each.operation.bits for each in unproven.program.layers} == {8} and not unproven.verdict.proven
    assert 16 in {each.operation.bits for each in proven.program.layers} and proven.verdict.proven
    assert (np.array(proven.proof.bound) <= 0.01001 * np.ptp(net.predict(ROWS), axis=0)).all()


@pytest.mark.parametrize("rule", ["highest", "lowest"])
def test_logits_are_judged_as_probabilities(rule):
    net, rows = clusters(30, "linear")
    net = replace(net, decision=Decision(("up", "down"), rule))
    tuned = tune(Quantizer(net, rows), Goal())
    assert tuned.verdict.proven and max(tuned.proof.bound) <= 0.02 < min(tuned.verdict.budget) / 10
    assert error_at_status_0(net, tuned.program, mixed(rows), Activation("softmax")).max() <= 0.01


@pytest.mark.parametrize("last", ["softmax", "linear"])
@pytest.mark.parametrize(("gain", "outlier"), [(100, 1), (300, 1), (1000, 1), (30, 10), (100, 10)])
def test_a_steep_boundary_is_within_five_budgets(gain, outlier, last):
    net, rows = clusters(gain, last, outlier)
    judged = np.asarray if last == "softmax" else Activation("softmax")
    assert error_at_status_0(net, fit(Quantizer(net, rows)).program, mixed(rows), judged).max() <= 0.05


@pytest.mark.parametrize(("last", "name"), [("softmax", "output ."), ("linear", "the probability of output .")])
def test_a_boundary_that_is_too_steep_is_refused_though_no_row_is_near_it(last, name):
    quantizer = Quantizer(*clusters(1e5, last))
    assert fit(quantizer, 16).verdict.excess.error > 0.05
    with pytest.raises(QffError, match=f"{name} is off by .* between two calibration rows, at input 1="):
        fit(quantizer)


@pytest.mark.parametrize(("origin", "width"), [(37.427, 1e-4), (1.8e9, 600)], ids=["latitude", "unix time"])
def test_rounding_to_float32_counts_and_its_cure_works(origin, width):
    net = network(layer([[4 / width]], -4 * origin / width - 2, "tanh"), layer([[1]]), input_names=("x",))
    rows = origin + np.random.default_rng(0).uniform(0, width, (300, 1))
    program, _, proof, _ = tune(Quantizer(net, rows), Goal(16))
    assert 0.05 < error_at_status_0(net, program, mixed(rows)) <= proof.bound[0]
    with pytest.raises(QffError, match="float32 alone") as refusal:
        fit(Quantizer(net, rows))
    gain, offset = np.array(str(refusal.value).split("--input-counts x=")[1].split()[0].split(":"), float)[:, None]
    outputs, status = fit(Quantizer(net, rows, None, Counts(gain, offset))).program.run(np.rint((rows - offset) / gain))
    assert np.abs(outputs - net.predict(rows)).max() < 0.01 and not status.any()


@pytest.mark.parametrize("hidden", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("counts", [None, Counts(np.full(6, -1e-3), np.ones(6))])
def test_one_input_at_four_times_its_distance_is_flagged_and_answered(hidden, counts):
    net = random_network((6, 16, 16, 2), hidden)
    tuned, rows = fit(Quantizer(net, ROWS, None, counts)), ROWS.round(3)
    rows[np.arange(400), np.arange(400) % 6] = np.resize([10, 10, 10, -10, -10], 400)
    outputs, status = tuned.program.run(np.rint(counts.unrounded(rows)) if counts else rows)
    assert (status == OUT_OF_RANGE).all() and tuned.verdict.answers_kicks
    assert (np.abs(outputs - net.predict(rows)) <= 0.03 * np.ptp(net.predict(ROWS), axis=0)).all()


def test_a_wide_layer_of_16_bit_weights_keeps_whole_codes():
    assert Quantizer(random_network((640, 4)), ranges=[(-1, 1)] * 640).build([16]).inputs.narrow == 0


@pytest.mark.parametrize("end", [0.35, -0.35, 101325.7, 1e-5])
def test_a_typed_end_is_inside_its_range_after_a_boards_parser(end):
    program = Quantizer(network(layer([[1]])), ranges=[sorted([end, 2 * end])]).build([8])
    near = (np.float32([end, 2 * end]).view(np.int32) + np.arange(-8, 9, dtype=np.int32)[:, None]).view(np.float32)
    assert not program.run(near.reshape(-1, 1)).status.any()
    assert program.physical_ranges().tolist() == [sorted([end, 2 * end])]


def test_the_verdict_when_proven(tmp_path):
    lines, summary = summary_of(tmp_path, random_network((6, 8, 1)), "--bits", 16)
    assert lines[0].startswith("Verdict: proven within the budget") and lines[2].startswith("Next: run qff deploy")
    assert summary["outputs"][0]["proven_error"] <= summary["outputs"][0]["budget"]
    _, at_8 = summary_of(tmp_path, random_network((6, 8, 1)), "--bits", 8)
    assert f"--bits 8 would save {summary['speed'][0]['cycles'] - at_8['speed'][0]['cycles']:,} cycles" in lines[3]


def test_the_verdict_when_not_proven(tmp_path):
    lines, _ = summary_of(tmp_path, random_network((6, 32, 32, 2), "tanh", seed=2), "--bits", 8)
    assert lines[0].startswith("Verdict: not proven within the budget, but nothing worse was found")
    assert lines[2].startswith("Next: --bits 16, which costs")


def test_the_verdict_when_over_gives_an_input_that_shows_it(tmp_path):
    net = random_network((6, 16, 2), "relu")
    lines, summary = summary_of(tmp_path, net, "--bits", 8, "--range", "-2:2", rows=ROWS / 30)
    assert lines[0].startswith("Verdict: over the budget")
    row = [float(pair.split("=")[1]) for pair in lines[0].split(" at ")[1].split(", ")]
    index = int(summary["verdict"]["over_at"]["output"][1:])
    outputs, status = qff.load(tmp_path / "m.qff").run(row)
    error = abs(outputs - net.predict(row))[index]
    assert status == 0 and summary["outputs"][index]["budget"] < error
    assert error == pytest.approx(summary["verdict"]["over_at"]["error"], rel=0.01)


def test_made_up_rows_are_called_that(tmp_path):
    assert "rows were made up" in summary_of(tmp_path, random_network((6, 1)), "--range", "0:1", rows=None)[0][1]
    assert "made up" not in "".join(summary_of(tmp_path, random_network((6, 1)))[0])


def test_a_loose_proof_claims_no_margin(tmp_path):
    net, rows = clusters(3000)
    text = "\n".join(summary_of(tmp_path, net, "--bits", 8, rows=rows)[0])
    assert "No useful margin is proven" in text and "leads by more than" not in text


def test_a_missed_budget_is_not_blamed_on_ranges_that_fit_the_rows():
    with pytest.raises(QffError, match="no more precision to give") as refusal:
        fit(Quantizer(random_network((6, 8, 1)), ROWS), max_error=1e-7)
    assert "ranges" not in str(refusal.value)
