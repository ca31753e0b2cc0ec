"""Measures a program on rows that it was not fitted to, says what error is allowed, and finds the layer to blame."""

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.quantizer.ranges import Box
from qff.quantizer.samples import Samples
from qff.quantizer.strays import without_strays
from qff.stages import Curve
from qff.units import in_physical_units

SHARE_OF_SPREAD = 0.01
PROBABILITY_ERROR = 0.01
LEAST_SPREAD = 0.01  # Of an output's spread between the rows' extremes, or of its size if it is constant there too.
_NOISE = 1e-14  # What float64 leaves of terms that cancel.


class Judge:
    def __init__(self, network: Network, box: Box, samples: Samples) -> None:
        self._network, self._box, self._samples = network, box, samples
        # A glitch in one row must not widen the spread that all the others are judged by.
        self._allowed = _default_allowance(
            network, without_strays(box.physical(samples.seen)), box.physical(samples.uniform)
        )

    def largest_error(self, program: Program) -> Floats:
        return self._errors(program, self._samples.held_out)[0].max(axis=0)

    def budget(self, program: Program, max_error: float | None) -> Floats:
        """``max_error``, or the default plus the rounding that the output's own levels and counts force."""
        if max_error is not None:
            return np.full(self._network.outputs, max_error)
        budget, last = self._allowed, program.layers[-1]
        if isinstance(last.activation, Curve):
            budget = budget + np.abs(last.after.step * self._network.output_map.scale)
        if counts := program.output_counts:
            budget = budget + np.abs(counts.gain) * (1 if program.finish else 0.5)  # A limit rounds inward.
        return budget

    def blame_for_missing(self, program: Program, max_error: float | None) -> Floats | None:
        """``None`` if the budget holds around the held-out rows too: those alone are few, and miss rare errors."""
        rows, budget = self._samples.around_held_out, self.budget(program, max_error)
        errors, status = self._errors(program, rows)
        missed = errors[status == 0].max(axis=0, initial=0) > budget  # No width mends a row that is flagged.
        if not missed.any():
            return None
        return self.blame(program, missed * (budget[missed].min() / budget), rows[status == 0])

    def refusal(self, program: Program, max_error: float | None) -> QffError:
        error, budget = self.largest_error(program), self.budget(program, max_error)
        worst = int((error / budget).argmax())
        culprit = int(self.blame(program, np.arange(len(error)) == worst).argmax())
        if all(layer.dense.bits == 16 for layer in program.layers):
            width, fix = "even with 16-bit weights", "narrow the input ranges, or allow more with --max-error"
        else:
            width, fix = "with 8-bit weights", "use --bits auto, or allow more with --max-error"
        counts = program.output_counts
        if counts and budget[worst] < abs(counts.gain[worst]) / 2:
            fix = f"rounding to whole counts alone can cost {abs(counts.gain[worst]) / 2:.3g}, so raise --max-error"
        return QffError(
            f"{width}, {self._network.output_name(worst)} has a measured error of {error[worst]:.3g}, above the "
            f"{budget[worst]:.3g} allowed; layer {culprit + 1} is most to blame; {fix}"
        )

    def _expected(self, rows: Floats) -> Floats:
        return self._network.predict(self._box.physical(rows))

    def _errors(self, program: Program, rows: Floats) -> tuple[Floats, Ints]:
        outputs, status = program.run(rows)
        answers = in_physical_units(outputs, program.output_counts)
        return np.abs(answers - self._expected(rows)), status

    def blame(self, program: Program, importance: Floats, rows: Floats | None = None) -> Floats:
        """How much each layer adds to the weighted outputs' squared error, when the layers after it are exact."""
        rows = self._samples.held_out if rows is None else rows
        network, expected, errors = self._network, self._expected(rows), [0.0]
        for index, (layer, integers) in enumerate(zip(program.layers, program.trace(rows), strict=True)):
            if isinstance(layer.activation, Curve):
                values = layer.after.real(integers.after + layer.activation.centre)
            else:
                values = network.layers[index].activation(layer.before.real(integers.before))
            for later in network.layers[index + 1 :]:
                values = later.activation(values @ later.weights.T + later.bias)
            errors.append(float((((network.output_map(values) - expected) * importance) ** 2).mean()))
        return np.diff(errors)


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
