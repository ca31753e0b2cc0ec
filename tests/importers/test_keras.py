"""Keras models, live and in both file formats, against Keras's own answer."""

import importlib
import json
import os
import subprocess
import sys
from collections import OrderedDict

import h5py
import numpy as np
import pytest

import qff
from tests.importers.support import activations, assert_answers, load, refusal, sample

os.environ["KERAS_BACKEND"] = "torch"
keras = importlib.import_module("keras")
layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore")
FORMS = ["live", "keras", "h5"]


def stack(*parts, shape=(4,)):
    return keras.Sequential([keras.Input(shape), *parts])


def functional(function):
    x = keras.Input((4,))
    return keras.Model(x, function(x))


def saved(model, form, folder):
    generator = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name != "count":
            values = generator.normal(0, 0.6, weight.shape)
            weight.assign(np.abs(values) + 0.3 if "variance" in weight.name else values)
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    if form == "live":
        return model
    model.save(folder / f"model.{form}")
    return folder / f"model.{form}"


def answer(model, rows):
    return model(rows, training=False).detach().numpy()


def surrounded():
    return stack(
        *(layers.Permute((2, 1)), layers.Flatten(), layers.Normalization(), layers.Rescaling(0.5, 0.1)),
        *(layers.GaussianNoise(1), layers.Dense(6, use_bias=False), layers.BatchNormalization(), layers.LeakyReLU()),
        *(layers.Dropout(0.5), layers.Dense(6), layers.PReLU(), layers.BatchNormalization(scale=False)),
        *(layers.Dense(5), layers.ReLU(max_value=1.5), layers.Dense(5), layers.ELU(0.7), layers.Dense(2)),
        layers.Normalization(mean=[3.0, -1.0], variance=[4.0, 9.0], invert=True),
        shape=(2, 2),
    )


def nested():
    frozen = layers.Dense(4, "tanh", trainable=False)
    inner = stack(layers.Normalization(), frozen, layers.BatchNormalization(), layers.Dense(4, "relu"))
    middle = functional(lambda x: layers.Dense(4, "elu")(inner(x)))
    return functional(lambda x: layers.Dense(3, "softmax")(middle(x)))


def shared():
    twice = layers.Dense(4, "tanh")
    return functional(lambda x: layers.Dense(2)(twice(twice(x))))


def layer_as_activation():
    return stack(layers.Dense(5, layers.LeakyReLU(0.1)), layers.Dense(3), layers.Activation("tanh"), layers.Softmax())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", [surrounded, nested, shared, layer_as_activation])
def test_models(tmp_path, form, build):
    model = build()
    network = load(saved(model, form, tmp_path))
    assert_answers(network, sample(), answer(model, sample().reshape(-1, *model.input_shape[1:])))


@pytest.mark.parametrize(
    "name", ["relu6", "leaky_relu", "selu", "celu", "swish", "gelu", "softplus", "hard_sigmoid", "hard_tanh", "sigmoid"]
)
def test_activations(tmp_path, name):
    model = stack(layers.Dense(6, name), layers.Dense(2))
    assert_answers(load(saved(model, "keras", tmp_path)), 3 * sample(), answer(model, 3 * sample()))


@pytest.mark.parametrize("form", ["live", "keras"])
def test_arithmetic_on_tensors(tmp_path, form):
    def policy(x):
        hidden = keras.activations.relu(layers.Dense(5)(x[:, 1:] / 2), negative_slope=0.1)
        action = layers.Dense(2, "tanh")(keras.ops.gelu(layers.Dense(5)(hidden)))
        return keras.ops.clip(1 - action * np.array([2.0, 3.0]), -0.5, 2)

    model = functional(policy)
    network = load(saved(model, form, tmp_path))
    assert activations(network) == ["leaky_relu", "gelu_tanh", "tanh"]
    assert_answers(network, sample(), answer(model, sample()))


