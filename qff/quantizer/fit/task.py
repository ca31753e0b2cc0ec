"""What a rule is given to fit one layer."""

from typing import NamedTuple

from qff.arrays import Floats, Ints
from qff.network import Layer
from qff.program import Scale
from qff.program.windows import Windows


class Groups(NamedTuple):
    """The typical rows, grouped by the output that they reach: a row's positions, or the steps of a stretch."""

    gradients: Floats  # (probes, groups, uses, neurons)
    codes: Floats | Ints  # (groups, uses, columns)
    values: Floats  # (groups, uses, neurons)


class Task(NamedTuple):
    """A sample is one position of one row. The first ``typical`` samples are like the calibration rows."""

    layer: Layer
    bits: int
    windows: Windows  # Their addresses come later.
    codes: Ints  # (samples, taps, channels): what the layers before really give.
    code_scale: Scale  # (taps, channels)
    code_bounds: Ints  # (2, taps, channels): the least and the greatest code that each column can hold.
    values: Floats  # (samples, neurons): the float network's, before the activation.
    importance: Floats  # (neurons, samples), or one row for all neurons.
    typical: int
    groups: Groups | None
    inherits_error: bool  # An earlier layer has 8-bit weights.
    was_quantized: bool = False  # So its weights may be whole numbers already.
