"""Keras models, live and in both file formats, against Keras's own answer."""

import importlib
import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest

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
        (lambda: stack(layers.Conv1D(2, 2), layers.Flatten(), shape=(4, 1)), "convolution"),
        (lambda: stack(layers.GRU(2), shape=(4, 1)), "recurrence"),
        (lambda: stack(stack(layers.Dense(3), layers.LayerNormalization())), "layer normalisation"),
        (lambda: stack(layers.Dense(3, "mish")), "mish"),
        (lambda: functional(lambda x: layers.Add()([x, layers.Dense(4, "relu")(x)])), "skip connection"),
    ],
)
def test_refusals_name_the_cause(tmp_path, form, build, words):
    assert words in refusal(saved(build(), form, tmp_path))


def test_a_quantized_model_is_refused():
    model = stack(layers.Dense(3))
    model.quantize("int8")
    assert "already quantized" in refusal(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_weights(tmp_path, dtype):
    model = stack(layers.Dense(3, dtype=dtype))
    network = load(saved(model, "keras", tmp_path))
    np.testing.assert_array_equal(network.layers[0].weights.T, model.weights[0].value.detach().double().numpy())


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
