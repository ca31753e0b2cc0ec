import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import qff
import uqff
from qff.importers import load_network
from tests.commands import fails, succeeds
from tests.examples import FAULT, THRUST
from tools.environment import ROOT


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def sum_of_two(**fields):
    layer = {"weights": [[1, 2]], "bias": [0], "activation": "linear"}
    return write("sum.json", json.dumps({"layers": [layer], **fields}))


def inspected(*arguments):
    succeeds("quantize", *arguments, "-o", "m.qff")
    return json.loads(succeeds("inspect", "m.qff", "--json"))


def table(text):
    return list(csv.reader(io.StringIO(text)))


def test_run_gives_the_boards_bits_for_a_log_in_another_order(tmp_path):
    printed = succeeds("quantize", THRUST, "-o", "m.qff")
    assert printed.index("mach") < printed.index("altitude_ft") < printed.index("proven error")
    write("log.csv", "time,Altitude_FT,mach\n0,10000,0.8\n1,10000,2.5\n2,nan,1\n")
    succeeds("run", "m.qff", "log.csv", "-o", "result.csv")
    header, *rows = table((tmp_path / "result.csv").read_text())
    assert header == ["thrust", "status"]
    assert [row[1] for row in rows] == ["0", "1", "4"]
    assert [float(rows[0][0])] == uqff.load("m.qff").predict([0.8, 10000])
    assert rows[2][0] == "nan"


def test_inspect_holds_the_documented_fields():
    summary = inspected(FAULT, "--bits", "16")
    assert [(item["name"], item["range"]) for item in summary["inputs"]][2] == ("angle_of_attack_deg", [-20, 45])
    assert summary["layers"][1] == {"inputs": 4, "outputs": 3, "activation": "softmax", "bits": 16}
    assert all(0 < item["largest_error_found"] <= item["proven_error"] < 1e-3 for item in summary["outputs"])
    assert "the same class whenever" in succeeds("inspect", "m.qff")


def test_no_proof_is_never_shown_as_one():
    assert inspected(THRUST, "--proof-effort", 0)["outputs"][0]["proven_error"] is None
    assert "not proven" in succeeds("inspect", "m.qff")
    assert uqff.load("m.qff").proven_error == (None,)


def test_max_proven_error_widens_layers():
    summary = inspected(THRUST, "--max-proven-error", 0.001)
    assert summary["outputs"][0]["proven_error"] <= 0.001
    assert 16 in [layer["bits"] for layer in summary["layers"]]


def test_ranges_come_by_name_then_from_the_model_then_for_all_then_from_rows():
    model = sum_of_two(inputs=[{"name": "a", "range": [0, 0.1]}, {"name": "b"}])
    rows = write("rows.csv", "a,b\n" + "".join(f"0.05,{value}\n" for value in np.linspace(0, 4, 200)))

    def ranges(*options):
        return [item["range"] for item in inspected(model, "--calibration", rows, *options)["inputs"]]

    assert ranges() == [[0, 0.1], [-1, 5]]
    assert ranges("--range", "-9:9") == [[0, 0.1], [-9, 9]]
    assert ranges("--range", "a=-3.14159:1e3", "--range", "-9:9") == [[-3.14159, 1000], [-9, 9]]


