"""Slips at the command line lose nothing, and end in one message."""

import json
import os
import subprocess
import sys

import click
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import qff
from qff.cli import main
from tests.commands import fails, succeeds
from tests.examples import THRUST

SINGLE_OPTIONS = [
    (name, option.opts[0])
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.multiple and not option.is_flag
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_onnx(outputs, **saving):
    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2])

    weights = [numpy_helper.from_array(np.eye(2, dtype="f4") * i, f"{name}_w") for i, name in enumerate(outputs, 1)]
    nodes = [helper.make_node("MatMul", ["x", f"{name}_w"], [name]) for name in outputs]
    graph = helper.make_graph(nodes, "graph", [tensor("x")], list(map(tensor, outputs)), weights)
    onnx.save(helper.make_model(graph), "model.onnx", **saving)


@pytest.mark.parametrize(("command", "flag"), SINGLE_OPTIONS)
def test_an_option_given_twice_is_refused(command, flag):
    assert f"{flag} is given 2 times" in fails(command, "missing", flag, "8", flag, "16")


def test_repeating_output_lists_layers():
    np.savez("bare.npz", **{f"{name}.weight": [[gain]] for name, gain in (("first", 2.0), ("last", 3.0), ("odd", 5.0))})
    options = ["--range", "-1:1", "--activations", "linear,linear", "--layout", "out-in"]
    succeeds("quantize", "bare.npz", "-o", "m.qff", "--output", "first", "--output=last", *options)
    assert qff.load("m.qff").predict([0.5]) == pytest.approx([3], abs=0.01)


def test_repeating_output_never_keeps_just_one_of_a_graph():
    save_onnx(["steer", "speed"])
    succeeds("quantize", "model.onnx", "-o", "m.qff", "--range", "-1:1", "--output", "steer", "--output", "speed")
    assert qff.load("m.qff").predict([0.5, -0.25]) == pytest.approx([0.5, -0.25, 1, -0.5], abs=0.01)


def test_external_weights_are_not_overwritten(tmp_path):
    save_onnx(["y"], save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    weights = (tmp_path / "model.onnx.data").read_bytes()
    np.save("rows.npy", np.eye(2))
    quantize = ["quantize", "model.onnx", "--range", "-1:1"]
    succeeds(*quantize, "-o", "m.qff")
    succeeds(*quantize, "-o", "m.qff")  # An older result may be replaced.
    for command in (quantize, ["report", "m.qff", "--against", "model.onnx", "--rows", "rows.npy"]):
        assert "would be lost" in fails(*command, "-o", tmp_path / "model.onnx.data")
    assert (tmp_path / "model.onnx.data").read_bytes() == weights


def test_a_name_that_the_console_lacks_is_escaped():
    command = [sys.executable, "-m", "qff", "quantize", THRUST, "-o", "m.qff", "--output-names", "Δp"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"\\u0394p" in printed
    assert json.loads(succeeds("inspect", "m.qff", "--json"))["outputs"][0]["name"] == "Δp"


def test_running_out_of_memory_is_one_message(monkeypatch):
    monkeypatch.setattr("qff.pipeline.quantize", lambda *_, **__: np.empty(2**60, np.uint8))
    assert "ran out of memory" in fails("quantize", THRUST, "-o", "m.qff")


def test_each_command_tells_once_of_the_lines_that_it_passed_over(tmp_path):
    (tmp_path / "rows.csv").write_text("Flight 12\nmach,altitude_ft\n0.8,10000\n# pause\n1.2,30000\n")
    for command in (
        ["quantize", str(THRUST), "-o", "m.qff", "--calibration", "rows.csv"],
        ["run", "m.qff", "rows.csv"],
        ["report", "m.qff", "--against", str(THRUST), "--rows", "rows.csv", "-o", "report.html"],
    ):
        result = CliRunner().invoke(main, command)
        assert (result.exit_code, result.stderr) == (0, "rows.csv: passed over 2 lines (1, 4).\n")
        assert "passed over" not in result.stdout
