"""ONNX files."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import inliner, numpy_helper

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions, listed
from qff.importers.readers.onnx_operators import Node
from qff.importers.readers.onnx_shapes import freeze_shapes, input_shape, with_steps_first
from qff.importers.record.graph import Graph, ModelOutput, Operator
from qff.importers.record.operators import FLOAT_TYPES, widened
from qff.importers.refusals import free_length, refuse_lfs_pointer


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    return model_outputs(_parsed(path), options, path.parent)


def external_files(path: Path) -> list[Path]:
    try:
        limits.check_file(path, limits.MAX_MODEL_BYTES)
        model = _parsed(path)
    except (QffError, OSError):
        return []
    entries = (entry for tensor in _tensors_in(model) for entry in tensor.external_data)
    return list(dict.fromkeys(path.parent / str(entry.value) for entry in entries if entry.key == "location"))


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are: among the initializers, or in an attribute, a function or a subgraph."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise QffError("this is not an ONNX file, or it is damaged or cut short") from None


def model_outputs(model: onnx.ModelProto, options: ImportOptions, folder: Path | None = None) -> list[ModelOutput]:
    limits.check_limit(len(model.graph.node), limits.MAX_OPERATORS, "operators")
    if model.functions:
        _check_expansion(model)
        model = inliner.inline_local_functions(model)
    proto = model.graph
    if not proto.output or not model.opset_import:
        raise QffError("this is not an ONNX model, or it is damaged or cut short")
    _refuse_miswritten_gru(model)
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
    constants = {tensor.name for tensor in proto.initializer}
    inputs = {value.name: input_shape(value, proto) for value in proto.input if value.name not in constants}
    for name in sorted(with_steps_first(proto) & inputs.keys()):
        if len(shape := inputs[name]) == 3:
            if shape[0] is None and not options.state:
                raise free_length(name)
            shape[1] = shape[1] or 1
    freeze_shapes(model, inputs)
    load = partial(_tensor, folder=folder)
    steps = [Operator.constant(tensor.name, partial(load, tensor), tensor.dims) for tensor in proto.initializer]
    steps += [Operator(node.input, node.output, Node(node, opsets, load).run, kind=node.op_type) for node in proto.node]
    types = {value.name: _type_name(value) for value in proto.input if value.name in inputs}
    graph = Graph(inputs, steps, other_types={name: kind for name, kind in types.items() if kind not in FLOAT_TYPES})
    for name in graph.inputs:
        if re.search(r"normalization[_\d]*/.*:0$", name):
            raise QffError(
                f"the exporter left a Normalization layer's statistics out of the file, as the input {name!r}; "
                "give qff the .keras or .tflite file"
            )
    names = [value.name for value in proto.output]
    computed = {name for node in proto.node for name in node.output}  # Any inner tensor can be an output.
    wanted = [str(options.output)] if options.output in computed else listed(options.output) or ()
    carried = [name for name in (options.state or {}).values() if name in computed or name in names]
    if computed.issuperset(wanted) and not set(names).issuperset(wanted):
        names = list(wanted)
    return graph.outputs({name: name for name in (*names, *carried)}, options.state)


def _refuse_miswritten_gru(model: onnx.ModelProto) -> None:
    """PyTorch's GRU always resets after its linear map, which is not ONNX's default."""
    for node in model.graph.node if model.producer_name == "pytorch" else ():
        if node.op_type == "GRU" and not any(each.name == "linear_before_reset" and each.i for each in node.attribute):
            raise QffError(
                "this file's GRU is not the one that PyTorch runs, as onnxscript exported it wrongly before 0.7.1; "
                "upgrade onnxscript and export the model again"
            )


def _type_name(value: onnx.ValueInfoProto) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name


def _check_expansion(model: onnx.ModelProto) -> None:
    """Functions that call functions can expand a small file without bound."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}
    pending, count = list(model.graph.node), 0
    while pending:
        node, count = pending.pop(), count + 1
        limits.check_limit(count, limits.MAX_OPERATORS, "operators")
        pending += bodies.get((node.domain, node.op_type, node.overload), ())
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]


def _tensor(tensor: onnx.TensorProto, folder: Path | None) -> Any:
    limits.check_limit(math.prod(tensor.dims), limits.MAX_WEIGHTS, f"values in {tensor.name!r}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        size = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        data = _external_data({entry.key: entry.value for entry in tensor.external_data}, size, folder)
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    return widened(numpy_helper.to_array(tensor))


def _external_data(entries: dict[str, str], size: int, folder: Path | None) -> bytes:
    location = entries.get("location", "")
    path = (folder / location).resolve() if folder else None
    if folder is None or path is None or not path.is_relative_to(folder.resolve()):
        raise QffError(f"the model reads weights from {location!r}, which is outside its own folder")
    if not path.is_file():
        raise QffError(f"its weights are in {location!r}, which is missing; copy that file beside the model")
    refuse_lfs_pointer(path, repr(location))
    with path.open("rb") as file:
        file.seek(int(entries.get("offset", 0)))
        data = file.read(max(size, 0))
    if len(data) != size or int(entries.get("length", size)) != size:
        raise QffError(f"{location!r} is cut short, or holds another model's weights")
    return data
