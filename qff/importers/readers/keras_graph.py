"""How a Keras configuration connects its layers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.readers import keras_layers, keras_settings
from qff.importers.record.graph import Graph, ModelOutput, Operator, evaluate
from qff.importers.record.operators import FLOAT_TYPES


def is_model(layer: Any) -> bool:
    is_plain = layer["class_name"] in ("Sequential", "Functional", "Model") and keras_settings.is_from_keras(layer)
    return is_plain and (isinstance(layer["config"], list) or "layers" in layer["config"])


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


def model_outputs(model: Any, version: str, state: Mapping[str, str] | None) -> list[ModelOutput]:
    inputs, steps, outputs = _wiring(model, int(version.split(".")[0]))
    labels = {key: key.rpartition(":")[0] for key in _leaves(inputs, list)}
    shapes = {key: _input_shape(model, name) for key, name in labels.items()}
    # Keras sorts a dict of inputs. Where the user wrote it in another order, a row could follow either.
    graph = Graph(shapes, steps, labels, _other_types(model, labels), list(labels) == list(_leaves(inputs)))
    keys = list(_leaves(outputs, list))
    names = [key.rpartition(":")[0] for key in keys]
    by_name = {name if names.count(name) == 1 else key: key for key, name in zip(keys, names, strict=True)}
    return graph.outputs(by_name, state)


def _input_config(model: Any, name: str) -> Any:
    layers = layers_of(model)
    is_named = model["class_name"] != "Sequential"
    return next((layer for layer in layers if is_named and layer["config"].get("name") == name), layers[0])["config"]


def _input_shape(model: Any, name: str) -> list[int | None]:
    config = _input_config(model, name)
    shape = config.get("batch_shape") or config.get("batch_input_shape")
    shape = shape or (model.get("build_config") or {}).get("input_shape")
    if not shape:
        raise QffError("the model does not state its input's shape; give it an Input and save it again")
    return [None, *keras_layers.plain(shape)[1:]]


def _other_types(model: Any, labels: dict[str, str]) -> dict[str, str]:
    types = {key: keras_settings.type_of(_input_config(model, name)) for key, name in labels.items()}
    return {key: kind for key, kind in types.items() if kind.removeprefix("mixed_") not in FLOAT_TYPES}


def _wiring(model: Any, major: int) -> tuple[Any, list[Operator], Any]:
    """The keys of the inputs, the steps in running order, and the keys of the outputs. Keys nest as in the model."""
    layers = layers_of(model)
    if model["class_name"] == "Sequential":
        keys = ["input:0", *(f"{layer['config']['name']}:{i + 1}" for i, layer in enumerate(layers))]
        steps = [_operator(layer, major, [_Tensor(keys[i])], {}, keys[i + 1]) for i, layer in enumerate(layers)]
        return keys[:1], steps, keys[-1:]

    steps = []
    ends = copy.deepcopy([model["config"]["input_layers"], model["config"]["output_layers"]])
    if major >= 3:  # It counts the calls of a nested Functional from 1 among the outputs, and from 0 elsewhere.
        nested = {layer["name"] for layer in layers if is_model(layer) and layer["class_name"] != "Sequential"}
        for reference in _references(ends):
            reference[1] -= reference[0] in nested
    users = [ends, *(layer["inbound_nodes"] for layer in layers)]
    references = list(_references(users))
    first_nodes = {reference[0] for reference in references if reference[1] == 0}
    for layer in layers:
        # In Keras 2 a nested model's first node is its own inner graph, if it has one.
        first = int(is_model(layer) and layer["name"] not in first_nodes)
        count = 1 + max((tensor for name, _, tensor, *_ in references if name == layer["name"]), default=0)
        limits.check_limit(count, limits.MAX_OPERATORS, "outputs of one layer")
        for number, node in enumerate(layer["inbound_nodes"], first):
            steps.append(_operator(layer, major, *_arguments(node), _key([layer["name"], number, 0]), count))
    makers = {output: i for i, step in enumerate(steps) for output in step.outputs}
    order = TopologicalSorter({i: [makers[x] for x in step.inputs if x in makers] for i, step in enumerate(steps)})
    inputs, outputs = map(_marked, ends)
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
    if isinstance(node, dict) and set(node) == {"args", "kwargs"} and isinstance(node["kwargs"], dict):
        return _marked(node["args"]), _marked(node["kwargs"])
    # Keras 2 gives the first argument, with the keyword arguments after each of its tensors.
    keywords: dict[str, Any] = {}

    def first(value: Any) -> Any:
        value = keras_layers.plain(value)
        if isinstance(value, dict):
            return {name: first(inner) for name, inner in value.items()}
        if not isinstance(value[0], str):
            return list(map(first, value))
        keywords.update(_marked(value[3]) if len(value) > 3 else {})
        return np.asarray(value[2], np.float64) if value[0] == "_CONSTANT_VALUE" else _marked(value)

    argument = first(node)
    return [argument[0] if isinstance(argument, list) and len(argument) == 1 else argument], keywords


def _leaves(value: Any, order: Callable[[Any], Iterable[str]] = sorted) -> Iterator[Any]:
    """By default in Keras's own order, which takes a dict by its sorted keys."""
    if isinstance(value, list | dict):
        for inner in [value[name] for name in order(value)] if isinstance(value, dict) else value:
            yield from _leaves(inner, order)
    else:
        yield value


