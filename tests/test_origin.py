"""A file remembers its options and its float model."""

import json
from dataclasses import replace

import numpy as np
import pytest

import qff
from qff import recipe
from qff.fingerprint import has_fingerprint
from qff.format.writer import encode
from qff.importers import load_network
from qff.reference import float_original
from qff.testing import assert_drift
from tests.examples import FAULT, THRUST

QUICK = {"proof_effort": 0, "bits": 16}
ROWS = np.random.default_rng(0).uniform([0, 0], [2, 50000], (64, 2))


def written(path, source, change):
    description = json.loads(source.read_text())
    change(description)
    path.write_text(json.dumps(description))
    return path


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (THRUST, {"calibration": ROWS[:, ::-1], "columns": [2, 1], "ranges": {"alt*": (-0.1, 1e5 / 3)}}),
        (THRUST, {"input_mean": np.float32([0.1, 777.7]), "input_std": [1 / 3, 2], "input_clip": (-np.inf, 9e3)}),
        (THRUST, {"input_names": ['a "b" = c', "高, *"], "ranges": [(0, 1), (0, 1)], "output_clip": [(0, 3)]}),
        (THRUST, {"input_counts": [(1e-3, 0), (2, 100)], "output_counts": 1e-3, "input_format": ">h2xH"}),
        (THRUST, {"classes": "low,high", "decision": 1.5, "max_error": 1, "output_scale": np.int64(2)}),
        (FAULT, {"output_names": ("a", "b", "c"), "decision": "lowest", "bits": 8, "proof_effort": 0.01}),
    ],
)
def test_the_remembered_options_make_the_same_bytes(source, options, tmp_path):
    model = qff.quantize(source, **QUICK | options)
    (tmp_path / "options.toml").write_text(recipe.as_toml(recipe.options_of(model.contents)), "utf-8")
    assert qff.quantize(source, options.get("calibration"), options=tmp_path / "options.toml").data == model.data
    assert float_original(model, source, {}).is_same


def test_the_origin_is_small_and_holds_no_path(tmp_path):
    model = qff.quantize(THRUST, ROWS, input_names="m,h", ranges=[(0, 1.5), (0, 4e4)], **QUICK)
    assert len(model.data) - len(encode(replace(model.contents, origin=None))) < 64
    np.save(tmp_path / "rows.npy", ROWS)
    copy = written(tmp_path / "copy.json", THRUST, lambda _: None)
    again = qff.quantize(
        copy, tmp_path / "rows.npy", input_names=["m", "h"], ranges={"m": [0, 1.5], "h": [0, 4e4]}, **QUICK
    )
    assert again.data == model.data


@pytest.mark.parametrize("source", [THRUST, FAULT])
def test_rounding_is_the_same_model_and_a_little_training_is_not(source, tmp_path):
    def moved(share):
        def change(description):
            weights = np.array(description["layers"][1]["weights"])
            noise = np.random.default_rng(0).normal(size=weights.shape)
            description["layers"][1]["weights"] = (weights * (1 + share * noise)).tolist()

        return written(tmp_path / "moved.json", source, change)

    model = qff.quantize(source, bits=8, proof_effort=0)
    assert_drift(moved(3e-7), model, max_error=100, effort=0.01)
    with pytest.raises(AssertionError, match="not the one that was quantized"):
        assert_drift(moved(2e-3), model, max_error=100, effort=0.01)


def test_a_fingerprint_that_was_stored_still_matches():
    program = qff.quantize(FAULT, **QUICK).program
    assert has_fingerprint("c5a4bfd4b0d6e47931b9", load_network(FAULT), program, (0.01,) * 3)


def test_a_classifier_that_is_certain_everywhere_is_still_told_from_another(tmp_path):
    def certain(lead):
        return written(tmp_path / f"{lead}.json", FAULT, lambda model: model["layers"][1].update(bias=[lead, 0, 0]))

    model = qff.quantize(certain(40), **QUICK)
    assert [float_original(model, certain(lead), {}).is_same for lead in (40, 41)] == [True, False]


def test_another_container_needs_only_the_options_that_it_lacks(tmp_path):
    layers = json.loads(THRUST.read_text())["layers"]
    arrays = {
        f"{i}.{name}": layer[key]
        for i, layer in enumerate(layers)
        for name, key in (("weight", "weights"), ("bias", "bias"))
    }
    np.savez(tmp_path / "bare.npz", **arrays)
    model = qff.quantize(tmp_path / "bare.npz", ROWS, activations="relu,linear", output_scale=2, **QUICK)
    doubled = written(
        tmp_path / "doubled.json", THRUST, lambda m: m["layers"][1].update(weights=[[2, -1, 4]], bias=[0.6])
    )
    for source in (tmp_path / "bare.npz", THRUST, doubled):
        assert float_original(model, source, {}).is_same
    assert not float_original(model, THRUST, {"output_scale": 2.01}).is_same
    assert not float_original(model, load_network(THRUST), {}).is_same


def test_a_file_without_an_origin_takes_the_options_again():
    model = qff.quantize(THRUST, output_scale=10, proof_effort=0.05)
    model = qff.Model(encode(replace(model.contents, origin=None)))
    assert_drift(THRUST, model, output_scale=10, effort=0.01)
    with pytest.raises(AssertionError, match="made from this model"):
        assert_drift(THRUST, model, effort=0.01)


@pytest.mark.parametrize("damage", [{"fingerprint": "xyz"}, {"options": {"ranges": 3}}, {"options": {"bits": True}}])
def test_a_damaged_origin_is_refused(damage):
    contents = qff.quantize(THRUST, **QUICK).contents
    with pytest.raises(qff.QffError, match="damaged"):
        assert_drift(THRUST, qff.Model(encode(replace(contents, origin=replace(contents.origin, **damage)))))


def test_equal_answers_that_mean_something_else_are_another_model(tmp_path):
    model = qff.quantize(FAULT, **QUICK)
    for option, names in (
        ("classes", model.decision.classes),
        ("input_names", model.input_names),
        ("output_names", model.output_names),
    ):
        assert not float_original(model, FAULT, {option: names[::-1]}).is_same
        assert float_original(model, FAULT, {option: [f"my_{name}" for name in names]}).is_same
    assert not float_original(model, FAULT, {"decision": "lowest"}).is_same
    model = qff.quantize(THRUST, decision=1.5, **QUICK)
    assert [float_original(model, THRUST, {"decision": each}).is_same for each in (1.5, 1.6)] == [True, False]


def test_a_remembered_decision_is_not_asked_of_a_model_that_takes_no_options():
    model = qff.quantize(FAULT, decision="lowest", **QUICK)
    assert float_original(model, load_network(FAULT), {}).is_same
