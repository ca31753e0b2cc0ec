"""Finds the largest error, on the user's rows and anywhere in the ranges."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.model import Model
from qff.phrases import INPUTS_IN_A_LINE
from qff.program.units import in_physical_units
from qff.proof.prover import Search, explore
from qff.report.drift import Drift
from qff.report.wording import Table
from qff.stream_rows import as_rows, channel_names, window_names


class Worst(NamedTuple):
    where: str
    name: str
    reference: float
    integer: float
    share: float  # Of the budget.
    inputs: Table | None  # Physical, if they are few or have state.
    as_run: Table | None  # The lines that make ``qff run`` give it again.


def worst_on_rows(model: Model, drift: Drift) -> Worst:
    at = drift.worst
    where = f"data row {drift.lines[at] + 1:,}"
    if model.program.has_state:
        where += f", step {drift.steps[at] + 1:,} of its sequence"
    return _worst(model, drift, where, drift.worst_row[: drift.network.inputs], drift.reference[at], drift.integer[at])


def worst_in_ranges(model: Model, drift: Drift) -> Worst | None:
    """None if every row that the search tried was flagged."""
    network, program, budget = drift.network, drift.program, drift.budget
    search, seeds = Search(network, program, budget.judged), np.vstack([drift.sample, drift.worst_row])
    if model.verdict and (excess := model.verdict.excess) and excess.inputs and not program.has_state:
        stored = np.array([excess.inputs])
        if model.program.stream and network.window is not None:
            stored = as_rows(stored, network.window)
        seeds = np.vstack([seeds, search.from_physical(stored)])
    search.errors(seeds)
    explore(search, seeds=seeds)
    row = search.worst_rows[[(search.found / budget.of_judged).argmax()]]
    outputs, status = program.answers(row)
    if status[0]:
        return None
    answers = network.answers(search.physical(row))[0], in_physical_units(outputs, program.output_counts)[0]
    return _worst(model, drift, "a search of the ranges", row[0], *answers)


def _worst(model: Model, drift: Drift, where: str, row: Floats, reference: Floats, integer: Floats) -> Worst:
    reference, integer = drift.budget.judged(np.array([reference, integer]))
    shares = np.abs(integer - reference) / drift.budget.of_judged
    judged = int(shares.argmax())
    in_probability, output = divmod(judged, len(model.output_names))
    name = "the probability of " * in_probability + model.output_names[output]
    return Worst(where, name, reference[judged], integer[judged], shares[judged], *_inputs(model, drift, row))


def _inputs(model: Model, drift: Drift, row: Floats) -> tuple[Table | None, Table | None]:
    names, runs, window = model.input_names, row[None], drift.network.window
    if (stream := model.program.stream) and window is not None:
        names, runs = window_names(channel_names(names, stream.steps), window), stream.sequences(row[window][None])[0]
    names += tuple(f"state[{index}]" for index in range(len(row) - len(names)))
    physical = [list(names), [f"{value:.9g}" for value in in_physical_units(row, drift.program.input_counts)]]
    if model.program.has_state:
        return physical, None
    exact = (runs.astype(np.int64) if model.program.input_counts else runs).astype(str).tolist()
    return physical if len(names) <= INPUTS_IN_A_LINE else None, [list(model.input_names), *exact]
