"""What the proof takes each integer to stand for.

Scales are only names. Every figure of the proof comes from the integers, so a wrong scale or a wrong weight makes a
difference from the float network, which the proof then bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.program import IntegerLayer, Program, Scale
from qff.program.stages import Curve, Inputs, Softmax
from qff.program.stages.softmax import PROBABILITY_BITS
from qff.program.stages.stage import LARGEST_CODE
from qff.program.units import Counts
from qff.proof.sound.unprovable import assume
from uqff.layout import EXP_INDEX_BITS

_LEAST_STEP = 1e-100


class Meaning(NamedTuple):
    """A code stands for ``step * code + zero``."""

    step: Floats
    zero: Floats
    zero_size: Floats  # Of the parts that were added to make ``zero``, which its rounding is in proportion to.

    @classmethod
    def of(cls, scale: Scale) -> "Meaning":
        return cls(scale.step, scale.zero, np.abs(scale.zero))

    @property
    def size(self) -> Floats:
        """More than any code stands for."""
        return LARGEST_CODE * np.abs(self.step) + self.zero_size

    def of_taps(self, taps: slice) -> "Meaning":
        return Meaning(*(part[taps] for part in self))


class LayerMeanings(NamedTuple):
    before: Scale
    after: Scale
    handed_on: Meaning


def usable(scale: Scale, neurons: int) -> Scale:
    """Any scale is sound, so long as it can be divided by."""
    assume({np.size(scale.step), np.size(scale.zero)} <= {1, neurons}, "a layer has not one scale for each neuron")
    step, zero = (np.broadcast_to(np.asarray(part, np.float64), neurons) for part in (scale.step, scale.zero))
    divisible = np.isfinite(step) & (np.abs(step) > _LEAST_STEP)
    return Scale(np.where(divisible, step, _LEAST_STEP), np.where(np.isfinite(zero), zero, 0))


def units(counts: Counts | None, values: int) -> Counts:
    return counts or Counts(np.ones(values), np.zeros(values))


def given_scale(inputs: Inputs) -> Scale:
    """The float or count that each input code stands for."""
    step = 2.0 ** (inputs.exponent + inputs.narrow - inputs.boost)
    return Scale(step, inputs.offset * (1.0 if inputs.counts else 2.0**inputs.exponent))


def input_meaning(program: Program) -> Meaning:
    unit, given = units(program.input_counts, len(program.inputs.low)), given_scale(program.inputs)
    zero_size = np.abs(unit.gain * given.zero) + np.abs(unit.offset)
    return Meaning(unit.gain * given.step, unit.physical(given.zero), zero_size)


def state_scale(program: Program) -> Scale:
    return usable(program.state.scale, len(program.state.initial))


def layer_meanings(layer: IntegerLayer) -> LayerMeanings:
    neurons, stage = layer.operation.neurons, layer.activation
    before = after = usable(layer.scales.before, neurons)
    centre = np.zeros(neurons)
    if isinstance(stage, Curve):
        after = usable(layer.scales.after, neurons)
        centre = after.step * stage.centre
    elif isinstance(stage, Softmax):  # Its scales are its own: the ones that make its exponential the natural one.
        before = Scale(np.full(neurons, math.log(2) / 2 ** (EXP_INDEX_BITS + stage.fraction_bits)), centre)
        after = Scale(np.full(neurons, 2.0**-PROBABILITY_BITS), centre)
    return LayerMeanings(before, after, Meaning(after.step, after.zero + centre, np.abs(after.zero) + np.abs(centre)))
