"""What one step starts from: the inputs as the board takes them, floats or counts, then any state in real numbers."""

import numpy as np

from qff.arrays import Floats
from qff.program import Program
from qff.program.overflow import check_overflow
from qff.program.stages.inputs import MAX_INPUT_STEPS
from qff.program.stages.stage import LARGEST_CODE, OverflowRisk
from qff.program.units import Counts
from qff.proof.sound import rounding
from qff.proof.sound.forms import Forms, Paired
from qff.proof.sound.scales import state_scale, units
from qff.proof.sound.span import Span
from qff.proof.sound.unprovable import Unprovable, assume
from qff.proof.sound.wiring import are_codes


def row_units(program: Program) -> Counts:
    """From such a row to physical values."""
    unit, ones = units(program.input_counts, len(program.inputs.low)), np.ones(len(program.state.initial))
    return Counts(np.append(unit.gain, ones), np.append(unit.offset, 0 * ones))


class Start:
    def __init__(self, program: Program) -> None:
        inputs, state = program.inputs, state_scale(program)
        far_enough_in = inputs.counts or np.abs(inputs.offset).max() <= MAX_INPUT_STEPS - 2 * LARGEST_CODE
        assume(far_enough_in, "a huge input could pass for a smaller one without a flag")
        try:
            state_codes = check_overflow(program)
        except OverflowRisk as risk:  # The board is then not the simulator.
            raise Unprovable(str(risk)) from None

        assume(are_codes(state_codes), "the state does not fit its codes")
        self.state_codes = Span(*state_codes.astype(float))  # All that any run can leave there.
        self.ranges = _then(Span(inputs.low, inputs.high), self.state_codes.scaled(state.step, state.zero))
        self.steps: Floats = np.append(2.0**inputs.exponent, np.abs(state.step))
        self.whole = (np.arange(len(self.steps)) < len(inputs.low)) & inputs.counts
        self._units, exact = row_units(program), Span(0 * state.step, 0 * state.step)
        self._float32_rounding = np.append(rounding.float32_rounding(inputs), exact.low)
        self._error = _then(rounding.input_rounding(inputs), exact).padded(self._float32_rounding)

    def over(self, boxes: Span) -> Paired:
        value = boxes.padded(self._float32_rounding).scaled(self._units.gain, self._units.offset)
        return Paired(Forms.of(value), Forms.of(self._error.scaled(self._units.gain, np.zeros(boxes.low.shape))))


def _then(first: Span, second: Span) -> Span:
    return Span(np.append(first.low, second.low), np.append(first.high, second.high))
