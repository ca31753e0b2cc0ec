"""Measures a model against its float original, layer by layer."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.model import Model
from qff.network import Network
from qff.program import IntegerLayer, Program
from qff.program.simulator import LayerIntegers
from qff.program.stages import Curve
from qff.program.units import in_physical_units
from qff.proof.heuristics.work import row_work
from qff.quantizer.idle_clips import behind
from qff.reference import ANOTHER_MODEL, Comparison, compare, mismatch, window_rows
from qff.report.whole_window import on_whole_windows
from qff.rows import Rows
from qff.tuning.blame import layer_blame
from qff.tuning.budget import SHARE_OF_SPREAD, Budget, from_logits
from uqff import WARMING_UP

_LAYER_ROWS, _LAYER_VALUES = 5000, 1 << 23  # Layer by layer, an even sample of the rows is enough.
_BLAME_WORK, _BLAMED_ROWS = 1e9, (32, 1024)
_BEYOND_A_SEARCH = 10  # Times the largest error that it found.


class LayerDrift(NamedTuple):
    before: float  # RMS difference, as a share of the float values' standard deviation.
    after: float
    codes_used: float | None  # The share of its codes that the fullest neuron spans.


class Drift(NamedTuple):
    network: Network  # Layer for layer as the program, which for a stream reads whole windows.
    program: Program
    budget: Budget
    # For each answer, once any window is full:
    rows: Ints
    lines: Ints  # Of the data that the user gave.
    steps: Ints  # In its sequence.
    inputs: Floats  # Physical.
    integer: Floats
    reference: Floats
    status: Ints
    shares: Floats  # Its largest error, as a share of the budget.
    labels: tuple[Ints, Ints] | None  # The float network's, and the board's.

    worst: int  # The answer with status 0 whose share is largest.
    worst_row: Floats  # This and the sample are as ``program`` takes them.
    sample: Floats
    layers: list[LayerDrift]
    blame: Floats  # What each layer adds to the mean squared error.


def unexplained_errors(model: Model, drift: Drift, is_same: bool | None) -> list[str]:
    """A sentence for each output whose error is more than this model can have against its own float original."""
    largest = np.abs(drift.integer - drift.reference)[drift.status == 0].max(axis=0)
    proof, verdict = model.proof, model.verdict
    limits = np.array([bound or np.inf for bound in proof.bound]) if proof else np.full(len(largest), np.inf)
    words = "proven bound"
    if not is_same and (not proof or any(proof.loose)):
        found = verdict.share_found * np.array(verdict.budget) if verdict else max(proof.found) if proof else np.inf
        limits, words = np.minimum(limits, _BEYOND_A_SEARCH * found), "limit that a search of the ranges allows"
    return [
        f"{name} is off by {error:.3g}, which exceeds the {words}, {limit:.3g}"
        for name, error, limit in zip(model.output_names, largest, limits, strict=True)
        if error > limit
    ]


def _share(integer: Floats, reference: Floats) -> float:
    spread = np.sqrt(reference.var(axis=0).mean()) or np.abs(reference).max() or 1.0
    return float(np.sqrt(np.mean((integer - reference) ** 2)) / spread)


def _layer_drift(layer: IntegerLayer, integers: LayerIntegers, before: Floats, after: Floats) -> LayerDrift:
    values, codes = (part.reshape(-1, layer.operation.neurons) for part in integers)
    before, after = before.reshape(values.shape), after.reshape(values.shape)
    ours, used = layer.scales.before.real(values), None
    if isinstance(layer.activation, Curve):
        used = float(np.ptp(codes, axis=0).max() / layer.activation.top)
    elif layer.activation:  # A softmax ignores what all logits share, and the quantizer may drop it.
        ours, before = (logits - logits.mean(axis=1, keepdims=True) for logits in (ours, before))
    return LayerDrift(_share(ours, before), _share(layer.code_scale.real(codes), after), used)


def _check_layers(model: Model, network: Network) -> None:
    program = model.program
    ours, theirs = (
        [
            (each.neurons, each.windows.addresses[0].size, scales.activation_name)
            for each, _, scales, *_ in program.layers
        ],
        [(layer.neurons, layer.view.element[0].size, layer.activation.name) for layer in network.layers],
    )
    if ours != theirs or network.states != len(program.state.initial) or mismatch(model, network):
        shapes = (", ".join(f"{columns} to {count} {name}" for count, columns, name in net) for net in (theirs, ours))
        raise QffError("{}: it has the layers {}, but the .qff file has {}".format(ANOTHER_MODEL, *shapes))


def measure_drift(model: Model, network: Network, rows: Rows) -> Drift:
    network = behind(model.program, network)
    _check_layers(model, network)
    program, compared = on_whole_windows(network, model.program), compare(model, network, rows)
    trusted = np.flatnonzero(compared.status == 0)
    if not len(trusted):
        or_short = ", and is a sequence longer than the window" * bool(model.program.stream)
        raise QffError(
            f"every row is flagged, so there is nothing to compare; are the rows in the model's units{or_short}?"
        )
    most = min(_LAYER_ROWS, 1 + _LAYER_VALUES // sum(network.widths.values()))
    sample = _alone(model, network, compared, _evenly(trusted, most))
    floats = network.forward(in_physical_units(sample, program.input_counts))
    layers = [
        _layer_drift(layer, integers, floats.before[index], floats.after[index])
        for index, (layer, integers) in enumerate(zip(program.layers, program.trace(sample), strict=True))
    ]
    budget = _budget(model, compared.reference[trusted])
    blamed = _evenly(sample, int(np.clip(_BLAME_WORK / row_work(network) / len(layers), *_BLAMED_ROWS)))

    kept = np.flatnonzero(compared.status & WARMING_UP == 0)
    inputs, status = compared.inputs[kept], compared.status[kept]
    integer, reference = compared.integer[kept], compared.reference[kept]
    shares = (np.abs(budget.judged(integer) - budget.judged(reference)) / budget.of_judged).max(axis=1)
    worst, decision = int(np.where(status == 0, shares, -1).argmax()), model.decision
    return Drift(
        network=network,
        program=program,
        budget=budget,
        rows=kept,
        lines=kept if rows.lines is None else rows.lines[kept],
        steps=np.nonzero(compared.is_real)[1][kept],
        inputs=inputs[:, : len(model.input_names)],
        integer=integer,
        reference=reference,
        status=status,
        shares=shares,
        labels=(decision.labels(reference), decision.labels(integer)) if decision else None,
        worst=worst,
        worst_row=_alone(model, network, compared, kept[[worst]])[0],
        sample=sample,
        layers=layers,
        blame=layer_blame(network, program, budget, blamed),
    )


def _evenly(values: NDArray[Any], most: int) -> NDArray[Any]:
    return values[:: -(-len(values) // most)]


def _alone(model: Model, network: Network, compared: Comparison, chosen: Ints) -> Floats:
    """Rows that need no others: with the float model's state, or with the whole of a stream's window."""
    sequences, steps = np.argwhere(compared.is_real)[chosen].T
    if not model.program.stream:
        return np.hstack([compared.given[sequences, steps], compared.inputs[chosen, network.inputs :]])
    return np.vstack(
        [window_rows(model, network, compared.given[each], steps[sequences == each]) for each in np.unique(sequences)]
    )


def _budget(model: Model, reference: Floats) -> Budget:
    """A file of version 1 holds none, so the usual share of the spread on these rows stands in."""
    if not model.verdict:
        return Budget(SHARE_OF_SPREAD * np.where(spread := np.ptp(reference, axis=0), spread, 1))
    allowed, decision, origin = np.array(model.verdict.budget), model.decision, model.contents.origin
    last = [layer for layer in model.program.layers if layer.outputs]
    bounded = np.repeat(
        [layer.scales.activation_name in ("softmax", "sigmoid") for layer in last],
        [layer.operation.neurons for layer in last],
    )
    if decision and not bounded[decision.scores].any() and not (origin and "max_error" in origin.options):
        return Budget(allowed, partial(from_logits, decision), decision.scores)
    return Budget(allowed)
