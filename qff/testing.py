"""A drift check for users' own test suites. It needs no test framework."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.model import Model, load
from qff.network import Network
from qff.proof.prover import budget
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
    proven = np.array([np.inf if bound is None else bound for bound in model.proof.bound] if model.proof else np.inf)
    limits = np.broadcast_to(np.minimum(_allowed(max_error, network.outputs), proven), network.outputs)
    if max_error is None and np.isinf(limits).any():
        raise QffError(f"{model.output_names[limits.argmax()]} has no proven bound to check; give max_error")

    search = Search(network, model.program)
    given = None if rows is None else read_rows(rows, network.inputs, model.column_names).values
    sample = search.uniform(1000) if given is None else search.from_physical(given)
    with np.errstate(all="ignore"):
        search.errors(sample)
        flagged = search.flagged / len(sample)
        search.explore(budget(network, effort) / 4, sample)

    if (search.found > limits).any():
        worst = int((search.found > limits).argmax())
        row = ", ".join(f"{name}={x:.10g}" for name, x in zip(model.input_names, search.worst_rows[worst], strict=True))
        stale = np.broadcast_to(proven, network.outputs)[worst] < search.found[worst]
        limit = (
            f"its proven bound of {proven[worst]:.6g} (was the file made from this model, with these options?)"
            if stale
            else f"max_error={limits[worst]:.6g}"
        )
        raise AssertionError(
            f"{model.output_names[worst]} drifts by {search.found[worst]:.6g}, above {limit}, at {row}"
        )
    if flagged > max_flagged:
        where = "rows drawn from the ranges; give rows= that are like real ones" if given is None else "the rows"
        raise AssertionError(f"too little was checked: the board flags {flagged:.0%} of {where}")


def _allowed(max_error: ArrayLike | None, outputs: int) -> Floats:
    allowed = np.asarray(np.inf if max_error is None else max_error, float).ravel()
    if len(allowed) not in (1, outputs) or not (allowed >= 0).all():
        raise QffError(
            f"max_error takes one number of 0 or more, or one for each of {outputs} outputs, not {max_error}"
        )
    return allowed


def _check_ends(network: Network, model: Model) -> None:
    inputs, outputs = len(model.input_names), len(model.output_names)
    if (network.inputs, network.outputs) != (inputs, outputs):
        raise AssertionError(
            f"the float model has {network.inputs} inputs and {network.outputs} outputs, "
            f"but the quantized one has {inputs} and {outputs}"
        )
