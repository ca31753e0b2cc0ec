"""What each Keras layer and operation does to a traced tensor."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from qff.activations import Activation
from qff.errors import QffError
from qff.importers import tensors
from qff.importers.formulas import activate, apply, folded, selu
from qff.importers.refusals import unsupported

_EPSILON = 1e-7  # keras.config.epsilon()
_INERT = {"InputLayer", "Identity", "ActivityRegularization", "Dropout", "AlphaDropout", "SpatialDropout1D"}
_INERT |= {"GaussianNoise", "GaussianDropout"}
_MERGES = {"Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Maximum": "maximum", "Minimum": "minimum"}
_ARITHMETIC = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum")},
    **dict.fromkeys(("truedivide", "truediv"), "divide"),
}
_PLAIN_ACTIVATIONS = {
    **{name: name for name in ("relu", "relu6", "tanh", "sigmoid", "silu", "softplus")},
    "swish": "silu",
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
    return ".ops" in (layer.get("module") or "")


def is_known(layer: Any) -> bool:
    kind = layer["class_name"]
    return is_operation(layer) or kind in (*_INERT, *_MERGES, *_LAYERS, "TFOpLambda", "Activation")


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
    if (layer.get("module") or "keras").split(".")[0] not in ("keras", "tf_keras") or not is_known(layer):
        raise unsupported(kind, "layer")
    policy = config.get("dtype")
    if config.get("quantization_config") or "_from_" in str(policy["config"] if isinstance(policy, dict) else policy):
        raise unsupported(f"quantized {kind}")
    if kind == "TFOpLambda":
        return _operation(config["function"].rpartition(".")[2], major, arguments, keywords)
    if is_operation(layer) or (kind in _MERGES and not isinstance(arguments[0], list)):
        return _operation(kind, major, arguments, config | keywords)
    x = arguments[0] if arguments else keywords["inputs"]
    if kind in _INERT:
        return x
    if kind in _MERGES:
        return reduce(lambda a, b: apply(_MERGES[kind], a, b), x)
    if kind == "BatchNormalization" and keywords.get("training"):
        raise QffError("BatchNormalization is called with training=True, so it uses each batch's own statistics")
    if len(arrays) != sum(weight_counts(layer)):
        raise QffError(f"the {kind} layer {config['name']!r} has {len(arrays)} arrays, which do not match its settings")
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


def _operation(kind: str, major: int, arguments: list[Any], settings: dict[str, Any]) -> Any:
    name, get = kind.lower().replace("_", ""), settings.get
    operands = arguments + [settings[key] for key in ("x", "x1", "y", "x2") if key in settings]
    x = operands[0]
    if name in _ARITHMETIC:
        return apply(_ARITHMETIC[name], *operands)
    if name in _PLAIN_ACTIVATIONS and not {"max_value", "alpha", "negative_slope", "threshold"}.intersection(settings):
        return activate(x, Activation(_PLAIN_ACTIVATIONS[name]))
    match name:
        case "linear":
            return x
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
            return tensors.prelu(x, get("negative_slope", get("alpha", 0.2)))
        case "hardsigmoid":
            return activate(x, Activation("hard_sigmoid", (0.2 if major < 3 else 1 / 6, 0.5)))
        case "clip":
            return tensors.clip(x, settings["x_min"], settings["x_max"])
        case "clipbyvalue":
            return tensors.clip(x, settings["clip_value_min"], settings["clip_value_max"])
        case "getitem":
            key = plain(settings["key"]) if "key" in settings else arguments[1]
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
    return folded(x).softmax(np.ravel(config.get("axis", -1)).item())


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
