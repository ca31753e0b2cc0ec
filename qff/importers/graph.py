"""What each importer returns, and the walk that formats with a graph share."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any, Literal

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.refusals import SKIP_CONNECTION, MixesRowsError, named_kind
from qff.importers.signal import Signal

# Names that exporters make up. They say nothing, and no log has a column of that name.
_MADE_UP = re.compile(
    r"(.*(input|output|tensor).*|x|y|z|out|args?|variable|probabilities|identity|.*partitionedcall|sequential|model"
    r"|functional|dense|linear|gemm|matmul|addmm|view|reshape|(un)?squeeze|flatten|getitem|select|slice|cat|concat"
    r"|add|sub|mul(tiply)?|div|neg|clamp|clip|m(in|ax)imum|where|activation|rescaling|lambda|.*normalization"
    r"|.*(re_?lu6?|elu|silu|tanh|sigmoid|softmax|softplus)|arg(max|min))?([_\d](add|matmul)?)*|.*[/:.].*",
    re.IGNORECASE,
)
# Kinds of step, as every format spells them, in lower case and without underscores.
_DIFFERENCES = {"sub", "subtract", "squareddifference"}
_MEANS = {"mean", "reducemean"}
_SUMS = {"sum", "reducesum", "reducesumsquare", "reducel1", "reducel2", "reducemax", "norm"}
_MOVES = {"inputlayer", "identity", "reshape", "flatten", "squeeze", "unsqueeze", "expanddims", "transpose", "permute"}
_MOVES |= {"slice", "stridedslice", "getitem", "gather", "arrayfeatureextractor", "split", "splitv", "pack", "unpack"}
_MOVES |= {"concat", "concatenate", "concatenation"}
_TO_FLOAT = {"cast", "shape", "scaler", "dense", "rescaling", "normalization", "batchnormalization", "truedivide"}


@dataclass(frozen=True)
class Scores:
    """An output that stands for classes. ``is_label``: the model gives the chosen class, not ``values`` themselves."""

    values: Any
    rule: Literal["highest", "lowest", "threshold"] = "highest"
    classes: tuple[str, ...] | None = None
    threshold: float = 0.5
    is_label: bool = False
    comparison: str = "greater"  # With the threshold, as NumPy names it. It holds for the second class.


@dataclass(frozen=True)
class Head:
    """One output of a model. ``run`` takes one row of ``inputs`` values, and gives a tensor or Scores."""

    inputs: int
    run: Callable[[Signal], Any]
    name: str = ""
    weights: tuple[str, ...] = ()
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    input_ranges: tuple[tuple[float, float] | None, ...] | None = None
    stem: str = ""  # A name that a user gave to the whole output.
    graph: "Graph | None" = None  # And this output's key in it, to run it together with others.
    key: str = ""
    unordered_inputs: Mapping[str, tuple[str, ...]] | None = None  # Each one's values, if the file keeps no order.


@dataclass(frozen=True)
class Step:
    """``run`` takes a value for each of ``inputs``, or None for an empty name, and returns a list of ``outputs``."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    run: Callable[..., Sequence[Any]]
    weights: Sequence[str] = ()
    kind: str = ""  # The operator's name.

    @classmethod
    def constant(cls, key: str, load: Callable[[], Any], shape: Sequence[int], name: str | None = None) -> "Step":
        """It is loaded only if an output needs it. Matrices are listed as that output's weights."""
        is_matrix = len(shape) > 1 and math.prod(shape) > 1
        return cls((), [key], cache(lambda: [load()]), [name or key] if is_matrix else ())


