"""TFLite files, in floats or quantized."""

import inspect
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions
from qff.importers.readers import tflite_layers, tflite_lstm, tflite_quantization, tflite_variables
from qff.importers.readers.bare_names import by_number
from qff.importers.readers.tflite_quantization import Step, grid_of, is_quantized, limited, own_range
from qff.importers.readers.tflite_schema import (
    FUSED,
    LSTM,
    LSTM_STATE,
    RESHAPES,
    each,
    kind_of,
    settings_of,
    tflite,
    type_name,
)
from qff.importers.record import operators, spectra
from qff.importers.record.formulas import Complex, activate, apply, recorded, varies
from qff.importers.record.graph import Graph, ModelOutput, Operator, evaluate
from qff.importers.record.log_softmax import log_softmax
from qff.importers.refusals import not_understood, reader, unsupported
from qff.network.activations import Activation

_ELEMENTWISE = {
    **{name: name.lower() for name in ("ADD", "MAXIMUM", "MINIMUM", "EXP", "LOG", "ABS", "SIGN", "SQRT", "RSQRT")},
    **{name: name.lower() for name in ("SQUARE", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "EQUAL")},
    **{name: name.lower() for name in ("NOT_EQUAL", "LOGICAL_NOT", "LOGICAL_AND", "LOGICAL_OR", "SIN", "COS")},
    "COMPLEX_ABS": "abs",
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
    "NEG": "negative",
    "POW": "power",
    "SELECT": "where",
    "SELECT_V2": "where",
}
_ACTIVATIONS = {
    **{name: Activation(name.lower()) for name in ("RELU", "RELU6", "TANH", "ELU", "HARD_SWISH")},
    "LOGISTIC": Activation("sigmoid"),
    "RELU_N1_TO_1": Activation("hard_tanh"),
    "RELU_0_TO_1": Activation("clip", (0, 1)),
}
# The options that the code below follows, or that only change the rounding. Any other must be left at zero.
_KNOWN_OPTIONS = re.compile(
    "FusedActivationFunction|KeepNumDims|Adj[XY]|Alpha|Approximate|Beta|Axis|OutputType|OutType|(In|Out)DataType"
    "|(Begin|End|Ellipsis|NewAxis|ShrinkAxis)Mask|Num|NumSplits|ValuesCount|(NewShape|SqueezeDims).*"
    "|Padding|Stride[HW]|Dilation[HW]Factor|Filter(Height|Width)|DepthMultiplier|KeepDims|Mode"
    "|AlignCorners|HalfPixelCenters|CellClip|TimeMajor"
    "|AsymmetricQuantizeInputs|QuantizedBiasType|PotScaleInt16"
)


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    return from_bytes(path.read_bytes(), options)


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def from_bytes(data: bytes, options: ImportOptions) -> list[ModelOutput]:
    if not is_tflite(data):
        raise QffError("this is not a TFLite file")
    model = tflite.Model.GetRootAs(data)
    signature = model.SignatureDefs(0) if model.SignatureDefsLength() else None
    if model.SignatureDefsLength() > 1:
        raise QffError("the file has several signatures; convert only the one to run")
    graph = model.Subgraphs(signature.SubgraphIndex() if signature else 0)
    all_tensors = each(graph, "Tensors")
    names = {i: (tensor.Name() or b"").decode() or str(i) for i, tensor in enumerate(all_tensors)}
    for entry in each(signature, "Inputs") + each(signature, "Outputs") if signature else ():
        names[entry.TensorIndex()] = entry.Name().decode()

    flow = _Subgraph(model, data, graph, names)
    # The converter does not keep the order of a model's inputs, so they go by name.
    inputs = {str(i): all_tensors[i] for i in sorted(each(graph, "Inputs"), key=lambda i: by_number(names[i]))}
    grids = {key: grid for key, tensor in inputs.items() if (grid := grid_of(tensor))}
    clips = [Operator([key], [key], lambda x, grid=grid: [limited(x, *grid.limits)]) for key, grid in grids.items()]
    types = {key: type_name(tensor) for key, tensor in inputs.items() if key not in grids}
    shapes = {key: _input_shape(tensor) for key, tensor in inputs.items()}
    whole = Graph(
        shapes | {state.key: state.shape for state in flow.states},
        clips + flow.operators,
        labels={key: names[int(key)] for key in inputs},
        other_types={key: kind for key, kind in types.items() if kind not in operators.FLOAT_TYPES},
        keeps_order=False,
        state={state.key: state.next_key for state in flow.states},
        ranges={key: own_range(int(key), all_tensors, flow.steps) for key in inputs},
        was_quantized=any(is_quantized(all_tensors[i]) for _, step in flow.steps for i in each(step, "Outputs")),
    )
    return whole.outputs({names[i]: str(i) for i in each(graph, "Outputs")}, options.state)


