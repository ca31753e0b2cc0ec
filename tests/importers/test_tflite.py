"""TFLite files, built with LiteRT's schema, against LiteRT's interpreter."""

import flatbuffers
import numpy as np
import pandas as pd
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import qff
from tests.importers.support import activations, assert_answers, load, refusal, sample


class Builder:
    def __init__(self, shape=(1, 4)):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()])
        self.generator = np.random.default_rng(0)
        self.x = self.tensor(shape)
        self.graph.inputs = [self.x]

    def tensor(self, shape, dtype="float32", buffer=0):
        kind, name = getattr(schema.TensorType, dtype.upper()), f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name))
        return len(self.graph.tensors) - 1

    def constant(self, values, dtype="float32"):
        array = np.asarray(values, dtype)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(array.shape, dtype, len(self.model.buffers) - 1)

    def run(self, kind, inputs, shape=(1, 4), options=None, outputs=1, **settings):
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        results = [self.tensor(shape) for _ in range(outputs)]
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=results)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self.graph.operators.append(operator)
        return results[-1] if results else None

    def dense(self, x, neurons=4, fused="NONE", bias=True, half=False):
        weights = self.generator.normal(size=(neurons, self.graph.tensors[x].shape[-1]))
        index = self.constant(weights, "float16" if half else "float32")
        index = self.run("DEQUANTIZE", [index], weights.shape) if half else index
        inputs = [x, index, self.constant(self.generator.normal(size=neurons)) if bias else -1]
        function = getattr(schema.ActivationFunctionType, fused)
        return self.run("FULLY_CONNECTED", inputs, (1, neurons), "FullyConnected", fusedActivationFunction=function)

    def save(self, output, folder):
        self.graph.outputs = [output]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"


