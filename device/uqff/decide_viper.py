"""The choice of decide.py, which in bytecode takes longer than a small network. viper.py explains the idioms."""

from struct import calcsize, pack

import micropython
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _native import ptr8, ptr32, uint

    from .layout import Layout

_NOT_FINITE = const(4)


@micropython.viper
def _address(buffer: ptr8) -> uint:
    return uint(buffer)


class _Rule(bytearray):
    owned: "tuple[Any, ...]"

    @micropython.viper
    def decision(rule: ptr32) -> object:  # type: ignore[misc]
        if ptr8(rule[2] | rule[3] << 16 << 16)[0] == _NOT_FINITE:
            return None
        scores = ptr32(rule[0] | rule[1] << 16 << 16)
        spare = rule[4]
        negative = rule[5]
        flip = rule[6]
        first = rule[8]
        best = best_key = 0
        index = 0 - first
        while index < rule[9]:
            key = rule[7] if index < 0 else scores[index]
            key = (key ^ negative & 0 - (key >> 31 & 1) ^ flip) << spare
            if index + first == 0 or key > best_key:
                best = index + first
                best_key = key
            index += 1
        return abs(best)  # Any call turns a machine word into an object.


def bind(model: "Layout", y: memoryview, last_status: bytearray) -> "Callable[[], Any]":
    addresses = pack("<QQ", _address(y), _address(last_status))  # type: ignore[arg-type]
    masks = pack("<Iii", 8 * calcsize("P") - 32, 0 if model.counts_out else 0x7FFFFFFF, -bool(model.lowest_wins))
    rule = _Rule(addresses + masks + pack("<III", model.threshold, bool(model.has_threshold), model.outputs))
    rule.owned = (y, last_status)
    return rule.decision  # type: ignore[misc]
