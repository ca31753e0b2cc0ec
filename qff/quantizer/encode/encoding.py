"""The outcome of encoding one layer."""

from typing import NamedTuple

from qff.program import Scale
from qff.program.scales import code_scale
from qff.program.stages import Curve, Finish, Outputs, Softmax


class Encoding(NamedTuple):
    """The stages after the layer's operation, and what the integers stand for before and after its activation."""

    activation: Curve | Softmax | None
    before: Scale
    after: Scale
    finish: Finish | None = None
    outputs: Outputs | None = None

    @property
    def code_scale(self) -> Scale:
        return code_scale(self.activation, self.after)
