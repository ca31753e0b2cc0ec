"""Measures a model against its float original, layer by layer."""

from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.model import Model
from qff.network import Network
from qff.program import IntegerLayer
from qff.program.simulator import LayerIntegers
from qff.program.stages import Curve
from qff.program.units import in_physical_units
from qff.quantizer.idle_clips import behind
from qff.quantizer.place.lines import plan_lines
from qff.reference import Comparison, compare, mismatch, window_rows
from qff.rows import Rows
from uqff import WARMING_UP

_LAYER_ROWS, _LAYER_VALUES = 5000, 1 << 23  # Layer by layer, an even sample of the rows is enough.
_TRACED_SEQUENCES = 200
_BEYOND_A_SEARCH = 10  # Times the largest error that it found.

_LayerTrace = tuple[LayerIntegers, Floats, Floats]  # The floats are before and after the activation.


class LayerDrift(NamedTuple):
    before: float  # RMS difference, as a share of the float values' standard deviation.
    after: float
    codes_used: float | None  # The share of its codes that the fullest neuron spans.


class Drift(NamedTuple):
    inputs: Floats  # Physical.
    integer: Floats
    reference: Floats
    status: Ints
    layers: list[LayerDrift]
    labels: tuple[Ints, Ints] | None  # The float network's, and the board's.


def unexplained_errors(model: Model, drift: Drift) -> list[str]:
    """A sentence for each output whose error is more than this model can have against its own float original."""
    largest = np.abs(drift.integer - drift.reference)[drift.status == 0].max(axis=0)
    proof, verdict = model.proof, model.verdict
    limits = np.array([bound or np.inf for bound in proof.bound]) if proof else np.full(len(largest), np.inf)
    words = "proven bound"
    if not proof or any(proof.loose):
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
        raise QffError(
            "the float model has the layers {}, but the .qff file has {}; give the model, and the options, "
            "that were quantized".format(*shapes)
        )


def measure_drift(model: Model, network: Network, rows: Rows) -> Drift:
    network = behind(model.program, network)
    _check_layers(model, network)
    compared = compare(model, network, rows)
    if not (compared.status == 0).any():
        or_short = ", and is a sequence longer than the window" * bool(model.program.stream)
        raise QffError(
            f"every row is flagged, so there is nothing to compare; are the rows in the model's units{or_short}?"
        )
    most = min(_LAYER_ROWS, 1 + _LAYER_VALUES // sum(network.widths.values()))
    traces = (_traced_stream if model.program.stream else _traced)(model, network, compared, most)
    layers = [_layer_drift(layer, *trace) for layer, trace in zip(model.program.layers, traces, strict=True)]
    answered = compared.status & WARMING_UP == 0
    inputs, integer, reference, status = (part[answered] for part in compared[2:])
    decision = model.decision
    labels = (decision.labels(reference), decision.labels(integer)) if decision else None
    return Drift(inputs[:, : len(model.input_names)], integer, reference, status, layers, labels)


def _traced(model: Model, network: Network, compared: Comparison, most: int) -> list[_LayerTrace]:
    sample = np.flatnonzero(compared.status == 0)
    sample = sample[:: -(-len(sample) // most)]
    given = np.hstack([compared.given[compared.is_real], compared.inputs[:, network.inputs :]])
    floats, integers = network.forward(compared.inputs[sample]), model.program.trace(given[sample])
    return [(each, floats.before[index], floats.after[index]) for index, each in enumerate(integers)]


def _traced_stream(model: Model, network: Network, compared: Comparison, most: int) -> list[_LayerTrace]:
    """On the first runs with status 0, and at the positions that a run computes."""
    program, (sequences, runs) = model.program, np.argwhere(compared.is_real)[compared.status == 0][:most].T
    assert program.stream
    rows, traces = [], []
    for sequence in np.unique(sequences)[:_TRACED_SEQUENCES]:
        own = runs[sequences == sequence]
        given = compared.given[sequence, : own[-1] + 1]
        physical = in_physical_units(given, program.input_counts)
        rows.append(window_rows(model, network, physical, own))
        traces.append([[part[own] for part in integers] for integers in program.trace(given)])
    floats, lines = network.forward(np.vstack(rows)), plan_lines(network, program.stream.steps)

    def of_layer(index: int, parts: tuple[Any, ...]) -> _LayerTrace:
        shape, computed = (len(floats.before[index]), -1, network.layers[index].neurons), lines[index].computed
        before, after = (side[index].reshape(shape)[:, computed] for side in floats)
        return LayerIntegers(*map(np.vstack, zip(*parts, strict=True))), before, after

    return [of_layer(index, parts) for index, parts in enumerate(zip(*traces, strict=True))]
