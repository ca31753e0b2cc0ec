"""What the report holds for the person who signs it."""

import hashlib
import html
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qff
from qff import cost
from qff.format.writer import encode
from qff.importers import ImportOptions, load_network
from qff.reference import read_physical
from qff.report import truth
from qff.report.diagram import layer_cycles
from qff.report.drift import measure_drift
from qff.report.summary import summarize
from qff.report.wording import inputs_table
from qff.rows import Rows
from tests.commands import succeeds
from tests.examples import FAULT, THRUST
from tests.pages import blocks, cells_after
from uqff.layout import Layout

ROWS = np.random.default_rng(0).uniform([0, 0, -20], [350, 1, 45], (200, 3))
CLASSES = np.array(["nominal", "degraded", "critical"])
RIGHT = load_network(FAULT).predict(ROWS).argmax(axis=1)
RIGHT[:50] = (RIGHT[:50] + 1) % 3


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fault():
    return qff.quantize(FAULT, bits=16, proof_effort=0)


def scored(model, source, rows, path=None, columns=()):
    network = load_network(source)
    read = read_physical(model, network, rows, None, None, columns)
    right = truth.read_truth(model, read, path and Path(path))
    return truth.scores(model, measure_drift(model, network, read), right).table


def test_the_page_holds_what_a_signer_asks_for():
    Path("model.json").write_bytes(FAULT.read_bytes())
    names = ["<b>v</b>", "throttle", "</pre>"]
    pd.DataFrame(ROWS, columns=names).assign(state=CLASSES[RIGHT]).to_csv("rows.csv", index=False)
    options = (
        "--input-names",
        ",".join(names),
        "--input-mean",
        "1,0,0",
        "--input-std",
        "1,2,1",
        "--proof-effort",
        0.05,
    )
    succeeds("quantize", "model.json", "--calibration", "rows.csv", *options, "-o", "m.qff")
    succeeds("report", "m.qff", "--against", "model.json", "--rows", "rows.csv", "--labels", "state", "-o", "m.html")
    page, data = Path("m.html").read_text("utf-8"), Path("m.qff").read_bytes()
    assert page.index("Verdict: ") < page.index("<h2>") and "<b>v" not in page
    for role, name in (("quantized", "m.qff"), ("float model", "model.json"), ("rows", "rows.csv")):
        assert cells_after(page, role) == [name, hashlib.sha256(Path(name).read_bytes()).hexdigest()]
    assert cells_after(page, "throttle") == ["0", "2"]
    network = load_network(FAULT, ImportOptions(input_mean=[1, 0, 0], input_std=[1, 2, 1]))
    assert cells_after(page, "accuracy")[:2] == ["200", f"{np.mean(network.predict(ROWS).argmax(1) == RIGHT):.2%}"]
    assert sum(map(int, re.findall(r">(\d+)%</text>", page))) == pytest.approx(100, abs=1)

    errors = re.findall(r"That is off by (\S+),", page)
    for text, error in zip(blocks(page, 'class="as-run"'), errors, strict=True):
        Path("worst.csv").write_text(text)
        board = qff.load("m.qff").predict("worst.csv")
        exact = network.predict(np.loadtxt("worst.csv", delimiter=",", skiprows=1))
        assert np.abs(board - exact).max() == pytest.approx(float(error), rel=0.01)
    assert len(errors) == 2 and float(errors[1]) >= float(errors[0])

    Path("m.qff").unlink()
    Path("options.toml").write_text(*blocks(page, 'id="options"'))
    succeeds(*shlex.split(*blocks(page, 'id="command"'))[1:])
    assert Path("m.qff").read_bytes() == data


def test_the_verdict_gives_way_to_what_the_report_finds(fault):
    contents = replace(fault.contents, origin=None, verdict=replace(fault.verdict, budget=(1e-7,) * 3, share_found=1e3))
    Path("m.qff").write_bytes(encode(contents))
    np.save("rows.npy", ROWS)
    succeeds("report", "m.qff", "--against", FAULT, "--rows", "rows.npy", "-o", "m.html")
    assert re.search(r'class="verdict over">\s*<p>Verdict: over the budget', Path("m.html").read_text("utf-8"))


@pytest.mark.parametrize(
    "labels", [RIGHT, RIGHT * 1.0, CLASSES[RIGHT], np.char.upper(CLASSES[RIGHT]), np.eye(3)[RIGHT]]
)
def test_classes_are_names_numbers_or_one_hot(fault, labels):
    table = pd.DataFrame(labels).add_prefix("is_")
    np.save("labels.npy", labels)
    table.to_csv("labels.csv")
    table.to_csv("bare.csv", index=False, header=False)
    pd.DataFrame(ROWS, columns=fault.input_names).join(table).to_csv("rows.csv", index=False)
    tables = [scored(fault, FAULT, ROWS, path) for path in ("labels.npy", "labels.csv", "bare.csv")]
    for each in (*tables, scored(fault, FAULT, "rows.csv", columns=list(table))):
        assert each[1] == ["accuracy", "200", "75.00%", "75.00%"]


