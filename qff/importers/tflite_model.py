"""Float TFLite files, through the classes generated from TFLite's schema."""

import inspect
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers import tensors
from qff.importers.bare_names import by_number
from qff.importers.formulas import activate, apply, folded, varies
from qff.importers.graph import Graph, Head, Step
from qff.importers.options import ImportOptions
from qff.importers.refusals import not_understood, reader, unsupported
from qff.network.activations import Activation

tflite = reader("tflite", "tflite")

_ELEMENTWISE = {
    **{name: name.lower() for name in ("ADD", "MAXIMUM", "MINIMUM", "EXP", "LOG", "ABS", "SIGN", "SQRT", "RSQRT")},
    **{name: name.lower() for name in ("SQUARE", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "EQUAL")},
    **{name: name.lower() for name in ("NOT_EQUAL", "LOGICAL_NOT", "LOGICAL_AND", "LOGICAL_OR")},
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
    "NEG": "negative",
    "POW": "power",
    "SELECT": "where",
    "SELECT_V2": "where",
}
_ACTIVATIONS = {
    **{name: Activation(name.lower()) for name in ("RELU", "RELU6", "TANH", "ELU")},
    "LOGISTIC": Activation("sigmoid"),
    "RELU_N1_TO_1": Activation("hard_tanh"),
    "RELU_0_TO_1": Activation("clip", (0, 1)),
}
# The operator takes its shape from the file, so what computes that shape need not be run.
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
# The options that the code below follows, or that do not apply to floats. Any other must be left at zero.
_KNOWN_OPTIONS = re.compile(
    "FusedActivationFunction|KeepNumDims|Adj[XY]|Alpha|Approximate|Beta|Axis|OutputType|OutType|(In|Out)DataType"
    "|(Begin|End|Ellipsis|NewAxis|ShrinkAxis)Mask|Num|NumSplits|ValuesCount|(NewShape|SqueezeDims).*"
    "|AsymmetricQuantizeInputs|QuantizedBiasType|PotScaleInt16"
)


def _names(enumeration: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions)
_TYPES, _FUSED = _names(tflite.TensorType), _names(tflite.ActivationFunctionType)


def read(path: Path, options: ImportOptions) -> list[Head]:
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise QffError("this is not a TFLite file")
    model = tflite.Model.GetRootAs(data)
    signature = model.SignatureDefs(0) if model.SignatureDefsLength() else None
    if model.SignatureDefsLength() > 1:
        raise QffError("the file has several signatures; convert only the one to run")
    graph = model.Subgraphs(signature.SubgraphIndex() if signature else 0)
    all_tensors = _each(graph, "Tensors")
    names = {i: (tensor.Name() or b"").decode() or str(i) for i, tensor in enumerate(all_tensors)}
    for entry in _each(signature, "Inputs") + _each(signature, "Outputs") if signature else ():
        names[entry.TensorIndex()] = entry.Name().decode()

    steps = []
    for i, tensor in enumerate(all_tensors):
        buffer = model.Buffers(tensor.Buffer())
        if buffer.DataLength() or buffer.Size():
            steps.append(
                Step.constant(str(i), partial(_constant, tensor, buffer, data), _each(tensor, "Shape"), names[i])
            )
    steps += [_step(model, operator, all_tensors) for operator in _each(graph, "Operators")]
    inputs = {str(i): _each(all_tensors[i], "Shape") for i in _each(graph, "Inputs")}
    # The converter does not keep the order of a model's inputs, so they go by name.
    inputs = dict(sorted(inputs.items(), key=lambda item: by_number(names[int(item[0])])))
    types = {key: _type_name(all_tensors[int(key)]) for key in inputs}
    other_types = {key: kind for key, kind in types.items() if kind not in tensors.FLOAT_TYPES}
    for key in other_types:
        _check_float(all_tensors[int(key)])
    flow = Graph(inputs, steps, {key: names[int(key)] for key in inputs}, other_types, keeps_order=False)
    return [flow.head(str(i), names[i]) for i in _each(graph, "Outputs")]


def _each(table: Any, field: str) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    limits.check_limit(length, limits.MAX_OPERATORS, field.lower())
    return [getattr(table, field)(i) for i in range(length)]


def _type_name(tensor: Any) -> str:
    return _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower()


def _check_options(kind: str, settings: Any) -> None:
    for name, field in vars(type(settings)).items():
        is_option = inspect.isfunction(field) and field.__code__.co_argcount == 1
        if is_option and not _KNOWN_OPTIONS.fullmatch(name) and field(settings):
            raise not_understood(kind, "option", name)


def _check_float(tensor: Any) -> None:
    quantization = tensor.Quantization()
    if quantization and quantization.ScaleLength():
        raise unsupported(f"quantized {_TYPES.get(tensor.Type(), 'integer').lower()} tensors")


def _constant(tensor: Any, buffer: Any, data: bytes) -> Any:
    _check_float(tensor)
    if tensor.Sparsity():
        raise QffError("sparse weights cannot be read; convert the model without the sparsity optimisation")
    raw = buffer.DataAsNumpy() if buffer.DataLength() else data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    if not re.fullmatch(r"b?float(16|32|64)|u?int(8|16|32|64)|bool", _type_name(tensor)):
        raise unsupported(_type_name(tensor), "type")
    if _type_name(tensor) == "bfloat16":
        reader("ml_dtypes", "ml_dtypes")
    return tensors.widened(np.frombuffer(raw, _type_name(tensor)).reshape(_each(tensor, "Shape")))


