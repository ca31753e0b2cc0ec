"""Turn the Python code in a live Keras 3 model, its Lambda layers and subclasses, into a graph that Keras can save."""

import inspect
import sys
from collections import OrderedDict
from typing import Any

from qff.errors import QffError
from qff.importers.refusals import first_line

_MAX_NESTING = 8


def without_python(model: Any) -> Any:
    keras = sys.modules.get("keras")
    if not (keras and hasattr(keras, "ops") and isinstance(model, keras.Model)):
        return model
    # Each pass opens one level, since a subclass calls its own layers as they are.
    for _ in range(_MAX_NESTING):
        if not _holds_python(model):
            break
        try:
            _called(keras, model)  # What the code keeps from this call shows in the graph of the next.
            inputs, outputs = _called(keras, model)
            if not _depend_only_on(inputs, keras.tree.flatten(outputs)):
                raise QffError("a layer keeps values between calls; make them an input and an output, with --state")
            model = keras.Model(inputs, outputs)
        except QffError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            raise QffError(
                f"the Python code in the model cannot be traced ({first_line(error)}); export it to ONNX or TFLite"
            ) from error
    return model


def check_savable(model: Any) -> None:
    """Refuse what Keras would save as another function."""
    for layer in model._flatten_layers():
        activation = getattr(layer, "activation", None)
        module = getattr(activation, "__module__", None) or "keras"
        if inspect.isfunction(activation) and module.split(".")[0] not in ("keras", "tf_keras", "tensorflow"):
            # It is saved by its name alone, which may be that of one of Keras's own.
            raise QffError(f"the activation {activation.__name__!r} is Python code; export the model to ONNX or TFLite")
        outputs = getattr(layer, "_outputs_struct", None)
        if layer is not model and isinstance(outputs, OrderedDict) and list(outputs) != sorted(outputs):
            raise QffError(f"{layer.name!r} returns an OrderedDict, whose order Keras does not save; use a dict")


def _is_python(layer: Any) -> bool:
    return type(layer).__name__ == "Lambda" or not type(layer).__module__.startswith("keras.")


def _holds_python(layer: Any) -> bool:
    return _is_python(layer) or any(map(_holds_python, getattr(layer, "layers", ())))


def _inputs(model: Any) -> list[tuple[str | None, Any]]:
    if inputs := getattr(model, "inputs", None):
        return [(tensor.name, tensor.shape) for tensor in inputs]
    return [(None, model.get_build_config()["input_shape"])]


def _called(keras: Any, model: Any) -> tuple[list[Any], Any]:
    inputs = [keras.Input(shape[1:], name=name) for name, shape in _inputs(model)]
    return inputs, _traced(model, inputs if len(inputs) > 1 else inputs[0])


def _depend_only_on(inputs: list[Any], tensors: list[Any]) -> bool:
    seen = set(map(id, inputs))
    while tensors:
        if id(tensor := tensors.pop()) not in seen:
            seen.add(id(tensor))
            operation, call, _ = tensor._keras_history
            if (node := operation._inbound_nodes[call]).is_input:
                return False
            tensors += node.input_tensors
    return True


def _traced(layer: Any, *arguments: Any, **keywords: Any) -> Any:
    if not _holds_python(layer):
        return layer(*arguments, **keywords)
    if type(layer).__name__ == "Lambda":
        return layer.function(*arguments, **layer.arguments)
    if _is_python(layer):
        return layer.call(*arguments, **keywords)
    if type(layer).__name__ != "Sequential":
        clone = sys.modules["keras"].models.clone_model(layer, clone_function=lambda same: same, call_function=_traced)
        return clone(*arguments)
    (x,) = arguments
    for inner in layer.layers:
        x = _traced(inner, x)
    return x
