"""The last step of both networks: a line and a clip for each output, in physical units."""

import numpy as np

from qff.arrays import Floats
from qff.network import OutputMap
from qff.network.activations import Ramp
from qff.program import Program, Scale
from qff.program.stages import Outputs
from qff.program.units import Counts
from qff.proof.sound.pairing import PairedLayer
from qff.proof.sound.rounding import Line, rescale_line
from qff.proof.sound.span import ZERO, Span, slack
from qff.proof.sound.unprovable import assume


def output_steps(program: Program) -> Floats:
    """The physical size of one step of each output."""
    ends = [(layer.outputs, layer.operation.neurons) for layer in program.layers if layer.outputs]
    steps = np.concatenate([np.broadcast_to(_step(stage), neurons) for stage, neurons in ends])
    return np.abs(steps * (program.output_counts.gain if program.output_counts else 1))


def _step(stage: Outputs) -> Floats:
    return np.ones(1) if stage.exponent is None else np.ldexp(1.0, stage.exponent)


class OutputError:
    """For the layer that gives the ``own`` outputs."""

    def __init__(self, layer: PairedLayer, output_map: OutputMap, counts: Counts | None, own: slice) -> None:
        # A layer with no activation stage leaves its ramp to this step.
        ramp = Ramp(-np.inf, np.inf) if layer.integer.activation else layer.exact.activation.ramp
        assume(ramp, f"the program leaves out the last {layer.exact.activation.name}")
        assert ramp and layer.integer.outputs
        values = layer.meanings.handed_on
        scale, offset, zeros = output_map.scale, output_map.offset, np.zeros(len(output_map.scale))
        ends = [scale * np.where(scale == 0, 0, limit) + offset for limit in (ramp.low, ramp.high)]
        self._limits = Span.between(*ends).within(Span(output_map.low, output_map.high))
        self._gain, self._offset = scale * ramp.gain, scale * ramp.offset + offset

        gain, zero = (counts.gain[own], counts.offset[own]) if counts else (zeros + 1, zeros)
        physical, line = Scale(gain * _step(layer.integer.outputs), zero), Line(zeros + 1, zeros, Span(zeros, zeros))
        self._board_limits = Span(zeros - np.inf, zeros + np.inf)
        if finish := layer.integer.finish:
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
            np.abs(physical.step * line.offset) + np.abs(physical.zero) + np.abs(self._board_gain) * values.zero_size
        )
        self._size += np.abs(scale * ramp.offset) + np.abs(offset)

    def bound(self, value: Span, error: Span) -> Floats:
        drift = error.scaled(self._board_gain, ZERO).plus(value.scaled(self._board_gain - self._gain, ZERO))
        size = self._size + (np.abs(self._gain) + np.abs(self._board_gain)) * (value.size + error.size)
        drift = drift.plus(self._constant).padded(slack(size))
        unclipped = value.scaled(self._gain, self._offset).padded(slack(size))

        # Each output is clipped to the span that it is known to have, and a clip moves no further than its operands.
        exact, board = unclipped.within(self._limits), unclipped.plus(drift).within(self._board_limits)
        lows, highs = board.low - exact.low, board.high - exact.high
        above = np.minimum(np.maximum(drift.high, np.maximum(lows, highs)), board.high - exact.low)
        below = np.minimum(-np.minimum(drift.low, np.minimum(lows, highs)), exact.high - board.low)
        return np.maximum(above, below) + slack(self._size + exact.size + board.size)
