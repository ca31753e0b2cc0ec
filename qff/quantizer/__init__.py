"""From a float ``Network`` to an integer ``Program``. ``docs/accuracy.md`` lists the steps, one file each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.quantizer.assemble import assemble
from qff.quantizer.budget import Judge
from qff.quantizer.extents import layer_extents
from qff.quantizer.ranges import Range, checked_calibration, input_box
from qff.quantizer.samples import draw_samples
from qff.units import Counts

__all__ = ["Fit", "Quantizer"]


class Fit(NamedTuple):
    program: Program
    measured_error: Floats  # Each output's largest physical error on rows that the weights were not fitted to.


class Quantizer:
    """``calibration`` and ``ranges`` are physical. ``ranges`` overrides the network's own, input by input."""

    def __init__(
        self,
        network: Network,
        calibration: Floats | None = None,
        ranges: Sequence[Range | None] | None = None,
        input_counts: Counts | None = None,
        output_counts: Counts | None = None,
    ) -> None:
        rows = checked_calibration(network, calibration)
        self._network = network
        self._output_counts = output_counts
        self._box = input_box(network, rows, ranges, input_counts)
        self._samples = draw_samples(self._box, rows)
        self._extents = layer_extents(network, self._box, self._samples)
        self._judge = Judge(network, self._box, self._samples)

    def build(self, widths: Sequence[int]) -> Program:
        """The program with 8-bit or 16-bit weights in each layer. The same arguments give the same program."""
        if len(widths) != len(self._network.layers) or not set(widths) <= {8, 16}:
            raise QffError(f"each of the {len(self._network.layers)} layers needs 8 or 16 bits, not {list(widths)}")
        return assemble(self._network, self._box, self._samples, self._extents, widths, self._output_counts)

    def fit(self, bits: Literal[8, 16, "auto"] = "auto", max_error: float | None = None) -> Fit:
        """``auto`` widens the layer most to blame until the error is within ``max_error``, or its default."""
        if bits not in (8, 16, "auto"):
            raise QffError(f"--bits is 8, 16 or auto, not {bits!r}")
        if max_error is not None and not max_error > 0:
            raise QffError(f"--max-error must be above 0, not {max_error}")
        widths = [16 if bits == 16 else 8] * len(self._network.layers)
        while True:
            program = self.build(widths)
            error = self._judge.largest_error(program)
            if bits != "auto" and max_error is None:
                return Fit(program, error)
            budget = self._judge.default_budget(program) if max_error is None else np.full_like(error, max_error)
            if (error <= budget).all():
                return Fit(program, error)
            narrow = [index for index, width in enumerate(widths) if width == 8]
            if bits != "auto" or not narrow:
                raise self._judge.refusal(program, error, budget)
            blame = self._judge.blame(program, (error > budget) / budget)
            widths[max(narrow, key=lambda index: blame[index])] = 16
