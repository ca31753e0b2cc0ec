"""What the integers stand for. The host keeps this, and the board never sees it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.program.stages import Curve, Stage
from qff.program.stages.stage import LARGEST_CODE


@dataclass(frozen=True, eq=False)
class Scale:
    """What each neuron's integer stands for in the float network: ``step * integer + zero``."""

    step: Floats
    zero: Floats

    def real(self, integers: Ints) -> Floats:
        return self.step * integers + self.zero

    def nearest_codes(self, reals: Floats) -> Ints:
        return np.rint((reals - self.zero) / self.step).clip(-LARGEST_CODE, LARGEST_CODE - 1).astype(np.int64)


def code_scale(activation: Stage | None, after: Scale) -> Scale:
    """Of the integers that a layer hands on."""
    return Scale(after.step, after.zero + after.step * activation.centre) if isinstance(activation, Curve) else after


class LayerScales(NamedTuple):
    activation_name: str
    before: Scale  # Of what the layer's first stage gives.
    after: Scale  # Of a curve's levels (code + centre), or of a softmax's values; else the same as ``before``.
