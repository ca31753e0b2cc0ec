"""What each Keras layer and operation does to a traced tensor."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers import keras_settings, tensors
from qff.importers.formulas import activate, apply, folded, selu
from qff.importers.refusals import unsupported
from qff.network.activations import Activation

_EPSILON = 1e-7  # keras.config.epsilon()
_INERT = {"InputLayer", "Identity", "ActivityRegularization", *keras_settings.RANDOM}
_MERGES = {"Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Maximum": "maximum", "Minimum": "minimum"}
_ARITHMETIC = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum")},
    **dict.fromkeys(("truedivide", "truediv"), "divide"),
}
_PLAIN_ACTIVATIONS = {
    **{name: name for name in ("relu6", "tanh", "sigmoid", "softplus")},
    "hardtanh": "hard_tanh",
}


def plain(value: Any) -> Any:
    """A configuration's value without the wrapper that Keras puts round tuples, slices and arrays."""
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case "__tuple__":
            return value["items"] if "items" in value else value["config"]["value"]
        case "__numpy__" | "__tensor__":
            return np.asarray(value["config"]["value"])
        case "__slice__":
            return slice(*(value["config"][part] for part in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
    return value


def is_operation(layer: Any) -> bool:
    """Arithmetic on tensors, as in ``2 * outputs``, is listed among the layers."""
    return bool(re.search(r"\.(ops|activations\.activations)\b", layer.get("module") or ""))


def is_known(layer: Any) -> bool:
    return is_operation(layer) or keras_settings.is_known(layer["class_name"])


def kind_of(layer: Any) -> str:
    """The name of a layer's class, or of the TensorFlow function that it wraps."""
    is_wrapper = layer["class_name"] == "TFOpLambda"
    return layer["config"]["function"].rpartition(".")[2] if is_wrapper else layer["class_name"]


def weight_counts(layer: Any) -> tuple[int, int]:
    """How many arrays a layer learns, and how many more it holds."""
    get = layer["config"].get
    match layer["class_name"]:
        case "Dense":
            return 1 + get("use_bias", True), 0
        case "BatchNormalization":
            return get("scale", True) + get("center", True), 2
        case "Normalization":
            return 0, 3 * (get("mean") is None)
    return int(layer["class_name"] == "PReLU"), 0


def call(layer: Any, major: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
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
    if kind == "TFOpLambda":
        return _operation(kind_of(layer), major, arguments, keywords)
    keras_settings.check_call(kind, arguments, keywords)
    x = arguments[0] if arguments else keywords["inputs"]
    if len(arrays) != sum(weight_counts(layer)):
        raise QffError(f"the {kind} layer {config['name']!r} has {len(arrays)} arrays, which do not match its settings")
    if kind in _INERT:
        return x
    if is_merge:
        return reduce(lambda a, b: apply(_MERGES[kind], a, b), x)
    x = x if kind == "Activation" else _LAYERS[kind](x, config, *arrays)
    return _activation(x, config.get("activation"), major)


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
    match name:
        case "linear":
            return x
        case "silu" | "swish":
            beta = get("beta", 1.0)
            return apply("divide", activate(apply("multiply", x, beta), Activation("silu")), beta)
        case "relu":
            return _relu(x, settings)
        case "softmax" | "softmaxv2":
            return _softmax(x, settings)
        case "elu":
            return activate(x, Activation("elu", (get("alpha", 1.0),)))
        case "celu":
            return selu(apply("divide", x, get("alpha", 1.0)), 1.0, get("alpha", 1.0))
        case "selu":
            return selu(x)
        case "gelu":
            return activate(x, Activation("gelu_tanh" if get("approximate") else "gelu"))
        case "leakyrelu":
            return tensors.prelu(x, get("alpha", 0.2))
        case "hardsigmoid":
            return activate(x, Activation("hard_sigmoid", (0.2 if major < 3 else 1 / 6, 0.5)))
        case "clip" | "clipbyvalue":
            return tensors.clip(x, get("x_min"), get("x_max"))
        case "getitem":
            key = plain(settings["key"])
            return folded(x).moved(lambda cells: cells[tuple(key) if isinstance(key, list) else key])
        case "concatenate" | "concat":
            return tensors.move(lambda parts: np.concatenate(parts, settings["axis"]), x)
        case "argmax" | "argmin":
            return tensors.arg_best(x, get("axis") or 0, name == "argmax")
    raise unsupported(kind, "operation")


def _along(axes: Any, x: Any, values: Any) -> Any:
    """Statistics that run along some axes of a tensor, shaped to broadcast against it."""
    kept = [] if axes is None else [axis % len(x.shape) for axis in np.ravel(axes)]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    return np.reshape(values, shape) if np.size(values) == np.prod(shape) else np.asarray(values)


def _batch_normalization(x: Any, config: Any, *arrays: Any) -> Any:
    *learnt, mean, variance = (_along(config.get("axis", -1), x, array) for array in arrays)
    gamma = learnt.pop(0) if config.get("scale", True) else 1.0
    return folded(x).batch_norm(mean, variance, config.get("epsilon", 1e-3), gamma, *learnt)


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
    return tensors.clip(
        tensors.prelu(x, config.get("negative_slope", config.get("alpha", 0.0))), None, config.get("max_value")
    )


def _softmax(x: Any, config: Any) -> Any:
    axes = np.ravel(config.get("axis", -1))
    if len(axes) != 1:
        raise QffError(f"a softmax over the axes {axes.tolist()} cannot be run; flatten the layer first")
    return folded(x).softmax(axes.item())


def _flatten(x: Any, config: Any) -> Any:
    if config.get("data_format") == "channels_first" and len(x.shape) > 2:
        x = folded(x).moved(lambda cells: np.moveaxis(cells, 1, -1))
    return folded(x).flattened()


_LAYERS: dict[str, Callable[..., Any]] = {
    "Dense": lambda x, config, kernel, bias=0.0: folded(x).dense(kernel.T, bias),
    "BatchNormalization": _batch_normalization,
    "Normalization": _normalization,
    "Rescaling": lambda x, config: apply("add", apply("multiply", x, config["scale"]), config.get("offset", 0.0)),
    "ReLU": _relu,
    "LeakyReLU": lambda x, config: tensors.prelu(x, config.get("negative_slope", config.get("alpha", 0.3))),
    "PReLU": lambda x, config, slopes: tensors.prelu(x, slopes),
    "ELU": lambda x, config: activate(x, Activation("elu", (config.get("alpha", 1.0),))),
    "Softmax": _softmax,
    "Flatten": _flatten,
    "Reshape": lambda x, config: tensors.reshape(x, (1, *config["target_shape"])),
    "Permute": lambda x, config: folded(x).moved(lambda cells: cells.transpose(0, *config["dims"])),
    "Concatenate": lambda x, config: tensors.move(lambda parts: np.concatenate(parts, config.get("axis", -1)), x),
}
