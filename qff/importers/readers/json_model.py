"""A network typed by hand."""

import difflib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.options import ImportOptions, activate_as_typed, listed
from qff.importers.record.graph import ModelOutput
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor

_REMARKS = ("name", "description", "comment", "note", "remark", "unit", "version", "author", "source")
_SYNONYMS = {"biases": "bias", "weight": "weights"}


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    limits.check_file(path, limits.MAX_JSON_BYTES)
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise QffError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}") from None
    except UnicodeDecodeError:
        raise QffError("the file is not UTF-8 text; save it as UTF-8") from None
    model = _fields(document, "the model", ("layers",), ("inputs", "outputs", "classes"))
    entries = _list(model["layers"], '"layers"')
    limits.check_limit(len(entries), limits.MAX_DEPTH, "layers")
    typed = listed(options.activations)
    if typed and len(typed) != len(entries):
        raise QffError(f"--activations has {len(typed)} entries, and the model has {len(entries)} layers")
    layers = [_layer(entry, f"layer {i + 1}", typed[i] if typed else None, options) for i, entry in enumerate(entries)]
    inputs = [_named(entry, "an input", ("range",)) for entry in _list(model.get("inputs"), '"inputs"', True)]
    outputs = [_named(entry, "an output") for entry in _list(model.get("outputs"), '"outputs"', True)]
    classes = tuple(_named(entry, "a class")["name"] for entry in _list(model.get("classes"), '"classes"', True))
    width = layers[0][0].shape[1]
    if inputs and len(inputs) != width:
        raise QffError(
            f"the model lists {len(inputs)} inputs, and each row of layer 1 has {width} weights; "
            "write one row for each neuron, or give --layout in-out"
        )

    def run(tensor: Tensor) -> Tensor | Scores:
        for number, (weights, bias, activation) in enumerate(layers, 1):
            try:
                tensor = activate_as_typed(tensor.dense(weights, bias), activation)
            except QffError as error:
                raise QffError(f"layer {number}: {error}") from None
        if classes and tensor.width == 1 and layers[-1][2].lower() not in ("sigmoid", "logistic"):
            raise QffError('"classes" needs several outputs, or one sigmoid; use --classes with --decision instead')
        return Scores(tensor, "highest" if tensor.width > 1 else "threshold", classes) if classes else tensor

    ranges = tuple(map(_range, inputs))
    model_output = ModelOutput(
        width,
        run,
        input_names=tuple(entry["name"] for entry in inputs) or None,
        output_names=tuple(entry["name"] for entry in outputs) or None,
        input_ranges=ranges if any(ranges) else None,
    )
    return [model_output]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        key = _SYNONYMS.get(key.strip().lower(), key.strip().lower())
        if key in fields:
            raise QffError(f"{key!r} is given twice in one object")
        fields[key] = value
    return fields


def _fields(value: Any, where: str, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, Any]:
    """An unknown key is refused: it may be a misspelt bias, or a step that would otherwise be dropped."""
    if not isinstance(value, dict):
        raise QffError(f'{where} must be an object with "{required[0]}"')
    known = (*required, *optional)
    for key in value:
        if key not in known and key.removesuffix("s") not in _REMARKS and not key.startswith(("_", "$", "//", "#")):
            close = difflib.get_close_matches(key, known, 1)
            hint = f'did you mean "{close[0]}"?' if close else f"it takes {', '.join(known)}; start a remark with _"
            raise QffError(f"{where} has the unknown key {key!r}; {hint}")
    for key in required:
        if value.get(key) is None:
            raise QffError(f'{where} has no "{key}"')
    return value


def _list(value: Any, where: str, optional: bool = False) -> list[Any]:
    if optional and value in (None, []):
        return []
    if not isinstance(value, list) or not value:
        raise QffError(f"{where} must be a list with at least one entry")
    return value


def _named(entry: Any, where: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    fields = _fields(entry if isinstance(entry, dict) else {"name": entry}, where, ("name",), optional)
    if not isinstance(fields["name"], str | int):
        raise QffError(f"the name of {where} must be text, not {fields['name']!r:.40}")
    return fields | {"name": str(fields["name"]).strip()}


def _numbers(values: Any, where: str) -> Floats:
    values = _list(values, where)
    limits.check_limit(len(values), limits.MAX_WIDTH, f"values in {where}")
    return np.array([value if type(value) is float else _number(value, where) for value in values])


def _number(value: Any, where: str) -> float:
    try:
        if type(value) in (int, str):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise QffError(f"{where} holds {json.dumps(value):.40}, which is not a number")


def _layer(entry: Any, where: str, typed: str | None, options: ImportOptions) -> tuple[Floats, Any, str]:
    fields = _fields(entry, where, ("weights",), ("bias", "activation"))
    lines = _list(fields["weights"], f'"weights" of {where}')
    if not isinstance(lines[0], list):
        raise QffError(f'"weights" of {where} must be a list of rows, one for each neuron: [[...], [...]]')
    limits.check_limit(len(lines), limits.MAX_WIDTH, f"neurons in {where}")
    rows = [_numbers(line, f"row {i} of the weights of {where}") for i, line in enumerate(lines, 1)]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise QffError(f"{where}: row {number} of the weights has {len(row)} values, and row 1 has {len(rows[0])}")
    bias = fields.get("bias")
    if bias is not None:
        bias = _numbers(bias if isinstance(bias, list) else [bias], f'"bias" of {where}')
    activation = fields.get("activation")
    if activation is not None and typed:
        raise QffError(f"{where} already has an activation; leave out --activations")
    activation = typed or activation
    if not isinstance(activation, str):
        raise QffError(f'{where} needs an "activation", such as "relu", or "linear" for none')
    weights = np.array(rows)
    return weights.T if options.layout == "in-out" else weights, 0.0 if bias is None else bias, activation


def _range(entry: dict[str, Any]) -> tuple[float, float] | None:
    if entry.get("range") is None:
        return None
    ends = _numbers(entry["range"], f"the range of {entry['name']!r}").tolist()
    if len(ends) != 2 or not -math.inf < ends[0] <= ends[1] < math.inf:
        raise QffError(f"the range of {entry['name']!r} must be [low, high], both finite, not {ends}")
    return ends[0], ends[1]
