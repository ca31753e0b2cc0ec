"""The order of a row, for a file that does not keep the order of its inputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.options import ImportOptions, listed
from qff.importers.record.graph import ModelOutput

RowSource = Callable[[tuple[str, ...] | None, int], Floats]


def in_stated_order(
    chosen: ModelOutput, options: ImportOptions, rows: RowSource | None
) -> tuple[ModelOutput, ImportOptions]:
    """``--input-names`` lists the file's own names in the user's order. Without it, ``rows`` must go by name."""
    groups, own = chosen.unordered_inputs, chosen.input_names
    if not groups or not own:
        return chosen, options
    typed = listed(options.input_names)
    if typed is None:
        if rows and (problem := _why_not_by_name(rows, own)):
            raise _question(chosen, problem)
        return chosen, options
    names: list[str] = []
    sources: list[str] = []
    for entry in typed:
        name, _, source = (part.strip() for part in entry.rpartition("="))
        values = groups.get(source, (source,))
        names += [name] if name else values
        sources += values
    if sorted(sources) != sorted(own) or len(names) != len(own):
        raise _question(chosen, "--input-names does not name each of them once")
    places = np.array([sources.index(name) for name in own])
    reordered = replace(chosen, run=lambda row: chosen.run(row.picked(places)), input_names=tuple(names))
    if ranges := chosen.input_ranges:
        reordered = replace(reordered, input_ranges=tuple(ranges[own.index(name)] for name in sources))
    return reordered, replace(options, input_names=None)


def _why_not_by_name(rows: RowSource, names: tuple[str, ...]) -> str | None:
    try:
        rows(tuple(f"not {name}" for name in names), len(names))
    except QffError:
        pass
    else:
        return "the rows' columns would be taken by position"
    try:
        rows(names[::-1], len(names))  # In order, names such as x0 and x1 would only count the columns.
    except QffError:
        return f"the rows cannot be read by column names such as {names[0]!r}"
    return None


def _question(chosen: ModelOutput, problem: str) -> QffError:
    assert chosen.unordered_inputs and chosen.input_names
    inputs = ", ".join(f"{name!r} of {len(values)}" for name, values in chosen.unordered_inputs.items())
    return QffError(
        f"the file does not keep the order of its inputs ({inputs}), and {problem}. List the inputs with "
        "--input-names, in the order of your columns; or match each column to its value, as in "
        f"--input-names COLUMN={chosen.input_names[0]},COLUMN={chosen.input_names[1]},..."
    )
