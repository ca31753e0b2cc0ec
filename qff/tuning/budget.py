"""Says what error each output is allowed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.network import Decision, Network
from qff.network.activations import NAMES, Activation
from qff.program import Program
from qff.program.stages import Curve
from qff.quantizer import Quantizer
from qff.quantizer.encode.spanning import SPANNING
from qff.tuning.strays import without_strays

SHARE_OF_SPREAD = 0.01
PROBABILITY_ERROR = 0.01
LEAST_SPREAD = 0.01  # Of an output's spread between the rows' extremes, or of its size if it is constant there too.
_STEEPEST_SIGMOID = 0.25
_NOISE = 1e-14  # What float64 leaves of terms that cancel.
# Such as log and sine. They have no limit to rest at, and no excuse for coarse levels.
_FITTED_TO_THEIR_SPAN = [name for name in NAMES if name in SPANNING or Activation(name).is_steep]


@dataclass(frozen=True, eq=False)
class Budget:
    """What is judged is the outputs and, where some are a classifier's logits, the probabilities that they mean."""

    of_outputs: Floats
    probabilities: Callable[[Floats], Floats] | None = None  # From all the outputs, with 0 for one that is no score.
    logits: slice | None = None  # Of the outputs.
    stated: bool = False  # By the user.

    def judged(self, outputs: Floats) -> Floats:
        return np.hstack([outputs, self.probabilities(outputs)]) if self.logits and self.probabilities else outputs

    @property
    def of_judged(self) -> Floats:
        return np.append(self.of_outputs, [PROBABILITY_ERROR] * len(self.of_outputs) if self.logits else [])

    @property
    def to_prove(self) -> Floats:
        """Bounds on the outputs that imply the whole budget. Two logits may err in opposite directions."""
        bounds = self.of_outputs.copy()
        if logits := self.logits:
            most = PROBABILITY_ERROR / _STEEPEST_SIGMOID / min(len(bounds[logits]), 2)
            bounds[logits] = np.minimum(bounds[logits], most)
        return bounds

    def classes(self, outputs: Floats) -> Ints:
        """A number for each row that changes wherever a probability passes a half, or another takes the lead."""
        assert self.probabilities
        probabilities = self.probabilities(outputs)
        return probabilities.argmax(axis=1) + probabilities.shape[1] * (probabilities > 0.5).sum(axis=1)

    def for_program(self, program: Program, network: Network) -> "Budget":
        """The default also allows the rounding that the output's own levels and counts force."""
        if self.stated:
            return self
        allowed = self.of_outputs.copy()
        for index, own in network.outputs_of.items():
            layer = program.layers[index]
            if isinstance(layer.activation, Curve) and layer.scales.activation_name not in _FITTED_TO_THEIR_SPAN:
                allowed[own] += np.abs(layer.scales.after.step * network.output_map.scale[own])
            if counts := program.output_counts:
                allowed[own] += np.abs(counts.gain[own]) * (1 if layer.finish else 0.5)  # A limit rounds inward.
        return replace(self, of_outputs=allowed)


def stated_budget(quantizer: Quantizer, max_error: float) -> Budget:
    of_outputs = np.full(quantizer.network.outputs, float(max_error))
    return replace(default_budget(quantizer), of_outputs=of_outputs, logits=None, stated=True)


def default_budget(quantizer: Quantizer) -> Budget:
    network, box, samples = quantizer.network, quantizer.box, quantizer.samples
    # A glitch in one row must not widen the spread that all the others are judged by.
    allowed = _default_allowance(network, without_strays(box.physical(samples.seen)), box.physical(samples.uniform))
    mapping, decision = network.output_map, network.decision
    bounded = np.isin(_last_activations(network), ["softmax", "sigmoid"])
    if decision and not bounded[decision.scores].any():
        return Budget(allowed, partial(from_logits, decision), decision.scores)
    if bounded.any():
        return Budget(
            allowed, lambda outputs: bounded * (outputs - mapping.offset) / np.where(mapping.scale, mapping.scale, 1)
        )
    return Budget(allowed)


def _last_activations(network: Network) -> NDArray[np.str_]:
    layers = [network.layers[index] for index in network.output_layers]
    return np.repeat([layer.activation.name for layer in layers], [layer.width for layer in layers])


def from_logits(decision: Decision, outputs: Floats) -> Floats:
    probabilities, scores = np.zeros_like(outputs), outputs[:, decision.scores]
    if decision.rule == "threshold":
        probabilities[:, decision.scores] = Activation("sigmoid")(scores - decision.threshold)
    else:
        probabilities[:, decision.scores] = Activation("softmax")(scores if decision.rule == "highest" else -scores)
    return probabilities


def _spread_before_activations(network: Network, rows: Floats) -> tuple[Floats, Floats]:
    """Each output's spread before its last activation, and the most that it can be after it."""
    ends = np.array([[-1e30], [1e30]])
    limits = [
        network.layers[index].activation(ends).repeat(network.widths[index], axis=1) for index in network.output_layers
    ]
    traces = (network.forward(batch).before for batch in network.batches(rows))
    before = np.vstack([np.hstack([trace[index] for index in network.output_layers]) for trace in traces])
    return np.ptp(before, axis=0), np.ptp(network.output_map(np.hstack(limits)), axis=0)


def _default_allowance(network: Network, seen_rows: Floats, uniform_rows: Floats) -> Floats:
    seen, across, scale = network.answers(seen_rows), network.answers(uniform_rows), np.abs(network.output_map.scale)
    size = np.abs(seen).max(axis=0)
    rounding = np.maximum(size * 2.0**-22, np.finfo(np.float32).tiny)  # What a float32 output cannot avoid.
    # An output that rests at a limit hardly moves, though the value before its activation does.
    before, between_limits = _spread_before_activations(network, seen_rows)
    unlimited = np.minimum(before * scale, between_limits) * ~np.isin(_last_activations(network), _FITTED_TO_THEIR_SPAN)
    # Ranges far wider than the rows excuse an error only in an output that does not move on the rows at all.
    nearby = np.ptp(network.answers(np.clip(uniform_rows, seen_rows.min(axis=0), seen_rows.max(axis=0))), axis=0)
    still = np.ptp(seen, axis=0) <= rounding
    floor = LEAST_SPREAD * np.maximum(np.where(still, np.ptp(across, axis=0), nearby), unlimited)
    spread = np.maximum(np.ptp(seen, axis=0), floor)
    constant = np.ptp(np.vstack([seen, across]), axis=0) <= np.maximum(size * 1e-12, _NOISE)
    spread = np.where(constant, LEAST_SPREAD * np.where(size > _NOISE, size, 1), spread)
    # A scaled sigmoid is a bounded regression, and no probability.
    last = _last_activations(network)
    probability = (last == "softmax") | (last == "sigmoid") & (scale == 1)
    return np.where(probability, PROBABILITY_ERROR * scale, SHARE_OF_SPREAD * spread) + rounding
