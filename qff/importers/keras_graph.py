"""How a Keras configuration connects its layers."""

from collections.abc import Iterator
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers import keras_layers
from qff.importers.graph import Graph, Head, Step, evaluate


def is_model(layer: Any) -> bool:
    return layer["class_name"] in ("Sequential", "Functional", "Model") and (
        isinstance(layer["config"], list) or "layers" in layer["config"]
    )


def layers_of(model: Any) -> list[Any]:
    if not is_model(model):
        raise QffError(
            f"{model['class_name']} is a subclassed model, whose forward pass is Python code that Keras does not save; "
            "export it to ONNX or TFLite"
        )
    config = model["config"]
    layers = config if isinstance(config, list) else config["layers"]
    limits.check_limit(len(layers), limits.MAX_OPERATORS, "layers")
    return layers


def heads(model: Any, version: str) -> list[Head]:
    inputs, steps, outputs = _wiring(model, int(version.split(".")[0]))
    shapes = {key: _input_shape(model, key.rpartition(":")[0]) for key in inputs}
    graph = Graph(shapes, steps, {key: key.rpartition(":")[0] for key in inputs})
    names = [key.rpartition(":")[0] for key in outputs]
    return [graph.head(key, name if names.count(name) == 1 else key) for key, name in zip(outputs, names, strict=True)]


def _input_shape(model: Any, name: str) -> list[int | None]:
    layers = layers_of(model)
    layer = next((layer for layer in layers if layer["config"].get("name") == name), layers[0])
    shape = layer["config"].get("batch_shape") or layer["config"].get("batch_input_shape")
    shape = shape or (model.get("build_config") or {}).get("input_shape")
    if not shape:
        raise QffError("the model does not state its input's shape; give it an Input and save it again")
    return [None, *keras_layers.plain(shape)[1:]]


def _wiring(model: Any, major: int) -> tuple[list[str], list[Step], list[str]]:
    """The keys of the inputs, the steps in running order, and the keys of the outputs."""
    layers = layers_of(model)
    if model["class_name"] == "Sequential":
        keys = ["input:0", *(f"{layer['config']['name']}:{i + 1}" for i, layer in enumerate(layers))]
        steps = [_step(layer, major, [_Tensor(keys[i])], {}, keys[i + 1]) for i, layer in enumerate(layers)]
        return keys[:1], steps, keys[-1:]

    steps = []
    users = [model["config"]["output_layers"], *(layer["inbound_nodes"] for layer in layers)]
    first_nodes = {reference[0] for reference in _references(users) if reference[1] == 0}
    for layer in layers:
        # A nested model's first node is its own inner graph, which some releases count and others do not.
        first = int(is_model(layer) and layer["name"] not in first_nodes)
        for number, node in enumerate(layer["inbound_nodes"], first):
            steps.append(_step(layer, major, *_arguments(node), _key([layer["name"], number, 0])))
    makers = {output: i for i, step in enumerate(steps) for output in step.outputs}
    order = TopologicalSorter({i: [makers[x] for x in step.inputs if x in makers] for i, step in enumerate(steps)})
    inputs, outputs = (list(map(_key, _references(model["config"][end]))) for end in ("input_layers", "output_layers"))
    return inputs, [steps[i] for i in order.static_order()], outputs


class _Tensor(str):
    """Stands for a tensor among a layer's arguments."""


def _is_reference(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and [type(part) for part in value[:3]] == [str, int, int]


def _key(reference: list[Any]) -> str:
    name, node, tensor = reference[:3]
    return f"{name}:{node}" + f"/{tensor}" * bool(tensor)


def _references(value: Any) -> Iterator[list[Any]]:
    if _is_reference(value):
        yield value
        yield from _references(value[3:])
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _references(inner)


def _marked(value: Any) -> Any:
    """Arguments, with a _Tensor for each reference and an array for each constant."""
    if _is_reference(value):
        return _Tensor(_key(value))
    if isinstance(value, list):
        return [_marked(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__keras_tensor__":
        return _Tensor(_key(value["config"]["keras_history"]))
    decoded = keras_layers.plain(value)
    return {name: _marked(inner) for name, inner in decoded.items()} if isinstance(decoded, dict) else _marked(decoded)


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict):
        return _marked(node["args"]), _marked(node["kwargs"])
    # Keras 2 lists the tensors of the first argument, each with the keyword arguments.
    entries = [node] if node and isinstance(node[0], str) else list(node)
    first = [np.asarray(entry[2], np.float64) if entry[0] == "_CONSTANT_VALUE" else _marked(entry) for entry in entries]
    keywords = _marked(entries[0][3]) if len(entries[0]) > 3 else {}
    return [first if len(first) > 1 else first[0]], keywords


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    else:
        yield value


def _filled(value: Any, tensors: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(inner, tensors) for inner in value]
    if isinstance(value, dict):
        return {name: _filled(inner, tensors) for name, inner in value.items()}
    return tensors[value] if isinstance(value, _Tensor) else value


def _step(layer: Any, major: int, arguments: list[Any], keywords: dict[str, Any], key: str) -> Step:
    inputs = [leaf for leaf in _leaves([arguments, keywords]) if isinstance(leaf, _Tensor)]
    if is_model(layer):
        inner_inputs, steps, outputs = _wiring(layer, major)
        run = partial(_nested, inner_inputs, Graph({}, steps).needed(outputs)[0], outputs)
        keys = [key + f"/{i}" * bool(i) for i in range(len(outputs))]
        return Step(inputs, keys, run, [weight for step in steps for weight in step.weights])

    def call(*values: Any) -> list[Any]:
        tensors = dict(zip(inputs, values, strict=True))
        return [keras_layers.call(layer, major, _filled(arguments, tensors), _filled(keywords, tensors))]

    return Step(inputs, [key], call, [layer["config"]["name"]] if layer["class_name"] == "Dense" else ())


def _nested(inputs: list[str], steps: list[Step], outputs: list[str], *values: Any) -> list[Any]:
    results = evaluate(steps, dict(zip(inputs, values, strict=True)))
    return [results[key] for key in outputs]
