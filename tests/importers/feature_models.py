"""Keras models that compute their own features."""

import numpy as np

from tests.importers.random_keras import randomise


def _models(keras, *functions):
    for function in functions:
        x = keras.Input((2, 16), batch_size=1, name="window")
        features = keras.layers.Concatenate()([keras.layers.Flatten()(part) for part in function(x)])
        model = keras.Model(x, keras.layers.Dense(2)(features))
        randomise(model, np.random.default_rng(0))
        yield model


def keras_3_features(keras):
    ops = keras.ops

    def curves(x):
        size = ops.abs(x) + 0.5
        yield from (ops.log(size), ops.log10(size), ops.log1p(size), ops.rsqrt(size), ops.sin(x) * ops.cos(x) / size)
        yield from (keras.layers.Dense(2, name)(x) for name in ("softsign", "mish", "hard_swish", "exponential"))
        yield from (ops.softsign(x), ops.hard_silu(x), ops.exp(-size), ops.power(size, 0.5))

    def statistics(x):
        yield from (ops.std(x, axis=2), ops.var(x, axis=1), ops.norm(x, axis=2), ops.norm(x, 1, 1))
        yield ops.sqrt(ops.mean(ops.square(x), axis=-1))

    def spectra(x):
        real, imaginary = ops.rfft(x)
        yield ops.log(ops.square(real) + ops.square(imaginary) + 0.01)
        yield from (*ops.rfft(x, 32), *ops.stft(x, 6, 4, 8))

    return _models(keras, curves, statistics, spectra)


def keras_2_features(tf, keras):
    def curves(x):
        size = tf.abs(x) + 0.5
        yield from (tf.math.log(size), tf.math.log1p(size), tf.math.rsqrt(size), tf.sin(x) * tf.cos(x), tf.exp(-size))
        yield from (keras.layers.Dense(2, name)(x) for name in ("softsign", "mish"))
        yield from (x * tf.nn.relu6(x + 3) / 6, tf.math.reduce_std(x, 2), tf.norm(x, axis=2))

    def spectra(x):
        spectrum = tf.signal.stft(x, frame_length=8, frame_step=4)
        yield from (tf.math.log(tf.abs(spectrum) ** 2 + 0.01), tf.math.real(spectrum), tf.math.imag(spectrum))
        yield tf.abs(tf.signal.stft(x, 7, 3))

    return _models(keras, curves, spectra)
