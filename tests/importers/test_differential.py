"""Seeded random models, through each framework's own exporter, against that framework's outputs and labels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import preprocessing as pre
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn.utils import prune

from tests.importers import random_torch, test_bare_weights, test_keras, test_sklearn, test_torch
from tests.importers.random_keras import graph_rows, random_graph, random_model, split_rows
from tests.importers.support import assert_answers, assert_labels, assert_sound, load, refusal, sample
from tests.importers.test_tflite_quantized import check_converted

pytestmark = pytest.mark.filterwarnings("ignore")
TORCH_ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "selu": nn.SELU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "softplus": nn.Softplus,
    "hard_sigmoid": nn.Hardsigmoid,
    "leaky_relu:0.3": lambda: nn.LeakyReLU(0.3),
}


def picker(seed):
    generator = np.random.default_rng(seed)
    return lambda *choices: choices[generator.integers(len(choices))]


def random_sequential(pick, outputs):
    """And its activations, as --activations takes them."""
    parts, names, width = [], [], 4
    for _ in range(pick(1, 2, 3)):
        names.append(pick(*TORCH_ACTIVATIONS))
        parts.append(nn.Linear(width, width := pick(5, 6, 7), bias=pick(True, True, False)))
        norm, activation = nn.BatchNorm1d(width), TORCH_ACTIVATIONS[names[-1]]()
        parts += pick([activation], [norm, activation, nn.Dropout()], [activation, norm])
    return test_torch.randomised(nn.Sequential(*parts, nn.Linear(width, outputs))), [*names, "linear"]


class Labelled(nn.Module):
    """Scores and a label, each made from the logits in its own way."""

    def __init__(self, pick):
        super().__init__()
        outputs = pick(1, 3)
        self.body, _ = random_sequential(pick, outputs)
        logits = self.body(torch.from_numpy(sample())).detach()
        self.mean, self.spread = logits.mean(0), logits.std(0)
        if outputs == 1:
            self.scores = pick(torch.sigmoid, torch.tanh, lambda z: 100 * z.sigmoid(), lambda z: 2 * z + 1)
            self.label = pick(lambda z: z > 0.2, lambda z: z.sigmoid() >= 0.4, lambda z: (-3 * z).tanh() < 0.5)
        else:
            self.scores = pick(lambda z: z.softmax(1), lambda z: (z / 2).softmax(1), lambda z: 1 - z, torch.sigmoid)
            self.label = pick(lambda z: z.argmax(1), lambda z: z.softmax(1).argmax(1), lambda z: (2 * z).argmin(1))

    def forward(self, x):
        z = (self.body(x) - self.mean) / self.spread
        return self.scores(z), self.label(z)


@pytest.mark.parametrize(
    "seed, dynamo", [(seed, False) for seed in range(30)] + [(seed, True) for seed in range(30, 36)]
)
def test_pytorch_through_onnx(tmp_path, seed, dynamo):
    pick = picker(seed)
    module = Labelled(pick).eval()
    path = test_torch.exported(module, tmp_path, (pick(1, 3), 4), dynamo)
    scores, labels = (tensor.detach().numpy() for tensor in module(torch.from_numpy(sample())))
    scale = pick(1, 10)
    network = load(path, output_scale=scale)
    assert_answers(network, sample(), scale * scores, 1e-4)
    assert_labels(network, sample(), labels)


@pytest.mark.parametrize(
    "seed, dynamo", [(seed, False) for seed in range(80)] + [(seed, True) for seed in range(80, 88)]
)
def test_pytorch_graphs(tmp_path, seed, dynamo):
    pick = picker(seed)
    module, shape = random_torch.random_graph(pick)
    rows = sample(int(np.prod(shape)), 8) / 2
    settings = {} if dynamo else {"opset_version": pick(13, 19, 20)}
    network = load(
        test_torch.exported(test_torch.randomised(module), tmp_path, (pick(1, 1, 3), *shape), dynamo, **settings)
    )
    assert_answers(network, rows, test_torch.answer(module, rows.reshape(-1, *shape)), 1e-4)
    assert_sound(network)


@pytest.mark.parametrize("seed", range(30))
def test_pytorch_state_dicts(tmp_path, seed):
    pick = picker(seed)
    module, activations = random_sequential(pick, 2)
    for layer in module:
        if isinstance(layer, nn.Linear):
            pick(
                lambda layer: layer,
                lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
                lambda layer: nn.utils.weight_norm(layer, dim=pick(0, 1, None)).weight_g.data.mul_(1.5),
            )(layer)
    path = test_bare_weights.saved(module.state_dict(), tmp_path, pick(".pt", ".safetensors"))
    assert_answers(load(path, activations=activations), sample(), test_torch.answer(module, sample()))


@pytest.mark.parametrize("seed", range(20))
def test_scikit_learn(tmp_path, seed):
    pick, rows = picker(seed), test_sklearn.ROWS
    steps = [pick(pre.StandardScaler(), pre.MinMaxScaler(), pre.RobustScaler()), *pick([], [PCA(3, whiten=True)])]
    settings = {"hidden_layer_sizes": pick((5,), (6, 4)), "activation": pick("relu", "tanh", "logistic", "identity")}
    settings |= {"solver": "lbfgs", "max_iter": 15, "random_state": seed}
    classes = pick(None, ["ok", "fault"], [7, 3, 5])
    if classes:
        targets = np.take(classes, rows[:, 0].argsort().argsort() * len(classes) // len(rows))
        model = make_pipeline(*steps, MLPClassifier(**settings)).fit(rows, targets)
    else:
        model = make_pipeline(*steps, MLPRegressor(**settings)).fit(rows, test_sklearn.TARGETS[:, 1])
    for form in ("skops", "onnx"):
        network = load(test_sklearn.saved(model, form, tmp_path))
        assert_answers(network, rows, model.predict_proba(rows) if classes else model.predict(rows), 1e-4)
        if classes:
            assert_labels(network, rows, model.predict(rows))


@pytest.mark.parametrize("seed", range(20, 40))
def test_keras_3(tmp_path, seed):
    model = random_model(test_keras.keras, seed)
    rows, parts = split_rows(model, sample(6))
    for suffix in ("keras", "h5"):
        model.save(tmp_path / f"model.{suffix}")
        assert_answers(load(tmp_path / f"model.{suffix}"), rows, test_keras.answer(model, parts), 1e-4)


@pytest.mark.parametrize("seed", range(20, 40))
def test_keras_3_graphs(tmp_path, seed):
    model = random_graph(test_keras.keras, seed)
    rows, answers = graph_rows(model)
    for suffix in ("keras", "h5"):
        model.save(tmp_path / f"model.{suffix}")
        assert_answers(network := load(tmp_path / f"model.{suffix}"), rows, torch.cat(answers).detach(), 1e-4)
        assert_sound(network)


def test_keras_2_and_the_tflite_converter(tmp_path):
    command = [sys.executable, "-m", "tests.importers.tensorflow_exports", tmp_path, "16", "3"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    check_tensorflow_exports(tmp_path, 16 * 2 + 3 * 2 + 8 * 2 + 3 * 2)


def check_tensorflow_exports(folder, count):
    def check(path, **options):
        with np.load(path.with_suffix(".npz")) as case:
            if path.suffix == ".tflite" and len(case["inputs"]) > 1:  # Their names are only in the signature.
                options["input_names"] = case["inputs"].tolist()
            try:
                assert_answers(load(path, **options), case["rows"], case["answers"], 1e-4)
            except AssertionError as error:
                error.add_note(path.name)
                raise

    paths = [path for path in sorted(folder.glob("random_*")) if path.suffix != ".npz"]
    assert len(paths) == count
    for path in [*paths, folder / "silu_beta.h5", folder / "functions.h5"]:
        check(path)
    features = [path for path in sorted(folder.glob("features_*")) if path.suffix != ".npz"]
    assert len(features) == 2 * 3 + 3
    for path in features:
        check(path)
    for name in ("decoder", "first_state", "shared_zeros"):
        check(folder / f"{name}.tflite")
    assert "writes over a tensor that is read again" in refusal(folder / "overwritten_zeros.tflite")
    check_converted(folder)
    check(folder / "two_heads.tflite", output="steer,speed")
    assert "argument 'mask'" in refusal(folder / "mask.h5")
    assert "int32" in refusal(folder / "integers.h5")