@dataclass(frozen=True)
class Graph:
    """Steps are in running order. Several inputs lie side by side in a row. An unknown dimension is None."""

    inputs: Mapping[str, Sequence[int | None]]
    steps: Sequence[Step]
    labels: Mapping[str, str] = field(default_factory=dict)  # Users' names for inputs, where those differ.
    other_types: Mapping[str, str] = field(default_factory=dict)  # Of the inputs that are not floats.
    keeps_order: bool = True  # Of its inputs.

    def head(self, output: str, name: str | None = None) -> Head:
        alone, name = self.together([output]), name or output
        stem = "" if is_made_up(name) or not name.isidentifier() else name
        return replace(alone, run=lambda row: alone.run(row)[0], name=name, stem=stem, graph=self, key=output)

    def together(self, outputs: Sequence[str]) -> Head:
        """Its ``run`` gives a list of these outputs. A row holds the inputs that any of them needs."""
        steps, needed = self.needed(outputs)
        shapes = {key: _known(key, shape) for key, shape in self.inputs.items() if key in needed}
        weights = tuple(dict.fromkeys(weight for step in steps for weight in step.weights))

        def run(row: Signal, batch: int) -> list[Any]:
            self._refuse_integer_arithmetic(steps)
            values, start = {}, 0
            for key, shape in shapes.items():
                stop = start + math.prod(shape) // batch
                values[key], start = row.picked(np.arange(start, stop)).batched(shape, batch), stop
            values = evaluate(steps, values)
            return [values[output] for output in outputs]

        if not shapes:  # A constant, such as a policy's standard deviation.
            return Head(1, lambda row: run(row, 1))
        size = sum(map(math.prod, shapes.values()))
        # An export fixes the batch at its example's size, unless the first axis turns out to be part of the row.
        firsts = {shape[0] if len(shape) > 1 else 1 for shape in shapes.values()}
        batch = firsts.pop() if len(firsts) == 1 else 1
        if batch > 1 and size <= limits.MAX_WIDTH and _mixes_rows(lambda: run(Signal.source(size // batch), batch)):
            batch = 1
        limits.check_limit(size // batch, limits.MAX_WIDTH, "inputs")
        head = Head(size // batch, lambda row: run(row, batch), weights=weights)
        labels = [self.labels.get(key, key) for key in shapes]
        # Names show in what order several inputs lie in a row. A lone input's name is only a function's parameter.
        if len(labels) == 1 or (self.keeps_order and all(map(is_made_up, labels))):
            return head
        groups = [
            numbered(label, math.prod(shape) // batch) for label, shape in zip(labels, shapes.values(), strict=True)
        ]
        unordered = None if self.keeps_order else dict(zip(labels, groups, strict=True))
        return replace(head, input_names=tuple(chain(*groups)), unordered_inputs=unordered)

    def _refuse_integer_arithmetic(self, steps: Sequence[Step]) -> None:
        """Integers truncate and wrap, so an input of them may only be moved until it becomes floats."""
        types = dict(self.other_types)
        for step in steps:
            found = [types[key] for key in step.inputs if key in types]
            if found and _plain_kind(step) in _MOVES:
                types.update(dict.fromkeys(step.outputs, found[0]))
            elif found and _plain_kind(step) not in _TO_FLOAT:
                raise named_kind(step.kind) or QffError(
                    f"{step.kind} on an input of {found[0]} cannot be run, since qff computes with real numbers"
                )

    def needed(self, outputs: Sequence[str]) -> tuple[list[Step], set[str]]:
        """The steps and the tensors that these outputs depend on."""
        limits.check_limit(len(self.steps), limits.MAX_OPERATORS, "operators and constants")
        tensors, steps = set(outputs), []
        for step in reversed(self.steps):
            if tensors.intersection(filter(None, step.outputs)):
                tensors.update(step.inputs)
                steps.append(step)
        return steps[::-1], tensors


def evaluate(steps: Sequence[Step], inputs: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(inputs)
    for number, step in enumerate(steps):
        if missing := [name for name in step.inputs if name and name not in values]:
            raise QffError(f"the graph uses {missing[0]!r} before anything computes it")
        try:
            results = step.run(*(values[name] if name else None for name in step.inputs))
        except QffError as error:
            raise _cause(error, steps[number:]) from None
        values.update(zip(step.outputs, results, strict=False))
    return values


def _cause(error: QffError, rest: Sequence[Step]) -> QffError:
    """What first fails is often only the plumbing round a layer that has a name."""
    kinds = [_plain_kind(step) for step in rest]
    differences = [set(step.inputs) for step, kind in zip(rest, kinds, strict=True) if kind in _DIFFERENCES]
    for step, kind in zip(rest, kinds, strict=True):
        if kind in _MEANS and {step.inputs[0], step.outputs[0]} in differences:
            return QffError("subtracting a layer's own mean, as in detrending or layer normalisation, cannot be run")
        if kind in _MEANS | _SUMS and kinds[0] in _DIFFERENCES and str(error) == SKIP_CONNECTION:
            return QffError(
                "a reconstruction error cannot be run, since it compares a layer with an earlier one; export the "
                "autoencoder alone, and compare its outputs with its inputs in your program"
            )
        if named := named_kind(step.kind):
            return named
    return error


def _plain_kind(step: Step) -> str:
    return step.kind.lower().replace("_", "")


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
