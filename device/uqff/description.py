"""What a loaded model says about itself, and about an answer that it refuses."""

from struct import pack, unpack, unpack_from

from .layout import DISTURBED, OUT_OF_RANGE, WARMING_UP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from .layout import Layout


def _float(bits: int, upward: bool) -> float:
    """The float32 with these bits or, where floats have only 30, the nearest on that side of it."""
    step = -1 if upward == bits >> 31 else 1
    for distance in range(5):
        value = unpack("f", pack("I", bits + step * distance))[0]
        if (unpack("I", pack("f", value))[0] - bits) * step >= 0:
            break
    return value + 0  # A range from 0 is stored from -0.


class Description:
    if TYPE_CHECKING:
        _model: "Layout"
        _last_status: bytearray

    @property
    def input_names(self) -> "Sequence[str]":
        return self._model.names(0)

    @property
    def output_names(self) -> "Sequence[str]":
        return self._model.names(1)

    @property
    def input_ranges(self) -> "Sequence[tuple[Any, ...]]":
        graph, count = self._model.graph, self._model.inputs
        return graph.sequence(self._range, count) if graph else tuple(map(self._range, range(count)))

    def _range(self, index: int) -> "tuple[Any, ...]":
        low, high, _ = self._model.input_words(index)
        return (
            unpack("2i", pack("2I", low, high)) if self._model.counts_in else (_float(low, True), _float(high, False))
        )

    @property
    def proven_error(self) -> "tuple[float | None, ...]":
        bounds = unpack_from("<%dI" % self._model.outputs, self._model.data, self._model.errors_at)
        return tuple(None if bits >> 31 else _float(bits, True) for bits in bounds)

    def _complaint(self, given: "list[Any]", stored: "Iterable[float]") -> str:
        for name, text, value, (low, high) in zip(self.input_names, given, stored, self.input_ranges):
            if not low <= value <= high:
                ends = ("%d to %d" if self._model.counts_in else "%.7g to %.7g") % (low, high)
                return "%s is %s, outside %s" % (name, text, ends)
        if self._model.graph:
            status = self._last_status[0]
            if status == DISTURBED:
                return "an earlier step was clipped, so the state may be wrong until reset()"
            if status & WARMING_UP:
                return "the window is not full yet"
            if status & OUT_OF_RANGE:
                return "an earlier step was out of range, and is still in the window"
            if self._model.graph.bytes_out:
                return "a value or an output did not fit, and was clipped"
        return "a value inside the network did not fit, and was clipped"
