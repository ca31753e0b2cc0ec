"""What each Keras layer and operation does to a traced tensor."""

import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.readers import keras_features, keras_recurrence, keras_settings, keras_windows
from qff.importers.record import operators, windows
from qff.importers.record.formulas import Complex, activate, apply, recorded, selu
from qff.importers.record.log_softmax import log_sigmoid, log_softmax, log_sum_exp
from qff.importers.refusals import unsupported
from qff.network.activations import Activation

_EPSILON = 1e-7  # keras.config.epsilon()
_INERT = {"InputLayer", "Identity", "ActivityRegularization", *keras_settings.RANDOM}
_MERGES = {"Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Maximum": "maximum", "Minimum": "minimum"}
_MERGES |= {"Average": "add"}
_WRAPPED_FUNCTIONS = ("TFOpLambda", "SlicingOpLambda")
_REDUCTION = re.compile("(?:reduce|a)?(mean|sum|max|min)")
_ARITHMETIC = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum")},
    **{name: name for name in ("square", "sqrt", "rsqrt", "power", "reciprocal", "abs", "sin", "cos")},
    **{name: name for name in ("log", "log1p", "log2", "log10", "exp", "expm1")},
    "absolute": "abs",
    "exponential": "exp",
    "pow": "power",
    **dict.fromkeys(("truedivide", "truediv"), "divide"),
}
_MOVES: dict[str, Callable[..., Any]] = {
    "expanddims": np.expand_dims,
    "squeeze": np.squeeze,
    "flip": np.flip,
    "transpose": np.transpose,
}
_PLAIN_ACTIVATIONS = {
    **{name: name for name in ("relu6", "tanh", "sigmoid", "softplus", "softsign", "mish")},
    **dict.fromkeys(("hardsilu", "hardswish"), "hard_swish"),
    "hardtanh": "hard_tanh",
}


