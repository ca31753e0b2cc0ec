"""A classifier's choice, in plain Python."""

from array import array
from struct import pack, pack_into

from .frames import NEEDS_BYTES, as_function
from .layout import NOT_FINITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    from .layout import Layout


def _decisions(model: "Layout", y: memoryview, last_status: bytearray) -> "Generator[int | None, None, None]":
    # A threshold competes as a first score. Scores are compared by their bits, in halves: floats would allocate.
    halves = array("H", pack("<I", model.threshold) + bytes(len(bytes(y))))
    whole, first, end = "%ds" % len(bytes(y)), 0 if model.has_threshold else 2, len(halves)
    positive = 0xFFFF if model.lowest_wins else 0
    negative = positive if model.counts_out else positive ^ 0xFFFF
    while True:
        pack_into(whole, halves, 4, bytes(y) if NEEDS_BYTES else y)
        best = best_high = best_low = -1
        for i in range(first, end, 2):
            high = halves[i + 1]
            invert = positive if high < 0x8000 else negative
            high ^= (invert & 0x7FFF) | ((positive & 0x8000) ^ 0x8000)
            if high >= best_high and (high > best_high or (halves[i] ^ invert) > best_low):
                best = i
                best_high = high
                best_low = halves[i] ^ invert
        yield None if last_status[0] == NOT_FINITE else (best - first) >> 1


def bind(model: "Layout", y: memoryview, last_status: bytearray) -> "Callable[[], int | None]":
    decision = as_function(lambda: _decisions(model, y, last_status))
    decision()  # The first call allocates.
    return decision