def _filled(value: Any, tensors: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(inner, tensors) for inner in value]
    if isinstance(value, dict):
        return {name: _filled(inner, tensors) for name, inner in value.items()}
    return tensors[value] if isinstance(value, _Tensor) else value


def _operator(
    layer: Any, major: int, arguments: list[Any], keywords: dict[str, Any], key: str, count: int = 1
) -> Operator:
    inputs = [leaf for leaf in _leaves([arguments, keywords]) if isinstance(leaf, _Tensor)]
    if is_model(layer):
        run, count, weights = _nested(layer, major)
    else:
        weights = [layer["config"]["name"]] if any(array.ndim > 1 for array in layer.get("arrays", ())) else []

        def run(arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
            result = keras_layers.call(layer, major, arguments, keywords)
            return result if isinstance(result, list) else [result]

    def call(*values: Any) -> list[Any]:
        tensors = dict(zip(inputs, values, strict=True))
        return run(_filled(arguments, tensors), _filled(keywords, tensors))

    return Operator(inputs, [key + f"/{i}" * bool(i) for i in range(count)], call, weights, keras_layers.kind_of(layer))


def _nested(model: Any, major: int) -> tuple[Callable[[list[Any], dict[str, Any]], list[Any]], int, list[str]]:
    """A model inside another: how to run it, its number of outputs, and the names of its weights."""
    inputs, steps, outputs = _wiring(model, major)
    keys = list(_leaves(outputs))

    def run(arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
        keras_settings.check_call(model["class_name"], arguments, keywords)
        for kind in _other_types(model, {key: key.rpartition(":")[0] for key in _leaves(inputs)}).values():
            raise QffError(f"a nested model casts its input to {kind}, which cannot be run")
        values = _matched(inputs, arguments[0] if arguments else keywords["inputs"])
        results = evaluate(Graph({}, steps).needed(keys)[0], values)
        return [results[key] for key in keys]

    return run, len(keys), [weight for step in steps for weight in step.weights]


def _matched(inputs: Any, given: Any) -> dict[str, Any]:
    """The value for each key of a nested model's inputs. A dict goes by its keys, or by the inputs' names."""
    keys = list(_leaves(inputs))
    if isinstance(given, dict):
        by_name = inputs if isinstance(inputs, dict) else {key.rpartition(":")[0]: key for key in keys}
        if by_name.keys() <= given.keys():
            return {key: value for name in by_name for key, value in _matched(by_name[name], given[name]).items()}
    values = list(_leaves(given))
    if len(values) != len(keys) or (isinstance(given, dict) and len(keys) > 1):
        raise QffError("a nested model is called with values that do not match its inputs by name or number")
    return dict(zip(keys, values, strict=True))