class _Subgraph:
    """The model, the test or the body of one of its loops, or what gives its variables their first values."""

    def __init__(self, model: Any, data: bytes, graph: Any, names: Mapping[int, str] | None = None) -> None:
        self.model, self.data, self.is_inner = model, data, names is None
        self.inputs, self.outputs = (list(map(str, each(graph, ends))) for ends in ("Inputs", "Outputs"))
        self.tensors, self.operators = each(graph, "Tensors"), list[Operator]()
        for i, tensor in enumerate(self.tensors):
            buffer = model.Buffers(tensor.Buffer())
            if (buffer.DataLength() or buffer.Size()) and not tensor.IsVariable():
                load = partial(_constant, tensor, buffer, data)
                self.operators.append(Operator.constant(str(i), load, each(tensor, "Shape"), (names or {}).get(i)))
        self.steps = [(kind_of(model, step), step) for step in each(graph, "Operators")]
        _check_states_are_not_read_again(self.steps, each(graph, "Outputs"))
        # The converter marks an LSTM's state as a variable even where it is an input, or an operator computes it.
        given = {*each(graph, "Inputs"), *(i for _, step in self.steps for i in each(step, "Outputs"))}
        self.zeros = {i for i, tensor in enumerate(self.tensors) if tensor.IsVariable() and i not in given}
        self.states = self._kept_by_lstms()
        self.zeros -= {int(state.key) for state in self.states}
        self.operators += [Operator((), [str(i)], partial(_zeros, self.tensors[i])) for i in sorted(self.zeros)]
        self.variables = tflite_variables.Variables(self.tensors, cache(self._first_values))
        for kind, step in self.steps:
            if kind in tflite_variables.KINDS:
                self.operators += self.variables.operators(kind, step)
            elif kind != "CALL_ONCE":
                self.variables.check_is_no_operand(kind, step)
                self.operators.append(_operator(self, kind, step))
        self.operators, states = self.variables.round_operators(self.operators)
        self.states += states

    def _kept_by_lstms(self) -> list[tflite_variables.State]:
        """One that takes a single step goes on from its last. One that takes a window starts each from zero."""
        kept = [
            i
            for kind, step in self.steps
            if kind == LSTM and tflite_lstm.steps(settings_of(step), self.tensors[step.Inputs(0)]) == 1
            for i in each(step, "Inputs")[LSTM_STATE]
            if i in self.zeros
        ]
        return [tflite_variables.State(str(i), each(self.tensors[i], "Shape"), f"{i} after") for i in kept]

    def _first_values(self) -> dict[str, tuple[Any, Any]]:
        starts = [settings_of(step).InitSubgraphIndex() for kind, step in self.steps if kind == "CALL_ONCE"]
        others = [graph for number, graph in enumerate(each(self.model, "Subgraphs")) if number not in starts]
        kinds = [{kind_of(self.model, step) for step in each(graph, "Operators")} for graph in others]
        if self.is_inner or sum("VAR_HANDLE" in own for own in kinds) > 1:
            raise QffError("a variable inside a WHILE or an IF cannot be run")
        found: dict[str, tuple[Any, Any]] = {}
        for number in starts:
            start = _Subgraph(self.model, self.data, self.model.Subgraphs(number))
            values = evaluate(start.operators, {})
            found |= {name: (values[held.key], held.tensor) for name, held in start.variables.latest.items()}
        return found

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        results = evaluate(self.operators, dict(zip(self.inputs, values, strict=True)))
        return [results[key] for key in self.outputs]

    def loop(self, settings: Any, values: list[Any]) -> list[Any]:
        """Runs a WHILE to its end, and so records each step."""
        if self.is_inner:
            raise QffError("a WHILE inside another cannot be run")
        numbers = settings.CondSubgraphIndex(), settings.BodySubgraphIndex()
        goes_on, body = (_Subgraph(self.model, self.data, self.model.Subgraphs(number)) for number in numbers)
        if body.states:
            raise QffError("an LSTM that keeps its state inside a WHILE cannot be run")
        changing = [
            place for place, ends in enumerate(zip(body.inputs, body.outputs, strict=True)) if ends[0] != ends[1]
        ]
        like = next(filter(varies, values), None)
        for place in changing:
            if like and not varies(values[place]) and values[place].dtype.kind == "f" and values[place].size:
                values[place] = recorded(like).constant(values[place])
        for count in itertools.count(1):
            if varies(answer := goes_on(values)[0]):
                raise QffError("a WHILE whose number of steps depends on the model's input cannot be run")
            if not answer:
                break
            limits.check_limit(count, limits.MAX_OPERATORS, "steps in a WHILE")
            values = body(values)
            for place in changing:
                if varies(values[place]):
                    carried = recorded(values[place])
                    carried.record.carried.append(carried.values.cells)
        return values


