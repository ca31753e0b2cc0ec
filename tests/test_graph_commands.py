"""Graphs and state through the commands, from PyTorch's own exports."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import qff
import uqff
from qff.testing import assert_drift
from tests.commands import fails, succeeds

RUNS = np.random.default_rng(0).normal(size=(6, 40, 3)).clip(-2.5, 2.5).round(3)
STATE = ("--state", "h_in=h_out")


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(3, 6), nn.Linear(6, 2)

    def forward(self, x, h):
        h = self.cell(x, h)
        return self.head(h), h


def exported(path, seed=0):
    torch.manual_seed(seed)
    policy, names = Policy().eval(), {"input_names": ["x", "h_in"], "output_names": ["action", "h_out"]}
    torch.onnx.export(policy, (torch.zeros(1, 3), torch.zeros(1, 6)), path, dynamo=False, **names)
    return policy


@torch.no_grad()
def answers_of(policy, run):
    h, actions = torch.zeros(1, 6), []
    for x in torch.tensor(run, dtype=torch.float32):
        action, h = policy(x[None], h)
        actions.append(action[0].numpy())
    return np.array(actions)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    policy = exported(folder / "policy.onnx")
    runs = [run[: 40 - 5 * index] for index, run in enumerate(RUNS)]
    log = pd.concat([pd.DataFrame(run, columns=list("abc")).assign(flight=f"no. {i}") for i, run in enumerate(runs)])
    log[["a", "flight", "b", "c"]].to_csv(folder / "log.csv", index=False)
    np.save(folder / "expected.npy", np.vstack([answers_of(policy, run) for run in runs]))
    np.save(folder / "runs.npy", RUNS)
    rows = ("--calibration", folder / "log.csv", "--sequence-column", "flight")
    succeeds("quantize", folder / "policy.onnx", *STATE, *rows, "--proof-effort", 0.05, "-o", folder / "policy.qff")
    return folder


def lines_of(text):
    return np.loadtxt(text.splitlines()[1:], delimiter=",")


def test_a_log_of_unequal_sequences_is_answered_line_by_line(folder):
    lines = lines_of(succeeds("run", folder / "policy.qff", folder / "log.csv", "--sequence-column", "flight"))
    expected = np.load(folder / "expected.npy")
    assert not lines[:, 2].any()
    assert (np.abs(lines[:, :2] - expected) < 0.01 * np.ptp(expected, axis=0)).all()
    frame = qff.load(folder / "policy.qff").run(pd.read_csv(folder / "log.csv"), sequence_column="flight")
    assert np.array_equal(frame.outputs, lines[:, :2])


def test_an_array_keeps_its_shape_and_a_table_is_one_sequence(folder):
    model, net = qff.load(folder / "policy.qff"), uqff.load(folder / "policy.qff", "python")
    assert model.run(RUNS).outputs.shape == (6, 40, 2)
    assert np.array_equal(model.predict(RUNS[1]), model.predict(RUNS)[1])
    assert np.array_equal(model.predict(RUNS[1]), [net.predict(row) for row in RUNS[1]])
    assert not np.array_equal(model.predict(RUNS.reshape(-1, 3))[40:80], model.predict(RUNS[1]))
    assert len(lines_of(succeeds("run", folder / "policy.qff", folder / "runs.npy"))) == 240


@pytest.mark.parametrize(
    ("labels", "column", "cause"),
    [
        ("aba", "run", "sequence 'a' starts again in data row 3"),
        ("a a", "run", "row 2 has no value"),
        ("aab", "rnu", "no column is named 'rnu'"),
    ],
)
def test_sequences_that_are_unclear_are_refused(folder, tmp_path, labels, column, cause):
    (tmp_path / "log.csv").write_text("a,b,run,c\n" + "".join(f"0,1,{label},2\n" for label in labels))
    assert cause in fails("run", folder / "policy.qff", tmp_path / "log.csv", "--sequence-column", column)


def test_only_one_step_is_called_proven(folder):
    summary = json.loads(succeeds("inspect", folder / "policy.qff", "--json"))
    assert summary["states"] == 6 and summary["verdict"]["state"] == "not proven"
    assert all(output["proven_error"] is None and output["proven_step_error"] > 0 for output in summary["outputs"])
    assert "product" in {layer["operation"] for layer in summary["layers"]}
    options = ("--range", "-1:1", "--max-proven-error", 1, "-o", folder / "other.qff")
    assert "only one step is proven" in fails("quantize", folder / "policy.onnx", *STATE, *options)


def test_a_report_and_a_drift_check_notice_a_retrained_model(folder, tmp_path):
    exported(tmp_path / "retrained.onnx", seed=1)
    options = (folder / "policy.qff", *STATE, "--rows", folder / "runs.npy", "-o", tmp_path / "report.html")
    succeeds("report", *options, "--against", folder / "policy.onnx")
    assert "on 240 rows" in (tmp_path / "report.html").read_text()
    forgotten = [option for option in options if option not in STATE]
    succeeds("report", *forgotten, "--against", folder / "policy.onnx")
    assert "Error against time" in (tmp_path / "report.html").read_text("utf-8")
    assert "is off by" in fails("report", *options, "--against", tmp_path / "retrained.onnx")
    for rows in (None, RUNS):
        assert_drift(folder / "policy.onnx", folder / "policy.qff", rows=rows, state={"h_in": "h_out"})
        with pytest.raises(AssertionError, match="drifts by"):
            assert_drift(tmp_path / "retrained.onnx", folder / "policy.qff", rows=rows, state={"h_in": "h_out"})


def test_a_live_cnn_takes_its_shape_from_the_rows():
    torch.manual_seed(0)
    layers = (nn.Conv1d(3, 5, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(100, 2))
    cnn, windows = nn.Sequential(*layers).eval(), np.random.default_rng(0).uniform(-1, 1, (60, 3, 40))
    model, expected = qff.quantize(cnn, windows, proof_effort=0.05), cnn(torch.tensor(windows).float()).detach().numpy()
    assert (np.abs(model.predict(windows) - expected) < 0.01 * np.ptp(expected, axis=0)).all()
    assert_drift(cnn, model, rows=windows, effort=0.05, input_shape=(1, 3, 40))
    assert_drift(cnn, model, rows=windows, effort=0.05)
    with pytest.raises(qff.QffError, match="is for a model with state"):
        model.run(windows, sequence_column=1)
