"""Networks typed by hand, and the options that every importer shares."""

import json

import numpy as np
import pytest

from qff.network import Decision
from qff.network.activations import Activation
from tests.importers.support import activations, assert_answers, load, refusal, sample

HIDDEN = {"weights": [[0.5, 0.25], [-0.3, 1], [0.2, -0.5]], "bias": [0.1, -0.2, 0], "activation": "relu"}
LAST = {"weights": [[1, -0.5, 2], [0.5, 1, -1]], "bias": [0.3, 0], "activation": "linear"}
ROWS = sample(2).astype(float)


def by_hand(rows):
    hidden = np.maximum(rows @ np.transpose(HIDDEN["weights"]) + HIDDEN["bias"], 0)
    return hidden @ np.transpose(LAST["weights"]) + LAST["bias"]


@pytest.fixture
def typed(tmp_path):
    def write(hidden=(), last=(), encoding="utf-8", **fields):
        model = {"layers": [HIDDEN | dict(hidden), LAST | dict(last)]} | fields
        (tmp_path / "model.json").write_text(json.dumps(model, ensure_ascii=False), encoding)
        return tmp_path / "model.json"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_ranges_and_answers(typed, encoding):
    inputs = [{"name": "mach", "range": [0, 2], "unit": "1"}, "höhe"]
    network = load(typed(encoding=encoding, inputs=inputs, outputs=["thrust", {"name": "=drag"}], _remark="by hand"))
    assert (network.input_names, network.output_names) == (("mach", "höhe"), ("thrust", "=drag"))
    assert (network.input_ranges, network.decision) == (((0, 2), None), None)
    assert_answers(network, ROWS, by_hand(ROWS), 1e-15)


@pytest.mark.parametrize(
    "text, expected",
    [
        (" ReLU ", Activation("relu")),
        ("Leaky-ReLU:0.2", Activation("leaky_relu", (0.2,))),
        ("nn.LeakyReLU(0.2)", Activation("leaky_relu", (0.2,))),
        ("clip:-1:2", Activation("clip", (-1, 2))),
        ("Hardtanh(-2, 2)", Activation("clip", (-2, 2))),
        ("swish", Activation("silu")),
        ("Tanh()", Activation("tanh")),
        ("identity", Activation("linear")),
    ],
)
def test_spellings_of_activations(typed, text, expected):
    assert load(typed({"activation": text})).layers[0].activation == expected


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"hidden": {"bais": [1, 2, 3]}}, 'did you mean "bias"'),
        ({"hidden": {"Bias": [1, 2, 3]}}, "twice"),
        ({"hidden": {"bias": [1]}}, "layer 1: a layer with 3 neurons has 1 biases"),
        ({"hidden": {"activation": None}}, 'layer 1 needs an "activation"'),
        ({"hidden": {"activation": "softmax"}}, "only the last"),
        ({"hidden": {"weights": [[1, 2], [3], [4, 5]]}}, "row 2 of the weights has 1 values"),
        ({"hidden": {"weights": [[1, 2], [3, True], [4, 5]]}}, "row 2 of the weights of layer 1 holds true"),
        ({"hidden": {"weights": [[1, 2], [3, "0,5"], [4, 5]]}}, "not a number"),
        ({"last": {"weights": [[1, 2], [3, 4]]}}, "layer 2: a layer with 2 inputs follows 3 values"),
        ({"last": {"bias": [float("nan"), 0]}}, "layer 2, or the scaling folded into it, has NaN"),
        ({"last": {"weights": [[1, 2, 3]], "bias": 0, "activation": "softmax"}}, "always 1"),
        ({"last": {"weights": [[1, 2, 3]] * 1025, "bias": None, "activation": "softmax"}}, "the limit is 1,024"),
        ({"layers": [HIDDEN] * 65}, "the limit is 64"),
        ({"layers": []}, "at least one"),
        ({"scaler": {"mean": [1, 2]}}, "unknown key 'scaler'"),
        ({"inputs": ["a", "b", "c"]}, "3 inputs"),
        ({"inputs": ["a", "a"]}, "2 inputs 'a'"),
        ({"inputs": ["a", "b\n\x1b[2J"]}, "printable"),
        ({"inputs": ["a", {"name": "b", "range": [2, 1]}]}, "[low, high]"),
        ({"outputs": ["a"]}, "1 names, and the network has 2 outputs"),
    ],
)
def test_slips_are_named(typed, changes, words):
    assert words in refusal(typed(**changes))


