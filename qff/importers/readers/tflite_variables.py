"""TFLite's resource variables, as tensors that are each written once, and as state."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qff.errors import QffError
from qff.importers.readers.tflite_quantization import is_quantized, recoded
from qff.importers.readers.tflite_schema import each, settings_of, type_name
from qff.importers.record.formulas import apply, varies
from qff.importers.record.graph import Operator
from qff.importers.record.operators import FLOAT_TYPES

KINDS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


class Held(NamedTuple):
    """What a variable holds: a value's key among the operators, and the file's tensor that it came from."""

    key: str
    tensor: Any


class State(NamedTuple):
    key: str
    shape: list[int]
    next_key: str


class Variables:
    """Follows the operators of one subgraph in order. ``first`` gives each variable's first value and its tensor."""

    def __init__(self, tensors: Sequence[Any], first: Callable[[], Mapping[str, tuple[Any, Any]]]) -> None:
        self.latest: dict[str, Held] = {}
        self._tensors, self._first = tensors, first
        self._names: dict[int, str] = {}
        self._read_first: dict[str, Any] = {}  # Variables that are read before they are written, with that tensor.

    def operators(self, kind: str, step: Any) -> list[Operator]:
        if kind == "VAR_HANDLE":
            settings = settings_of(step)
            parts = (settings.Container(), settings.SharedName()) if settings else ()
            self._names[step.Outputs(0)] = b"/".join(filter(None, parts)).decode()
            return []
        if step.Inputs(0) not in self._names:
            raise QffError(f"{kind} on a variable that no VAR_HANDLE names cannot be run")
        name = self._names[step.Inputs(0)]
        if kind == "ASSIGN_VARIABLE":
            self.latest[name] = Held(str(step.Inputs(1)), self._tensors[step.Inputs(1)])
            return []
        key, tensor = str(step.Outputs(0)), self._tensors[step.Outputs(0)]
        if name not in self.latest:
            self._read_first.setdefault(name, tensor)
        held = self.latest.get(name) or Held(f"{name} before", self._read_first[name])
        return [Operator([held.key], [key], lambda value: [recoded(value, held.tensor, tensor)])]

    def check_is_no_operand(self, kind: str, step: Any) -> None:
        if self._names.keys() & set(each(step, "Inputs")):
            raise QffError(f"{kind} is handed a variable, which cannot be run")

    def round_operators(self, operators: list[Operator]) -> tuple[list[Operator], list[State]]:
        """Adds where the variables come from and go. State starts at zero, so it is a variable less its first value."""
        before, after, states = [], [], []
        for name, tensor in self._read_first.items():
            first = self._first_value(name, tensor)
            if name not in self.latest:
                before.append(Operator.constant(f"{name} before", partial(np.asarray, first), first.shape, name))
                continue
            if not (type_name(tensor) in FLOAT_TYPES or is_quantized(tensor)):
                raise QffError(f"the variable {name!r} of {type_name(tensor)} cannot be run; state is real numbers")
            state, last = State(f"variable {name}", list(first.shape), f"{name} after"), self.latest[name]
            before.append(Operator([state.key], [f"{name} before"], lambda x, first=first: [apply("add", x, first)]))
            after.append(Operator([last.key], [state.next_key], partial(_next, name, first, last.tensor, tensor)))
            states.append(state)
        return before + operators + after, states

    def _first_value(self, name: str, tensor: Any) -> Any:
        if name not in self._first():
            raise QffError(f"the variable {name!r} is read before the file gives it a value")
        value, written = self._first()[name]
        if each(tensor, "Shape") and np.size(value) != np.prod(each(tensor, "Shape")):
            raise QffError(f"the variable {name!r} starts with the shape {np.shape(value)}, and is read with another")
        return np.asarray(recoded(value, written, tensor))


def _next(name: str, first: Any, written: Any, read: Any, value: Any) -> list[Any]:
    if not varies(value) or value.shape != first.shape:
        raise QffError(f"the variable {name!r} is given a constant or another shape, which cannot be run")
    return [apply("subtract", recoded(value, written, read), first)]
