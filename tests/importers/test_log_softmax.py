"""A log-softmax, in each format that can hold one."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from torch import nn

import qff
from tests.importers import test_keras, test_tflite
from tests.importers.support import assert_answers, assert_labels, assert_sound, load, sample
from tests.importers.test_torch import Custom, answer, randomised

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "function", [lambda z: z.log_softmax(1), lambda z: z.softmax(1).log(), lambda z: z - z.logsumexp(1, keepdim=True)]
)
def test_log_probabilities_are_the_outputs_and_the_highest_is_the_class(function):
    module = randomised(Custom(lambda m, x: function(m.first(x))))
    network = load(module)
    assert_sound(network)
    logits = module.first(torch.from_numpy(100 * sample())).detach().numpy()
    assert_answers(network, 100 * sample(), log_softmax(logits, axis=1))
    assert_labels(network, sample(), answer(module, sample()).argmax(axis=1))


@pytest.mark.parametrize(
    "function",
    [
        lambda z: z[:, :4].reshape(-1, 2, 2).log_softmax(1),
        lambda z: z[:, :4].reshape(-1, 2, 2).logsumexp(2),
        lambda z: (2 * z.log_softmax(1)).exp(),
        lambda z: (z.flip(1) - z.logsumexp(1, keepdim=True)).exp(),
        lambda z: z.log_softmax(1)[:, :2].exp(),
    ],
)
def test_what_only_resembles_one_has_no_class(function):
    module = randomised(Custom(lambda m, x: function(m.first(x))))
    network = load(module)
    assert_answers(network, sample(), answer(module, sample()))
    assert network.decision is None


@pytest.mark.parametrize("form", test_keras.FORMS)
def test_in_keras(tmp_path, form):
    model = test_keras.stack(test_keras.layers.Dense(3, activation="log_softmax"))
    assert_answers(load(test_keras.saved(model, form, tmp_path)), sample(), test_keras.answer(model, sample()))


def test_in_tflite(tmp_path):
    builder = test_tflite.Builder()
    output = builder.run("LOG_SOFTMAX", [builder.dense(builder.x)], options="LogSoftmax")
    assert test_tflite.checked(builder.save(output, tmp_path)).decision.rule == "highest"


@pytest.mark.parametrize("gain", [0.1, 1, 30])
def test_the_integers_follow_even_an_unlikely_class(gain):
    layer, rows = randomised(nn.Linear(4, 5)), gain * sample(count=300)
    model = qff.quantize(layer.state_dict(), rows, activations="log_softmax", bits=16, proof_effort=0)
    expected = log_softmax(layer(torch.from_numpy(rows)).detach().numpy(), axis=1)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0, atol=1e-3 * np.ptp(expected))


@pytest.mark.parametrize(
    "function",
    [nn.functional.logsigmoid, lambda z: z.sigmoid().log(), lambda z: (s := z.sigmoid()) / s.abs().sum(1, True)],
)
def test_sigmoids_keep_their_digits_far_below_zero(function):
    module = randomised(Custom(lambda m, x: function(m.first(x).tanh() - 50)))
    assert_answers(load(module), sample(), answer(module, sample()))


@pytest.mark.parametrize("form", ["live", "keras"])
def test_a_log_sum_exp_in_keras(tmp_path, form):
    keras = test_keras.keras
    x = keras.Input((4,))
    z = keras.layers.Dense(3, activation="log_sigmoid")(x)
    model = keras.Model(x, z + keras.ops.logsumexp(z, 1, keepdims=True) * 2)
    assert_answers(load(test_keras.saved(model, form, tmp_path)), sample(), test_keras.answer(model, sample()))
