"""What each reader returns, and the walk that formats with a graph share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any

from qff import limits
from qff.errors import QffError
from qff.importers.record.formulas import recorded, varies
from qff.importers.record.nodes import Given, Values
from qff.importers.record.tensor import Tensor
from qff.importers.refusals import MixesRowsError, free_length, named_kind
from qff.network.view import STATE

# Names that exporters make up. They say nothing, and no log has a column of that name.
_MADE_UP = re.compile(
    r"(.*(input|output|tensor).*|x|y|z|out|args?|variable|probabilities|identity|.*partitionedcall|sequential|model"
    r"|functional|dense|linear|gemm|matmul|addmm|view|reshape|(un)?squeeze|flatten|getitem|select|slice|cat|concat"
    r"|add|sub|mul(tiply)?|div|neg|clamp|clip|m(in|ax)imum|where|activation|rescaling|lambda|.*normalization"
    r"|.*(re_?lu6?|elu|silu|tanh|sigmoid|softmax|softplus)|arg(max|min))?([_\d](add|matmul)?)*|.*[/:.].*",
    re.IGNORECASE,
)
# Kinds of operator, as every format spells them, in lower case and without underscores.
_MOVES = {"inputlayer", "identity", "reshape", "flatten", "squeeze", "unsqueeze", "expanddims", "transpose", "permute"}
_MOVES |= {"slice", "stridedslice", "getitem", "gather", "arrayfeatureextractor", "split", "splitv", "pack", "unpack"}
_MOVES |= {"concat", "concatenate", "concatenation"}
_ALONG_AN_AXIS = re.compile("conv|pool|lstm|gru|rnn|bidirectional|while|reduce|mean|sum")
_TO_FLOAT = {"cast", "shape", "scaler", "dense", "rescaling", "normalization", "batchnormalization", "truedivide"}


@dataclass(frozen=True)
class ModelOutput:
    """One output of a model. ``run`` takes one row of ``inputs`` values, and gives a tensor or Scores."""

    inputs: int
    run: Callable[[Tensor], Any]
    name: str = ""
    weights: tuple[str, ...] = ()
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    input_ranges: tuple[tuple[float, float] | None, ...] | None = None
    stem: str = ""  # A name that a user gave to the whole output.
    graph: "Graph | None" = None  # And this output's key in it, to run it together with others.
    key: str = ""
    unordered_inputs: Mapping[str, tuple[str, ...]] | None = None  # Each one's values, if the file keeps no order.
    was_quantized: bool = False  # As a Network has it.


@dataclass(frozen=True)
class Operator:
    """``run`` takes a value for each of ``inputs``, or None for an empty name, and returns a list of ``outputs``."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    run: Callable[..., Sequence[Any]]
    weights: Sequence[str] = ()
    kind: str = ""  # The operator's name.

    @classmethod
    def constant(cls, key: str, load: Callable[[], Any], shape: Sequence[int], name: str | None = None) -> "Operator":
        """It is loaded only if an output needs it. Matrices are listed as that output's weights."""
        is_matrix = len(shape) > 1 and math.prod(shape) > 1
        return cls((), [key], cache(lambda: [load()]), [name or key] if is_matrix else ())


