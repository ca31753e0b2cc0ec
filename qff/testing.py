"""A drift check for users' own test suites. It needs no test framework."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qff.arrays import Floats
from qff.errors import QffError
from qff.model import Model, load
from qff.network import Network
from qff.proof.prover import Search, allowed_work
from qff.quantizer.calibrate.sequences import made_up_runs
from qff.quantizer.idle_clips import behind
from qff.reference import ANOTHER_MODEL, compare, float_original, mismatch, read_physical
from qff.rows import Rows
from qff.tuning import MOST_ON_MIXTURES
from uqff import WARMING_UP


class _Findings(NamedTuple):
    errors: Floats  # Each output's largest at status 0.
    rows: Floats  # The physical inputs that gave them.
    flagged: float  # A share of the rows.


def assert_drift(
    float_model: Any,
    quantized: Model | str | os.PathLike[str],
    max_error: ArrayLike | None = None,
    *,
    rows: Any = None,
    sequence_column: str | int | None = None,
    max_flagged: float = 0.5,
    effort: float = 1.0,
    **import_options: Any,
) -> None:
    """Search the input ranges, and raise ``AssertionError`` if an answer with status 0 strays from the float model.

    The limit is the stored proven bound, or ``max_error`` (one number, or one for each output) where that is lower.
    ``rows`` of physical inputs are checked too, and seed the search. No more than ``max_flagged`` of them, or else of
    rows drawn from the ranges, may be flagged. It also fails if the float model is not the one that was quantized.
    The file remembers its ``import_options``, unless it is of version 1.

    A model with state is run through ``rows`` in sequences, or else through made-up ones. No bound holds for a whole
    run, so the limit is ``max_error``, or five times the file's budget. A stream is held to its bound.
    """
    __tracebackhide__ = True
    model = quantized if isinstance(quantized, Model) else load(quantized)
    network, _, is_same = float_original(model, float_model, import_options)
    if problem := mismatch(model, network):
        raise AssertionError(problem)
    bounds = model.proof.bound if model.proof else (None,) * network.outputs
    proven = np.array([np.inf if bound is None else bound for bound in bounds])
    allowed = _allowed(max_error, network.outputs)
    if max_error is None and network.next_state and model.verdict:
        allowed = MOST_ON_MIXTURES * np.array(model.verdict.budget)
    elif max_error is None and None in bounds and is_same is not False:
        raise QffError(f"{model.output_names[bounds.index(None)]} has no proven bound to check; give max_error")

    given = None if rows is None else read_physical(model, network, rows, None, sequence_column)
    with threadpool_limits(1), np.errstate(all="ignore"):
        errors, worst_rows, flagged = (
            _run(network, model, given) if model.program.is_stepwise else _search(network, model, given, effort)
        )

    cause = f"; {ANOTHER_MODEL}" * (is_same is False)
    for name, found, row, bound, limit in zip(model.output_names, errors, worst_rows, proven, allowed, strict=True):
        where = ", ".join(f"{column}={x:.10g}" for column, x in zip(model.input_names, row, strict=True))
        if found > bound:
            raise AssertionError(
                f"{name} drifts by {found:.6g}, above its proven bound of {bound:.6g}, at {where}"
                + (cause or "; was the file made from this model, with these options?")
            )
        if found > limit:
            raise AssertionError(f"{name} drifts by {found:.6g}, above max_error={limit:.6g}, at {where}{cause}")
    if is_same is False:
        raise AssertionError(f"{ANOTHER_MODEL}: it was retrained, or given other options; quantize it again")
    if flagged > max_flagged:
        which = "rows drawn from the ranges; give rows= that are like real ones" if given is None else "the rows"
        raise AssertionError(f"too little was checked: the board flags {flagged:.0%} of {which}")


def _search(network: Network, model: Model, given: Rows | None, effort: float) -> _Findings:
    search = Search(behind(model.program, network), model.program)
    sample = search.uniform(1000) if given is None else search.from_physical(given.values)
    search.errors(sample)
    flagged = search.flagged / len(sample)
    search.explore(allowed_work(network, effort) / 4, sample)
    return _Findings(search.found, search.physical(search.worst_rows), flagged)


def _run(network: Network, model: Model, given: Rows | None) -> _Findings:
    if given is None:
        low, high = model.input_ranges.T
        runs = made_up_runs(low, high, np.random.default_rng(0))
        if stream := model.program.stream:
            runs = np.tile(runs, (1, 1 + stream.runs // runs.shape[1], 1))
        given = Rows(None, runs.reshape(-1, len(low)), np.full(len(runs), runs.shape[1]))
    _, _, inputs, integer, reference, status = compare(model, network, given)
    errors = np.where(status[:, None] == 0, np.abs(integer - reference), 0)
    answered = status[status & WARMING_UP == 0]
    flagged = float(np.mean(answered != 0)) if len(answered) else 1.0
    return _Findings(errors.max(axis=0), inputs[errors.argmax(axis=0), : len(model.input_names)], flagged)


def _allowed(max_error: ArrayLike | None, outputs: int) -> Floats:
    with suppress(TypeError, ValueError):
        allowed = np.broadcast_to(np.asarray(np.inf if max_error is None else max_error, float), outputs)
        if (allowed >= 0).all():
            return allowed
    raise QffError(f"max_error takes one number of 0 or more, or one for each of {outputs} outputs, not {max_error!r}")
