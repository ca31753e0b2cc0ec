"""Turn the Python code in a live Keras 3 model, its Lambda layers and subclasses, into a graph that Keras can save."""

import sys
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
            inputs = [keras.Input(shape[1:], name=name) for name, shape in _inputs(model)]
            model = keras.Model(inputs, _traced(model, inputs if len(inputs) > 1 else inputs[0]))
        except Exception as error:  # The user's own code may raise anything.
            raise QffError(
                f"the Python code in the model cannot be traced ({first_line(error)}); export it to ONNX or TFLite"
            ) from error
    return model


def _is_python(layer: Any) -> bool:
    return type(layer).__name__ == "Lambda" or not type(layer).__module__.startswith("keras.")


def _holds_python(layer: Any) -> bool:
    return _is_python(layer) or any(map(_holds_python, getattr(layer, "layers", ())))


def _inputs(model: Any) -> list[tuple[str | None, Any]]:
    if inputs := getattr(model, "inputs", None):
        return [(tensor.name, tensor.shape) for tensor in inputs]
    return [(None, model.get_build_config()["input_shape"])]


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
