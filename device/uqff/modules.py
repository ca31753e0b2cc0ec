"""Importing the parts of uqff that not every board can run."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# qff deploy merges modules into one, and leaves out what no model on the board needs. It says so in these.
MERGED: "dict[str, Any]" = {}
KINDS = ("", "_graph")  # The endings of the back ends' modules.


def heap_is_executable(address: int, machine: str) -> bool:
    """A Cortex-M runs no code from 0xA0000000 up, unless its firmware says otherwise. The STM32F429's does not."""
    return address >> 28 < 0xA or "STM32F7" in machine or "STM32H7" in machine


def if_supported(name: str, or_no_room: bool = False) -> "Any":
    """The module or its kernel, or None where it needs a missing emitter, suits another firmware, or was left out."""
    whole = list(sys.modules)
    try:
        found = MERGED.get(name) or __import__(name, globals(), None, ("bind",), 1)
        return found.kernel.commit() if hasattr(found, "kernel") else found
    except BaseException as error:
        package = __name__.split(".")[0]
        for module in list(sys.modules):
            if module not in whole and module.startswith(package + "."):
                del sys.modules[module]  # Before 1.21 it would stay, half made.
                if hasattr(sys.modules[package], module[len(package) + 1 :]):
                    delattr(sys.modules[package], module[len(package) + 1 :])
        if isinstance(error, (SyntaxError, ValueError, ImportError, NotImplementedError)):
            return None
        if or_no_room and isinstance(error, MemoryError):
            return None
        raise