def test_counts_are_integers_at_both_ends_and_ranges_stay_physical():
    options = ["--input-counts", "mach=0.001", "--input-counts", "-2:50000", "--output-counts", "0.01:1"]
    assert [item["range"] for item in inspected(THRUST, *options)["inputs"]] == [[0, 2], [0, 50000]]
    assert table(succeeds("run", "m.qff", write("counts.csv", "800,20000\n")))[1] == ["77", "0"]
    assert "mach is 0.8 in data row 1" in fails("run", "m.qff", write("physical.csv", "0.8,10000\n"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--range", "mach=2"], "--range takes [NAME=]LO:HI"),
        (["--range", "mahc=0:1"], "names 'mahc', but the model has mach"),
        (["--range", "mach=0:1", "--range", "mach=0:2"], "twice for mach"),
        (["--range", "mach=2:1"], "mach"),
        (["--range", "mach=0:nan"], "mach"),
        (["--input-counts", "mach=0.01"], "altitude_ft needs a gain too"),
        (["--output-counts", "0"], "gain other than 0"),
        (["--output-clip", "1"], "--output-clip takes"),
        (["--proof-effort", "nan"], "--proof-effort"),
        (["--max-error", "1e-12"], "thrust"),
        (["--max-proven-error", "1e-12"], "thrust"),
        (["--calibration", "absent.csv"], "absent.csv: no such file"),
        (["--bits", "4"], "--bits"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_older_file(options, cause, tmp_path):
    write("m.qff", "older")
    assert cause in fails("quantize", THRUST, "-o", "m.qff", *options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.qff", "older")]


def test_files_that_cannot_be_read_or_must_not_be_written(tmp_path):
    assert "cannot write absent/m.qff" in fails("quantize", THRUST, "-o", "absent/m.qff")
    assert "cannot write" in fails("quantize", THRUST, "-o", tmp_path)
    assert "cannot read absent.qff" in fails("inspect", "absent.qff")
    assert "not a .qff file" in fails("inspect", THRUST)
    succeeds("quantize", THRUST, "-o", "m.qff")
    assert "would be lost" in fails("run", "m.qff", write("rows.csv", "1,1\n"), "-o", "./rows.csv")


def test_a_write_that_fails_half_way_leaves_the_older_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write("m.qff", "older")
    monkeypatch.setattr("os.fsync", full_disk)
    assert "No space left" in fails("quantize", THRUST, "-o", "m.qff")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.qff", "older")]


def test_a_name_stays_text_in_a_spreadsheet():
    succeeds("quantize", sum_of_two(outputs=['=HYPERLINK("x"),°']), "--range", "0:1", "-o", "m.qff")
    assert table(succeeds("run", "m.qff", write("rows.csv", "1,1\n")))[0] == ['\'=HYPERLINK("x"),°', "status"]


def test_the_script_the_command_and_the_api_write_the_same_file(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools" / "quantize.py", FAULT, "-o", "script.qff"], check=True)
    succeeds("quantize", FAULT, "-o", "command.qff")
    assert (tmp_path / "script.qff").read_bytes() == (tmp_path / "command.qff").read_bytes() == qff.quantize(FAULT).data


def test_the_api_takes_one_row_or_many():
    model = qff.quantize(sum_of_two(), ranges=[(0, 1), (0, 2)], bits=16)
    model.save("m.qff")
    assert qff.load("m.qff").predict([1, 2]) == pytest.approx([5], abs=1e-3)
    assert model.predict([[1, 2], [0, 1]]) == pytest.approx(np.array([[5], [2]]), abs=1e-3)
    assert model.run([[1, 2], [1, 2.1]]).status.tolist() == [0, uqff.OUT_OF_RANGE]


def test_help_does_not_import_the_heavy_libraries():
    script = "import sys, qff.cli; assert not {'numpy', 'onnx', 'mpremote'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("header", ["x1,x0", "X1,X0"])
def test_the_names_that_quantize_made_up_are_matched_too(header):
    succeeds("quantize", sum_of_two(), "--range", "0:3", "-o", "m.qff")
    assert float(table(succeeds("run", "m.qff", write("r.csv", f"{header}\n1,3\n")))[1][0]) == pytest.approx(
        5, abs=0.02
    )
    assert float(table(succeeds("run", "m.qff", write("r.csv", "a,b\n1,3\n")))[1][0]) == pytest.approx(7, abs=0.02)


def test_a_row_of_a_data_frame_is_matched_by_its_labels():
    name = "\u0632\u0627\u0648\u06cc\u0647\u200c\u0647\u0627"
    model = qff.quantize(sum_of_two(), ranges=(0, 3), input_names=["roll", name])
    assert model.predict(pd.DataFrame({name: [1.0], "roll": [3.0]}).iloc[0]) == pytest.approx([5], abs=0.02)


@pytest.mark.parametrize("glitches", [1, 40])
@pytest.mark.parametrize("value", [-99999, 1e7])
def test_a_glitch_in_the_calibration_rows_is_named(value, glitches):
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    rows[16 : 16 + glitches, 0] = value
    with pytest.raises(qff.QffError, match=r"row 17, x0 is .* give --range for x0"):
        qff.quantize(sum_of_two(), rows)
    assert qff.quantize(sum_of_two(), rows, ranges={"x0": (-5, 5)}).predict([3, 0]) == pytest.approx([3], abs=0.05)


def test_a_huge_weight_is_refused_without_a_warning(recwarn):
    model = write("huge.json", json.dumps({"layers": [{"weights": [[1e308, 1e308]], "activation": "linear"}]}))
    assert "layer 1 passes" in fails("quantize", model, "--range", "0:9", "-o", "m.qff")
    assert not recwarn.list


@pytest.mark.parametrize(
    "layers",
    [
        [([[1, 0], [0, 1]], [0, 0], "linear")],
        [([[1, 0], [0, 1]], [-100000, 1], "relu"), ([[0.001, 50]], [0], "linear")],
        [([[1, 0], [0, 1]], [-101325, 0], "leaky_relu"), ([[0.001, 50]], [0], "linear")],
        [([[0.002, 0], [0, 0.01]], [-202.65, 0], "tanh"), ([[1, 1e4]], [0], "linear")],
    ],
)
@pytest.mark.parametrize("rate", [0.01, 0])
def test_a_small_input_counts_when_a_later_layer_magnifies_it(layers, rate):
    layers = [dict(zip(("weights", "bias", "activation"), layer, strict=True)) for layer in layers]
    source = write("unlike.json", json.dumps({"layers": layers}))
    rows = np.random.default_rng(0).uniform([100825, -rate], [101825, rate], (500, 2))
    expected = load_network(source).predict(rows)
    error, spread = np.abs(qff.quantize(source, rows).predict(rows) - expected), np.ptp(expected, axis=0)
    assert (error <= 0.01 * np.where(spread > 0, spread, 1)).all()


def test_a_range_far_wider_than_the_rows_does_not_excuse_an_error_on_them():
    rows = np.random.default_rng(0).uniform(-0.001, 0.001, (200, 2))
    with pytest.raises(qff.QffError, match="narrow the input ranges"):
        qff.quantize(sum_of_two(), rows, ranges=(-1000, 1000))
