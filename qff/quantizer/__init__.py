"""From a float ``Network`` to an integer ``Program``, in four phases: calibrate, encode, fit and place."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.network import Network
from qff.network.view import INPUTS
from qff.program import Program
from qff.program.units import Counts
from qff.quantizer.assemble import assemble
from qff.quantizer.calibrate.domains import within_domains
from qff.quantizer.calibrate.headroom import Headroom
from qff.quantizer.calibrate.ranges import Range, checked_calibration, input_box
from qff.quantizer.calibrate.samples import draw_samples
from qff.quantizer.calibration import Calibration
from qff.quantizer.encode.readers import spectra
from qff.quantizer.idle_clips import for_ranges
from qff.quantizer.sharing import ties

__all__ = ["Headroom", "Quantizer"]


class Quantizer:
    """``calibration`` and ``ranges`` are physical. ``ranges`` overrides the network's own, input by input.

    ``fields`` has the least and the greatest count that each input can be given as. For a ``stream``, all the steps of
    a channel get one scale.

    Programs stand for ``self.network`` layer by layer. It is the same function as the one given.
    """

    def __init__(
        self,
        network: Network,
        calibration: Floats | None = None,
        ranges: Sequence[Range | None] | None = None,
        input_counts: Counts | None = None,
        output_counts: Counts | None = None,
        *,
        fields: Ints | None = None,
        stream: bool = False,
    ) -> None:
        self.network, self.output_counts = for_ranges(network, ranges), output_counts
        self._ties, self._spectra = ties(self.network, stream), spectra(self.network)
        sequences = checked_calibration(network, calibration)
        self.calibration = sequences.reshape(-1, network.inputs)
        self.box = input_box(self.network, self.calibration, ranges, input_counts, self._ties[INPUTS], fields)
        self.samples = within_domains(self.network, self.box, draw_samples(self.network, self.box, sequences))
        self._latest: tuple[Headroom, Calibration] | None = None  # Only one is kept, as it is large.

    def covering_fields(self) -> "Quantizer | None":
        """One whose codes hold any count in a field without a stated range, unless they do so already."""
        cover = np.where(self.box.may_fill_field, self.box.field, self.box.cover)
        if np.array_equal(cover, self.box.cover):
            return None
        wide = copy(self)
        wide.box, wide._latest = replace(self.box, cover=(cover[0], cover[1])), None
        return wide

    def build(self, widths: Sequence[int], headroom: Headroom = Headroom.RANGES) -> Program:
        """The program with 8-bit or 16-bit weights in each dense layer. The same arguments give the same program."""
        depth = len(self.network.layers)
        if len(widths) != depth or not set(widths) <= {8, 16}:
            raise QffError(f"each of the {depth} layers needs 8 or 16 bits, not {list(widths)}")
        widths = [16 if index in self._spectra else bits for index, bits in enumerate(widths)]
        if not self._latest or self._latest[0] is not headroom:
            self._latest = None
            self._latest = headroom, Calibration(self.network, self._ties, self.box, self.samples, headroom)
        return assemble(self._latest[1], widths, self.output_counts)
