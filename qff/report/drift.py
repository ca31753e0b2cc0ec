"""Measures a model against its float original, layer by layer."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.model import Model
from qff.network import Network
from qff.program import IntegerLayer
from qff.program.simulator import LayerIntegers
from qff.program.stages import Curve
from qff.program.units import in_physical_units
from qff.quantizer.copies import with_copies
from qff.rows import Rows

_LAYER_ROWS, _LAYER_VALUES = 5000, 1 << 23  # Layer by layer, an even sample of the rows is enough.
_BEYOND_A_SEARCH = 10  # Times the largest error that it found.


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


def measure_drift(model: Model, network: Network, rows: Rows) -> Drift:
    program, network = model.program, with_copies(network)
    ours, theirs = (
        [
            (each.neurons, each.windows.addresses[0].size, scales.activation_name)
            for each, _, scales, *_ in program.layers
        ],
        [(layer.neurons, layer.view.element[0].size, layer.activation.name) for layer in network.layers],
    )
    if ours != theirs or (network.inputs, network.states) != (len(model.input_names), len(program.state.initial)):
        shapes = (", ".join(f"{columns} to {count} {name}" for count, columns, name in net) for net in (theirs, ours))
        raise QffError(
            "the float model has the layers {}, but the .qff file has {}; give the model, and the options, "
            "that were quantized".format(*shapes)
        )
    counts, (given, real_steps) = program.input_counts, rows.in_sequences()
    if counts:  # Floats stay as they are: their rounding to float32 is part of the error.
        given = np.clip(counts.nearest(given), -(2**31), 2**31 - 1)
    outputs, status = (part[real_steps] for part in program.run(given))
    physical = network.with_state(in_physical_units(given, counts))[real_steps]
    inputs, states = np.split(physical, [network.inputs], axis=1)
    integer, reference = in_physical_units(outputs, program.output_counts), network.answers(physical)

    sample = np.flatnonzero(status == 0)
    if not len(sample):
        raise QffError("every row is flagged, so there is nothing to compare; are the rows in the model's units?")
    sample = sample[:: -(-len(sample) // min(_LAYER_ROWS, 1 + _LAYER_VALUES // sum(network.widths.values())))]
    floats, traced = network.forward(physical[sample]), program.trace(np.hstack([given[real_steps], states])[sample])
    layers = [
        _layer_drift(layer, integers, floats.before[index], floats.after[index])
        for index, (layer, integers) in enumerate(zip(program.layers, traced, strict=True))
    ]
    decision = model.decision
    labels = (decision.labels(reference), decision.labels(integer)) if decision else None
    return Drift(inputs, integer, reference, status, layers, labels)
