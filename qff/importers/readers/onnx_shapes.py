"""The sizes that an ONNX file leaves open."""

import onnx
from onnx import helper

_MAX_PASSES = 8


def input_shape(value: onnx.ValueInfoProto, graph: onnx.GraphProto) -> list[int | None]:
    tensor = value.type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if not tensor.HasField("shape"):
        shape = [None, None]
    if shape and shape[-1] is None:
        shape[-1] = _width_from_weights(value.name, graph) or (1 if len(shape) == 1 else None)
    return shape


def with_steps_first(graph: onnx.GraphProto) -> set[str]:
    """The inputs that reach a recurrence in its own order of axes, in which the batch's comes second."""
    origins, found = {value.name: {value.name} for value in graph.input}, set[str]()
    for node in graph.node:
        if node.op_type in ("RNN", "GRU", "LSTM"):
            if not any(entry.name == "layout" and entry.i for entry in node.attribute):
                found.update(*(origins.get(name, ()) for name in node.input[:1]))
        elif node.op_type not in ("Transpose", "Reshape", "Unsqueeze", "Shape"):
            origins |= dict.fromkeys(node.output, set[str]().union(*(origins.get(name, ()) for name in node.input)))
    return found


def _width_from_weights(name: str, graph: onnx.GraphProto) -> int | None:
    """An input's size, where the file leaves it free but a layer takes the input as it is."""
    matrices = {tensor.name: tensor.dims for tensor in graph.initializer if len(tensor.dims) == 2}
    for node in graph.node:
        if node.input[:1] != [name]:
            continue
        if node.op_type in ("Cast", "Identity", "Scaler"):
            name = node.output[0]
        elif node.op_type in ("Gemm", "MatMul") and node.input[1] in matrices:
            return matrices[node.input[1]][any(entry.name == "transB" and entry.i for entry in node.attribute)]
    return None


def freeze_shapes(model: onnx.ModelProto, inputs: dict[str, list[int | None]]) -> None:
    """Replace Shape operators with constants.

    A policy's mean is broadcast to the shape of its noise, and would otherwise depend on all that computes the noise.
    """
    graph = model.graph
    for value in graph.input:
        if value.name in inputs:
            shape = [size or 1 for size in inputs[value.name]]
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    graph.ClearField("value_info")
    for value in graph.output:
        value.ClearField("type")
    for _ in range(_MAX_PASSES):  # Each constant can settle the shapes after it.
        pending = [node for node in graph.node if node.op_type == "Shape" and not node.domain]
        known = _inferred(model) if pending else {}
        settled = [node for node in pending if node.input[0] in known]
        if not settled:
            return
        for node in settled:
            span = {entry.name: entry.i for entry in node.attribute}
            sizes = known[node.input[0]][span.get("start") : span.get("end")]
            tensor = helper.make_tensor("", onnx.TensorProto.INT64, [len(sizes)], sizes)
            node.CopyFrom(helper.make_node("Constant", [], list(node.output), value=tensor))


def _inferred(model: onnx.ModelProto) -> dict[str, list[int]]:
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except onnx.shape_inference.InferenceError:
        return {}  # Running the graph will name the fault.
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    shapes = {name: [dim.dim_value for dim in kind.shape.dim] for name, kind in types.items() if kind.HasField("shape")}
    return {name: shape for name, shape in shapes.items() if all(shape)}
