"""Binds a Thumb kernel to a model, through a stub without arguments: the cheapest call that MicroPython has."""

from array import array
from struct import calcsize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .layout import Layout


def _assemble(arguments: str, body: str) -> "Any":
    # From source even when uqff is precompiled: firmware without an assembler would run an .mpy's code as bytecode.
    scope: dict[str, Any] = {}
    exec("@micropython.asm_thumb\ndef run(%s) -> uint:\n %s" % (arguments, body), scope)
    return scope["run"]


address = _assemble("r0", "nop()")

# adr r0, words; ldm r0, {r0, r1}; blx r1; b end; words: the state, the kernel, and the owner; end:
_STUB = "align(4)\n data(2, 0xA001, 0xC803, 0x4788, 0xE005, %s)"


def binder(code: "Any", native: "Any", starts: tuple[int, ...]) -> "Callable[..., Callable[[], int]]":
    """``code`` returns its own address, where its ``run`` lies. The stage for each op starts so many bytes further.

    ``native`` is the module that fills its state.
    """
    kernel = code()
    entries = array("I", [kernel + start for start in starts])

    def bind(model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Callable[[], int]":
        state = bytearray(calcsize(native.STATE))
        # The stub lies on the heap, so the collector finds this pointer in it and keeps all that the kernel touches.
        # This function is among them, for the sake of the code and the entries.
        owner = native.fill_state(state, address, address(entries), model, x, y, last_status) + [bind]
        words = (address(state), code(), address(owner))  # Of its items. id() overflows above 2**30.
        # In halves, because 1.19 assembles only small integers.
        return _assemble("", _STUB % ",".join(["%d,%d" % (word & 0xFFFF, word >> 16) for word in words]))

    return bind
