"""A drift check for users' own test suites. It needs no test framework."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.model import Model, load
from qff.network import Network
from qff.proof.prover import allowed_work
from qff.proof.search import Search
from qff.rows import read_rows


def assert_drift(
    float_model: Any,
    quantized: Model | str | os.PathLike[str],
    max_error: ArrayLike | None = None,
    *,
    rows: Any = None,
    max_flagged: float = 0.5,
    effort: float = 1.0,
    **import_options: Any,
) -> None:
    """Search the input ranges, and raise ``AssertionError`` if an answer with status 0 strays from the float model.

    The limit is the stored proven bound, or ``max_error`` (one number, or one for each output) where that is lower.
    ``rows`` of physical inputs are checked too, and seed the search. No more than ``max_flagged`` of them, or else of
    rows drawn from the ranges, may be flagged. ``import_options`` are those that ``qff.quantize`` was given.
    """
    __tracebackhide__ = True
    model = quantized if isinstance(quantized, Model) else load(quantized)
    network = (
        float_model if isinstance(float_model, Network) else load_network(float_model, ImportOptions(**import_options))
    )
    _check_ends(network, model)
    bounds = model.proof.bound if model.proof else (None,) * network.outputs
    proven = np.array([np.inf if bound is None else bound for bound in bounds])
    allowed = _allowed(max_error, network.outputs)
    if max_error is None and None in bounds:
        raise QffError(f"{model.output_names[bounds.index(None)]} has no proven bound to check; give max_error")

    with threadpool_limits(1), np.errstate(all="ignore"):
        search = Search(network, model.program)
        given = None if rows is None else read_rows(rows, network.inputs, model.input_names).values
        sample = search.uniform(1000) if given is None else search.from_physical(given)
        search.errors(sample)
        flagged = search.flagged / len(sample)
        search.explore(allowed_work(network, effort) / 4, sample)

    for name, found, row, bound, limit in zip(
        model.output_names, search.found, search.physical(search.worst_rows), proven, allowed, strict=True
    ):
        where = ", ".join(f"{column}={x:.10g}" for column, x in zip(model.input_names, row, strict=True))
        if found > bound:
            raise AssertionError(
                f"{name} drifts by {found:.6g}, above its proven bound of {bound:.6g}, at {where}; "
                f"was the file made from this model, with these options?"
            )
        if found > limit:
            raise AssertionError(f"{name} drifts by {found:.6g}, above max_error={limit:.6g}, at {where}")
    if flagged > max_flagged:
        which = "rows drawn from the ranges; give rows= that are like real ones" if given is None else "the rows"
        raise AssertionError(f"too little was checked: the board flags {flagged:.0%} of {which}")


def _allowed(max_error: ArrayLike | None, outputs: int) -> Floats:
    with suppress(TypeError, ValueError):
        allowed = np.broadcast_to(np.asarray(np.inf if max_error is None else max_error, float), outputs)
        if (allowed >= 0).all():
            return allowed
    raise QffError(f"max_error takes one number of 0 or more, or one for each of {outputs} outputs, not {max_error!r}")


def _check_ends(network: Network, model: Model) -> None:
    inputs, outputs = len(model.input_names), len(model.output_names)
    if (network.inputs, network.outputs) != (inputs, outputs):
        raise AssertionError(
            f"the float model has {network.inputs} inputs and {network.outputs} outputs, "
            f"but the quantized one has {inputs} and {outputs}"
        )
