"""Seeded random models, in the part of the API that Keras 2 and 3 share."""

import numpy as np

ACTIVATIONS = ["relu", "tanh", "sigmoid", "elu", "selu", "swish", "gelu", "softplus", "hard_sigmoid", "linear"]


def randomise(model, generator):
    for weight in model.weights:
        values = generator.normal(0, 0.6, tuple(weight.shape))
        weight.assign((np.abs(values) + 0.3 if "variance" in weight.name else values).astype("float32"))
    return model


def random_model(keras, seed):
    """One output, from inputs whose names are not in alphabetical order."""
    generator, layers = np.random.default_rng(seed), keras.layers

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    def block(x):
        x = layers.Dense(int(generator.integers(3, 7)), use_bias=pick(True, True, False))(x)
        x = pick(layers.BatchNormalization, layers.Identity, lambda: layers.Dropout(0.3))()(x)
        named = layers.Activation(pick(*ACTIVATIONS))
        return pick(named, named, layers.LeakyReLU(0.2), layers.PReLU(), layers.ReLU(1.5), layers.ELU(0.7))(x)

    def with_a_dict_of_outputs(x):
        inner = keras.Input(x.shape[1:])
        heads = {name: layers.Dense(3)(inner) for name in ("value", "mean", "spread")}
        return keras.Model(inner, heads)(x)[pick(*heads)]

    def with_two_inputs(x):
        """A dict goes by its keys if the inputs are one, and by the inputs' names if they are a list."""
        late, early = (keras.Input(x.shape[1:], name=f"{name}_{generator.integers(10**6)}") for name in "za")
        output = block(layers.Concatenate()([late, early]))
        scaled = layers.Rescaling(0.5, 0.1)(x)
        return pick(
            lambda: keras.Model({"z": late, "a": early}, output)({"a": x, "z": scaled}),
            lambda: keras.Model({"a": late, "z": early}, output)({"z": x, "a": scaled}),
            lambda: keras.Model([late, early], output)({early.name: x, late.name: scaled}),
            lambda: keras.Model([late, early], output)([x, scaled]),
        )()

    def twice(x):
        inner = keras.Input(x.shape[1:])
        dense = layers.Dense(x.shape[-1], "tanh")
        shared = pick(
            lambda: dense, lambda: keras.Model(inner, dense(inner)), lambda: keras.Sequential([inner, dense])
        )()
        return shared(shared(x))

    inputs = [keras.Input((pick(1, 2, 3),), name=name) for name in ("gyro_input", "accel_input")[: pick(1, 2)]]
    x = layers.Concatenate()(inputs) if len(inputs) > 1 else inputs[0]
    x = layers.Normalization(mean=0.5, variance=4.0)(x)
    for _ in range(3):
        x = pick(block, block, with_a_dict_of_outputs, with_two_inputs, twice, lambda x: 1 - x * 0.5)(x)
    ending = pick(lambda: layers.Dense(2), lambda: layers.Dense(3, "softmax"), lambda: layers.Dense(1, "sigmoid"), None)
    return randomise(keras.Model(inputs, ending()(x) if ending else twice(x)), generator)


def split_rows(model, rows):
    """As many columns as the model takes, and those of each input."""
    ends = np.cumsum([tensor.shape[-1] for tensor in model.inputs])
    return rows[:, : ends[-1]], np.split(rows, ends, axis=1)[:-1]
