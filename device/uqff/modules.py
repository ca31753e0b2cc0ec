"""Importing the parts of uqff that not every board can run."""

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = __name__.split(".")[0]

# qff deploy merges modules into one, and leaves out what no model on the board needs. It says so in these.
MERGED: "dict[str, Any]" = {}
KINDS = ("", "_graph")  # The endings of the back ends' modules.


def heap_is_executable(address: int, machine: str) -> bool:
    """A Cortex-M runs no code from 0xA0000000 up, unless its firmware says otherwise. The STM32F429's does not."""
    return address >> 28 < 0xA or "STM32F7" in machine or "STM32H7" in machine


def forget(name: str) -> None:
    """Lets the collector have a module."""
    if sys.modules.pop(_PACKAGE + "." + name, None) and hasattr(sys.modules[_PACKAGE], name):
        delattr(sys.modules[_PACKAGE], name)


def if_supported(name: str, or_no_room: bool = False) -> "Any":
    """The module or its kernel, or None where it needs a missing emitter, suits another firmware, or was left out."""
    whole = list(sys.modules)
    if name not in MERGED and _PACKAGE + "." + name not in whole:
        gc.collect()  # What the module keeps then fills the gaps, and leaves the rest in one piece.
    try:
        found = MERGED.get(name) or __import__(name, globals(), None, ("bind",), 1)
        if hasattr(found, "kernel"):  # It takes the place of its module, which would keep a second copy of the code.
            if not MERGED and len(KINDS) > 1:  # From sources. What commit keeps then fills the compiler's gaps.
                gc.collect()
            found = found.kernel.commit()
            forget(name)
            forget("in_ram")
            sys.modules[_PACKAGE + "." + name] = found
        return found
    except BaseException as error:
        for module in list(sys.modules):
            if module not in whole and module.startswith(_PACKAGE + "."):
                forget(module[len(_PACKAGE) + 1 :])  # Before 1.21 it would stay, half made.
        if isinstance(error, (SyntaxError, ValueError, ImportError, NotImplementedError)):
            return None
        if or_no_room and isinstance(error, MemoryError):
            return None
        raise
