"""A quantized model beside its float original, on the same rows."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Flags, Floats, Ints
from qff.errors import QffError
from qff.fingerprint import has_fingerprint
from qff.float_model import load_window_network
from qff.importers import ImportOptions, RowSource, load_network
from qff.model import Columns, Model
from qff.network import Network
from qff.program.units import in_physical_units
from qff.recipe import options_of
from qff.rows import Rows
from qff.stream_rows import StreamRows, as_rows

ANOTHER_MODEL = "the float model is not the one that was quantized"

_VALUES_AT_ONCE = 1 << 22
_OF_THE_CONTAINER = ("output", "activations", "layout", "input_shape")


class Original(NamedTuple):
    network: Network
    options: dict[str, Any]  # That it was imported with.
    is_same: bool | None  # As the one that was quantized. A file of version 1 cannot tell.


class Comparison(NamedTuple):
    """One line for each real step."""

    given: NDArray[Any]  # (sequences, steps, inputs), as the board takes them. Short sequences are filled up.
    is_real: Flags
    inputs: Floats  # Physical, followed by the float model's state.
    integer: Floats
    reference: Floats
    status: Ints


def float_original(model: Model, source: Any, given: Mapping[str, Any], rows: RowSource | None = None) -> Original:
    """Imported with the options that the file remembers, and those ``given`` in their place.

    The same model in another container may need fewer: ONNX states its activations, and may have its scaling built in.
    """
    remembered = remembered_import_options(model)
    if isinstance(source, Network):
        return Original(source, {}, _is_same(model, source, remembered.keys()))
    portable = {key: value for key, value in remembered.items() if key not in _OF_THE_CONTAINER}
    given = {key: value for key, value in given.items() if value is not None}
    others, refusals = [], []
    choices = [{key: value for key, value in each.items() if key not in given} for each in (remembered, portable, {})]
    for options in (each | given for index, each in enumerate(choices) if each not in choices[:index]):
        try:
            network = _imported(model, source, ImportOptions(**options), rows)
        except QffError as refusal:
            refusals.append(refusal)
            continue
        others.append(Original(network, options, _is_same(model, network, remembered.keys() - options.keys())))
        if others[-1].is_same:
            return others[-1]
    if not others:
        raise refusals[0]
    return others[0]


def remembered_import_options(model: Model) -> dict[str, Any]:
    options = options_of(model.contents) if model.contents.origin else {}
    return {field.name: options[field.name] for field in fields(ImportOptions) if field.name in options}


def _imported(model: Model, source: Any, options: ImportOptions, rows: RowSource | None) -> Network:
    row_shape = origin.row_shape if (origin := model.contents.origin) and not options.state else ()
    if model.program.stream:
        return load_window_network(source, options, row_shape)
    no_rows = np.zeros((0, len(model.input_names)))  # They still tell a live module's width.
    return load_network(source, options, rows or (lambda _names, _count: no_rows), row_shape=row_shape)


def _is_same(model: Model, network: Network, left_out: Set[str]) -> bool | None:
    if not (model.verdict and (origin := model.contents.origin)):
        return None
    if mismatch(model, network) or _other_meanings(model, network) - left_out:
        return False
    return has_fingerprint(origin.fingerprint, network, model.program, model.verdict.budget)


def _other_meanings(model: Model, network: Network) -> set[str]:
    """The options under which equal numbers would mean something else. Another container may have other names."""
    names: dict[str, tuple[Sequence[str], Sequence[str] | None]] = {
        "output_names": (model.output_names, network.output_names)
    }
    if not model.program.stream:  # A stream's inputs are steps, and not the float model's window.
        names["input_names"] = model.input_names, network.input_names
    changed = set()
    if (ours := model.decision) and (theirs := network.decision):
        names["classes"] = ours.classes, theirs.classes
        moved = ours.rule == "threshold" and not math.isclose(
            ours.threshold, theirs.threshold, rel_tol=1e-5, abs_tol=1e-9
        )
        if moved or ours.rule != theirs.rule:
            changed.add("decision")
    return changed | {option for option, pair in names.items() if _is_reordered(*pair)}


def _is_reordered(ours: Sequence[str], theirs: Sequence[str] | None) -> bool:
    return theirs is not None and list(ours) != list(theirs) and sorted(ours) == sorted(theirs)


def mismatch(model: Model, network: Network) -> str | None:
    """Why the two cannot take the same rows, if so."""
    inputs, outputs, stream = len(model.input_names), len(model.output_names), model.program.stream
    if bool(network.next_state) != model.program.has_state:
        return "only one of the float model and the quantized one has state; give the same state="
    if stream:
        shape = (stream.window, inputs // stream.steps)
        if network.window is None or network.window.shape != shape:
            return "the float model does not read the file's window of {} steps of {} values".format(*shape)
        inputs = network.inputs
    if (network.inputs, network.outputs) != (inputs, outputs):
        return (
            f"the float model has {network.inputs} inputs and {network.outputs} outputs, "
            f"but the quantized one has {inputs} and {outputs}"
        )
    return None


def read_physical(
    model: Model, network: Network, rows: Any, columns: Columns, sequence_column: Any, label_columns: Sequence[str] = ()
) -> Rows:
    """With the float model at hand, the rows of a stream may be whole windows."""
    if not (stream := model.program.stream):
        return model.read_rows(rows, columns, sequence_column, label_columns=label_columns)
    if problem := mismatch(model, network):
        raise QffError(problem)
    names = model.input_names
    reader = StreamRows(stream, len(names) // stream.steps, names, network.window, label_columns)
    return reader.runs(rows, columns, sequence_column)


def compare(model: Model, network: Network, rows: Rows) -> Comparison:
    program, (given, is_real) = model.program, rows.in_sequences()
    if counts := program.input_counts:  # Floats stay as they are: their rounding to float32 is part of the error.
        given = np.clip(counts.nearest(given), *model.count_limits)
    outputs, status = (part[is_real] for part in program.run(given))
    physical = in_physical_units(given, counts)
    if program.stream:
        reference = np.array([_on_windows(model, network, sequence) for sequence in physical])[is_real]
        inputs = physical[is_real]
    else:
        inputs = network.with_state(physical)[is_real]
        reference = network.answers(inputs)
    return Comparison(given, is_real, inputs, in_physical_units(outputs, program.output_counts), reference, status)


def window_rows(model: Model, network: Network, sequence: Floats, runs: slice | Ints) -> Floats:
    """What the float model is given for these runs of a stream."""
    assert model.program.stream and network.window is not None
    return as_rows(model.program.stream.windows(sequence, runs), network.window)


def _on_windows(model: Model, network: Network, sequence: Floats) -> Floats:
    """NaN while the window fills, as the float model has no answer then."""
    assert model.program.stream
    answers, step = np.full((len(sequence), network.outputs), np.nan), max(_VALUES_AT_ONCE // network.inputs, 1)
    for start in range(model.program.stream.runs - 1, len(sequence), step):
        runs = slice(start, start + step)
        answers[runs] = network.answers(window_rows(model, network, sequence, runs))
    return answers
