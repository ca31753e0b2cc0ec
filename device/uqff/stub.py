"""Binds a Thumb kernel to a model, through a stub without arguments: the cheapest call that MicroPython has."""

from array import array

from .layout import HEADER_SIZE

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

# adr r0, words; ldm r0, {r0-r7}; blx r7; b end; words: the kernel's seven arguments, its entry, and the owner; end:
_STUB = "align(4)\n data(2, 0xA001, 0xC8FF, 0x47B8, 0xE011, %s)"


def bind_kernel(entry: "Any", model: "Layout", x: memoryview, y: memoryview, status: bytearray) -> "Callable[[], int]":
    codes, values = (array("i", bytes(4 * count + 8)) for count in model.widths())
    # The stub lies on the heap, so the collector finds this pointer in it and keeps all that the kernel touches.
    owner = [entry, model.data, codes, values, x, y, status]
    words = (
        address(model.data) + HEADER_SIZE,
        address(codes) + 4,  # Kernels read a 0 before the codes, and write one after them.
        address(values),
        address(x),
        address(y),
        address(status),
        0 if model.counts_out else model.outputs,
        entry(),
        address(owner),  # Of its items. id() overflows where the heap lies above 2**30.
    )
    # In halves, because 1.19 assembles only small integers.
    return _assemble("", _STUB % ",".join("%d,%d" % (word & 0xFFFF, word >> 16) for word in words))
