"""Streams and bytes through the commands, from PyTorch's own export."""

import json
import re
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import qff
import uqff
from qff.testing import assert_drift
from tests.commands import fails, succeeds
from tests.examples import EXAMPLES
from tests.pages import blocks, cells_after
from tools.rigs.serial_board import SerialBoard

WINDOW, GAIN = 12, 1 / 4096
LOG = np.random.default_rng(0).normal(size=(400, 3)).clip(-2.5, 2.5).round(3)
WINDOWS = sliding_window_view(LOG, WINDOW, axis=0)  # Channels first, as PyTorch has them.
QUICK = ("--proof-effort", 0.05)
THRUST = EXAMPLES / "thrust" / "model.json"
THRUST_COUNTS = {"input_counts": {"mach": 0.001, "altitude_ft": 1}, "output_counts": 0.001}


def exported(path, seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv1d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(2 * WINDOW, 2)
    model = nn.Sequential(*layers).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, WINDOW),), path, dynamo=False)
    return model(torch.tensor(WINDOWS, dtype=torch.float32)).detach().numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream")
    np.save(folder / "expected.npy", exported(folder / "cnn.onnx"))
    pd.DataFrame(LOG, columns=["ax", "ay", "az"]).to_csv(folder / "log.csv", index=False)
    np.save(folder / "windows.npy", WINDOWS)
    source = (folder / "cnn.onnx", "--calibration", folder / "log.csv", "--stream", 2, *QUICK)
    succeeds("quantize", *source, "-o", folder / "floats.qff")
    formats = ("--input-format", ">2h2xh", "--output-format", "<hxh", "--output-counts", 1e-4)
    succeeds("quantize", *source, "--input-counts", f"a*={GAIN}", *formats, "-o", folder / "bytes.qff")
    return folder