@dataclass(frozen=True)
class Graph:
    """Operators are in running order. Several inputs lie side by side in a row. An unknown dimension is None."""

    inputs: Mapping[str, Sequence[int | None]]
    operators: Sequence[Operator]
    labels: Mapping[str, str] = field(default_factory=dict)  # Users' names for inputs, where those differ.
    other_types: Mapping[str, str] = field(default_factory=dict)  # Of the inputs that are not floats.
    keeps_order: bool = True  # Of its inputs.
    state: Mapping[str, str] = field(default_factory=dict)  # For some inputs, the output that each is in the next step.
    ranges: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)  # That the file gives its inputs.
    was_quantized: bool = False  # As a Network has it.

    def outputs(self, keys: Mapping[str, str], state: Mapping[str, str] | None) -> list[ModelOutput]:
        """``keys`` has each output's by its name. ``state`` pairs the names of inputs and outputs, which then leave."""
        inputs, pairs = {self.labels.get(key, key): key for key in self.inputs if key not in self.state}, state or {}
        for noun, names, known in (("input", pairs.keys(), inputs), ("output", pairs.values(), keys)):
            if unknown := [name for name in names if name not in known]:
                raise QffError(f"--state: the model has no {noun} {unknown[0]!r}; it has {', '.join(map(repr, known))}")
        if pairs and (len(pairs) == len(inputs) or set(keys) <= set(pairs.values())):
            raise QffError("--state must leave the model an input and an output")
        graph = replace(self, state={**self.state, **{inputs[name]: keys[out] for name, out in pairs.items()}})
        return [graph._output(key, name) for name, key in keys.items() if name not in pairs.values()]

    def _output(self, key: str, name: str) -> ModelOutput:
        alone, stem = self.together([key]), "" if is_made_up(name) or not name.isidentifier() else name
        return replace(alone, run=lambda row: alone.run(row)[0], name=name, stem=stem, graph=self, key=key)

    def together(self, outputs: Sequence[str]) -> ModelOutput:
        """Its ``run`` gives a list of these outputs. A row holds the inputs that any of them, or the state, needs."""
        operators, needed = self.needed([*outputs, *self.state.values()])
        shapes = {key: _known(key, shape) for key, shape in self.inputs.items() if key in needed - self.state.keys()}
        weights = tuple(dict.fromkeys(weight for operator in operators for weight in operator.weights))

        def run(row: Tensor, batch: int) -> list[Any]:
            self._refuse_integer_arithmetic(operators)
            self._refuse_free_lengths(shapes, operators)
            row.record.input_shape = _row_shape(next(iter(shapes.values())), batch) if len(shapes) == 1 else None
            values = _side_by_side(row, shapes, batch) | self._state_tensors(row, batch)
            values = evaluate(operators, values)
            if self.state:
                row.record.next_state = Values.joined([self._next(key, values) for key in self.state])
            return [values[output] for output in outputs]

        if not shapes:  # A constant, such as a policy's standard deviation.
            return ModelOutput(1, lambda row: run(row, 1))
        size = sum(map(math.prod, shapes.values()))
        # An export fixes the batch at its example's size, unless the first axis turns out to be part of the row.
        firsts = {shape[0] if len(shape) > 1 else 1 for shape in shapes.values()}
        batch = firsts.pop() if len(firsts) == 1 else 1
        if batch > 1 and size <= limits.MAX_INPUTS and _mixes_rows(lambda: run(Tensor.inputs(size // batch), batch)):
            batch = 1
        limits.check_limit(size // batch, limits.MAX_INPUTS, "inputs")
        output = ModelOutput(size // batch, lambda row: run(row, batch), weights=weights)
        output = replace(output, was_quantized=self.was_quantized)
        if any(map(self.ranges.get, shapes)):
            ranges = ([self.ranges.get(key)] * (math.prod(shape) // batch) for key, shape in shapes.items())
            output = replace(output, input_ranges=tuple(chain(*ranges)))
        labels = [self.labels.get(key, key) for key in shapes]
        # Names show in what order several inputs lie in a row. A lone input's name is only a function's parameter.
        if len(labels) == 1 or (self.keeps_order and all(map(is_made_up, labels))):
            return output
        groups = [
            numbered(label, math.prod(shape) // batch) for label, shape in zip(labels, shapes.values(), strict=True)
        ]
        unordered = None if self.keeps_order else dict(zip(labels, groups, strict=True))
        return replace(output, input_names=tuple(chain(*groups)), unordered_inputs=unordered)

    def _refuse_free_lengths(self, keys: Iterable[str], operators: Sequence[Operator]) -> None:
        """A free axis is taken as 1, which is right for a batch or a step, but not for a window."""
        if self.state or not any(_ALONG_AN_AXIS.search(_plain_kind(operator)) for operator in operators):
            return
        for key in keys:
            if len(self.inputs[key]) > 2 and None in self.inputs[key][1:]:
                raise free_length(self.labels.get(key, key))

    def _state_tensors(self, row: Tensor, batch: int) -> dict[str, Tensor]:
        shapes = {key: _known(key, self.inputs[key]) for key in self.state}
        if not shapes:
            return {}
        if batch > 1 and not all(batch in shape[:-1] for shape in shapes.values()):
            raise MixesRowsError
        size = sum(map(math.prod, shapes.values())) // batch
        limits.check_limit(size, limits.MAX_INPUTS, "values of state")
        tensors = _side_by_side(row.as_row(row.record.add(Given(STATE, size))), shapes, batch)
        for key, shape in shapes.items() if batch > 1 else ():  # PyTorch's is (layers, batch, units).
            axis = max(axis for axis, length in enumerate(shape[:-1]) if length == batch)
            tensors[key] = replace(tensors[key], outer=math.prod(shape[:axis]))
        return tensors

    def _next(self, key: str, values: Mapping[str, Any]) -> Values:
        name, now, value = self.labels.get(key, key), values[key], values[self.state[key]]
        if not varies(value):
            raise QffError(f"--state: the output that is to become {name!r} is a constant or a class")
        then = recorded(value)
        if [size for size in then.shape if size > 1] != [size for size in now.shape if size > 1]:
            raise QffError(f"--state: {name!r} has the shape {now.shape}, and the output paired with it {then.shape}")
        if then.outer != now.outer:
            raise MixesRowsError
        return then.values

    def _refuse_integer_arithmetic(self, operators: Sequence[Operator]) -> None:
        """Integers truncate and wrap, so an input of them may only be moved until it becomes floats."""
        types = dict(self.other_types)
        for operator in operators:
            found = [types[key] for key in operator.inputs if key in types]
            if found and _plain_kind(operator) in _MOVES:
                types.update(dict.fromkeys(operator.outputs, found[0]))
            elif found and _plain_kind(operator) not in _TO_FLOAT:
                raise named_kind(operator.kind) or QffError(
                    f"{operator.kind} on an input of {found[0]} cannot be run, since qff computes with real numbers"
                )

    def needed(self, outputs: Sequence[str]) -> tuple[list[Operator], set[str]]:
        """The operators and the tensors that these outputs depend on."""
        limits.check_limit(len(self.operators), limits.MAX_OPERATORS, "operators and constants")
        tensors, operators = set(outputs), []
        for operator in reversed(self.operators):
            if tensors.intersection(filter(None, operator.outputs)):
                tensors.update(operator.inputs)
                operators.append(operator)
        return operators[::-1], tensors


def _row_shape(shape: tuple[int, ...], batch: int) -> tuple[int, ...]:
    return shape[1:] if shape[:1] == (batch,) else shape


def _side_by_side(row: Tensor, shapes: Mapping[str, tuple[int, ...]], batch: int) -> dict[str, Tensor]:
    tensors, start = {}, 0
    for key, shape in shapes.items():
        stop = start + math.prod(shape) // batch
        tensors[key], start = row.picked(slice(start, stop)).batched(shape, batch), stop
    return tensors


def evaluate(operators: Sequence[Operator], inputs: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(inputs)
    for number, operator in enumerate(operators):
        if missing := [name for name in operator.inputs if name and name not in values]:
            raise QffError(f"the graph uses {missing[0]!r} before anything computes it")
        try:
            results = operator.run(*(values[name] if name else None for name in operator.inputs))
        except QffError as error:
            raise _cause(error, operators[number:]) from None
        values.update(zip(operator.outputs, results, strict=False))
    return values


def _cause(error: QffError, rest: Sequence[Operator]) -> QffError:
    """What first fails is often only the plumbing round a layer that has a name."""
    return next(filter(None, (named_kind(operator.kind) for operator in rest)), error)


def _plain_kind(operator: Operator) -> str:
    return operator.kind.lower().replace("_", "")


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.fullmatch(name))


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}_{i}" for i in range(count))


def _known(name: str, shape: Sequence[int | None]) -> tuple[int, ...]:
    if shape and (shape[-1] is None or (None in shape[1:] and len(shape) > 3)):
        raise QffError(f"the size of the input {name!r} is not fixed; export the model with only its batch left free")
    known = tuple(1 if size is None else size for size in shape)
    if min(known, default=1) < 1:
        raise QffError(f"the input {name!r} has the shape {known}")
    return known


def _mixes_rows(run: Callable[[], Any]) -> bool:
    try:
        run()
    except QffError as error:
        return isinstance(error, MixesRowsError)
    return False
