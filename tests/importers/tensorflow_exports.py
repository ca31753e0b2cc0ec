"""Writes models with Keras 2 and with the TFLite converter, and beside each the framework's own answers.

It runs as a process of its own, since Keras 3 keeps one back end, and the other tests have chosen PyTorch.
"""

import os
import sys
from pathlib import Path

import numpy as np

from tests.importers.feature_models import keras_2_features, keras_3_features
from tests.importers.random_keras import graph_rows, random_graph, random_model, randomise, split_rows

ROWS = np.random.default_rng(0).normal(0, 2, (64, 6)).astype(np.float32)


def write(tf, model, stem, suffixes):
    rows, parts = split_rows(model, ROWS)
    answers = [np.asarray(value) for value in tf.nest.flatten(model(parts, training=False))]
    names = [tensor.name for tensor in model.inputs]
    np.savez(f"{stem}.npz", rows=rows, answers=np.hstack(answers), inputs=names)
    save(tf, model, stem, suffixes)


def write_graph(tf, model, stem, suffixes):
    rows, answers = graph_rows(model)
    np.savez(f"{stem}.npz", rows=rows, answers=np.vstack(answers), inputs=["window"])
    save(tf, model, stem, suffixes)


def save(tf, model, stem, suffixes):
    for suffix in suffixes:
        if suffix == "tflite":
            Path(f"{stem}.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
        else:
            model.save(f"{stem}.{suffix}")


def special_models(tf, keras):
    def between(function, **settings):
        x = keras.Input((4,), **settings)
        return keras.Model(x, keras.layers.Dense(2)(function(keras.layers.Dense(3)(x))))

    x = keras.Input((4,))
    trunk = keras.layers.Dense(5, "relu")(x)
    heads = [keras.layers.Dense(size, name=name)(trunk) for name, size in [("steer", 1), ("speed", 2)]]
    return {
        "silu_beta": between(lambda z: tf.nn.silu(z, beta=2.0)),
        "functions": between(lambda z: tf.concat([3 - (h := tf.nn.gelu(tf.clip_by_value(z, -1, 2), True)), h / 2], 1)),
        "two_heads": keras.Model(x, heads),
        "mask": between(lambda z: keras.layers.Softmax()(z, mask=np.array([[True, False, True]]))),
        "integers": between(keras.layers.Activation("relu", dtype="int32")),
    }


def fused_lstms(keras):
    """The converter marks each one's state as a variable, whatever else computes or reads that tensor."""
    layers, x = keras.layers, keras.Input((4, 2), batch_size=1)
    mean = layers.GlobalAveragePooling1D()(x)
    results = {
        "decoder": layers.LSTM(3)(x, initial_state=layers.LSTM(3, return_state=True)(x)[1:]),
        "first_state": layers.LSTM(3)(x, initial_state=[layers.Dense(3, "tanh")(mean), layers.Dense(3)(mean)]),
        "shared_zeros": layers.LSTM(3)(layers.GRU(3, return_sequences=True)(x)),
        "overwritten_zeros": layers.GRU(3)(layers.LSTM(3, return_sequences=True)(x)),
    }
    return {name: keras.Model(x, result) for name, result in results.items()}


def quantized_models(keras):
    """Each with how to convert it, and the steps in a sequence of its rows."""
    layers, window, step = keras.layers, keras.Input((12, 3), batch_size=1), keras.Input((1, 3), batch_size=1)
    x = layers.SeparableConv1D(8, 3, padding="same")(wide := layers.Conv1D(8, 3, activation="relu")(window))
    x = layers.Concatenate()([layers.LeakyReLU()(x) + wide, layers.Conv1D(4, 1, activation="swish")(wide)])
    cnn = keras.Model(window, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(layers.MaxPool1D()(x))))
    lstm = keras.Model(window, layers.Dense(2)(layers.Flatten()(layers.LSTM(4, return_sequences=True)(4 * window))))
    return {
        **{f"cnn_{kind}": (cnn, kind, 1) for kind in ("int8", "uint8", "float32", "int16")},
        "weights": (keras.Model(window, layers.Dense(32)(layers.Flatten()(window))), "weights", 1),
        "lstm": (lstm, "int8", 1),
        "lstm_step": (keras.Model(step, layers.LSTM(4, return_sequences=True)(step)), "int8", 8),
        "stateful": (keras.Model(step, layers.GRU(4, stateful=True, unroll=True)(step)), None, 8),
    }


def write_quantized(tf, keras, folder):
    """The rows reach further than those that set the limits."""
    keras.utils.set_random_seed(0)
    for name, (model, kind, steps) in quantized_models(keras).items():
        rows = np.random.default_rng(0).normal(size=(32, *model.input_shape)).astype(np.float32)
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if kind else []
        if kind not in (None, "weights"):
            converter.representative_dataset = lambda rows=rows: ([row] for row in rows[:4])
            converter.inference_input_type = converter.inference_output_type = getattr(tf, kind)
        if kind == "int16":
            operators = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            converter.target_spec.supported_ops = [operators]
        (folder / f"quantized_{name}.tflite").write_bytes(converter.convert())
        np.save(folder / f"quantized_{name}.npy", 1.5 * rows.reshape(32 // steps, steps, -1))


def main(folder, keras_2_count, tflite_count):
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf
    import tf_keras

    for seed in range(keras_2_count):
        suffixes = ["h5", "keras", "tflite"] if seed < tflite_count else ["h5", "keras"]
        write(tf, random_model(tf_keras, seed), folder / f"random_2_{seed}", suffixes)
        if seed < keras_2_count // 2:
            write_graph(tf, random_graph(tf_keras, seed), folder / f"random_graph_2_{seed}", suffixes)
    for seed in range(100, 100 + tflite_count):
        write(tf, random_model(keras, seed), folder / f"random_3_{seed}", ["tflite"])
        write_graph(tf, random_graph(keras, seed), folder / f"random_graph_3_{seed}", ["tflite"])
    for name, model in special_models(tf, tf_keras).items():
        randomise(model, np.random.default_rng(0))
        write(tf, model, folder / name, ["tflite"] if name == "two_heads" else ["h5"])
    for number, model in enumerate(keras_2_features(tf, tf_keras)):
        write_graph(tf, model, folder / f"features_2_{number}", ["h5", "keras", "tflite"])
    for number, model in enumerate(keras_3_features(keras)):
        write_graph(tf, model, folder / f"features_3_{number}", ["tflite"])
    for name, model in fused_lstms(tf_keras).items():
        write_graph(tf, model, folder / name, ["tflite"])
    write_quantized(tf, tf_keras, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
