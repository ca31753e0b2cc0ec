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

_LAYER_ROWS = 5000  # Layer by layer, an even sample of the rows is enough.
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
    limits, words = np.full(len(largest), np.inf), "proven bound"
    if model.proof and not any(model.proof.loose):
        limits = np.array(model.proof.bound)
    elif model.proof:
        limits = np.minimum([bound or np.inf for bound in model.proof.bound], _BEYOND_A_SEARCH * max(model.proof.found))
        words = "limit that the proof and its search allow"
    elif model.verdict:
        limits = _BEYOND_A_SEARCH * model.verdict.share_found * np.array(model.verdict.budget)
        words = "limit that a search of the ranges allows"
    return [
        f"{name} is off by {error:.3g}, which exceeds the {words}, {limit:.3g}"
        for name, error, limit in zip(model.output_names, largest, limits, strict=True)
        if error > limit
    ]


def _share(integer: Floats, reference: Floats) -> float:
    spread = np.sqrt(reference.var(axis=0).mean()) or np.abs(reference).max() or 1.0
    return float(np.sqrt(np.mean((integer - reference) ** 2)) / spread)


def _layer_drift(layer: IntegerLayer, integers: LayerIntegers, before: Floats, after: Floats) -> LayerDrift:
    ours, used = layer.scales.before.real(integers.before), None
    if isinstance(layer.activation, Curve):
        used = float(np.ptp(integers.after, axis=0).max() / layer.activation.top)
    elif layer.activation:  # A softmax ignores what all logits share, and the quantizer may drop it.
        ours, before = (logits - logits.mean(axis=1, keepdims=True) for logits in (ours, before))
    return LayerDrift(_share(ours, before), _share(layer.code_scale.real(integers.after), after), used)


def measure_drift(model: Model, network: Network, rows: Floats) -> Drift:
    program, network = model.program, with_copies(network)
    ours, theirs = (
        [
            (each.neurons, each.windows.addresses[0].size, scales.activation_name)
            for each, _, scales, *_ in program.layers
        ],
        [(layer.neurons, layer.view.element[0].size, layer.activation.name) for layer in network.layers],
    )
    if ours != theirs:
        shapes = (", ".join(f"{columns} to {count} {name}" for count, columns, name in net) for net in (theirs, ours))
        raise QffError(
            "the float model has the layers {}, but the .qff file has {}; give the model, and the options, "
            "that were quantized".format(*shapes)
        )
    counts = program.input_counts
    given = model.read_inputs(np.clip(np.rint(counts.unrounded(rows)), -(2**31), 2**31 - 1) if counts else rows)
    inputs = in_physical_units(given, counts) if counts else rows  # Rounding to float32 is part of the error.
    outputs, status = program.run(given)
    integer = in_physical_units(outputs, program.output_counts)
    reference = network.predict(inputs)

    sample = np.flatnonzero(status == 0)
    if not len(sample):
        raise QffError("every row is flagged, so there is nothing to compare; are the rows in the model's units?")
    sample = sample[:: -(-len(sample) // _LAYER_ROWS)]
    traces = zip(program.layers, program.trace(given[sample]), network.trace(inputs[sample]), strict=True)
    layers = [_layer_drift(layer, integers, *floats) for layer, integers, floats in traces]
    decision = model.decision
    labels = (decision.labels(reference), decision.labels(integer)) if decision else None
    return Drift(inputs, integer, reference, status, layers, labels)