class Actor(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = stack(layers.Dense(5, "relu"), layers.Lambda(lambda x: x - 1))
        self.head = layers.Dense(2)

    def call(self, x):
        return 2 * keras.ops.tanh(self.head(self.body(x)))


@pytest.mark.parametrize(
    "build",
    [
        Actor,
        lambda: stack(layers.Dense(2, "tanh"), layers.Lambda(lambda x: 3 * x)),
        lambda: functional(lambda x: layers.Lambda(lambda y: y / 2)(layers.Dense(2, "tanh")(x))),
    ],
)
def test_python_code_is_traced_live_and_refused_in_a_file(tmp_path, build):
    model = build()
    expected = answer(model, sample())
    assert_answers(load(model), sample(), expected)
    assert "Python code" in refusal(saved(model, "keras", tmp_path))


@pytest.mark.parametrize("form", FORMS)
def test_several_inputs_and_outputs(tmp_path, form):
    mach, rates = keras.Input((1,), name="mach"), keras.Input((3,), name="rate")
    hidden = layers.Dense(5, "tanh", name="trunk")(layers.Concatenate()([rates, mach]))
    value = layers.Dense(1, name="value")(layers.LayerNormalization()(hidden))
    model = keras.Model([mach, rates], [layers.Dense(1, name="thrust")(hidden), value])
    source = saved(model, form, tmp_path)
    assert "weights: trunk, thrust" in refusal(source)
    network = load(source, output="thrust")
    assert (network.input_names, network.output_names) == (("mach", "rate_0", "rate_1", "rate_2"), ("thrust",))
    assert_answers(network, sample(), model([sample()[:, :1], sample()[:, 1:]])[0].detach().numpy())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "build, words",
    [
        (lambda: stack(layers.Conv1DTranspose(2, 2), layers.Flatten(), shape=(4, 1)), "convolution"),
        (lambda: keras.Sequential([keras.Input((4, 1), 1), layers.GRU(2, stateful=True)]), "stateful"),
        (lambda: stack(layers.Masking(), layers.GRU(2), shape=(4, 1)), "cannot be run"),
        (lambda: stack(layers.UpSampling2D(interpolation="bilinear"), shape=(2, 2, 1)), "bilinear upsampling"),
        (lambda: stack(stack(layers.Dense(4), layers.GroupNormalization(2))), "normalisation (GroupNormalization)"),
        (lambda: stack(layers.Dense(3, "squareplus")), "squareplus"),
    ],
)
def test_refusals_name_the_cause(tmp_path, form, build, words):
    assert words in refusal(saved(build(), form, tmp_path))


def first_axis_channels():
    first = {"data_format": "channels_first"}
    parts = [layers.ZeroPadding2D(1, **first), layers.Conv2D(4, 2, groups=2, **first), layers.MaxPooling2D(**first)]
    return stack(*parts, layers.GlobalAveragePooling2D(**first), layers.Dense(2), shape=(2, 2, 1))


def encoder_and_decoder():
    x = keras.Input((2, 2))
    y, *state = layers.LSTM(3, return_state=True)(x)
    return keras.Model(x, layers.LSTM(3, return_sequences=True)(layers.RepeatVector(3)(y), initial_state=state))


def split_and_reduced(x):
    first, second = keras.ops.split(layers.Dense(6, "tanh")(x), [2], 1)
    rows = keras.ops.transpose(keras.ops.reshape(second, (-1, 2, 2)), (0, 2, 1))
    return keras.ops.max(rows, 1) + keras.ops.sum(keras.ops.expand_dims(first, 1) * rows, -1)


@pytest.mark.parametrize("form", ["live", "keras"])
@pytest.mark.parametrize(
    "build",
    [
        first_axis_channels,
        encoder_and_decoder,
        lambda: functional(split_and_reduced),
        lambda: functional(lambda x: keras.ops.mean(keras.ops.square(layers.Dense(4, "relu")(x) - x), 1)),
        lambda: stack(stack(layers.Dense(3), layers.LayerNormalization(scale=False), layers.RMSNormalization())),
        lambda: stack(layers.TimeDistributed(layers.Conv1D(2, 2)), layers.LayerNormalization((1, 3)), shape=(2, 2, 1)),
    ],
)
def test_graphs(tmp_path, form, build):
    model = build()
    network = load(saved(model, form, tmp_path))
    assert_answers(network, sample(), answer(model, sample().reshape(-1, *model.input_shape[1:])), 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_state(tmp_path, form):
    x, h, cell = (
        keras.Input((None, 4), name="x"),
        keras.Input((3,), name="h"),
        layers.GRU(3, return_state=True, name="gru"),
    )
    step = keras.Input((1, 4), name="x")
    y, next_h = cell(step, initial_state=h)
    model = keras.Model([step, h], [layers.Dense(2, name="action")(y), layers.Identity(name="next_h")(next_h)])
    network, sequences = load(saved(model, form, tmp_path), state={"h": "next_h"}), sample().reshape(8, 8, 4)
    whole = keras.Model(x, model.get_layer("action")(cell(x)[0]))
    np.testing.assert_allclose(network.predict(sequences)[:, -1], answer(whole, sequences), atol=1e-5)


def test_a_quantized_model_is_refused():
    model = stack(layers.Dense(3))
    model.quantize("int8")
    assert "already quantized" in refusal(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_weights(tmp_path, dtype):
    model = stack(layers.Dense(3, dtype=dtype))
    network = load(saved(model, "keras", tmp_path))
    np.testing.assert_array_equal(
        network.layers[0].operation.weights.T, model.weights[0].value.detach().double().numpy()
    )


def test_weights_alone_need_activations(tmp_path):
    model = stack(layers.Dense(4, "tanh"), layers.Dense(4))
    saved(model, "live", tmp_path).save_weights(path := tmp_path / "model.weights.h5")
    assert "--activations" in refusal(path)
    assert_answers(load(path, activations="tanh,linear"), sample(), answer(model, sample()))


def test_keras_2_has_a_steeper_hard_sigmoid(tmp_path):
    path = saved(stack(layers.Dense(3, "hard_sigmoid")), "h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "2.15.0"
    assert load(path).layers[0].activation.parameters == (0.2, 0.5)


def test_weights_in_another_file_are_not_read(tmp_path):
    path = saved(stack(layers.Dense(3)), "h5", tmp_path)
    (tmp_path / "other").write_bytes(bytes(12))
    with h5py.File(path, "r+") as file:
        file.create_dataset("model_weights/extra", (3,), "f4", external=[(str(tmp_path / "other"), 0, 12)])
    assert "another file" in refusal(path)


def test_reading_a_file_imports_no_framework(tmp_path):
    path = saved(stack(layers.Dense(3)), "keras", tmp_path)
    code = "import json, sys, qff.importers as i; i.load_network(sys.argv[1]); print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code, path]))
    assert not {"keras", "tensorflow", "torch"}.intersection(modules)


def gelu(x):
    return 2 * x


def with_ordered_outputs(x):
    inner = keras.Input((4,))
    return keras.Model(inner, OrderedDict(z=layers.Dense(2)(inner), a=layers.Dense(2)(inner)))(x)["z"]


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: layers.Softmax()(x, mask=np.array([[True, False, True, True]])), "argument 'mask'"),
        (lambda x: layers.Dropout(0.5)(x, training=True), "as in training"),
        (lambda x: stack(layers.BatchNormalization())(x, training=True), "as in training"),
        (lambda x: layers.Rescaling(3, dtype="int32")(x), "computes in int32"),
        (lambda x: keras.Model(inner := keras.Input((4,), dtype="int32"), layers.Dense(2)(inner))(x), "to int32"),
        (lambda x: layers.Dense(2, gelu)(x), "'gelu' is Python code"),
        (with_ordered_outputs, "OrderedDict"),
    ],
)
def test_arguments_and_types_that_are_not_understood(function, words):
    assert words in refusal(functional(function))


