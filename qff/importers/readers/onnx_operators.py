"""What each ONNX operator does to a traced tensor."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from qff import limits
from qff.errors import QffError
from qff.importers.readers import onnx_layers, onnx_linear
from qff.importers.record import operators
from qff.importers.record.formulas import SELU_ALPHA, SELU_SCALE, activate, apply, recorded, selu, varies
from qff.importers.record.log_softmax import log_softmax, log_sum_exp
from qff.importers.record.operators import widened
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor
from qff.importers.refusals import not_understood, training_mode, unsupported
from qff.network.activations import Activation

_ELEMENTWISE = {
    **{name: name.lower() for name in ("Add", "Sqrt", "Exp", "Log", "Abs", "Sign", "Reciprocal", "Erf", "Where")},
    **{name: name.lower() for name in ("Greater", "Less", "Equal", "IsNaN", "Sin", "Cos")},
    "Erfc": "erfc",  # Not in the standard, but tf2onnx writes it for GELU.
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Neg": "negative",
    "Pow": "power",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Not": "logical_not",
    "And": "logical_and",
    "Or": "logical_or",
}
_VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}
# Operator: the activation, and its attributes with their defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name.lower(), {}) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Mish")},
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1.0}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
}
# These only move the values of their first input, or for Concat of all. ONNX's own implementation runs them.
_MOVES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Split", "Expand", "Tile"}
_MOVES |= {"GatherND", "GatherElements"}
_SCATTERS = {"ScatterND", "ScatterElements"}  # An assignment to part of a tensor. It moves the values of two inputs.
_ON_CONSTANTS = {"ConstantOfShape", "Range", "ReduceProd", "Mod", "Floor", "Ceil"}
# The attributes that the code below follows, or that cannot change an answer. Any other is refused.
_ATTRIBUTES = {
    **onnx_layers.ATTRIBUTES,
    **onnx_linear.ATTRIBUTES,
    **dict.fromkeys(_ELEMENTWISE, "axis broadcast"),
    **{kind: " ".join(defaults) for kind, (_, defaults) in _ACTIVATIONS.items()},
    **dict.fromkeys((*_VARIADIC, "Mean", "Identity", "Size", "MatMul", "PRelu", "ArrayFeatureExtractor"), ""),
    **dict.fromkeys(("Concat", "Softmax", "LogSoftmax"), "axis"),
    **dict.fromkeys(("Swish", "Celu"), "alpha"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "axis keepdims select_last_index"),
    "BatchNormalization": "epsilon momentum training_mode spatial is_test",
    "Binarizer": "threshold",
    "Cast": "to saturate round_mode",  # The last two apply only to 8-bit floats.
    "CastLike": "saturate round_mode",
    "Clip": "min max",
    "Constant": "value value_float value_floats value_int value_ints value_string value_strings",
    "Dropout": "ratio seed is_test",
    "Gelu": "approximate",
    "Gemm": "alpha beta transA transB broadcast",
    "ReduceLogSumExp": "axes keepdims noop_with_empty_axes",
    "Scaler": "offset scale",
    **dict.fromkeys(_SCATTERS, "axis reduction"),
    "Selu": "alpha gamma",
    "Shape": "start end",
    "ZipMap": "classlabels_strings classlabels_int64s",
}
_ONLY_VALUES: dict[str, tuple[Any, ...]] = {
    "select_last_index": (0,),
    "input_forget": (0,),
    "layout": (0, 1),
    "reduction": (b"none",),
    "approximate": (b"none", b"tanh"),
}


class Node:
    def __init__(self, proto: onnx.NodeProto, opsets: dict[str, int], load: Callable[[onnx.TensorProto], Any]) -> None:
        self.proto, self.opsets, self.load = proto, opsets, load
        self.kind, self.opset = proto.op_type, opsets.get("", 1)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {entry.name: helper.get_attribute_value(entry) for entry in self.proto.attribute}

    def run(self, *inputs: Any) -> Sequence[Any]:
        kind = self.kind
        if self.proto.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            raise unsupported(f"{self.proto.domain}.{kind}")
        self._check_attributes()
        if any(isinstance(value, Scores) for value in inputs) or kind in ("ZipMap", "Binarizer"):
            return [self._classes(*inputs)]
        if kind in _MOVES:
            return self._moved(*inputs)
        if kind in _SCATTERS:
            return [self._scattered(*inputs)]
        if kind in _ON_CONSTANTS and not any(map(varies, inputs)):
            return self._reference(inputs)
        if kind in onnx_layers.ATTRIBUTES:
            return onnx_layers.run(kind, self.attributes, self.opset, *inputs)
        if kind in onnx_linear.ATTRIBUTES:
            return onnx_linear.run(kind, self.attributes, *inputs)
        if kind == "Div" and all(not varies(value) and value.dtype.kind in "iu" for value in inputs):
            return [np.trunc(apply("divide", *inputs)).astype(np.int64)]
        if kind in _ELEMENTWISE:
            if self.attributes.get("axis", -1) not in (-1, len(inputs[0].shape) - len(inputs[-1].shape)):
                raise QffError(f"{kind} broadcasts as before opset 7; export the model with a newer opset")
            return [apply(_ELEMENTWISE[kind], *inputs)]
        if kind in _VARIADIC:
            return [reduce(lambda a, b: apply(_VARIADIC[kind], a, b), inputs)]
        if kind in _ACTIVATIONS:
            name, defaults = _ACTIVATIONS[kind]
            parameters = tuple(self.attributes.get(key, default) for key, default in defaults.items())
            return [activate(inputs[0], Activation(name, parameters))]
        if method := getattr(self, f"op_{kind.lower()}", None):
            return [method(*inputs)]
        raise unsupported(kind)

    def _check_attributes(self) -> None:
        if self.kind in _MOVES | _ON_CONSTANTS:  # ONNX's implementation follows all that its schema has.
            known = list(onnx.defs.get_schema(self.kind, self.opset).attributes)
        elif self.kind in _ATTRIBUTES:
            known = _ATTRIBUTES[self.kind].split()
        else:
            raise unsupported(self.kind)
        for name, value in self.attributes.items():
            if name not in (*known, "consumed_inputs"):  # That one is a hint about memory, before opset 6.
                raise not_understood(self.kind, "attribute", name)
            if name in _ONLY_VALUES and value not in _ONLY_VALUES[name] and self.kind in _ATTRIBUTES:
                raise not_understood(self.kind, "attribute", f"{name}={value!r}")

    def _classes(self, x: Any, *others: Any) -> Scores:
        if self.kind == "ZipMap":
            names = self.attributes.get("classlabels_strings") or self.attributes["classlabels_int64s"]
            return operators.named_classes(Scores(x), names)
        if self.kind == "Binarizer":
            return Scores(recorded(x), "threshold", threshold=self.attributes.get("threshold", 0.0), is_label=True)
        if self.kind in ("ArrayFeatureExtractor", "Gather") and isinstance(x, np.ndarray):
            return operators.named_classes(others[0], x)
        if self.kind == "Cast":
            return self.op_cast(x)
        if self.kind in ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze") and isinstance(x, Scores):
            return x
        raise QffError(f"{self.kind} on a chosen class cannot be run; take the scores with --output")

    def _moved(self, x: Any, *others: Any) -> Sequence[Any]:
        if any(map(varies, others)):
            raise QffError(f"{self.kind} at a place that depends on the input, as in an embedding, cannot be run")
        return [
            operators.move(lambda parts, i=i: self._reference([parts[0], *others])[i], [x])  # type: ignore[misc]
            for i in range(len(self.proto.output))
        ]

    def _scattered(self, x: Any, places: Any, updates: Any) -> Any:
        if varies(places):
            raise QffError(f"{self.kind} at a place that depends on the input cannot be run")
        return operators.move(lambda parts: self._reference([parts[0], places, parts[1]])[0], [x, updates])

    def _reference(self, inputs: Sequence[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # Slow to import, and a plain stack of layers does without.

        node = onnx.NodeProto(op_type=self.kind, output=self.proto.output, attribute=self.proto.attribute)
        if any(entry.t.data_location == onnx.TensorProto.EXTERNAL for entry in node.attribute):
            raise QffError(f"{self.kind} keeps an attribute in an external file, which qff does not read")
        node.input.extend("" if value is None else f"input {i}" for i, value in enumerate(inputs))
        feeds = {name: np.asarray(value) for name, value in zip(node.input, inputs, strict=True) if name}
        limits.check_limit(self._size(list(feeds.values())), limits.MAX_WEIGHTS, f"values from {self.kind}")
        opsets = {"": min(self.opset, onnx.defs.onnx_opset_version())}
        ends: Any = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output))
        graph = helper.make_graph([node], self.kind, *ends)  # A bare node would be run as of the newest opset.
        return [widened(value) for value in ReferenceEvaluator(graph, opsets=opsets).run(None, feeds)]

    def _size(self, inputs: list[Any]) -> int:
        """At least the size of the result, for the operators that can make much from little."""
        match self.kind:
            case "ConstantOfShape":
                return math.prod(inputs[0].tolist())
            case "Expand":
                return math.prod(np.broadcast_shapes(inputs[0].shape, tuple(inputs[1].tolist())))
            case "Tile":
                return inputs[0].size * math.prod(inputs[1].tolist())
            case "Range":
                return int((inputs[1].item() - inputs[0].item()) / inputs[2].item())
            case "Gather":
                return inputs[0].size // inputs[0].shape[self.attributes.get("axis", 0)] * inputs[1].size
            case "GatherND":
                return math.prod(inputs[1].shape[:-1]) * math.prod(inputs[0].shape[inputs[1].shape[-1] :])
            case "Mod":
                return math.prod(np.broadcast_shapes(inputs[0].shape, inputs[1].shape))
        return 0

    def op_constant(self) -> Any:
        (value,) = self.attributes.values()
        return self.load(value) if isinstance(value, onnx.TensorProto) else widened(value)

    def op_identity(self, x: Any) -> Any:
        return x

    def op_dropout(self, x: Any, ratio: Any = None, training: Any = None) -> Any:
        if varies(training) or (training and (ratio is None or varies(ratio) or ratio)):
            raise training_mode("Dropout")
        return x

    def op_cast(self, x: Any) -> Any:
        cast = operators.cast(x, helper.tensor_dtype_to_np_dtype(self.attributes["to"]))
        return widened(cast) if isinstance(cast, np.ndarray) else cast

    def op_castlike(self, x: Any, like: Any) -> Any:
        return operators.cast(x, np.float64 if varies(like) else like.dtype)

    def op_shape(self, x: Any) -> Any:
        return np.array(x.shape, np.int64)[self.attributes.get("start", 0) : self.attributes.get("end")]

    def op_size(self, x: Any) -> Any:
        return np.array(math.prod(x.shape))

    def op_concat(self, *parts: Any) -> Any:
        limits.check_limit(sum(math.prod(part.shape) for part in parts), limits.MAX_WEIGHTS, "values from Concat")
        return operators.move(lambda arrays: np.concatenate(arrays, self.attributes.get("axis", 1)), parts)

    def op_arrayfeatureextractor(self, x: Any, columns: Any) -> Any:
        return operators.move(lambda parts: np.atleast_2d(parts[0][..., np.ravel(columns)]), [x])

    def op_mean(self, *parts: Any) -> Any:
        return apply("divide", reduce(lambda a, b: apply("add", a, b), parts), len(parts))

    def op_matmul(self, left: Any, right: Any) -> Any:
        return operators.matmul(left, right)

    def op_gemm(self, left: Any, right: Any, bias: Any = None) -> Any:
        get = self.attributes.get
        if self.opset < 7 and varies(left):  # Converters of that time relied on Gemm to flatten.
            left = recorded(left).flattened()
        left = operators.transpose(left) if get("transA") else left
        right = operators.transpose(right) if get("transB") else right
        product = apply("multiply", operators.matmul(left, right), get("alpha", 1.0))
        return product if bias is None else apply("add", product, apply("multiply", bias, get("beta", 1.0)))

    def op_scaler(self, x: Any) -> Any:
        centred = apply("subtract", x, self.attributes.get("offset", 0.0))
        return apply("multiply", centred, self.attributes.get("scale", 1.0))

    def op_batchnormalization(self, x: Any, *statistics: Any) -> Any:
        if self.attributes.get("training_mode") or any(self.proto.output[1:]) or any(map(varies, statistics)):
            raise QffError("BatchNormalization was exported in training mode; call model.eval() and export again")
        gamma, beta, mean, variance = (value.reshape(-1, *[1] * (len(x.shape) - 2)) for value in statistics)
        return recorded(x).batch_norm(mean, variance, self.attributes.get("epsilon", 1e-5), gamma, beta)

    def op_clip(self, x: Any, low: Any = None, high: Any = None) -> Any:
        return operators.clip(x, self.attributes.get("min", low), self.attributes.get("max", high))

    def op_gelu(self, x: Any) -> Any:
        return activate(x, Activation("gelu_tanh" if self.attributes.get("approximate") == b"tanh" else "gelu"))

    def op_swish(self, x: Any) -> Any:
        alpha = self.attributes.get("alpha", 1.0)
        return apply("divide", activate(apply("multiply", x, alpha), Activation("silu")), alpha)

    def op_selu(self, x: Any) -> Any:
        return selu(x, self.attributes.get("alpha", SELU_ALPHA), self.attributes.get("gamma", SELU_SCALE))

    def op_celu(self, x: Any) -> Any:
        alpha = self.attributes.get("alpha", 1.0)
        return selu(apply("divide", x, alpha), 1.0, alpha)

    def op_prelu(self, x: Any, slopes: Any) -> Any:
        return operators.prelu(x, slopes)

    def op_softmax(self, x: Any) -> Any:
        tensor, function = recorded(x), Tensor.softmax if self.kind == "Softmax" else log_softmax
        if self.opset >= 13:
            return function(tensor, self.attributes.get("axis", -1))
        span = math.prod(tensor.shape[self.attributes.get("axis", 1) :])  # The older operator flattens from its axis.
        rows = tensor.moved(lambda cells: cells.reshape(-1, span))
        return function(rows, -1).moved(lambda cells: cells.reshape(tensor.shape))

    op_logsoftmax = op_softmax

    def op_reducelogsumexp(self, x: Any, axes: Any = None) -> Any:
        if self.attributes.get("noop_with_empty_axes"):
            raise not_understood(self.kind, "attribute", "noop_with_empty_axes=1")
        axes = tuple(np.ravel(self.attributes.get("axes", ()) if axes is None else axes).tolist()) or None
        return log_sum_exp(recorded(x), axes, bool(self.attributes.get("keepdims", 1)))

    def op_argmax(self, x: Any) -> Scores:
        return operators.arg_best(x, self.attributes.get("axis", 0), highest=True)

    def op_argmin(self, x: Any) -> Scores:
        return operators.arg_best(x, self.attributes.get("axis", 0), highest=False)
