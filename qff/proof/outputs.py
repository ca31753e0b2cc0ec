"""The last step of both networks: a line and a clip for each output, in physical units."""

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.network.activations import Ramp
from qff.program import Program, Scale
from qff.proof.chain import dense_stage, last_outputs
from qff.proof.forms import Span, slack
from qff.proof.sources import Line, RealLayer, rescale_line, units


def output_scale(program: Program) -> Scale:
    """The physical value of the integer that each output holds."""
    outputs = len(dense_stage(program.layers[-1]).weights)
    unit, exponent = units(program.output_counts, outputs), last_outputs(program).exponent
    return Scale(unit.gain * (1.0 if exponent is None else 2.0**exponent), unit.offset)


class OutputError:
    def __init__(self, network: Network, program: Program, last: RealLayer) -> None:
        # A last layer with no activation stage leaves its ramp to this step.
        undone = network.layers[-1].activation.ramp if program.layers[-1].activation is None else None
        ramp, output_map, values = undone or Ramp(-np.inf, np.inf), network.output_map, last.codes
        scale, offset, zeros = output_map.scale, output_map.offset, np.zeros(len(output_map.scale))
        ends = [scale * np.where(scale == 0, 0, limit) + offset for limit in (ramp.low, ramp.high)]
        self._limits = Span.between(*ends).within(Span(output_map.low, output_map.high))
        self._gain, self._offset = scale * ramp.gain, scale * ramp.offset + offset

        physical, line = output_scale(program), Line(zeros + 1, zeros, Span(zeros, zeros))
        self._board_limits = Span(zeros - np.inf, zeros + np.inf)
        if finish := program.layers[-1].finish:
            line = rescale_line(finish.rescale)
            # np.clip lets the high limit win, should the two cross.
            self._board_limits = Span.between(
                physical.real(np.minimum(finish.low, finish.high)), physical.real(finish.high)
            )
        self._board_gain = physical.step * line.gain / values.step
        self._constant = line.noise.scaled(
            physical.step, physical.step * line.offset + physical.zero - self._board_gain * values.zero - self._offset
        )
        self._size = (
            np.abs(physical.step * line.offset) + np.abs(physical.zero) + np.abs(self._board_gain) * last.zero_size
        )
        self._size += np.abs(scale * ramp.offset) + np.abs(offset)

    def bound(self, value: Span, error: Span) -> Floats:
        zero = np.zeros(1)
        drift = error.scaled(self._board_gain, zero).plus(value.scaled(self._board_gain - self._gain, zero))
        size = self._size + (np.abs(self._gain) + np.abs(self._board_gain)) * (value.size + error.size)
        drift = drift.plus(self._constant).padded(slack(size))
        unclipped = value.scaled(self._gain, self._offset).padded(slack(size))

        # Each output is clipped to the span that it is known to have, and a clip moves no further than its operands.
        exact, board = unclipped.within(self._limits), unclipped.plus(drift).within(self._board_limits)
        lows, highs = board.low - exact.low, board.high - exact.high
        above = np.minimum(np.maximum(drift.high, np.maximum(lows, highs)), board.high - exact.low)
        below = np.minimum(-np.minimum(drift.low, np.minimum(lows, highs)), exact.high - board.low)
        return np.maximum(above, below) + slack(self._size + exact.size + board.size)
