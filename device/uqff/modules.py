"""Importing the parts of uqff that not every board can run."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def heap_is_executable(address: int, machine: str) -> bool:
    """A Cortex-M runs no code from 0xA0000000 up, unless its firmware says otherwise. The STM32F429's does not."""
    return address >> 28 < 0xA or "STM32F7" in machine or "STM32H7" in machine


def if_supported(name: str, or_no_room: bool = False) -> "Any":
    """The module, or None where it needs a missing emitter, was precompiled for another firmware, or was left out."""
    whole = list(sys.modules)
    try:
        return __import__(name, globals(), None, ("bind",), 1)
    except BaseException as error:
        for module in list(sys.modules):
            if module not in whole and module.startswith(__name__.rsplit(".", 1)[0]):
                del sys.modules[module]  # Before 1.21 it would stay, half made.
        if isinstance(error, (SyntaxError, ValueError, ImportError, NotImplementedError)):
            return None
        if or_no_room and isinstance(error, MemoryError):
            return None
        raise
