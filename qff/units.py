"""Integer counts at either end of a model."""

from dataclasses import dataclass

from qff.arrays import Floats


@dataclass(frozen=True, eq=False)
class Counts:
    """Physical value = ``gain * count + offset``, for each input or each output."""

    gain: Floats
    offset: Floats

    def physical(self, counts: Floats) -> Floats:
        return self.gain * counts + self.offset

    def unrounded(self, physical: Floats) -> Floats:
        return (physical - self.offset) / self.gain