def _input_shape(tensor: Any) -> list[int | None]:
    """A size that the converter left free is 1 in the shape, and -1 in the signature."""
    shape, signature = each(tensor, "Shape"), each(tensor, "ShapeSignature")
    return [
        None if size == 1 and signature[axis : axis + 1] == [-1] and 0 < axis < len(shape) - 1 else size
        for axis, size in enumerate(shape)
    ]


def _check_options(kind: str, settings: Any) -> None:
    for name, field in vars(type(settings)).items():
        is_option = inspect.isfunction(field) and field.__code__.co_argcount == 1
        if is_option and not _KNOWN_OPTIONS.fullmatch(name) and field(settings):
            raise not_understood(kind, "option", name)


def _constant(tensor: Any, buffer: Any, data: bytes) -> Any:
    if tensor.Sparsity():
        raise QffError("sparse weights cannot be read; convert the model without the sparsity optimisation")
    raw = buffer.DataAsNumpy() if buffer.DataLength() else data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    if not re.fullmatch(r"b?float(16|32|64)|u?int(8|16|32|64)|bool", type_name(tensor)):
        raise unsupported(type_name(tensor), "type")
    if type_name(tensor) == "bfloat16":
        reader("ml_dtypes", "ml_dtypes")
    values = np.frombuffer(raw, type_name(tensor)).reshape(each(tensor, "Shape"))
    return operators.widened(tflite_quantization.dequantized(values, tensor))


def _zeros(variable: Any) -> list[Any]:
    shape = each(variable, "Shape")
    limits.check_limit(math.prod(shape), limits.MAX_WEIGHTS, "values in a variable")
    return [np.zeros(shape)]


def _check_states_are_not_read_again(steps: Sequence[tuple[str, Any]], outputs: Sequence[int]) -> None:
    """A fused LSTM writes over its state, which the converter may also have given to a later layer as its zeros."""
    read_later = set(outputs)
    for kind, step in reversed(steps):
        inputs = each(step, "Inputs")
        if kind == LSTM and read_later.intersection(inputs[LSTM_STATE]):
            raise QffError(
                "a fused LSTM writes over a tensor that is read again later, so the file computes another function "
                "than the model that it was converted from; give qff that model's .keras or .h5 file"
            )
        read_later.update(inputs)


