"""ONNX graphs that the exporters at hand do not write, against ONNX Runtime's answer."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

from qff.importers import source_files
from tests.importers.support import activations, assert_answers, load, refusal, sample

WEIGHTS, BIAS = sample(3, 4) / 2, np.float32([0.5, -1, 2])


def graph(nodes, shape=("rows", 4), opset=17, **constants):
    constants = {"W": WEIGHTS, "b": BIAS} | constants
    proto = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def answer(model, shape=(1, 4)):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [session.run(None, {"x": row.reshape(shape)})[0] for row in sample()]


def dense(output="y"):
    return node("Gemm", ["x", "W", "b"], [output])


GRAPHS = {
    "gemm with factors": ([node("Gemm", ["x", "W", "b"], ["y"], alpha=2.0, beta=-3.0)], {}),
    "free width": ([dense()], {"shape": ("rows", "columns")}),
    "no shape": ([dense()], {"shape": None}),
    "weights on the left": ([node("Gemm", ["W", "x"], ["y"], transA=1, transB=1)], {}),
    "column": (
        [node("MatMul", ["V", "x"], ["z"]), node("Add", ["c", "z"], ["y"])],
        {"shape": (4, 1), "V": WEIGHTS.T, "c": BIAS[:, None]},
    ),
    "rows that are one input": (
        [node("Reshape", ["x", "s"], ["z"]), node("MatMul", ["z", "W"], ["y"])],
        {"shape": (2, 2), "s": [4]},
    ),
    "vector of weights": ([node("MatMul", ["x", "v"], ["y"])], {"v": WEIGHTS[:, 0]}),
    "layer along the last axis": ([node("MatMul", ["x", "V"], ["y"])], {"shape": (1, 2, 2), "V": WEIGHTS[:2]}),
    "attributes of opset 9": (
        [
            dense("a"),
            node("Clip", ["a"], ["c"], min=-1.0, max=2.0),
            node("Unsqueeze", ["c"], ["d"], axes=[2]),
            node("Slice", ["d"], ["e"], starts=[1], ends=[3], axes=[1]),
            node("Softmax", ["e"], ["y"]),
        ],
        {"opset": 9},
    ),
    "weights computed from constants": (
        [node("Transpose", ["V"], ["T"]), node("Mul", ["T", "b"], ["U"]), node("MatMul", ["x", "U"], ["y"])],
        {"V": WEIGHTS.T},
    ),
    "sum of linear branches": ([dense("a"), node("MatMul", ["x", "W"], ["c"]), node("Sum", ["a", "c"], ["y"])], {}),
    "activations in a row": ([node("Relu", ["x"], ["a"]), node("Tanh", ["a"], ["c"]), node("Elu", ["c"], ["y"])], {}),
    "reordered softmax": (
        [dense("a"), node("Softmax", ["a"], ["c"]), node("Gather", ["c", "i"], ["y"], axis=1)],
        {"i": [2, 0, 1]},
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(tmp_path, name):
    nodes, settings = GRAPHS[name]
    model = graph(nodes, **settings)
    shape = settings.get("shape") if isinstance((settings.get("shape") or "?")[0], int) else (1, 4)
    assert_answers(load(saved(model, tmp_path)), sample(), answer(model, shape))


def test_local_functions_are_inlined(tmp_path):
    model = graph([dense("z"), node("Gate", ["z"], ["y"], domain="mine")])
    body = [node("Sigmoid", ["a"], ["s"]), node("Mul", ["a", "s"], ["r"])]
    model.functions.append(helper.make_function("mine", "Gate", ["a"], ["r"], body, list(model.opset_import)))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    network = load(saved(model, tmp_path))
    assert activations(network) == ["silu"]
    assert_answers(network, sample(), answer(model))


def test_an_inner_tensor_can_be_the_output(tmp_path):
    path = saved(graph([dense("logits"), node("LogSoftmax", ["logits"], ["y"])]), tmp_path)
    assert_answers(load(path, output="logits"), sample(), sample() @ WEIGHTS + BIAS)


def test_an_unknown_operator_among_known_ones_is_named(tmp_path):
    nodes = [node("Unsqueeze", ["x", "a"], ["u"]), node("Reshape", ["u", "s"], ["r"]), node("Wobble", ["r"], ["y"])]
    assert "the operator Wobble cannot be run" in refusal(saved(graph(nodes, a=[0], s=[1, 4]), tmp_path))


@pytest.mark.parametrize(
    "nodes, constants, words",
    [
        ([node("Relu", ["x"], ["y"], domain="mine")], {}, "mine.Relu"),
        (
            [node("DequantizeLinear", ["Q", "s"], ["V"]), node("MatMul", ["x", "V"], ["y"])],
            {"Q": np.ones((4, 3), np.int8), "s": np.float32(1)},
            "already quantized",
        ),
        ([dense()], {"W": np.where(WEIGHTS > 0, np.nan, WEIGHTS)}, "layer 1, or the scaling folded into it, has NaN"),
        ([dense("z"), node("Div", ["z", "c"], ["y"])], {"c": np.float32(0)}, "NaN or infinite"),
        ([dense()], {"W": WEIGHTS.T}, "3 inputs follows 4 values"),
        ([dense()], {"shape": (1, 10**9)}, "too many inputs"),
        ([dense()], {"W": np.zeros((4, 4097), np.float32)}, "the limit is 4,096"),
        (
            [node("ConstantOfShape", ["s"], ["V"]), node("MatMul", ["x", "V"], ["y"])],
            {"s": [10**6, 10**6]},
            "too many values",
        ),
        ([node("Relu", ["nowhere"], ["z"]), node("Add", ["x", "z"], ["y"])], {}, "'nowhere'"),
        ([node("Identity", ["W"], ["y"])], {}, "does not depend"),
        (
            [node("Tanh", [f"t{i}" if i else "x"], [f"t{i + 1}" if i < 64 else "y"]) for i in range(65)],
            {},
            "layers: 65",
        ),
    ],
)
def test_refusals(tmp_path, nodes, constants, words):
    assert words in refusal(saved(graph(nodes, **constants), tmp_path))


def external(folder, location):
    model = graph([dense()])
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, location, 0, WEIGHTS.nbytes)
    tensor.ClearField("raw_data")
    return saved(model, folder)


def test_external_weights_are_read_only_from_the_model_s_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (tmp_path / "outside", folder / "inside"):
        place.write_bytes(WEIGHTS.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "short").write_bytes(bytes(5))
    assert_answers(load(external(folder, "inside")), sample(), sample() @ WEIGHTS + BIAS)
    for location in ("../outside", str(tmp_path / "outside"), "link"):
        assert "outside its own folder" in refusal(external(folder, location))
    assert "copy that file beside the model" in refusal(external(folder, "gone"))
    assert "cut short" in refusal(external(folder, "short"))


def test_source_files_lists_the_files_that_hold_the_weights(tmp_path):
    constant = node("Constant", [], ["c"], value=numpy_helper.from_array(BIAS, "inner"))
    model, path = graph([dense("z"), constant, node("Add", ["z", "c"], ["y"])]), tmp_path / "model.ONNX"
    settings = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, "protobuf", save_as_external_data=True, **settings)
    assert sorted(source_files(path)) == sorted(tmp_path.iterdir())
    assert len(source_files(path)) == 4
    path.write_bytes(b"<html>")
    for alone in (path, tmp_path / "gone.onnx", tmp_path / "model.json"):
        assert source_files(alone) == [alone]


@pytest.mark.parametrize(
    "last, words",
    [
        (node("Relu", ["z"], ["y"], ceiling=6.0), "attribute 'ceiling'"),
        (node("Flatten", ["z"], ["y"], order=1), "attribute 'order'"),
        (node("Gelu", ["z"], ["y"], approximate="sigmoid"), "approximate"),
        (node("ArgMax", ["z"], ["y"], axis=1, select_last_index=1), "select_last_index"),
        (node("Cast", ["z"], ["y"], to=onnx.TensorProto.INT4), "int4"),
        (node("Cast", ["z"], ["y"], to=onnx.TensorProto.FLOAT8E5M2), "float8_e5m2"),
        (node("CastLike", ["z", "small"], ["y"]), "int4"),
        (node("Dropout", ["z", "", "yes"], ["y"]), "as in training"),
    ],
)
def test_attributes_and_types_that_are_not_understood(tmp_path, last, words):
    model = graph([dense("z"), last], opset=21, yes=True)
    model.graph.initializer.append(helper.make_tensor("small", onnx.TensorProto.INT4, [1], [1]))
    assert words in refusal(saved(model, tmp_path))


def test_an_input_of_integers_may_be_moved_and_cast_but_not_divided(tmp_path):
    def integers(first):
        cast = node("Cast", ["i"], ["f"], to=onnx.TensorProto.FLOAT)
        model = graph([first, cast, node("Gemm", ["f", "W", "b"], ["y"])], two=np.int64(2))
        model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
        return saved(model, tmp_path)

    assert "Div on an input of int64" in refusal(integers(node("Div", ["x", "two"], ["i"])))
    rows = sample().round()
    assert_answers(load(integers(node("Flatten", ["x"], ["i"]))), rows, rows @ WEIGHTS + BIAS)


def test_external_weights_that_are_a_git_lfs_pointer(tmp_path):
    (tmp_path / "data").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 48\n")
    assert "'data' is a Git LFS pointer" in refusal(external(tmp_path, "data"))