def assert_close(outputs, folder):
    expected = np.load(folder / "expected.npy")
    assert (np.abs(outputs[WINDOW // 2 - 1 :] - expected[::2]) < 0.01 * np.ptp(expected, axis=0)).all()


def test_a_log_of_steps_is_answered_run_by_run(folder):
    lines = np.loadtxt(succeeds("run", folder / "floats.qff", folder / "log.csv").splitlines()[1:], delimiter=",")
    assert lines[:, 2].tolist() == [uqff.WARMING_UP] * 5 + [0] * 195
    assert_close(lines[:, :2], folder)
    model = qff.load(folder / "floats.qff")
    assert model.input_names == ("ax_0", "ay_0", "az_0", "ax_1", "ay_1", "az_1")
    assert np.array_equal(model.predict(LOG.reshape(-1, 6)), lines[:, :2])
    assert np.array_equal(model.predict(LOG.reshape(2, -1, 6))[1, 5:], lines[105:, :2])


@pytest.mark.parametrize("rows", [WINDOWS, WINDOWS.reshape(-1, 36), LOG.reshape(4, -1, 6), LOG.reshape(4, -1, 3)])
def test_calibration_rows_are_windows_runs_or_steps(folder, rows):
    model = qff.quantize(folder / "cnn.onnx", rows, stream=2, bits=16, proof_effort=0)
    assert_close(model.predict(LOG), folder)


def test_windows_as_long_as_a_run_is_wide_are_still_windows(folder):
    windows = WINDOWS[:40] + np.array([[0], [10], [20]])
    model = qff.quantize(folder / "cnn.onnx", windows, stream=4, bits=16, proof_effort=0)
    assert np.allclose(model.input_ranges.mean(axis=1), [0, 10, 20] * 4, atol=1)


def test_a_log_that_lacks_a_channel_is_told_which(folder):
    with pytest.raises(qff.QffError, match="no column is named 'az'"):
        qff.load(folder / "floats.qff").run(pd.DataFrame(LOG[:, :2], columns=["ax", "ay"]))


def test_options_are_given_for_each_channel(folder):
    by_channel = {"input_names": "u,v,w", "input_mean": [0, 10, 0], "input_std": [1, 1, 100], "ranges": {"v": (5, 15)}}
    shifted = LOG * [1, 1, 100] + [0, 10, 0]
    model = qff.quantize(folder / "cnn.onnx", shifted, stream=2, bits=16, proof_effort=0, **by_channel)
    assert model.input_ranges[[1, 4]].tolist() == [[5, 15]] * 2
    assert_close(model.predict(shifted), folder)


def test_the_board_takes_and_gives_bytes(folder):
    net, counts, answers = uqff.load(folder / "bytes.qff", "python"), np.rint(LOG / GAIN).astype(int), []
    for pair in counts.reshape(-1, 6):
        net.input[:] = burst = struct.pack(">2h2xh2h2xh", *pair)
        net.run()
        assert net.input == burst
        answers.append(struct.unpack("<hxh", net.output))
    assert_close(1e-4 * np.array(answers), folder)
    assert np.array_equal(qff.load(folder / "bytes.qff").predict(counts), answers)
    assert net.predict([0] * 6) == list(struct.unpack("<hxh", net.output))
    with pytest.raises(uqff.RangeError, match="ay_0 is 65536"):
        net.predict([0, 65536, 0, 0, 0, 0])
    net.reset()
    with pytest.raises(uqff.RangeError, match="not full yet"):
        net.predict([0] * 6)


def test_inspect_shows_the_window_the_formats_and_a_bound(folder):
    summary = json.loads(succeeds("inspect", folder / "bytes.qff", "--json"))
    assert summary["stream"] == {"window": WINDOW, "steps": 2}
    assert (summary["input_format"], summary["output_format"]) == (">2h2x3h2xh", "<hxh")
    assert all(output["proven_error"] for output in summary["outputs"])
    assert "full from run 6 on" in succeeds("inspect", folder / "bytes.qff")


@pytest.mark.parametrize("rows", ["log.csv", "windows.npy"])
def test_report_and_drift_tell_the_float_model_from_another(folder, rows, tmp_path):
    exported(tmp_path / "other.onnx", seed=1)
    arguments = (folder / "bytes.qff", "--rows", folder / rows, "-o", tmp_path / "page.html", "--against")
    succeeds("report", *arguments, folder / "cnn.onnx")
    assert "exceeds" in fails("report", *arguments, tmp_path / "other.onnx")
    assert_drift(folder / "cnn.onnx", folder / "bytes.qff", rows=folder / rows)
    with pytest.raises(AssertionError, match="drifts"):
        assert_drift(tmp_path / "other.onnx", folder / "floats.qff")


@pytest.mark.parametrize("rows", ["log.csv", "windows.npy"])
def test_the_sign_off_of_a_stream(folder, rows, tmp_path):
    expected, page = np.load(folder / "expected.npy"), tmp_path / "page.html"
    np.save(tmp_path / "labels.npy", expected if rows == "windows.npy" else np.pad(expected, [(WINDOW - 1, 0), (0, 0)]))
    sources = ("--against", folder / "cnn.onnx", "--rows", folder / rows, "--labels", tmp_path / "labels.npy")
    succeeds("report", folder / "bytes.qff", *sources, "-o", page)
    text = page.read_text("utf-8")
    assert float(cells_after(text, "RMSE")[1]) < 1e-4
    assert ("Error against time" in text) == (rows == "log.csv")
    (tmp_path / "worst.csv").write_text(blocks(text, 'class="as-run"')[1])
    outputs, status = qff.load(folder / "bytes.qff").run(tmp_path / "worst.csv")
    shown = float(re.findall(r"and (\S+) from the integer one", text)[1])
    assert status[-1] == 0 and np.isclose(outputs[-1] * 1e-4, shown).any()
    np.save(tmp_path / "labels.npy", np.pad(np.load(tmp_path / "labels.npy"), [(0, 1), (0, 0)]))
    assert "labels for" in fails("report", folder / "bytes.qff", *sources, "-o", page)
    if rows == "log.csv":
        (tmp_path / "options.toml").write_text(*blocks(text, 'id="options"'))
        again = qff.quantize(folder / "cnn.onnx", folder / rows, options=tmp_path / "options.toml")
        assert again.data == (folder / "bytes.qff").read_bytes()


def test_deploy_and_verify(folder, tmp_path):
    with SerialBoard(tmp_path) as board:
        succeeds("deploy", folder / "bytes.qff", "--port", board.port)
        assert "bit for bit" in succeeds("verify", folder / "bytes.qff", "--port", board.port)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stream": 0}, "from 1"),
        ({"stream": 13}, "more than the 12 steps"),
        ({"stream": 1, "calibration": LOG[:11]}, "has only 11"),
        (
            {"stream": 2, "calibration": LOG[:, :2]},
            r"a run \(6 values\), or a step \(3\), or a whole window \(36, in 12 steps\)",
        ),
        ({"stream": 2, "input_names": "a,b"}, "each of the 3 channels"),
        ({"stream": 2, "input_format": ">3h"}, "give --input-counts"),
        ({"stream": 2, "input_format": ">6h", "input_counts": 1}, "6 fields, and a step of the model has 3"),
        ({"stream": 1, "input_format": "3h", "input_counts": 1}, "must start with <"),
        ({"stream": 1, "input_format": "<3f", "input_counts": 1}, "has 'f'"),
        ({"stream": 1, "input_format": "<3", "input_counts": 1}, "takes a struct format"),
        ({"stream": 1, "input_format": "<999999999h", "input_counts": 1}, "too many bytes"),
        ({"stream": 1, "input_format": "<3H", "input_counts": GAIN}, "holds 0 to 65535"),
    ],
)
def test_refusals_name_the_cause(folder, options, cause):
    with pytest.raises(qff.QffError, match=cause):
        qff.quantize(folder / "cnn.onnx", **{"calibration": LOG} | options)


def test_codes_cover_a_field_that_has_no_stated_range(folder):
    inputs = qff.load(folder / "bytes.qff").program.inputs
    assert inputs.high.max() < 20000
    assert (inputs.run(np.repeat([[-32768], [32767]], 6, axis=1)).flags == uqff.OUT_OF_RANGE).all()
    whole = qff.quantize(folder / "cnn.onnx", stream=1, input_counts=0.02, input_format="3b", proof_effort=0)
    assert whole.input_ranges.tolist() == [[-2.56, 2.54]] * 3


def test_an_output_that_does_not_fit_saturates_and_is_flagged(caplog):
    counts = THRUST_COUNTS | {"output_counts": 0.012, "proof_effort": 0.05}
    model, free = (qff.quantize(THRUST, output_format=given, **counts) for given in ("B", None))
    assert "does not fit its field" in caplog.text
    assert free.proof.never_clips and not model.proof.never_clips
    rows = np.column_stack([np.linspace(*free.program.inputs.high[0] * np.array([0, 1]), 50).round(), [30000] * 50])
    (outputs, status), unlimited = model.run(rows), free.predict(rows)
    assert 0 < (unlimited > 255).sum() < 50
    assert np.array_equal(outputs, unlimited.clip(0, 255))
    assert np.array_equal(status, uqff.CLIPPED * (outputs != unlimited)[:, 0])


def test_rows_must_fit_their_fields():
    model = qff.quantize(THRUST, input_format="<hI", **THRUST_COUNTS)
    with pytest.raises(qff.QffError, match="fit <hI, but mach is 40000"):
        model.run([40000, 0])
    net = uqff.load(model.data, "python")
    net.input[:] = struct.pack("<hI", 800, 2**32 - 1)
    assert net.run() == model.run([800, 2**32 - 1]).status == uqff.OUT_OF_RANGE | uqff.CLIPPED


def test_a_sensor_that_fills_32_bits_is_pointed_to_the_upper_half():
    with pytest.raises(qff.QffError, match="upper half of its field"):
        qff.quantize(THRUST, input_format="<ii", input_counts={"mach": 1e-9, "altitude_ft": 1})
