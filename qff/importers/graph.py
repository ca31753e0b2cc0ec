"""What each importer returns, and the walk that formats with a graph share."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.refusals import MixesRowsError, named_kind
from qff.importers.signal import Signal

# Names that exporters make up. They say nothing, and no log has a column of that name.
_MADE_UP = re.compile(
    r"(.*(input|output|tensor).*|x|y|z|out|args?|variable|probabilities|identity|.*partitionedcall|sequential|model"
    r"|functional|dense|linear|gemm|matmul|addmm|view|reshape|(un)?squeeze|flatten|getitem|select|slice|cat|concat"
    r"|add|sub|mul(tiply)?|div|neg|clamp|clip|m(in|ax)imum|where|activation|rescaling|lambda|.*normalization"
    r"|.*(re_?lu6?|elu|silu|tanh|sigmoid|softmax|softplus)|arg(max|min))?([_\d](add|matmul)?)*|.*[/:.].*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Scores:
    """An output that stands for classes. ``is_label``: the model gives the chosen class, not ``values`` themselves."""

    values: Any
    rule: Literal["highest", "lowest", "threshold"] = "highest"
    classes: tuple[str, ...] | None = None
    threshold: float = 0.5
    is_label: bool = False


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

    def head(self, output: str, name: str | None = None) -> Head:
        steps, needed = self.needed([output])
        shapes = {key: _known(key, shape) for key, shape in self.inputs.items() if key in needed}
        if not shapes:  # A constant, such as a policy's standard deviation.
            return Head(1, lambda _: evaluate(steps, {})[output], name or output)
        weights = tuple(dict.fromkeys(weight for step in steps for weight in step.weights))

        def run(row: Signal, batch: int) -> Any:
            values, start = {}, 0
            for key, shape in shapes.items():
                stop = start + math.prod(shape) // batch
                values[key], start = row.picked(np.arange(start, stop)).batched(shape, batch), stop
            return evaluate(steps, values)[output]

        size = sum(map(math.prod, shapes.values()))
        # An export fixes the batch at its example's size, unless the first axis turns out to be part of the row.
        firsts = {shape[0] if len(shape) > 1 else 1 for shape in shapes.values()}
        batch = firsts.pop() if len(firsts) == 1 else 1
        if batch > 1 and size <= limits.MAX_WIDTH and _mixes_rows(lambda: run(Signal.source(size // batch), batch)):
            batch = 1
        limits.check_limit(size // batch, limits.MAX_WIDTH, "inputs")
        names = _input_names({self.labels.get(key, key): math.prod(shape) // batch for key, shape in shapes.items()})
        head = Head(size // batch, lambda row: run(row, batch), name or output, weights, names)
        if is_made_up(head.name) or not head.name.isidentifier():
            return head
        return replace(head, stem=head.name)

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
        except QffError as error:  # What first fails is often only the plumbing round a layer that has a name.
            raise next(filter(None, (named_kind(later.kind) for later in steps[number:])), error) from None
        values.update(zip(step.outputs, results, strict=False))
    return values


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.fullmatch(name))


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}_{i}" for i in range(count))


def _input_names(widths: Mapping[str, int]) -> tuple[str, ...] | None:
    """Names show in what order several inputs lie in a row. A lone input's name is only a function's parameter."""
    if len(widths) == 1 or all(map(is_made_up, widths)):
        return None
    return tuple(name for stem, width in widths.items() for name in numbered(stem, width))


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