def test_bad_syntax_is_placed(tmp_path):
    (tmp_path / "model.json").write_text('{\n"layers": [1,]}')
    assert "line 2" in refusal(tmp_path / "model.json")


@pytest.mark.parametrize("input_clip", [None, (-1, 1), [(-1, 2), (0, 0.5)]])
@pytest.mark.parametrize("output_clip", [None, (-2, 2), [(0, np.inf), (-1, 1)]])
@pytest.mark.parametrize("last", ["linear", "tanh", "relu"])
def test_options_surround_the_model(typed, input_clip, output_clip, last):
    def clipped(values, limits):
        return values if limits is None else np.clip(values, *np.transpose(limits))

    scaling = {"input_mean": [1, -2], "input_std": 3, "output_scale": [2, -4], "output_offset": 0.5}
    network = load(typed(last={"activation": last}), input_clip=input_clip, output_clip=output_clip, **scaling)
    inner = Activation(last)(by_hand(clipped((ROWS - [1, -2]) / 3, input_clip)))
    assert_answers(network, ROWS, clipped(inner * [2, -4] + 0.5, output_clip), 1e-14)
    assert len(network.layers) == 2 + (input_clip is not None)


def test_stated_ranges_move_with_the_normaliser(typed):
    path = typed(inputs=[{"name": "a", "range": [-1, 1]}, "b"])
    assert load(path, input_mean=100, input_std=5).input_ranges == ((95, 105), None)


def test_a_clipped_softmax_stays_last(typed):
    assert activations(load(typed(last={"activation": "softmax"}), output_clip=(0.1, 0.9))) == ["relu", "softmax"]


def test_decisions(typed):
    one = {"weights": [[1, 2, 3]], "bias": 0, "activation": "sigmoid"}
    assert load(typed(last={"activation": "softmax"}, outputs=["ok", "bad"])).decision == Decision(("ok", "bad"))
    assert load(typed(), decision="lowest", classes="l,r").decision == Decision(("l", "r"), "lowest")
    assert load(typed(last=one)).decision == Decision(("0", "1"), "threshold")
    assert load(typed(last=one), output_scale=100).decision is None
    network = load(typed(last=one, classes=["ok", "bad"]), decision=0.9)
    assert (network.decision, network.output_names) == (Decision(("ok", "bad"), "threshold", 0.9), ("p_bad",))


@pytest.mark.parametrize(
    "options, words",
    [
        ({"input_mean": [1, 2, 3]}, "--input-mean has 3 numbers, and the model has 2 inputs"),
        ({"input_std": [1, 0]}, "--input-std must be above 0"),
        ({"output_scale": np.nan}, "--output-scale"),
        ({"output_clip": (2, -2)}, "--output-clip"),
        ({"output_clip": [(0, 1)] * 3}, "--output-clip"),
        ({"input_names": ["a"]}, "--input-names gives 1 names"),
        ({"classes": ["a", "b", "c"]}, "--classes gives 3 names"),
        ({"decision": 0.5}, "highest or lowest"),
        ({"decision": "best"}, "--decision"),
        ({"output": "y"}, "leave out --output"),
        ({"activations": "relu,relu"}, "leave out --activations"),
        ({"layout": "rows"}, "--layout"),
    ],
)
def test_bad_options_are_named(typed, options, words):
    assert words in refusal(typed(), **options)