def plain(value: Any) -> Any:
    """A configuration's value without the wrapper that Keras puts round tuples, slices and arrays."""
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case "__tuple__":
            return plain(value["items"] if "items" in value else value["config"]["value"])
        case "__numpy__" | "__tensor__":
            return np.asarray(value["config"]["value"])
        case "__slice__":
            return slice(*(value["config"][part] for part in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
    return value


def is_operation(layer: Any) -> bool:
    """Arithmetic on tensors, as in ``2 * outputs``, is listed among the layers."""
    if "module" not in layer and layer["class_name"] == "GetItem":  # An .h5 file does not say what is an operation.
        return layer["config"].keys() <= {"name", "key"}
    return bool(re.search(r"\.(ops|activations\.activations)\b", layer.get("module") or ""))


def is_known(layer: Any) -> bool:
    return is_operation(layer) or keras_settings.is_known(layer["class_name"])


def kind_of(layer: Any) -> str:
    """The name of a layer's class, or of the TensorFlow function that it wraps."""
    is_wrapper = layer["class_name"] in _WRAPPED_FUNCTIONS
    return layer["config"]["function"].rpartition(".")[2] if is_wrapper else layer["class_name"]


def weight_counts(layer: Any) -> tuple[int, int]:
    """How many arrays a layer learns, and how many more it holds."""
    get = layer["config"].get
    match layer["class_name"]:
        case "Dense" | "Conv1D" | "Conv2D" | "DepthwiseConv1D" | "DepthwiseConv2D":
            return 1 + get("use_bias", True), 0
        case "SeparableConv1D" | "SeparableConv2D":
            return 2 + get("use_bias", True), 0
        case "SimpleRNN" | "GRU" | "LSTM" | "RNN" | "Bidirectional":
            return keras_recurrence.weight_count(layer), 0
        case "TimeDistributed":
            return weight_counts(get("layer"))
        case "LayerNormalization":
            return get("scale", True) + get("center", True), 0
        case "BatchNormalization":
            return get("scale", True) + get("center", True), 2
        case "Normalization":
            return 0, 3 * (get("mean") is None)
    return int(layer["class_name"] in ("PReLU", "RMSNormalization")), 0


def call(layer: Any, major: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """The layer's output, or a list if it has several."""
    kind, arrays = layer["class_name"], layer.get("arrays", [])
    config = {key: plain(value) for key, value in layer["config"].items()}
    if not (keras_settings.is_from_keras(layer) and is_known(layer)):
        raise unsupported(kind, "layer")
    if kind != "InputLayer":  # The graph looks after an input's type.
        keras_settings.check_type(kind, config)
    # An .h5 file does not say which are operations, but a layer that merges takes a list.
    is_merge = kind in _MERGES and isinstance(arguments[0] if arguments else keywords.get("inputs"), list)
    if is_operation(layer) or (kind in _MERGES and not is_merge):
        return _operation(kind, major, arguments, config | keywords)
    keras_settings.check_settings(kind, config)
    if kind in _WRAPPED_FUNCTIONS:
        return _operation(kind_of(layer), major, arguments, keywords)
    is_recurrent = kind in (*keras_settings.RECURRENT, "Bidirectional")
    if is_recurrent:
        arguments, keywords, initial = _without_initial_state(arguments, keywords)
    keras_settings.check_call(kind, arguments, keywords)
    if config.get("rms_scaling"):
        raise QffError("LayerNormalization with rms_scaling cannot be run; use RMSNormalization")
    if kind.endswith("Cell"):
        raise QffError(f"a {kind} that is called by itself cannot be run; wrap it in an RNN layer")
    x = arguments[0] if arguments else keywords["inputs"]
    if kind == "TimeDistributed":
        keras_settings.check_layer(config["layer"])
    if len(arrays) != sum(weight_counts(layer)):
        raise QffError(f"the {kind} layer {config['name']!r} has {len(arrays)} arrays, which do not match its settings")
    if kind in _INERT:
        return x
    if is_merge:
        merged = reduce(lambda a, b: apply(_MERGES[kind], a, b), _of_one_rank(x))
        return apply("divide", merged, len(x)) if kind == "Average" else merged
    if is_recurrent:
        return keras_recurrence.call(layer, arrays, x, initial, lambda z, name: _activation(z, name, major))
    if kind == "TimeDistributed":
        each = call(config["layer"] | {"arrays": arrays}, major, [operators.reshape(x, (-1, *x.shape[2:]))], {})
        (each,) = _flattened(each)
        return operators.reshape(each, (*x.shape[:2], *each.shape[1:]))
    if kind == "UnitNormalization":
        squares = operators.reduce("sum", apply("square", x), config.get("axis", -1), keeps_axes=True)
        return apply("multiply", x, apply("rsqrt", apply("maximum", squares, 1e-12 if major < 3 else 1e-24)))
    x = x if kind == "Activation" else _LAYERS[kind](x, config, *arrays)
    return _activation(x, config.get("activation"), major)


def _without_initial_state(
    arguments: list[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any], list[Any]]:
    """A recurrent layer's input, its other keywords, and the state. Keras 2 lists that after the input."""
    keywords = dict(keywords)
    given = [*arguments[:2], *(keywords.pop(name, None) for name in ("inputs", "sequences", "initial_state"))]
    x, *initial = _flattened(given)
    return [x, *arguments[2:]], keywords, initial


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for inner in value for leaf in _flattened(inner)]
    return [] if value is None else [value]


def _of_one_rank(parts: list[Any]) -> Iterator[Any]:
    """A layer that merges adds any missing axes after the batch's."""
    for part in parts:
        missing = max(len(each.shape) for each in parts) - len(part.shape)
        yield operators.reshape(part, (*part.shape[:1], *[1] * missing, *part.shape[1:])) if missing else part


def _activation(x: Any, activation: Any, major: int) -> Any:
    if not isinstance(activation, dict):
        return _operation(activation or "linear", major, [x], {})
    if activation.get("class_name") in (None, "__lambda__"):
        raise unsupported("Lambda")
    if activation["class_name"] != "function":
        return call(activation, major, [x], {})
    if not (activation.get("module") or "").startswith(("keras", "tf_keras", "tensorflow")):
        raise QffError(f"the activation {activation['config']!r} is Python code; export the model to ONNX or TFLite")
    return _operation(activation["config"], major, [x], {})


def _operation(kind: str, major: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    name, settings = keras_settings.bound(kind, arguments, keywords)
    x, get = settings["x"], settings.get
    if name in _ARITHMETIC:
        return apply(_ARITHMETIC[name], *(settings[key] for key in ("x", "y") if key in settings))
    if name in _PLAIN_ACTIVATIONS:
        return activate(x, Activation(_PLAIN_ACTIVATIONS[name]))
    if reduction := _REDUCTION.fullmatch(name):
        return operators.reduce(reduction[1], x, get("axis"), bool(get("keepdims")))
    if name in keras_features.OPERATIONS:
        return keras_features.call(name, major, settings, keywords)
    if name in _MOVES:
        axis = tuple(settings["axis"]) if isinstance(get("axis"), list) else get("axis")
        return operators.move(lambda parts: _MOVES[name](parts[0], axis), [x])
    match name:
        case "reshape":
            operators.require_constants(kind, _flattened(settings["shape"]))
            return operators.reshape(x, settings["shape"])
        case "stack":
            return operators.move(lambda parts: np.stack(parts, get("axis", 0)), x)
        case "split":
            return _split(x, settings["sections"], get("axis", 0), gives_sizes=major < 3)
        case "linear":
            return x
        case "silu" | "swish":
            beta = get("beta", 1.0)
            return apply("divide", activate(apply("multiply", x, beta), Activation("silu")), beta)
        case "relu":
            return _relu(x, settings)
        case "softmax" | "softmaxv2":
            return _softmax(x, settings)
        case "logsoftmax" | "logsoftmaxv2":
            return log_softmax(recorded(x), -1 if get("axis") is None else settings["axis"])
        case "logsumexp" | "reducelogsumexp":
            return log_sum_exp(recorded(x), get("axis"), bool(get("keepdims")))
        case "logsigmoid":
            return log_sigmoid(recorded(x))
        case "elu":
            return activate(x, Activation("elu", (get("alpha", 1.0),)))
        case "celu":
            return selu(apply("divide", x, get("alpha", 1.0)), 1.0, get("alpha", 1.0))
        case "selu":
            return selu(x)
        case "gelu":
            return activate(x, Activation("gelu_tanh" if get("approximate") else "gelu"))
        case "leakyrelu":
            return operators.prelu(x, get("alpha", 0.2))
        case "hardsigmoid":
            return activate(x, Activation("hard_sigmoid", (0.2 if major < 3 else 1 / 6, 0.5)))
        case "clip" | "clipbyvalue":
            return operators.clip(x, get("x_min"), get("x_max"))
        case "getitem":
            key = plain(settings["key"])
            parts = key if isinstance(key, list) else [key]
            operators.require_constants(kind, parts)
            parts = [slice(at["start"], at["stop"], at["step"]) if isinstance(at, dict) else at for at in parts]
            return operators.move(lambda cells: cells[0][tuple(parts)], [x if isinstance(x, Complex) else recorded(x)])
        case "concatenate" | "concat":
            return operators.move(lambda parts: np.concatenate(parts, settings["axis"]), x)
        case "argmax" | "argmin":
            return operators.arg_best(x, get("axis") or 0, name == "argmax")
    raise unsupported(kind, "operation")


def _split(x: Any, sections: Any, axis: int, gives_sizes: bool) -> list[Any]:
    """``sections`` is their number, or else their sizes or the places between them."""
    if gives_sizes and np.ndim(sections):
        sizes = np.array(sections)
        sections = np.cumsum(np.where(sizes < 0, x.shape[axis] - sizes[sizes >= 0].sum(), sizes))[:-1]
    spans = np.split(np.arange(x.shape[axis]), sections)
    return [recorded(x).moved(partial(np.take, indices=span, axis=axis)) for span in spans]


def _along(axes: Any, x: Any, values: Any) -> Any:
    """Statistics that run along some axes of a tensor, shaped to broadcast against it."""
    kept = [] if axes is None else [axis % len(x.shape) for axis in np.ravel(axes)]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    return np.reshape(values, shape) if np.size(values) == np.prod(shape) else np.asarray(values)


def _batch_normalization(x: Any, config: Any, *arrays: Any) -> Any:
    *learnt, mean, variance = (_along(config.get("axis", -1), x, array) for array in arrays)
    gamma = learnt.pop(0) if config.get("scale", True) else 1.0
    return recorded(x).batch_norm(mean, variance, config.get("epsilon", 1e-3), gamma, *learnt)


def _layer_normalization(centred: bool, x: Any, config: Any, *arrays: Any) -> Any:
    axes = config.get("axis", -1)
    result = windows.normalise(recorded(x), axes, centred, config["epsilon"])
    learnt = [result.row(_along(axes, x, array)) for array in arrays]
    return result.scaled(*learnt) if config.get("scale", True) else result.scaled(1, *learnt)


def _normalization(x: Any, config: Any, *arrays: Any) -> Any:
    statistics = arrays[:2] or (config["mean"], config["variance"])
    mean, variance = (_along(config.get("axis", -1), x, values) for values in statistics)
    spread = np.maximum(np.sqrt(variance), _EPSILON)
    if config.get("invert"):
        return apply("add", apply("multiply", x, spread), mean)
    return apply("divide", apply("subtract", x, mean), spread)


def _relu(x: Any, config: Any) -> Any:
    if config.get("threshold"):
        raise QffError("a ReLU with a threshold other than 0 cannot be run")
    return operators.clip(
        operators.prelu(x, config.get("negative_slope", config.get("alpha", 0.0))), None, config.get("max_value")
    )


def _softmax(x: Any, config: Any) -> Any:
    axes = np.ravel(config.get("axis", -1))
    if len(axes) != 1:
        raise QffError(f"a softmax over the axes {axes.tolist()} cannot be run; flatten the layer first")
    return recorded(x).softmax(axes.item())


def _flatten(x: Any, config: Any) -> Any:
    if config.get("data_format") == "channels_first" and len(x.shape) > 2:
        x = recorded(x).moved(lambda cells: np.moveaxis(cells, 1, -1))
    return operators.reshape(x, (x.shape[0], -1))


_LAYERS: dict[str, Callable[..., Any]] = {
    "Dense": lambda x, config, kernel, bias=0.0: recorded(x).dense(kernel.T, bias),
    **keras_windows.LAYERS,
    "LayerNormalization": partial(_layer_normalization, True),
    "RMSNormalization": partial(_layer_normalization, False),
    "RepeatVector": lambda x, config: recorded(x).moved(
        lambda cells: cells[:, None][:, 0 * windows.counted(config["n"])]
    ),
    "BatchNormalization": _batch_normalization,
    "Normalization": _normalization,
    "Rescaling": lambda x, config: apply("add", apply("multiply", x, config["scale"]), config.get("offset", 0.0)),
    "ReLU": _relu,
    "LeakyReLU": lambda x, config: operators.prelu(x, config.get("negative_slope", config.get("alpha", 0.3))),
    "PReLU": lambda x, config, slopes: operators.prelu(x, slopes),
    "ELU": lambda x, config: activate(x, Activation("elu", (config.get("alpha", 1.0),))),
    "Softmax": _softmax,
    "Flatten": _flatten,
    "Reshape": lambda x, config: operators.reshape(x, (x.shape[0], *config["target_shape"])),
    "Permute": lambda x, config: recorded(x).moved(lambda cells: cells.transpose(0, *config["dims"])),
    "Concatenate": lambda x, config: operators.move(lambda parts: np.concatenate(parts, config.get("axis", -1)), x),
}
