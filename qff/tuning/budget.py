"""Says what error each output is allowed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qff.activations import Activation
from qff.arrays import Floats, Ints
from qff.network import Network
from qff.program import Program
from qff.quantizer import Quantizer
from qff.stages import Curve
from qff.tuning.strays import without_strays

SHARE_OF_SPREAD = 0.01
PROBABILITY_ERROR = 0.01
LEAST_SPREAD = 0.01  # Of an output's spread between the rows' extremes, or of its size if it is constant there too.
_STEEPEST_SIGMOID = 0.25
_NOISE = 1e-14  # What float64 leaves of terms that cancel.


@dataclass(frozen=True, eq=False)
class Budget:
    """What is judged is the outputs and, where those are a classifier's logits, the probabilities that they mean."""

    of_outputs: Floats
    probabilities: Callable[[Floats], Floats] | None = None  # From outputs, if the model has any.
    logits: bool = False
    stated: bool = False  # By the user.

    def judged(self, outputs: Floats) -> Floats:
        return np.hstack([outputs, self.probabilities(outputs)]) if self.logits and self.probabilities else outputs

    @property
    def of_judged(self) -> Floats:
        return np.append(self.of_outputs, [PROBABILITY_ERROR] * len(self.of_outputs) * self.logits)

    @property
    def to_prove(self) -> Floats:
        """Bounds on the outputs that imply the whole budget. Two logits may err in opposite directions."""
        if not self.logits:
            return self.of_outputs
        return np.minimum(self.of_outputs, PROBABILITY_ERROR / _STEEPEST_SIGMOID / min(len(self.of_outputs), 2))

    def classes(self, outputs: Floats) -> Ints:
        """A number for each row that changes wherever a probability passes a half, or another takes the lead."""
        assert self.probabilities
        probabilities = self.probabilities(outputs)
        return probabilities.argmax(axis=1) + probabilities.shape[1] * (probabilities > 0.5).sum(axis=1)

    def for_program(self, program: Program, network: Network) -> "Budget":
        """The default also allows the rounding that the output's own levels and counts force."""
        if self.stated:
            return self
        allowed, last = self.of_outputs, program.layers[-1]
        if isinstance(last.activation, Curve):
            allowed = allowed + np.abs(last.after.step * network.output_map.scale)
        if counts := program.output_counts:
            allowed = allowed + np.abs(counts.gain) * (1 if program.finish else 0.5)  # A limit rounds inward.
        return replace(self, of_outputs=allowed)


def stated_budget(quantizer: Quantizer, max_error: float) -> Budget:
    of_outputs = np.full(quantizer.network.outputs, float(max_error))
    return replace(default_budget(quantizer), of_outputs=of_outputs, logits=False, stated=True)


def default_budget(quantizer: Quantizer) -> Budget:
    network, box, samples = quantizer.network, quantizer.box, quantizer.samples
    # A glitch in one row must not widen the spread that all the others are judged by.
    allowed = _default_allowance(network, without_strays(box.physical(samples.seen)), box.physical(samples.uniform))
    last, mapping, decision = network.layers[-1].activation, network.output_map, network.decision
    if last.name in ("softmax", "sigmoid"):
        return Budget(allowed, lambda outputs: (outputs - mapping.offset) / np.where(mapping.scale, mapping.scale, 1))
    if decision is None:
        return Budget(allowed)
    if decision.rule == "threshold":
        return Budget(allowed, lambda outputs: Activation("sigmoid")(outputs - decision.threshold), logits=True)
    sign = 1 if decision.rule == "highest" else -1
    return Budget(allowed, lambda outputs: Activation("softmax")(sign * outputs), logits=True)


def _default_allowance(network: Network, seen_rows: Floats, uniform_rows: Floats) -> Floats:
    last, mapping = network.layers[-1].activation, network.output_map
    seen, across, scale = network.predict(seen_rows), network.predict(uniform_rows), np.abs(mapping.scale)
    size = np.abs(seen).max(axis=0)
    rounding = np.maximum(size * 2.0**-22, np.finfo(np.float32).tiny)  # What a float32 output cannot avoid.
    # An output that rests at a limit hardly moves, though the value before its activation does.
    between_limits = np.ptp(mapping(last(np.array([[-1e30], [1e30]]))), axis=0)
    unlimited = np.minimum(np.ptp(network.trace(seen_rows)[-1].before, axis=0) * scale, between_limits)
    # Ranges far wider than the rows excuse an error only in an output that does not move on the rows at all.
    nearby = np.ptp(network.predict(np.clip(uniform_rows, seen_rows.min(axis=0), seen_rows.max(axis=0))), axis=0)
    still = np.ptp(seen, axis=0) <= rounding
    floor = LEAST_SPREAD * np.maximum(np.where(still, np.ptp(across, axis=0), nearby), unlimited)
    spread = np.maximum(np.ptp(seen, axis=0), floor)
    constant = np.ptp(np.vstack([seen, across]), axis=0) <= np.maximum(size * 1e-12, _NOISE)
    spread = np.where(constant, LEAST_SPREAD * np.where(size > _NOISE, size, 1), spread)
    # A scaled sigmoid is a bounded regression, and no probability.
    probability = (last.name == "softmax") | (last.name == "sigmoid") & (scale == 1)
    return np.where(probability, PROBABILITY_ERROR * scale, SHARE_OF_SPREAD * spread) + rounding
