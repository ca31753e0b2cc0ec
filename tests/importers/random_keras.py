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


def random_graph(keras, seed):
    """Convolution, recurrence, skips and normalisation. The converter needs a fixed batch for recurrence."""
    generator, layers = np.random.default_rng(seed), keras.layers

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    def image_block(x):
        channels, axes, fits = x.shape[-1], len(x.shape) - 2, min(x.shape[1:-1]) >= 5

        def kind(name):
            return getattr(layers, f"{name}{axes}D")

        window = {"padding": pick("same", "valid" if fits else "same")}
        spacing = pick({}, {"strides": 2}, {"dilation_rate": 2})
        settings = window | spacing | {"activation": pick("relu", "tanh", None), "use_bias": pick(True, True, False)}
        causal = {"padding": "causal"} if axes == 1 else {}
        return pick(
            lambda: kind("Conv")(4, pick(2, 3), **settings | pick({}, causal))(layers.BatchNormalization()(x)),
            lambda: kind("DepthwiseConv")(pick(2, 3), depth_multiplier=pick(1, 2), **settings)(x),
            lambda: kind("SeparableConv")(3, pick(2, 3), depth_multiplier=pick(1, 2), **settings)(x),
            lambda: kind(pick("MaxPooling", "AveragePooling"))(pick(2, 3), pick(1, 2), **window)(x),
            lambda: kind("Cropping")(1)(kind("ZeroPadding")((2, 1))(x)),
            lambda: kind("UpSampling")(2)(x),
            lambda: layers.ReLU()(layers.Add()([x, kind("Conv")(channels, 3, padding="same")(x)])),
            lambda: layers.Concatenate()([x, kind("Conv")(2, 1, activation="tanh")(x)]),
            lambda: layers.LayerNormalization()(layers.Dense(4)(x)),
            lambda: layers.TimeDistributed(layers.Dense(3, "tanh"))(x),
        )()

    def recurrent_block(x, returns=True):
        settings = {"return_sequences": returns, "go_backwards": pick(False, False, True)}
        own = settings | {"use_bias": pick(True, True, False), "activation": pick("tanh", "tanh", "relu")}
        layer = pick(
            lambda: layers.LSTM(3, **own),
            lambda: layers.GRU(4, reset_after=pick(True, False), **own),
            lambda: layers.SimpleRNN(3, **own),
            lambda: layers.RNN([layers.GRUCell(3), layers.LSTMCell(2), layers.GRUCell(4)], **settings),
        )()
        if settings["go_backwards"] or pick(True, False):
            return layer(x)
        return layers.Bidirectional(layer, pick("concat", "sum", "mul", "ave"))(x)

    def vector_block(x):
        both = [layers.Dense(4, pick("tanh", "sigmoid"))(x), layers.Dense(4)(x)]
        merge = pick(layers.Add, layers.Multiply, layers.Average, layers.Minimum, layers.Concatenate)
        return pick(layers.Identity, layers.LayerNormalization)()(merge()(both))

    x = row = keras.Input(pick((8, 3), (7, 2), (7, 6, 2)), batch_size=1, name="window")
    is_series = len(x.shape) == 3
    for _ in range(2):
        x = pick(image_block, image_block, recurrent_block if is_series else image_block)(x)
    pools = [getattr(layers, f"Global{kind}Pooling{len(x.shape) - 2}D")() for kind in ("Max", "Average")]
    x = pick(*pools, layers.Flatten(), *[lambda x: x[:, -1], lambda x: recurrent_block(x, False)] * is_series)(x)
    return randomise(keras.Model(row, layers.Dense(3)(vector_block(x))), generator)


def graph_rows(model):
    """And the model's answers."""
    rows = np.random.default_rng(0).normal(0, 1, (6, 1, *model.input_shape[1:])).astype(np.float32)
    return rows.reshape(len(rows), -1), [model(row, training=False) for row in rows]
