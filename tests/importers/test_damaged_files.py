"""A damaged model file is refused with a message, or gives a sound network; it never raises anything else."""

import json
import random

import numpy as np
import pytest
import skops.io

from qff import limits
from qff.errors import QffError
from tests.importers import test_bare_weights, test_json, test_keras, test_onnx, test_sklearn, test_tflite, test_torch
from tests.importers.support import load, refusal

pytestmark = pytest.mark.filterwarnings("ignore")


def whole_file(suffix, folder):
    path = folder / f"model{suffix}"
    match suffix:
        case ".json":
            path.write_text(json.dumps({"layers": [test_json.HIDDEN, test_json.LAST]}))
        case ".onnx":
            nodes, settings = test_onnx.GRAPHS["attributes of opset 9"]
            test_onnx.saved(test_onnx.graph(nodes, **settings), folder)
        case ".tflite":
            builder = test_tflite.Builder()
            builder.save(builder.dense(builder.dense(builder.x, 5, "RELU")), folder)
        case ".keras":
            test_keras.saved(test_keras.shared(), "keras", folder)
        case ".skops":
            skops.io.dump(test_sklearn.regressor().fit(test_sklearn.ROWS, test_sklearn.TARGETS), path)
        case _:
            return test_bare_weights.saved(test_torch.small().state_dict(), folder, suffix), "tanh,linear"
    return path, None


@pytest.mark.parametrize("suffix", [".json", ".onnx", ".tflite", ".keras", ".skops", ".npz", ".safetensors", ".pt"])
def test_truncated_and_altered_files(tmp_path, suffix):
    path, activations = whole_file(suffix, tmp_path)
    load(path, activations=activations)
    whole, generator, refused = path.read_bytes(), random.Random(0), 0
    for trial in range(100):
        data = bytearray(whole[: generator.randrange(len(whole))] if trial % 4 == 0 else whole)
        if trial % 4:
            data[generator.randrange(len(data))] = generator.randrange(256)
        path.write_bytes(data)
        try:
            network = load(path, activations=activations)
        except QffError:
            refused += 1
        else:
            assert all(np.isfinite(layer.operation.weights).all() for layer in network.layers)
            assert network.predict(np.zeros(network.inputs)).shape == (network.outputs,)
    assert refused >= 20


@pytest.mark.parametrize(
    "name, data, words",
    [
        ("model.onnx", b"", "empty"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"<html>", "not an ONNX file"),
        ("model.pkl", b"\x80\x04", "skops.io.dump"),
        ("model.joblib.gz", b"\x1f\x8b", "skops.io.dump"),
        ("model.npz", b"\x80\x04", "pickle"),
        ("model.pb", b"1", ".tflite"),
    ],
)
def test_files_that_are_no_model(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    assert words in refusal(tmp_path / name)


def test_things_that_are_no_file(tmp_path):
    assert "no such file" in refusal(tmp_path / "model.onnx")
    assert "not an ordinary file" in refusal(tmp_path)
    assert "not a list" in refusal([1, 2])


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(limits.MAX_MODEL_BYTES + 1)
    assert "too many bytes" in refusal(tmp_path / "model.onnx")
