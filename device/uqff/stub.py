"""Binds a Thumb kernel to a model, through a stub without arguments: the cheapest call that MicroPython has."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MODE = 1  # Thumb.


def _assemble(arguments: str, body: str) -> "Any":
    # From source even when uqff is precompiled: firmware without an assembler would run an .mpy's code as bytecode.
    scope: dict[str, Any] = {}
    exec("@micropython.asm_thumb\ndef run(%s) -> uint:\n %s" % (arguments, body), scope)
    return scope["run"]


address = _assemble("r0", "nop()")

# adr r0, words; ldm r0, {r0, r1}; blx r1; b end; words: the state, the kernel, and the owner; end:
_STUB = "align(4)\n data(2, 0xA001, 0xC803, 0x4788, 0xE005, %s)"


def runner(close: "Any", run: int, state: int, owner: "list[Any]") -> "Callable[[], int]":
    # The stub lies on the heap, so the collector finds the owner's items in it and keeps all that the kernel touches.
    words = (state, run, address(owner))
    # In halves, because 1.19 assembles only small integers.
    return _assemble("", _STUB % ",".join(["%d,%d" % (word & 0xFFFF, word >> 16) for word in words]))
