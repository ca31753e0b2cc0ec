"""The rows that a search may try."""

from contextlib import suppress

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.program import Program
from qff.program.stages.stage import LARGEST_CODE
from qff.proof.sound.rounding import input_rounding
from qff.proof.sound.scales import given_scale, state_scale
from qff.proof.sound.span import Span
from qff.proof.sound.start import Start, row_units
from qff.proof.sound.unprovable import Unprovable

_NEARLY_HALF = 0.499
_WORTH_SEEKING = 1 / 8  # The rounding to float32, as a share of that to a code.


class Domain:
    """A row holds the inputs as the board takes them, floats or counts, and then any state in real numbers."""

    def __init__(self, program: Program) -> None:
        self._stage, self._inputs = program.inputs, len(program.inputs.low)
        self._state_scale, self._state_codes = state_scale(program), _held_codes(program)
        states = np.sort(self._state_scale.real(self._state_codes), axis=0)
        self.units = row_units(program)
        self.ranges = Span(*np.hstack([[program.inputs.low, program.inputs.high], states]))

    def keep_states_among(self, rows: Floats) -> None:
        """Codes can hold many states that no run comes near."""
        states = rows[:, self._inputs :]
        self.ranges.low[self._inputs :], self.ranges.high[self._inputs :] = states.min(axis=0), states.max(axis=0)

    def allowed(self, rows: Floats) -> Floats:
        """The nearest rows that the board can be given inside its ranges."""
        return self.rounded(np.clip(rows, *self.ranges))

    def rounded(self, rows: Floats) -> Floats:
        return self._with_inputs(rows, np.rint(rows[..., : self._inputs])) if self._stage.counts else rows

    def with_held_state(self, rows: Floats) -> Floats:
        """So that both networks start from exactly what the state's codes stand for."""
        if not self._state_codes.size:
            return rows
        codes = np.clip(self._state_scale.nearest_codes(rows[:, self._inputs :]), *self._state_codes)
        return np.hstack([rows[:, : self._inputs], self._state_scale.real(codes)])

    def at_rounding_ends(self, rows: Floats, upper: Flags) -> Floats:
        """The highest or lowest rows with the same codes: the float network moves, and the board does not."""
        upper, rounding = upper[:, : self._inputs], input_rounding(self._stage)
        centres = given_scale(self._stage).real(self._stage.run(rows[:, : self._inputs]).integers)
        ends = centres - np.where(upper, rounding.low, rounding.high)
        if not self._stage.counts:
            inside = np.nextafter(ends.astype(np.float32), centres.astype(np.float32))
            last = np.where(rounding.half > 0, inside, centres)
            beyond = np.abs(np.spacing(last.astype(np.float32))) * _NEARLY_HALF  # This still rounds to that float32.
            ends = last + np.where(upper, beyond, -beyond) * (beyond > rounding.half * _WORTH_SEEKING)
        return self.allowed(self._with_inputs(rows, ends))

    def _with_inputs(self, rows: Floats, inputs: Floats) -> Floats:
        return np.concatenate([inputs, rows[..., self._inputs :]], axis=-1) if self._state_codes.size else inputs


def _held_codes(program: Program) -> Ints:
    """The least and the greatest that each cell of the state can hold."""
    with suppress(Unprovable):
        if program.has_state:
            return np.array(Start(program).state_codes, np.int64)
    return np.tile([[-LARGEST_CODE], [LARGEST_CODE - 1]], len(program.state.initial))
