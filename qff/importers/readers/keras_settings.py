"""The settings and arguments of Keras layers that qff understands. Any other is refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from qff.errors import QffError
from qff.importers.readers import keras_windows
from qff.importers.record.operators import FLOAT_TYPES
from qff.importers.refusals import not_understood, training_mode, unsupported

_NOISE = ("Dropout", "AlphaDropout", "SpatialDropout1D", "SpatialDropout2D", "GaussianNoise", "GaussianDropout")
_AUGMENTING = tuple(f"Random{kind}" for kind in ("Flip", "Rotation", "Zoom", "Translation", "Contrast", "Brightness"))
RANDOM = (*_NOISE, *_AUGMENTING)  # They act only in training.
RECURRENT = ("SimpleRNN", "GRU", "LSTM", "RNN")
_OF_SEQUENCES = "return_sequences return_state go_backwards stateful unroll time_major zero_output_for_mask"
_OF_CELLS = (
    "units activation recurrent_activation use_bias reset_after unit_forget_bias dropout recurrent_dropout seed "
    "implementation"
)
# For each layer, the settings that qff follows, or that cannot change an answer.
_SETTINGS = {
    **dict.fromkeys(_NOISE, "rate stddev seed noise_shape data_format"),
    **dict.fromkeys(
        _AUGMENTING,
        "mode factor height_factor width_factor fill_mode fill_value interpolation value_range seed data_format "
        "rng_type",
    ),
    **dict.fromkeys(("Identity", "Add", "Average", "Subtract", "Multiply", "Maximum", "Minimum"), ""),
    **dict.fromkeys(("Softmax", "Concatenate", "UnitNormalization"), "axis"),
    **keras_windows.SETTINGS,
    **dict.fromkeys(("SimpleRNN", "GRU", "LSTM"), f"{_OF_SEQUENCES} {_OF_CELLS}"),
    **dict.fromkeys(("SimpleRNNCell", "GRUCell", "LSTMCell"), _OF_CELLS),
    **dict.fromkeys(("TFOpLambda", "SlicingOpLambda"), "function"),
    "Activation": "activation",
    "ActivityRegularization": "l1 l2",
    "BatchNormalization": (
        "axis epsilon center scale momentum synchronized fused virtual_batch_size "
        "renorm renorm_clipping renorm_momentum"
    ),
    "Bidirectional": "layer backward_layer merge_mode",
    "Dense": "units activation use_bias lora_rank lora_alpha",  # Keras saves the kernel with its LoRA merged in.
    "ELU": "alpha",
    "Flatten": "data_format",
    "InputLayer": "sparse ragged optional",
    "LayerNormalization": "axis epsilon center scale rms_scaling",
    "LeakyReLU": "alpha negative_slope",
    "Normalization": "axis invert mean variance",
    "Permute": "dims",
    "PReLU": "shared_axes",
    "ReLU": "max_value negative_slope threshold",
    "RepeatVector": "n",
    "Rescaling": "scale offset",
    "Reshape": "target_shape",
    "RMSNormalization": "axis epsilon",
    "RNN": f"{_OF_SEQUENCES} cell",
    "TimeDistributed": "layer",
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
    **dict.fromkeys(("softmax", "softmaxv2", "logsoftmax", "logsoftmaxv2", "concatenate", "concat"), "x axis"),
    **dict.fromkeys(("argmax", "argmin"), "x axis keepdims output_type"),
    **dict.fromkeys(("clip", "clipbyvalue"), "x x_min x_max"),
    **dict.fromkeys(("square", "sqrt", "rsqrt", "reciprocal", "abs", "absolute", "sin", "cos", "real", "imag"), "x"),
    **dict.fromkeys(("log", "log1p", "log2", "log10", "exp", "expm1", "exponential", "fft"), "x"),
    **dict.fromkeys(("softsign", "mish", "hardsilu", "hardswish", "logsigmoid"), "x"),
    **dict.fromkeys(("std", "var", "reducestd", "reducevariance"), "x axis keepdims"),
    **dict.fromkeys(("logsumexp", "reducelogsumexp"), "x axis keepdims"),
    **dict.fromkeys(("squareddifference", "hypot", "matmul"), "x y"),
    "norm": "x ord axis keepdims",
    "rfft": "x fft_length",
    "stft": "x sequence_length sequence_stride fft_length window center",
    **dict.fromkeys(("power", "pow"), "x y"),
    **dict.fromkeys(("mean", "sum", "max", "min", "amax", "amin"), "x axis keepdims"),
    **dict.fromkeys(("reducemean", "reducesum", "reducemax", "reducemin"), "x axis keepdims"),
    **dict.fromkeys(("expanddims", "squeeze", "stack", "flip", "transpose"), "x axis"),
    "reshape": "x shape",
    "split": "x sections axis",
    "gelu": "x approximate",
    "getitem": "x key",
    "relu": "x alpha max_value threshold",
}
_SYNONYMS = {"x1": "x", "x2": "y", "negative_slope": "alpha", "clip_value_min": "x_min", "clip_value_max": "x_max"}
_SYNONYMS |= {"b": "y", "frame_length": "sequence_length", "frame_step": "sequence_stride"}
_SYNONYMS |= {"axes": "axis", "perm": "axis", "newshape": "shape", "slice_spec": "key"}
_SYNONYMS |= {"indices_or_sections": "sections", "num_or_size_splits": "sections"}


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


def check_layer(layer: Mapping[str, Any]) -> None:
    """One that another wraps."""
    kind = layer["class_name"]
    if not (is_from_keras(layer) and is_known(kind)):
        raise unsupported(kind, "layer")
    check_type(kind, layer["config"])
    check_settings(kind, layer["config"])


def check_call(kind: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """A layer or a nested model is called with its input, and nothing else that has an effect."""
    if not all(map(_is_absent, arguments[1:])):
        raise QffError(f"the {kind} layer is called with a second argument, which qff does not understand")
    for name, value in keywords.items():
        if name == "training":
            has_modes = kind in (
                *RANDOM,
                *RECURRENT,
                "BatchNormalization",
                "Bidirectional",
                "TimeDistributed",
            ) or not is_known(kind)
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
