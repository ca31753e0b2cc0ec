"""From a float ``Network`` to an integer ``Program``. ``docs/accuracy.md`` lists the steps, one file each."""

from collections.abc import Sequence

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.quantizer.assemble import Assembler
from qff.quantizer.headroom import Headroom
from qff.quantizer.ranges import Range, checked_calibration, input_box
from qff.quantizer.samples import draw_samples
from qff.units import Counts

__all__ = ["Headroom", "Quantizer"]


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
        self.network, self.output_counts = network, output_counts
        self.calibration = checked_calibration(network, calibration)
        self.box = input_box(network, self.calibration, ranges, input_counts)
        self.samples = draw_samples(self.box, self.calibration, network.layers[0].weights)
        self._assemblers: dict[Headroom, Assembler] = {}

    def build(self, widths: Sequence[int], headroom: Headroom = Headroom.RANGES) -> Program:
        """The program with 8-bit or 16-bit weights in each layer. The same arguments give the same program."""
        depth = len(self.network.layers)
        if len(widths) != depth or not set(widths) <= {8, 16}:
            raise QffError(f"each of the {depth} layers needs 8 or 16 bits, not {list(widths)}")
        if headroom not in self._assemblers:
            self._assemblers[headroom] = Assembler(self.network, self.box, self.samples, headroom, self.output_counts)
        return self._assemblers[headroom].assemble(widths)
