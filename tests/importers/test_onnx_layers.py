"""The attributes of ONNX's layers that PyTorch's exporters leave alone, against ONNX Runtime's answer."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node as node

from tests.importers.support import assert_answers, assert_sound, load, refusal, sample
from tests.importers.test_onnx import graph, saved

IMAGE, SEQUENCE = (1, 2, 5, 4), (5, 1, 2)


def numbers(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype(np.float32)


def check(folder, operator, shape=IMAGE, opset=19, **constants):
    model, rows = graph([operator], shape, opset, **constants), sample(int(np.prod(shape)), 8)
    session, network = onnxruntime.InferenceSession(model.SerializeToString()), load(saved(model, folder))
    assert_answers(network, rows, [session.run(None, {"x": row.reshape(shape)})[0] for row in rows])
    assert_sound(network)


@pytest.mark.parametrize("padding", ["VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("kind", ["Conv", "MaxPool", "AveragePool"])
def test_automatic_padding(tmp_path, kind, padding):
    operator = node(
        kind, ["x", "K"][: 1 + (kind == "Conv")], ["y"], auto_pad=padding, kernel_shape=[2, 3], strides=[1, 2]
    )
    check(tmp_path, operator, K=numbers(3, 2, 2, 3))


@pytest.mark.parametrize("ceil, counts", list(itertools.product([0, 1], [0, 1])))
def test_uneven_padding_of_an_average(tmp_path, ceil, counts):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 1]}
    check(tmp_path, node("AveragePool", ["x"], ["y"], ceil_mode=ceil, count_include_pad=counts, **window))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_along_some_axes(tmp_path, mode):
    check(tmp_path, node("Pad", ["x", "p", "v", "a"], ["y"], mode=mode), p=[2, 0, 1, 3], v=np.float32(7), a=[-1, 2])


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("places", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
def test_nearest_upsampling(tmp_path, places, rounding):
    modes = {"coordinate_transformation_mode": places, "nearest_mode": rounding}
    check(tmp_path, node("Resize", ["x", "", "s"], ["y"], **modes), s=np.float32([1, 1, 2, 1.5]))
    check(tmp_path, node("Resize", ["x", "", "", "s"], ["y"], **modes), s=[1, 2, 8, 7])


@pytest.mark.parametrize(
    "operator, opset",
    [
        (node("Upsample", ["x", "s"], ["y"]), 9),
        (node("Pad", ["x"], ["y"], pads=[0, 0, 1, -1, 0, 0, -2, 1], value=2.0), 9),
        (node("ReduceSum", ["x"], ["y"], axes=[1, 3], keepdims=0), 11),
        (node("ReduceMin", ["x"], ["y"]), 19),
        (node("ReduceMean", ["x"], ["y"], noop_with_empty_axes=1), 19),
        (node("GlobalMaxPool", ["x"], ["y"]), 19),
        (node("LayerNormalization", ["x", "g"], ["y"], axis=2, epsilon=0.1), 19),
    ],
)
def test_other_operators(tmp_path, operator, opset):
    check(tmp_path, operator, opset=opset, s=np.float32([1, 1, 2, 3]), g=numbers(5, 4))


def cell(kind, outputs=("y",), extra=(), **attributes):
    rows, directions = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], 1 + (attributes.get("direction") == "bidirectional")
    arrays = {"K": numbers(directions, rows, 2), "R": numbers(directions, rows, 3), "B": numbers(directions, 2 * rows)}
    return node(kind, ["x", *arrays, *extra], outputs, hidden_size=3, **attributes), arrays | {
        "h": numbers(directions, 1, 3)
    }


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("outputs", [["y"], ["", "y"]])
@pytest.mark.parametrize(
    "kind, attributes", [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
)
def test_cells(tmp_path, kind, attributes, outputs, direction):
    operator, arrays = cell(kind, outputs, ["", "h"], direction=direction, **attributes)
    check(tmp_path, operator, SEQUENCE, **arrays)


def test_a_cell_with_other_activations_and_its_state_as_the_output(tmp_path):
    operator, arrays = cell("LSTM", ["", "", "y"], activations=["Sigmoid", "Relu", "Softplus"])
    check(tmp_path, operator, SEQUENCE, **arrays)


def test_the_batch_may_come_first(tmp_path):
    """ONNX Runtime lacks this layout, and with one row it changes only the shapes."""
    answers = []
    for layout, shape in enumerate([SEQUENCE, (1, 5, 2)]):
        operator, arrays = cell("GRU", direction="bidirectional", layout=layout)
        answers.append(load(saved(graph([operator], shape, **arrays), tmp_path)).predict(sample(10)))
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"clip": 3.0}, "attribute 'clip'"),
        ({"input_forget": 1}, "input_forget"),
        ({"activations": ["Sigmoid", "Softsign", "Tanh"]}, "softsign"),
        ({"extra": ["lengths"]}, "shorter"),
        ({"extra": ["", "", "", "P"]}, "peepholes"),
    ],
)
def test_cells_that_are_not_understood(tmp_path, settings, words):
    operator, arrays = cell("LSTM", **settings)
    assert words in refusal(
        saved(graph([operator], SEQUENCE, lengths=np.int32([3]), P=numbers(1, 9), **arrays), tmp_path)
    )


@pytest.mark.parametrize(
    "operator, words",
    [
        (node("Conv", ["x", "K"], ["y"], flipped=1), "attribute 'flipped'"),
        (node("Conv", ["x", "K"], ["y"], strides=[0, 1]), "at least 1"),
        (node("Conv", ["x", "K"], ["y"], dilations=[9, 1]), "does not fit"),
        (node("Conv", ["x", "K"], ["y"], pads=[10**9] * 4), "too many"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[1, 1], pads=[1] * 4), "only padding"),
        (node("Pad", ["x", "far"], ["y"]), "too many"),
        (node("Resize", ["x", "", "", "far4"], ["y"]), "too many"),
        (node("Resize", ["x", "", "", "far4"], ["y"], coordinate_transformation_mode="tf_crop_and_resize"), "tf_crop"),
    ],
)
def test_windows_that_are_not_understood_or_too_large(tmp_path, operator, words):
    constants = {"K": numbers(3, 2, 2, 3), "far": [10**6] * 8, "far4": [1, 2, 10**6, 10**6]}
    assert words in refusal(saved(graph([operator], IMAGE, 19, **constants), tmp_path))