def _operator(graph: _Subgraph, kind: str, operator: Any) -> Operator:
    inputs, outputs = each(operator, "Inputs")[: 1 if kind in RESHAPES else None], each(operator, "Outputs")
    read, written = ([None if i < 0 else graph.tensors[i] for i in ends] for ends in (inputs, outputs))

    def run(*values: Any) -> list[Any]:
        settings = settings_of(operator)
        if not values:
            raise unsupported(kind)
        if kind == "WHILE":
            return graph.loop(settings, list(values))
        if kind == LSTM:  # Its fused activation is its cell's.
            _check_options(kind, settings)
            if not all(tensor is None or tensor.IsVariable() for tensor in read[LSTM_STATE]):
                raise QffError("an LSTM with a state that is no variable cannot be run")
            if (name := FUSED.get(settings.FusedActivationFunction())) not in ("TANH", "RELU", "RELU6"):
                raise not_understood(kind, "activation", str(name))
            inner = [graph.tensors[i] for i in each(operator, "Intermediates")]
            return tflite_lstm.lstm(settings, _ACTIVATIONS[str(name)], read, inner, written[0], *values)
        step = Step(kind, read, written, _activation(kind, settings))
        results = _results(kind, settings, written, *step.operands(values))
        if settings:
            _check_options(kind, settings)
        if fused := hasattr(settings, "FusedActivationFunction") and settings.FusedActivationFunction():
            if not FUSED.get(fused, "").startswith("RELU"):  # The schema has others, which the interpreter ignores.
                raise not_understood(kind, "fused activation", FUSED.get(fused, str(fused)))
            results = _results(FUSED[fused], None, [], *results)
        return step.results(results)

    keys = ["" if i < 0 or (kind == LSTM and i in graph.zeros) else str(i) for i in inputs]
    last_state = [f"{i} after" for i in inputs[LSTM_STATE] if kind == LSTM]
    # In other formats these two names are a cause for refusal, and would take the blame for any other.
    return Operator(keys, [*map(str, outputs), *last_state], run, kind=kind * (kind not in ("QUANTIZE", "DEQUANTIZE")))


def _activation(kind: str, settings: Any) -> Activation | None:
    match kind:
        case "LEAKY_RELU":
            return Activation("leaky_relu", (settings.Alpha(),))
        case "GELU":
            return Activation("gelu_tanh" if settings and settings.Approximate() else "gelu")
        case "SOFTMAX":
            return Activation("softmax")
    return _ACTIVATIONS.get(kind)


