"""Imports the parts of uqff that suit this board."""

import gc
import sys

from .targets import ARCHS, BACKENDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = __name__.split(".")[0]

# qff deploy compiles modules into one, and leaves out what no model on the board needs. It says so in these.
FROM_SOURCES = True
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
    whole, full_name = list(sys.modules), _PACKAGE + "." + name
    found = MERGED.get(name) or sys.modules.get(full_name)
    try:
        if not found:
            gc.collect()  # What the module keeps then fills the gaps, and leaves the rest in one piece.
            if FROM_SOURCES and name.split("_graph")[0] in ARCHS:
                from .streamed import stand_in_for

                found = stand_in_for(full_name, "%s/%s.py" % (sys.modules[_PACKAGE].__path__, name))
                forget("streamed")
            found = found or __import__(name, globals(), None, ("bind",), 1)
        if hasattr(found, "kernel"):  # It takes the place of its module, which would keep a second copy of the code.
            if name not in MERGED:
                gc.collect()
            found = found.kernel.commit(found.CODE)
            forget(name)
            forget("in_ram")
            sys.modules[full_name] = found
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


def backends(platform: str, mpy: int, machine: str = "") -> tuple[str, ...]:
    """Those that suit this ``sys.platform``, and ``sys.implementation``'s ``_mpy`` and ``_machine``, fastest first."""
    # Under Linux machine code lies outside the heap, where a stub could not keep its model alive.
    arch = 0 if platform == "linux" else mpy >> 10 & 15
    found = tuple([name for name in BACKENDS if name not in ARCHS or arch in ARCHS[name]])
    if found[0] == "xtensa_mac16":
        from .xtensa_chips import has_mac16

        return found[not has_mac16(machine) :]
    return found


def import_backend(wanted: str | None, kind: str) -> "tuple[str, Any]":
    machine = getattr(sys.implementation, "_machine", "")
    suitable = backends(sys.platform, getattr(sys.implementation, "_mpy", 0), machine)
    if "thumb" in suitable and not heap_is_executable(id(sys.modules[__name__]), machine):
        suitable = ("python",)
    for name in suitable:
        if wanted in (None, name):
            # Thumb's MemoryError is the heap's. Elsewhere native code may have a small memory of its own.
            kernel = if_supported(name + kind, or_no_room=not wanted and name != "python" and "thumb" not in suitable)
            if kernel:
                return name, kernel
    if not wanted:
        raise ValueError("this copy of uqff has no back end for this model on this board; deploy it with qff")
    hint = ", or was left out: see qff deploy --whole" if wanted in suitable else ""
    raise ValueError("the back end %r is not available on this board%s" % (wanted, hint))