def checked(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    expected = []
    rows = sample(np.prod(x["shape"]))
    for row in rows:
        interpreter.reset_all_variables()
        interpreter.set_tensor(x["index"], row.reshape(x["shape"]))
        interpreter.invoke()
        expected.append(interpreter.get_tensor(y["index"]))
    network = load(path)
    assert_answers(network, rows, expected)
    return network


@pytest.mark.parametrize(
    "activation, expected",
    [
        (lambda b, z: b.run("TANH", [z]), "tanh"),
        (lambda b, z: b.run("ELU", [z]), "elu"),
        (lambda b, z: b.run("RELU_0_TO_1", [z]), "clip"),
        (lambda b, z: b.run("LEAKY_RELU", [z], options="LeakyRelu", alpha=0.3), "leaky_relu"),
        (lambda b, z: b.run("PRELU", [z, b.constant([0.1, 0.2, -0.3, 0])]), "relu"),
        (lambda b, z: b.run("GELU", [z], options="Gelu", approximate=False), "gelu"),
        (lambda b, z: b.run("GELU", [z], options="Gelu", approximate=True), "gelu_tanh"),
        (lambda b, z: b.run("MUL", [z, b.run("LOGISTIC", [z])], options="Mul"), "silu"),
        (lambda b, z: b.run("LOG", [b.run("ADD", [b.run("EXP", [z]), b.constant(1)], options="Add")]), "softplus"),
        (lambda b, z: b.run("ADD", [z, b.constant(3)], options="Add", fusedActivationFunction=3), "relu6"),
    ],
)
def test_activations(tmp_path, activation, expected):
    b = Builder()
    assert activations(checked(b.save(b.dense(activation(b, b.dense(b.x)), 2), tmp_path))) == [expected, "linear"]


def test_scaling_fused_activations_and_half_precision_weights(tmp_path):
    b = Builder((1, 2, 2))
    x = b.run("TRANSPOSE", [b.x, b.constant([0, 2, 1], "int32")], (1, 2, 2))
    x = b.run("RESHAPE", [x, b.constant([-1, 4], "int32")])
    x = b.run("DIV", [b.run("SUB", [x, b.constant([1, 2, 3, 4])], options="Sub"), b.constant(3)], options="Div")
    x = b.dense(b.dense(b.dense(x, 6, "RELU", bias=False), 5, "RELU_N1_TO_1", half=True), 3)
    network = checked(b.save(b.run("SOFTMAX", [x], (1, 3), "Softmax", beta=0.5), tmp_path))
    assert activations(network) == ["relu", "hard_tanh", "softmax"]


def test_slices_and_joins(tmp_path):
    b = Builder()
    ends = [b.constant(values, "int32") for values in ([0, 1], [0, 0], [1, 2])]
    odd = b.run("STRIDED_SLICE", [b.x, *ends], (1, 2), "StridedSlice", beginMask=1, endMask=3)
    last = b.run("SPLIT", [b.constant(1, "int32"), b.x], (1, 2), "Split", outputs=2, numSplits=2)
    first = b.run("SLICE", [b.x, b.constant([0, 0], "int32"), b.constant([-1, 1], "int32")], (1, 1))
    third = b.run("GATHER", [b.x, b.constant([2], "int32")], (1, 1), "Gather", axis=1)
    joined = b.run("CONCATENATION", [odd, last, first, third], (1, 6), "Concatenation", axis=-1)
    assert checked(b.save(b.dense(joined), tmp_path)).inputs == 4


def integers(b, values):
    return b.constant(values, "int32")


def upsampled(**settings):
    return lambda b: b.run(
        "RESIZE_NEAREST_NEIGHBOR", [b.x, integers(b, [7, 6])], options="ResizeNearestNeighbor", **settings
    )


def dilated(b):
    block, none = integers(b, [2, 1]), integers(b, [[0, 0], [0, 0]])
    spread = b.run("SPACE_TO_BATCH_ND", [b.x, block, integers(b, [[2, 1], [0, 0]])])
    return b.run("BATCH_TO_SPACE_ND", [grouped(b, spread), block, none])


def grouped(b, x=None):
    arrays = [b.constant(sample(12, 2).reshape(4, 3, 1, 2)), b.constant([1, 2, 3, 4])]
    return b.run("CONV_2D", [b.x if x is None else x, *arrays], options="Conv2D", strideH=1, strideW=2, padding=0)


@pytest.mark.parametrize(
    "layer",
    [
        grouped,
        dilated,
        upsampled(),
        upsampled(alignCorners=True),
        upsampled(halfPixelCenters=True),
        lambda b: b.run(
            "MIRROR_PAD", [b.x, integers(b, [[0, 0], [2, 1], [0, 2], [0, 0]])], options="MirrorPad", mode=0
        ),
        lambda b: b.run(
            "MIRROR_PAD", [b.x, integers(b, [[0, 0], [2, 1], [0, 2], [0, 0]])], options="MirrorPad", mode=1
        ),
        lambda b: b.run("PADV2", [b.x, integers(b, [[0, 0], [1, 0], [0, 1], [1, 1]]), b.constant(3)]),
        lambda b: b.run("SUM", [b.x, integers(b, [1, -1])], options="Reducer", keepDims=True),
        lambda b: b.run("REDUCE_MIN", [b.x, integers(b, 2)], options="Reducer"),
        lambda b: b.run("ADD_N", [b.x, b.run("TANH", [b.x]), b.run("SQUARE", [b.x])]),
        lambda b: b.run("DYNAMIC_UPDATE_SLICE", [b.x, b.constant(np.ones((1, 2, 1, 4))), integers(b, [0, 9, 1, 0])]),
    ],
)
def test_layers_that_the_converter_seldom_writes(tmp_path, layer):
    b = Builder((1, 5, 3, 4))
    checked(b.save(layer(b), tmp_path))


def fused_lstm(folder, shape, peepholes=False, **settings):
    b = Builder(shape)
    weights = [b.constant(b.generator.normal(size=(3, size))) for size in [2] * 4 + [3] * 4]
    biases, state = ([b.constant(b.generator.normal(size=3)) for _ in range(4)], [b.tensor((1, 3)) for _ in range(2)])
    for variable in state:
        b.graph.tensors[variable].isVariable = True
    inputs = [b.x, *weights, *(biases[:3] if peepholes else [-1] * 3), *biases, -1, -1, *state, *[-1] * 4]
    settings = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": 4} | settings
    return b.save(b.run("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (*shape[:2], 3), **settings), folder)


@pytest.mark.parametrize("shape, settings", [((1, 6, 2), {"cellClip": 0.5}), ((6, 1, 2), {"timeMajor": True})])
def test_the_fused_lstm(tmp_path, shape, settings):
    assert checked(fused_lstm(tmp_path, shape, **settings)).loops == (range(5),)


def test_fused_lstms_that_cannot_be_run(tmp_path):
    assert "peepholes" in refusal(fused_lstm(tmp_path, (1, 6, 2), peepholes=True))
    assert "option 'ProjClip'" in refusal(fused_lstm(tmp_path, (1, 6, 2), projClip=1.0))


@pytest.mark.parametrize("kind, words", [("TRANSPOSE_CONV", "convolution"), ("LSTM", "recurrence"), ("FLOOR", "FLOOR")])
def test_other_operators_are_refused_by_name(tmp_path, kind, words):
    b = Builder()
    assert words in refusal(b.save(b.run(kind, [b.dense(b.x)]), tmp_path))


def test_selu_with_its_factor_in_a_second_copy_of_the_layer(tmp_path):
    """As TensorFlow 2.15 converts it."""
    b, scale = Builder(), np.float32(1.050701)
    weights, bias = sample(4, 4), sample(4, 5)[-1]
    z, scaled = (b.run("FULLY_CONNECTED", [b.x, b.constant(k * weights), b.constant(k * bias)]) for k in (1, scale))
    positive = b.run("GREATER", [z, b.constant(0)])
    b.graph.tensors[positive].type = schema.TensorType.BOOL
    below = b.run("MUL", [b.run("SUB", [b.run("EXP", [z]), b.constant(1)], options="Sub"), b.constant(1.7580993)])
    network = checked(b.save(b.dense(b.run("SELECT_V2", [positive, scaled, below])), tmp_path))
    assert activations(network) == ["elu", "linear"]


def test_options_and_types_that_are_not_understood(tmp_path):
    b = Builder()
    y = b.run("FULLY_CONNECTED", [b.x, b.constant(np.eye(4)), -1], options="FullyConnected", weightsFormat=1)
    assert "option 'WeightsFormat'" in refusal(b.save(y, tmp_path))
    assert "fused activation 'TANH'" in refusal(b.save(b.dense(b.x, fused="TANH"), tmp_path))
    b.graph.tensors[b.x].type = schema.TensorType.INT32
    assert "input of int32" in refusal(b.save(b.run("DIV", [b.x, b.constant(2, "int32")]), tmp_path))


def two_inputs(folder, names):
    """It gives the first input, and then twice the second."""
    b = Builder((1, 2))
    b.graph.inputs.append(second := b.tensor((1, 2)))
    b.graph.tensors[b.x].name, b.graph.tensors[second].name = names
    doubled = b.run("MUL", [second, b.constant(2)], (1, 2))
    both = b.run("CONCATENATION", [b.x, doubled], options="Concatenation", axis=1)
    return b.save(b.run("FULLY_CONNECTED", [both, b.constant(np.eye(4)), -1]), folder)


@pytest.mark.parametrize("gyro, accel", [("gyro_input", "accel_input"), ("input_2", "input_1"), ("gyro", "accel")])
def test_the_order_of_inputs_comes_from_their_names_or_from_the_user(tmp_path, gyro, accel):
    path, rows = two_inputs(tmp_path, (gyro, accel)), sample()
    expected, own = rows * [1, 1, 2, 2], [f"{name}_{i}" for name in (gyro, accel) for i in (0, 1)]
    mine = ["gx", "gy", "ax", "ay"]
    for calibration, options in [
        (rows, {}),
        (pd.DataFrame(rows, columns=mine), {}),
        (pd.DataFrame(rows, columns=mine), {"columns": mine}),
        (pd.DataFrame(rows, columns=mine), {"input_names": mine}),
        (pd.DataFrame(rows, columns=["x0", "x1", "x2", "x3"]), {}),
    ]:
        with pytest.raises(qff.QffError, match=f"does not keep the order of its inputs \\('{accel}' of 2, '{gyro}'"):
            qff.quantize(path, calibration, **options)
    table = pd.DataFrame(rows, columns=own)
    np.testing.assert_allclose(qff.quantize(path, table, bits=16, proof_effort=0).predict(table), expected, atol=0.02)
    renamed = [f"{new}={old}" for new, old in zip(mine, own, strict=True)]
    for typed, names in [([gyro, accel], own), (own, own), (renamed, mine)]:
        network = load(path, input_names=typed, input_mean=[1, 2, 3, 4])
        assert list(network.input_names) == names
        assert_answers(network, rows + np.array([1, 2, 3, 4]), expected)
