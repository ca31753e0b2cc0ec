"""From a float ``Network`` to an integer ``Program``. ``docs/accuracy.md`` lists the steps, one file each."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.quantizer.assemble import Assembler
from qff.quantizer.budget import Judge
from qff.quantizer.ranges import Range, checked_calibration, input_box
from qff.quantizer.samples import draw_samples
from qff.quantizer.strays import stray_hint
from qff.units import Counts

__all__ = ["Bits", "Fit", "Quantizer"]

Bits = Literal[8, 16, "auto"]
MAX_ROUNDS = 10  # Deeper networks widen several layers at a time.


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
        box = input_box(network, rows, ranges, input_counts)
        samples = draw_samples(box, rows, network.layers[0].weights)
        self._hint = partial(stray_hint, network, rows, box.stated)
        self._depth = len(network.layers)
        self._assembler = Assembler(network, box, samples, output_counts)
        self.judge = Judge(network, box, samples)

    def build(self, widths: Sequence[int]) -> Program:
        """The program with 8-bit or 16-bit weights in each layer. The same arguments give the same program."""
        if len(widths) != self._depth or not set(widths) <= {8, 16}:
            raise QffError(f"each of the {self._depth} layers needs 8 or 16 bits, not {list(widths)}")
        return self._assembler.assemble(widths)

    def fit(self, bits: Bits = "auto", max_error: float | None = None) -> Fit:
        """``auto`` widens the layer most to blame until the error is within ``max_error``, or its default."""
        if bits not in (8, 16, "auto"):
            raise QffError(f"--bits is 8, 16 or auto, not {bits!r}")
        if max_error is not None and not (isinstance(max_error, Real) and max_error > 0):
            raise QffError(f"--max-error must be above 0, and one number, not {max_error}")
        try:
            return self._fit(bits, max_error)
        except QffError as refusal:
            raise type(refusal)(f"{refusal}{self._hint()}") from None

    def _fit(self, bits: Bits, max_error: float | None) -> Fit:
        judge = self.judge
        program = self._widened(max_error) if bits == "auto" else self.build([bits] * self._depth)
        error = judge.largest_error(program)
        if (bits == "auto" or max_error is not None) and not (error <= judge.budget(program, max_error)).all():
            raise judge.refusal(program, max_error)
        return Fit(program, error)

    def _widened(self, max_error: float | None) -> Program:
        widths = np.full(self._depth, 8)
        while True:
            program = self.build(widths.tolist())
            narrow = np.flatnonzero(widths == 8)
            blame = self.judge.blame_for_missing(program, max_error) if len(narrow) else None
            if blame is None:
                return program
            widths[narrow[np.argsort(-blame[narrow], kind="stable")[: math.ceil(self._depth / MAX_ROUNDS)]]] = 16
