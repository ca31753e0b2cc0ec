import json

import numpy as np
import pytest
from click.testing import CliRunner

from tools import bench_commands
from tools.bench_accuracy import main
from tools.cases import read_cases


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    bare, typed = tmp_path / "bare", tmp_path / "typed"
    bare.mkdir()
    np.savez(bare / "m.npz", W0=random.normal(size=(5, 3)), b0=np.ones(5), W1=random.normal(size=(2, 5)), b1=np.ones(2))
    np.save(bare / "rows.npy", random.normal(size=(50, 3)))
    about = {"models": ["m.npz"], "flags": {"m.npz": ["--activations", "tanh,linear"]}, "calibration": "rows.npy"}
    (bare / "case.json").write_text(json.dumps(about | {"test": "rows.npy", "peers": {"tflite_int8": {"rmse": 0.5}}}))
    typed.mkdir()
    layers = [{"weights": [[2]], "bias": [1], "activation": "linear"}]
    (typed / "model.json").write_text(json.dumps({"inputs": [{"name": "x", "range": [0, 1]}], "layers": layers}))
    (typed / "test.csv").write_text("x\n0.25\n")
    return tmp_path


def test_both_kinds_of_case_are_read(folder):
    bare, typed = read_cases(folder)
    assert (bare.network.layers[0].activation.name, bare.calibration.shape) == ("tanh", (50, 3))
    assert (typed.calibration, typed.network.predict(typed.test)) == (None, 1.5)


def test_a_peers_column_is_its_error_over_ours(folder):
    lines = CliRunner().invoke(main, [str(folder)]).output.splitlines()
    rows = [line.split("|")[3:5] for line in lines if line.startswith("| bare")]
    assert [float(error) * float(gain) for error, gain in rows] == pytest.approx([0.5] * 3, rel=0.02)


def test_every_command_is_timed_on_a_case(folder):
    lines = CliRunner().invoke(bench_commands.main, [str(folder), "typed"]).output.splitlines()
    assert [line.count(" s") for line in lines if line.startswith("| typed")] == [6, 3]


def test_an_unknown_case_is_named(folder):
    result = CliRunner().invoke(main, [str(folder), "absent"])
    assert (result.exit_code, "no case named absent" in result.output) == (1, True)
