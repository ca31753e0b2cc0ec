"""The settings and arguments of Keras layers that qff understands. Any other is refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from qff.errors import QffError
from qff.importers.refusals import not_understood, training_mode, unsupported
from qff.importers.tensors import FLOAT_TYPES

RANDOM = ("Dropout", "AlphaDropout", "SpatialDropout1D", "GaussianNoise", "GaussianDropout")
# For each layer, the settings that qff follows, or that cannot change an answer.
_SETTINGS = {
    **dict.fromkeys(RANDOM, "rate stddev seed noise_shape"),
    **dict.fromkeys(("Identity", "Add", "Subtract", "Multiply", "Maximum", "Minimum"), ""),
    **dict.fromkeys(("Softmax", "Concatenate"), "axis"),
    "Activation": "activation",
    "ActivityRegularization": "l1 l2",
    "BatchNormalization": (
        "axis epsilon center scale momentum synchronized fused virtual_batch_size "
        "renorm renorm_clipping renorm_momentum"
    ),
    "Dense": "units activation use_bias lora_rank lora_alpha",  # Keras saves the kernel with its LoRA merged in.
    "ELU": "alpha",
    "Flatten": "data_format",
    "InputLayer": "sparse ragged optional",
    "LeakyReLU": "alpha negative_slope",
    "Normalization": "axis invert mean variance",
    "Permute": "dims",
    "PReLU": "shared_axes",
    "ReLU": "max_value negative_slope threshold",
    "Rescaling": "scale offset",
    "Reshape": "target_shape",
    "TFOpLambda": "function",
}
_OF_ANY_LAYER = re.compile(
    r"name|trainable|dtype|autocast|batch_(input_)?shape|\w+_(initializer|regularizer|constraint)"
)
# For each operation, its parameters in order.
_PARAMETERS = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "truedivide", "truediv", "maximum", "minimum"), "x y"),
    **dict.fromkeys(("linear", "negative", "relu6", "tanh", "sigmoid", "softplus", "selu"), "x"),
    **dict.fromkeys(("hardtanh", "hardsigmoid"), "x"),
    **dict.fromkeys(("elu", "celu", "leakyrelu"), "x alpha"),
    **dict.fromkeys(("silu", "swish"), "x beta"),
    **dict.fromkeys(("softmax", "softmaxv2", "concatenate", "concat"), "x axis"),
    **dict.fromkeys(("argmax", "argmin"), "x axis keepdims output_type"),
    **dict.fromkeys(("clip", "clipbyvalue"), "x x_min x_max"),
    "gelu": "x approximate",
    "getitem": "x key",
    "relu": "x alpha max_value threshold",
}
_SYNONYMS = {"x1": "x", "x2": "y", "negative_slope": "alpha", "clip_value_min": "x_min", "clip_value_max": "x_max"}


def is_known(kind: str) -> bool:
    return kind in _SETTINGS


def is_from_keras(layer: Mapping[str, Any]) -> bool:
    """An .h5 file names no module at all, and a class of the user's own may have None."""
    return (layer.get("module", "keras") or "").split(".")[0] in ("keras", "tf_keras")


def type_of(config: Mapping[str, Any]) -> str:
    policy = config.get("dtype") or "float32"
    return str(policy["config"].get("name") or policy["class_name"] if isinstance(policy, dict) else policy)


def check_type(kind: str, config: Mapping[str, Any]) -> None:
    name = type_of(config)
    if config.get("quantization_config") or "_from_" in name:
        raise unsupported(f"quantized {kind}")
    if name.removeprefix("mixed_") not in FLOAT_TYPES:
        raise QffError(f"the {kind} layer computes in {name}, which cannot be run; qff computes with real numbers")


def check_settings(kind: str, config: Mapping[str, Any]) -> None:
    for name, value in config.items():
        if value is not None and name not in _SETTINGS[kind].split() and not _OF_ANY_LAYER.fullmatch(name):
            raise not_understood(f"the {kind} layer", "setting", name)


def check_call(kind: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """A layer or a nested model is called with its input, and nothing else that has an effect."""
    if not all(map(_is_absent, arguments[1:])):
        raise QffError(f"the {kind} layer is called with a second argument, which qff does not understand")
    for name, value in keywords.items():
        if name == "training":
            has_modes = kind in (*RANDOM, "BatchNormalization") or not is_known(kind)
            if has_modes and value not in (None, False):
                raise training_mode(f"{kind}, called with training=True,")
        elif name != "inputs" and not _is_absent(value):
            raise not_understood(f"the {kind} layer", "argument", name)


def bound(kind: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """An operation's plain name, and its arguments by name."""
    name = kind.lower().replace("_", "")
    if name not in _PARAMETERS:
        raise unsupported(kind, "operation")
    parameters = _PARAMETERS[name].split()
    if len(arguments) > len(parameters):
        raise QffError(f"the operation {kind} has {len(arguments)} arguments, and qff understands {len(parameters)}")
    values = dict(zip(parameters, arguments, strict=False))
    for key, value in keywords.items():
        parameter = _SYNONYMS.get(key, key)
        if value is None or key in ("name", "trainable", "dtype"):
            continue
        if parameter not in parameters or parameter in values:
            raise not_understood(f"the operation {kind}", "argument", key)
        values[parameter] = value
    return name, values


def _is_absent(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_absent, value.values() if isinstance(value, dict) else value))
    return value is None