def _step(model: Any, operator: Any, all_tensors: list[Any]) -> Step:
    code = model.OperatorCodes(operator.OpcodeIndex())
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    kind = (code.CustomCode() or b"").decode() or _OPERATORS.get(number, f"number {number}")
    inputs, outputs = _each(operator, "Inputs"), _each(operator, "Outputs")
    inputs = inputs[:1] if kind in _RESHAPES else inputs

    def run(*values: Any) -> list[Any]:
        for index in inputs + outputs:
            if index >= 0:
                _check_float(all_tensors[index])
        settings: Any = None
        if table := operator.BuiltinOptions():
            settings = getattr(tflite, _OPTIONS[operator.BuiltinOptionsType()])()
            settings.Init(table.Bytes, table.Pos)
        results = _results(kind, settings, [all_tensors[i] for i in outputs], *values)
        if settings:
            _check_options(kind, settings)
        if fused := hasattr(settings, "FusedActivationFunction") and settings.FusedActivationFunction():
            if not _FUSED.get(fused, "").startswith("RELU"):  # The schema has others, which the interpreter ignores.
                raise not_understood(kind, "fused activation", _FUSED.get(fused, str(fused)))
            return _results(_FUSED[fused], None, [], *results)
        return results

    return Step(
        ["" if i < 0 else str(i) for i in inputs], list(map(str, outputs)), run, kind=kind * (kind != "DEQUANTIZE")
    )


def _results(kind: str, settings: Any, outputs: list[Any], x: Any, *others: Any) -> list[Any]:
    if kind == "DIV" and _type_name(outputs[0]) not in tensors.FLOAT_TYPES:
        raise unsupported(f"DIV of {_type_name(outputs[0])}")
    if kind in _ELEMENTWISE:
        return [apply(_ELEMENTWISE[kind], x, *others)]
    if kind in _ACTIVATIONS:
        return [activate(x, _ACTIVATIONS[kind])]
    match kind:
        case "FULLY_CONNECTED":
            weights, bias = others[0], others[1] if len(others) > 1 else None
            keep = settings and settings.KeepNumDims()
            rows = x if keep else tensors.reshape(x, (-1, weights.shape[-1]))
            product = tensors.matmul(rows, tensors.transpose(weights))
            return [product if bias is None else apply("add", product, bias)]
        case "BATCH_MATMUL":
            left = tensors.transpose(x) if settings and settings.AdjX() else x
            return [tensors.matmul(left, tensors.transpose(others[0]) if settings and settings.AdjY() else others[0])]
        case "LEAKY_RELU":
            return [tensors.prelu(x, settings.Alpha())]
        case "PRELU":
            return [tensors.prelu(x, others[0])]
        case "GELU":
            return [activate(x, Activation("gelu_tanh" if settings and settings.Approximate() else "gelu"))]
        case "SOFTMAX":
            return [folded(x).scaled(settings.Beta()).softmax()]
        case "ARG_MAX" | "ARG_MIN":
            return [tensors.arg_best(x, others[0].item(), kind == "ARG_MAX")]
        case "DEQUANTIZE" if not varies(x):  # Weights stored as float16.
            return [x]
        case "CAST":
            return [tensors.cast(x, _type_name(outputs[0]))]
        case "SHAPE":
            return [np.array(x.shape)]
    return _moved(kind, settings, [_each(tensor, "Shape") for tensor in outputs], x, *others)


def _moved(kind: str, settings: Any, shapes: list[list[int]], x: Any, *others: Any) -> list[Any]:
    def moved(function: Any, value: Any = x) -> list[Any]:
        return [tensors.move(lambda parts: function(parts[0]), [value])]

    if kind in _RESHAPES:
        if tensors.as_label(x) or math.prod(shapes[0]) == math.prod(x.shape):
            return [tensors.reshape(x, shapes[0])]
        return [tensors.reshape(x, (*shapes[0][:-1], -1))]  # The file has 1 for a size that the converter left free.
    match kind:
        case "CONCATENATION" | "PACK":
            join: Any = np.stack if kind == "PACK" else np.concatenate
            return [tensors.move(lambda parts: join(parts, settings.Axis()), [x, *others])]
        case "TRANSPOSE":
            return moved(lambda cells: cells.transpose(others[0]))
        case "GATHER" if not varies(others[0]) and not settings.BatchDims():
            return moved(lambda cells: cells.take(others[0], settings.Axis()))
        case "SLICE":
            spans = tuple(slice(at, None if size < 0 else at + size) for at, size in zip(*others, strict=True))
            return moved(lambda cells: cells[spans])
        case "STRIDED_SLICE" if not settings.Offset():
            return moved(lambda cells: cells[_strides(settings, *others)])
        case "SPLIT" | "SPLIT_V" | "UNPACK":
            axis = settings.Axis() if kind == "UNPACK" else (x if kind == "SPLIT" else others[1]).item()
            ends = np.cumsum([1 if kind == "UNPACK" else shape[axis] for shape in shapes])[:-1]
            return [
                moved(
                    lambda cells, i=i: np.split(cells, ends, axis)[i].reshape(shapes[i]),
                    others[0] if kind == "SPLIT" else x,
                )[0]
                for i in range(len(shapes))
            ]
    raise unsupported(kind)


def _strides(settings: Any, begins: Any, ends: Any, strides: Any) -> tuple[Any, ...]:
    index: list[Any] = []
    for axis, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        bit = 1 << axis
        if settings.EllipsisMask() & bit:
            index.append(...)
        elif settings.NewAxisMask() & bit:
            index.append(None)
        elif settings.ShrinkAxisMask() & bit:
            index.append(begin)
        else:
            index.append(
                slice(None if settings.BeginMask() & bit else begin, None if settings.EndMask() & bit else end, stride)
            )
    return tuple(index)
