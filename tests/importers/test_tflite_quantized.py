"""Quantized TFLite files and variables, built with LiteRT's schema, against LiteRT's reference kernels."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import qff
from qff.testing import assert_drift
from tests.importers.interpreter import assert_like_interpreter, interpreted
from tests.importers.support import activations, load, outline, refusal, sample
from tests.importers.test_tflite import Builder, fused_lstm, integers


class Quantized(Builder):
    """Its limits are tight, so that most tensors reach them."""

    def __init__(self, shape=(1, 4), dtype="int8", limits=(-2, 3)):
        super().__init__(shape)
        self.dtype = dtype
        if limits:
            self.limit(self.x, *limits)

    def scale(self, index, dtype, scale, zero=0, axis=0):
        tensor, scale = self.graph.tensors[index], np.atleast_1d(scale)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        tensor.quantization = schema.QuantizationParametersT(
            scale=scale.tolist(), zeroPoint=[zero] * len(scale), quantizedDimension=axis
        )
        return index

    def limit(self, index, low, high, dtype=None):
        codes = np.iinfo(dtype := dtype or self.dtype)
        if dtype == "int16":
            return self.scale(index, dtype, max(-low, high) / 32768)
        step = (high - low) / 255
        return self.scale(index, dtype, step, round(codes.min - low / step))

    def weights(self, x, shape, axis=0, per_channel=True):
        count, is_unsigned = shape[axis], self.dtype == "uint8"
        scale = self.generator.uniform(0.5, 1, count if per_channel and not is_unsigned else 1) / 200
        dtype, zero = ("uint8", 120) if is_unsigned else ("int8", 0)
        weights = self.constant(self.generator.integers(-120, 128, shape) + zero, dtype)
        self.scale(weights, dtype, scale, zero, axis)
        if not (own := self.graph.tensors[x].quantization):
            return [x, weights, self.constant(self.generator.normal(size=count))]
        scale, dtype = scale * own.scale[0], "int64" if self.dtype == "int16" else "int32"
        return [
            x,
            weights,
            self.scale(self.constant(self.generator.normal(0, 0.3, count) / scale, dtype), dtype, scale),
        ]

    def dense(self, x, neurons=4, limits=(-1, 1.5), fused=0, per_channel=True):
        inputs = self.weights(x, (neurons, int(np.prod(self.graph.tensors[x].shape))), per_channel=per_channel)
        y = self.run("FULLY_CONNECTED", inputs, (1, neurons), "FullyConnected", fusedActivationFunction=fused)
        return self.limit(y, *limits) if limits else y


def checked(b, output, folder, share=0.025):
    network = load(path := b.save(output, folder))
    assert_like_interpreter(network, path, sample(network.inputs, 32)[None], share)
    return network


def small_cnn(b):
    window = {"strideH": 1, "strideW": 1}
    x = b.limit(b.run("CONV_2D", b.weights(b.x, (4, 3, 1, 2)), (1, 6, 1, 4), "Conv2D", **window), -1.5, 2)
    inputs = b.weights(x, (1, 2, 1, 4), axis=3)
    x = b.limit(b.run("DEPTHWISE_CONV_2D", inputs, (1, 6, 1, 4), "DepthwiseConv2D", depthMultiplier=1, **window), -1, 1)
    pool = {"strideH": 2, "strideW": 1, "filterHeight": 2, "filterWidth": 1, "fusedActivationFunction": 1}
    return b.dense(b.limit(b.run("MAX_POOL_2D", [x], (1, 3, 1, 4), "Pool2D", **pool), -1, 1), 3)


@pytest.mark.parametrize("dtype, share", [("int8", 0.025), ("uint8", 0.025), ("int16", 0.001)])
def test_each_tensor_keeps_its_limits(tmp_path, dtype, share):
    b = Quantized((1, 6, 1, 2), dtype)
    network = checked(b, small_cnn(b), tmp_path, share)
    assert outline(network) == ["Sum clip", "Dense clip", "Sum clip", "Maximum", "Dense"]
    np.testing.assert_allclose(network.input_ranges, [(-3, 3) if dtype == "int16" else (-2, 3)] * 12, rtol=1e-4)


@pytest.mark.parametrize(
    "step",
    [
        lambda b, z: b.limit(b.run("ADD", [z, b.x], options="Add"), -1, 2),
        lambda b, z: b.limit(
            b.run("SUB", [z, b.limit(b.constant([9, -70, 0, 99], "int8"), -1, 1)], options="Sub"), -1, 1
        ),
        lambda b, z: b.limit(b.run("MUL", [z, b.x], options="Mul"), -1, 2),
        lambda b, z: b.limit(b.run("LEAKY_RELU", [z], options="LeakyRelu", alpha=0.3), -0.1, 1),
        lambda b, z: b.limit(b.run("HARD_SWISH", [z]), -0.2, 0.8),
        lambda b, z: b.limit(b.run("RELU", [z]), 0, 1),
        lambda b, z: b.scale(b.run("TANH", [z]), "int8", 1 / 128),
        lambda b, z: b.scale(b.run("LOGISTIC", [z]), "int8", 1 / 256, -128),
        lambda b, z: b.limit(b.run("QUANTIZE", [z]), -0.5, 1, "uint8"),
        lambda b, z: b.scale(b.run("LOG_SOFTMAX", [b.x]), "int8", 1 / 16, 127),
        lambda b, z: b.run("DEQUANTIZE", [z]),
        lambda b, z: b.limit(b.run("MEAN", [z, integers(b, [1])], (1,), "Reducer"), -0.5, 0.5),
        lambda b, z: b.limit(b.run("PAD", [z, integers(b, [[0, 0], [1, 2]])], (1, 7)), -1, 1.5),
        lambda b, z: b.limit(b.run("RESHAPE", [z, integers(b, [1, 2, 2])], (1, 2, 2)), 0, 10),
    ],
)
def test_operators(tmp_path, step):
    b = Quantized()
    checked(b, step(b, b.dense(b.x)), tmp_path)


def test_probabilities_stay_probabilities(tmp_path):
    b = Quantized()
    y = b.scale(b.run("SOFTMAX", [b.dense(b.x)], options="Softmax", beta=1.0), "int8", 1 / 256, -128)
    assert checked(b, y, tmp_path).decision.rule == "highest"
    y = b.scale(b.run("LOGISTIC", [b.dense(b.x, 1, (-8, 8))], (1, 1)), "int8", 1 / 256, -128)
    network = checked(b, y, tmp_path)
    assert (network.decision.rule, activations(network)) == ("threshold", ["clip", "sigmoid"])


def test_a_float_input_has_the_range_of_its_quantize(tmp_path):
    b = Quantized((1, 2, 2), limits=None)
    x = b.limit(b.run("QUANTIZE", [b.run("RESHAPE", [b.x, integers(b, [1, 4])])]), -1, 4)
    np.testing.assert_allclose(checked(b, b.dense(x), tmp_path).input_ranges, [(-1, 4)] * 4)
    scaled = load(tmp_path / "model.tflite", input_mean=10, input_std=2)
    np.testing.assert_allclose(scaled.input_ranges, [(8, 18)] * 4)


@pytest.mark.parametrize("per_channel", [False, True])
def test_int8_weights_with_float_inputs(tmp_path, per_channel):
    b = Quantized(limits=None)
    assert checked(b, b.dense(b.x, limits=None, per_channel=per_channel), tmp_path).input_ranges is None


def test_the_signed_weights_that_early_converters_called_uint8(tmp_path):
    b = Quantized(limits=None)
    y = b.dense(b.x, limits=None, per_channel=False)
    b.graph.tensors[b.graph.operators[0].inputs[1]].type = schema.TensorType.UINT8
    checked(b, y, tmp_path)


def test_ranges_follow_their_inputs_into_the_users_order(tmp_path):
    b = Quantized((1, 1))
    b.graph.inputs.append(second := b.limit(b.tensor((1, 1)), 0, 51))
    path = b.save(b.limit(b.run("ADD", [b.x, second], (1, 1), "Add"), -2, 54), tmp_path)
    np.testing.assert_allclose(load(path, input_names=["t1", "t0"]).input_ranges, [(0, 51), (-2, 3)], rtol=1e-6)


def test_what_is_refused(tmp_path):
    b = Quantized()
    assert "CAST cannot be run on quantized" in refusal(b.save(b.run("CAST", [b.x]), tmp_path))
    y = b.dense(b.x)
    weights = b.graph.tensors[b.graph.operators[-1].inputs[1]]
    weights.type = schema.TensorType.INT4
    assert "type int4" in refusal(b.save(y, tmp_path))
    weights.type, weights.quantization = schema.TensorType.INT8, None
    assert "int8 with no scale" in refusal(b.save(y, tmp_path))
    assert "only weights" in refusal(b.save(b.scale(b.run("RELU", [b.x]), "int8", [1, 2, 3, 4], axis=1), tmp_path))
    assert "negative" in refusal(b.save(b.scale(b.run("RELU", [b.x]), "int8", -1.0), tmp_path))


def test_real_rows_need_no_calibration_however_unlike_made_up_ones(tmp_path):
    """The sum of 64 inputs hardly moves on rows across the ranges, but on real ones it fills its limits."""
    b = Quantized((1, 64), limits=(-1, 1))
    weights = b.scale(b.constant(np.full((4, 64), [[127], [-127], [60], [-5]]), "int8"), "int8", 1 / 127)
    x = b.limit(b.run("FULLY_CONNECTED", [b.x, weights, -1]), -50, 50)
    x = b.limit(b.run("LEAKY_RELU", [x], options="LeakyRelu", alpha=0.5), -25, 50)
    path = b.save(b.dense(x, 2, (-50, 50)), tmp_path)
    rows = np.linspace(-0.99, 0.99, 50)[:, None].repeat(64, axis=1)
    outputs, status = qff.quantize(path, bits=8, proof_effort=0).program.run(rows)
    assert not status.any()
    np.testing.assert_allclose(outputs, load(path).predict(rows), atol=0.1 * 100 / 255)  # A tenth of its step.


def test_whole_weights_are_kept_and_inputs_are_clipped_only_past_their_limits(tmp_path):
    b = Quantized()
    path = b.save(b.dense(b.dense(b.x, 8, (0, 1.5), fused=1), 2, per_channel=False), tmp_path)
    narrow, wide = (qff.quantize(path, ranges=ranges, bits=8, proof_effort=0) for ranges in (None, (-9, 9)))
    assert (len(narrow.program.layers), len(wide.program.layers)) == (2, 3)
    rows = sample()
    np.testing.assert_array_equal(narrow.program.run(rows)[1] != 0, ((rows < -2) | (rows > 3)).any(axis=1))
    np.testing.assert_allclose(wide.predict(rows), interpreted(path, rows[None])[0], atol=0.04)
    assert_drift(path, narrow, 5e-4, effort=0.01)
    assert_drift(path, wide, 2e-3, effort=0.01)


def handle(b):
    index = b.run("VAR_HANDLE", [], (), "VarHandle", sharedName="past", container="")
    b.graph.tensors[index].type = schema.TensorType.RESOURCE
    return index


def with_variable(first, limits=None):
    """It gives a model, what it reads from the variable, and a function that writes to that."""
    b = Quantized((1, 2), limits=limits)

    def like_input(index):
        return b.limit(index, *limits) if limits else index

    def assign(value):
        b.run("ASSIGN_VARIABLE", [handle(b), value], outputs=0)

    if first is not None:
        main, b.graph = b.graph, schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        b.model.subgraphs.append(b.graph)
        assign(like_input(b.constant([first], "int8" if limits else "float32")))
        b.graph = main
        b.run("CALL_ONCE", [], options="CallOnce", outputs=0, initSubgraphIndex=1)
    return b, like_input(b.run("READ_VARIABLE", [handle(b)])), assign, like_input


@pytest.mark.parametrize(
    "first, limits", [([0] * 4, None), ([1, -2, 3, 0.5], None), ([-26] * 4, (-2, 3)), ([0, 99, -99, 5], (-2, 3))]
)
def test_a_variable_is_state_from_its_first_value(tmp_path, first, limits):
    b, past, assign, like_input = with_variable(first, limits)
    window = like_input(b.run("CONCATENATION", [past, b.x], (1, 6), "Concatenation", axis=1))
    assign(like_input(b.run("SLICE", [window, integers(b, [0, 2]), integers(b, [1, 4])])))
    path = b.save(b.dense(window, 2, (-3, 3)) if limits else Builder.dense(b, window), tmp_path)
    sequences = sample(2, 24).reshape(4, 6, 2).clip(-2, 3)
    network = load(path)
    assert network.states == 4
    assert_like_interpreter(network, path, sequences, 0.02 if limits else 1e-6)
    if limits and any(np.diff(first)):
        model = qff.quantize(path, ranges=(-2, 3), bits=16, proof_effort=0)
        np.testing.assert_allclose(model.predict(sequences), network.predict(sequences), atol=0.005)


def test_a_variable_that_is_read_again_or_never_written(tmp_path):
    b, past, assign, _ = with_variable([1, 2, 3, 4])
    y = b.run("MUL", [past, Builder.dense(b, b.x)], options="Mul")
    assert checked(b, y, tmp_path, 1e-6).states == 0
    assign(b.run("TANH", [y]))
    y = b.run("ADD", [b.run("READ_VARIABLE", [handle(b)]), past], options="Add")
    assert checked(b, y, tmp_path, 1e-4).states == 4


def test_variables_that_cannot_be_run(tmp_path):
    b, past, *_ = with_variable(None)
    assert "before the file gives it a value" in refusal(b.save(b.run("ADD", [Builder.dense(b, b.x), past]), tmp_path))
    b, past, assign, _ = with_variable([0] * 4)
    assign(b.x)
    assert "another shape" in refusal(b.save(y := b.run("ADD", [Builder.dense(b, b.x), past]), tmp_path))
    b.run("WHILE", [handle(b)])
    assert "WHILE is handed a variable" in refusal(b.save(y, tmp_path))


def test_a_fused_lstm_of_one_step_goes_on_from_its_last(tmp_path):
    network = load(path := fused_lstm(tmp_path, (1, 1, 2)))
    assert network.states == 6
    assert_like_interpreter(network, path, sample(2, 24).reshape(3, 8, 2), 1e-5)


def check_converted(folder):
    """What ``tensorflow_exports`` has written."""
    step = folder / "quantized_lstm_step.tflite"
    assert "TFLite's own kernel" in refusal(step), "the converter gives its cell state a scale of 2**-16"
    model, builder = schema.ModelT.InitFromPackedBuf(step.read_bytes(), 0), flatbuffers.Builder()
    model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[19]].quantization.scale = [2.0**-15]
    builder.Finish(model.Pack(builder), b"TFL3")
    step.write_bytes(builder.Output())
    paths = sorted(folder.glob("quantized_*.tflite"))
    assert len(paths) == 8
    for path in paths:
        assert_like_interpreter(load(path), path, np.load(path.with_suffix(".npy")), 0.025)