def test_an_unknown_setting_is_refused(tmp_path):
    path = saved(stack(layers.Dense(3)), "h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"units"', '"gain": 2, "units"')
    assert "setting 'gain'" in refusal(path)


def test_an_input_of_integers_may_be_rescaled_but_not_wrap_round():
    x = keras.Input((4,), dtype="uint8")
    model, rows = keras.Model(x, layers.Dense(2)(layers.Rescaling(0.1)(x))), np.abs(10 * sample()).astype(np.uint8)
    assert_answers(load(model), rows, answer(model, rows))
    assert "input of uint8" in refusal(keras.Model(x, layers.Dense(2)(x - 128)))


def test_a_dict_of_inputs_has_no_one_order():
    z, a = keras.Input((1,), name="input_z"), keras.Input((3,), name="input_a")
    model = keras.Model({"input_z": z, "input_a": a}, layers.Dense(2)(layers.Concatenate()([z, a])))
    expected = answer(model, {"input_a": sample()[:, :3], "input_z": sample()[:, 3:]})
    assert_answers(load(model, input_names="input_a,input_z"), sample(), expected)
    with pytest.raises(qff.QffError, match="does not keep the order"):
        qff.quantize(model, sample())


@pytest.mark.parametrize("output", [None, "layers.dense", "layers.dense,layers.dense_1"])
@pytest.mark.parametrize(
    "part, words",
    [
        (layers.BatchNormalization, "batch_normalization"),
        (layers.PReLU, "p_re_lu"),
        (lambda: layers.Rescaling(2), "rescaling"),
    ],
)
def test_weights_alone_never_lose_a_layer(tmp_path, part, words, output):
    stack(layers.Dense(5), part(), layers.ReLU(), layers.Dense(2)).save_weights(path := tmp_path / "model.weights.h5")
    assert words in refusal(path, activations="relu,linear", output=output)


@pytest.mark.parametrize("form", FORMS)
def test_each_call_of_a_nested_model_is_its_own_output(tmp_path, form):
    inner = functional(layers.Dense(4, "tanh"))
    model = functional(lambda x: [once := inner(x), inner(once)])
    source = saved(model, form, tmp_path)
    for call, expected in enumerate(model(sample())):
        assert_answers(load(source, output=f"{inner.name}:{call}"), sample(), expected.detach().numpy())


@pytest.mark.parametrize("form", ["live", "keras"])  # Keras cannot save this one as .h5.
def test_augmentation_has_no_effect_and_an_embedding_has_unit_length(tmp_path, form):
    model = stack(
        *(layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.2), layers.RandomTranslation(0.2, 0.2)),
        *(layers.RandomContrast(0.2), layers.RandomBrightness(0.2), layers.Flatten(), layers.Dense(3)),
        layers.UnitNormalization(),
        shape=(2, 2, 3),
    )
    assert_answers(load(saved(model, form, tmp_path)), sample(12), answer(model, sample(12).reshape(-1, 2, 2, 3)))


def test_python_code_that_keeps_values_between_calls_is_refused():
    frames = []

    def differenced(x):
        previous, frames[:] = frames[0] if frames else 0, [x]
        return x - previous

    model = stack(layers.Lambda(differenced, output_shape=(4,)), layers.Dense(2))
    frames.clear()
    assert "keeps values between calls" in refusal(model)