def test_classes_that_are_numbers_go_by_their_names():
    model = qff.quantize(FAULT, classes="3,1,2", bits=16, proof_effort=0)
    np.save("labels.npy", np.array([3, 1, 2])[RIGHT])
    assert scored(model, FAULT, ROWS, "labels.npy")[1][2] == "75.00%"
    np.save("labels.npy", RIGHT)
    with pytest.raises(qff.QffError, match=r"'0' is no class of the model, which has 3, 1, 2$"):
        scored(model, FAULT, ROWS, "labels.npy")


def test_targets_give_the_rmse():
    model, rows = qff.quantize(THRUST, bits=8, proof_effort=0), ROWS[:, :2] * [1 / 350, 5e4]
    targets = load_network(THRUST).predict(rows) + 0.25
    pd.DataFrame(targets, columns=["measured"]).to_csv("labels.csv", index=False)
    for table in (
        scored(model, THRUST, rows, "labels.csv"),
        scored(model, THRUST, np.hstack([targets, rows]), columns="1"),
    ):
        assert table[1][:3] == ["RMSE", "200", "0.25"]
        assert float(table[1][3]) == pytest.approx(np.sqrt(np.mean((model.predict(rows) - targets) ** 2)), rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (RIGHT[:-1], "199 labels for 200 rows"),
        (RIGHT + 1, "'3' is no class"),
        (ROWS[:, :2], "a label has 2 values"),
        (ROWS * np.nan, "label 1 is NaN"),
    ],
)
def test_labels_that_do_not_fit_are_refused(fault, labels, cause):
    np.save("labels.npy", labels)
    with pytest.raises(qff.QffError, match=f"--labels: .*{cause}"):
        scored(fault, FAULT, ROWS, "labels.npy")
    with pytest.raises(qff.QffError, match="--labels is no file"):
        scored(fault, FAULT, ROWS, columns=["lables.csv"])


def test_the_narrow_layer_takes_the_blame_and_the_cycles_add_up(fault):
    network, last = load_network(FAULT), fault.program.layers[-1]
    coarse = replace(last.operation, weights=last.operation.weights // 1024 * 1024)
    stages = tuple(coarse if stage is last.operation else stage for stage in fault.program.stages)
    model = qff.Model(encode(replace(fault.contents, program=replace(fault.program, stages=stages))))
    blame = measure_drift(model, network, Rows(None, ROWS)).blame
    assert blame[1] > 100 * abs(blame[0])
    file, core = Layout(memoryview(fault.data)), cost.CORES[0]
    of_inputs = cost.stage_cycles(file, core)[0]
    assert sum(layer_cycles(fault, core)) + of_inputs == pytest.approx(cost.kernel_cycles(file, core), abs=1)


def test_a_scaler_inside_the_model_is_found_behind_a_clip():
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(4,), tol=1e9, random_state=0)).fit(
        ROWS, RIGHT
    )
    gain, offset = load_network(pipeline, ImportOptions(input_std=2, input_clip=(-50, 50))).input_scaling
    assert np.allclose([-offset / gain, 1 / gain], [2 * ROWS.mean(axis=0), 2 * ROWS.std(axis=0)])


def test_the_verdict_states_the_budget_and_the_changed_classes(fault):
    fault.save("m.qff")
    np.save("rows.npy", ROWS)
    succeeds("report", "m.qff", "--against", FAULT, "--rows", "rows.npy", "-o", "m.html")
    verdict = html.unescape(Path("m.html").read_text("utf-8").partition("<h2>")[0])
    assert "may be from the float model's: 0.01." in verdict and "the float model's class on all" in verdict


def test_many_inputs_with_one_range_share_a_line():
    weights = {"weight": np.random.default_rng(0).normal(size=(2, 30))}
    ranges = [(0, 16)] * 27 + [(0, 1)] * 3
    model = qff.quantize(weights, ranges=ranges, activations="linear", bits=16, proof_effort=0)
    lines = [["x0 to x26", "0", "16"], *([name, "0", "1"] for name in ("x27", "x28", "x29"))]
    assert inputs_table(summarize(model))[1:] == lines


@pytest.mark.parametrize("header", [True, False])
def test_a_column_of_class_names_may_lie_beside_others(fault, header):
    table = pd.DataFrame({"file": "a.wav", "state": CLASSES[RIGHT], "time": ROWS[:, 0]})
    table.to_csv("labels.csv", index=False, header=header)
    assert scored(fault, FAULT, ROWS, "labels.csv")[1] == ["accuracy", "200", "75.00%", "75.00%"]
    table.assign(state=RIGHT).drop(columns="file").to_csv("labels.csv", index=False, header=header)
    with pytest.raises(qff.QffError, match=r"has other columns\. A file of labels holds one column of classes, or"):
        scored(fault, FAULT, ROWS, "labels.csv")
