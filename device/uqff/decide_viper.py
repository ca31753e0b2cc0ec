"""The choice of decide.py, which in bytecode takes longer than a small network.

tools/kernels/compiler/viper.py lists the rules that viper code keeps to.
"""

from struct import calcsize, pack

import micropython
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _native import ptr8, ptr32, uint

    from .layout import Layout

_NOT_FINITE = const(4)  # Viper would look up layout's at run time.

# The words of a rule. An address takes two.
_SCORES = const(0)
_LAST_STATUS = const(2)
_SPARE_BITS = const(4)
_IF_NEGATIVE = const(5)  # The bits of a score to invert, so that it sorts as an integer.
_FLIP = const(6)  # All ones if the lowest wins.
_THRESHOLD = const(7)
_HAS_THRESHOLD = const(8)
_COUNT = const(9)


@micropython.viper
def _address(buffer: ptr8) -> uint:
    return uint(buffer)


class _Rule(bytearray):
    owned: "tuple[Any, ...]"

    @micropython.viper
    def decision(rule: ptr32) -> object:  # type: ignore[misc]
        if ptr8(rule[_LAST_STATUS] | rule[_LAST_STATUS + 1] << 16 << 16)[0] == _NOT_FINITE:
            return None
        scores = ptr32(rule[_SCORES] | rule[_SCORES + 1] << 16 << 16)
        spare = rule[_SPARE_BITS]
        negative = rule[_IF_NEGATIVE]
        flip = rule[_FLIP]
        first = rule[_HAS_THRESHOLD]
        best = best_key = 0
        index = 0 - first
        while index < rule[_COUNT]:
            key = rule[_THRESHOLD] if index < 0 else scores[index]
            key = (key ^ (negative & (0 - ((key >> 31) & 1))) ^ flip) << spare
            if index + first == 0 or key > best_key:
                best = index + first
                best_key = key
            index += 1
        return abs(best)  # Any call turns a machine word into an object.


def bind(model: "Layout", y: memoryview, last_status: bytearray) -> "Callable[[], Any]":
    addresses = pack("<QQ", _address(y), _address(last_status))  # type: ignore[arg-type]
    masks = pack("<Iii", 8 * calcsize("P") - 32, 0 if model.counts_out else 0x7FFFFFFF, -bool(model.lowest_wins))
    rule = _Rule(addresses + masks + pack("<III", model.threshold, bool(model.has_threshold), len(bytes(y)) // 4))
    rule.owned = (y, last_status)
    return rule.decision  # type: ignore[misc]