def _results(kind: str, settings: Any, outputs: list[Any], x: Any, *others: Any) -> list[Any]:
    if kind == "DIV" and not (type_name(outputs[0]) in operators.FLOAT_TYPES or is_quantized(outputs[0])):
        raise unsupported(f"DIV of {type_name(outputs[0])}")
    if kind in _ELEMENTWISE:
        return [apply(_ELEMENTWISE[kind], x, *others)]
    if kind not in ("LEAKY_RELU", "SOFTMAX") and (activation := _activation(kind, settings)):
        return [activate(x, activation)]
    if kind in tflite_layers.LAYERS:
        operators.require_constants(kind, others)
        return [tflite_layers.LAYERS[kind](settings, recorded(x), *others)]
    match kind:
        case "SQUARED_DIFFERENCE":
            return [apply("square", apply("subtract", x, others[0]))]
        case "RFFT2D":
            operators.require_constants(kind, others)
            rows, columns = others[0].tolist()
            spectrum = spectra.dft(x, -1, columns)
            return [spectrum if rows == x.shape[-2] == 1 else spectra.dft(spectrum, -2, rows, one_sided=False)]
        case "REAL" | "IMAG" if isinstance(x, Complex):
            return [x.real if kind == "REAL" else x.imaginary]
        case "L2_NORMALIZATION":  # The interpreter keeps the length from 0.
            return [apply("divide", x, apply("maximum", operators.norm(x, 2, -1, keeps_axes=True), 1e-6))]
        case "ADD_N":
            return [reduce(partial(apply, "add"), others, x)]
        case "FILL" if not any(map(varies, (x, *others))):
            limits.check_limit(math.prod(x.tolist()), limits.MAX_WEIGHTS, "values from FILL")
            return [np.full(x, others[0])]
        case "ZEROS_LIKE":
            return [np.zeros(x.shape, type_name(outputs[0]))]
        case "FULLY_CONNECTED":
            weights, bias = others[0], others[1] if len(others) > 1 else None
            keep = settings and settings.KeepNumDims()
            rows = x if keep else operators.reshape(x, (-1, weights.shape[-1]))
            product = operators.matmul(rows, operators.transpose(weights))
            return [product if bias is None else apply("add", product, bias)]
        case "BATCH_MATMUL":
            left = operators.transpose(x) if settings and settings.AdjX() else x
            return [
                operators.matmul(left, operators.transpose(others[0]) if settings and settings.AdjY() else others[0])
            ]
        case "LEAKY_RELU":
            return [operators.prelu(x, settings.Alpha())]
        case "PRELU":
            return [operators.prelu(x, others[0])]
        case "SOFTMAX":
            return [recorded(x).scaled(settings.Beta()).softmax()]
        case "LOG_SOFTMAX":
            return [log_softmax(recorded(x))]
        case "ARG_MAX" | "ARG_MIN":
            return [operators.arg_best(x, others[0].item(), kind == "ARG_MAX")]
        case "QUANTIZE" | "DEQUANTIZE":  # Values are real numbers on both sides.
            return [x]
        case "CAST":
            return [operators.cast(x, type_name(outputs[0]))]
        case "SHAPE":
            return [np.array(x.shape)]
    return _moved(kind, settings, [each(tensor, "Shape") for tensor in outputs], x, *others)


def _moved(kind: str, settings: Any, shapes: list[list[int]], x: Any, *others: Any) -> list[Any]:
    def moved(function: Any, value: Any = x) -> list[Any]:
        return [operators.move(lambda parts: function(parts[0]), [value])]

    if kind in RESHAPES:
        if operators.as_label(x) or math.prod(shapes[0]) == math.prod(x.shape):
            return [operators.reshape(x, shapes[0])]
        return [operators.reshape(x, (*shapes[0][:-1], -1))]  # The file has 1 for a size that the converter left free.
    match kind:
        case "CONCATENATION" | "PACK":
            join: Any = np.stack if kind == "PACK" else np.concatenate
            return [operators.move(lambda parts: join(parts, settings.Axis()), [x, *others])]
        case "TRANSPOSE":
            return moved(lambda cells: cells.transpose(others[0]))
        case "REVERSE_V2":
            return moved(lambda cells: np.flip(cells, tuple(others[0])))
        case "TILE" | "BROADCAST_TO" if not varies(others[0]):
            size = math.prod(others[0].tolist()) * (math.prod(x.shape) if kind == "TILE" else 1)
            limits.check_limit(size, limits.MAX_WEIGHTS, f"values from {kind}")
            spread: Any = np.tile if kind == "TILE" else np.broadcast_to
            return moved(lambda cells: spread(cells, others[0]))
        case "DYNAMIC_UPDATE_SLICE" if not varies(others[1]):
            return [operators.move(lambda parts: _updated(parts[0], parts[1], others[1]), [x, others[0]])]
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


def _updated(whole: Any, part: Any, starts: Any) -> Any:
    starts, result = np.clip(starts, 0, np.subtract(whole.shape, part.shape)), whole.copy()
    result[tuple(map(slice, starts, starts + part.shape))] = part
    return result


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
