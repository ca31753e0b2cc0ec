"""Runs .qff models on stock MicroPython. docs/board.md is the manual."""

import gc
import sys

try:
    from .layout import CLIPPED, DISTURBED, GRAPH, HEADER_SIZE, NOT_FINITE, OUT_OF_RANGE, WARMING_UP, Layout

    gc.collect()  # So that what the next modules keep lies close by, and a model's file finds room in one piece.
    from .modules import heap_is_executable, if_supported
    from .net import Net, RangeError

    gc.collect()
    from .targets import ARCHS, BACKENDS
except BaseException:  # Before 1.21 they would stay, half made, for the next import to find.
    for name in list(sys.modules):
        if name.startswith(__name__ + ".") or name == __name__:
            del sys.modules[name]
    raise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

__all__ = ("CLIPPED", "DISTURBED", "NOT_FINITE", "OUT_OF_RANGE", "WARMING_UP", "RangeError", "load")


def load(model: "Any", backend: str | None = None, inputs: "Sequence[str] | None" = None) -> Net:
    """Check a model, given as a path or a buffer, and make it ready to run on the fastest back end, or on this one."""
    # Modules come before the file: compiling needs room that it then gives back.
    is_graph = _is_graph(model)
    if is_graph and not if_supported("graph"):
        raise ValueError("this copy of uqff runs only dense chains; deploy the model with qff, or copy all of uqff")
    name, kernel = _import_backend(backend, "_graph" if is_graph else "")
    data = _read(model)
    if kernel.address(data) & 3:
        data = memoryview(bytearray(data))
    net = Net(Layout(data), name, kernel)
    if inputs is not None and tuple(inputs) != tuple(net.input_names):
        raise ValueError("the model's inputs are %r, not %r" % (tuple(net.input_names), tuple(inputs)))
    return net


def backends(platform: str, mpy: int) -> tuple[str, ...]:
    """Those that suit the processor behind this ``sys.platform`` and ``sys.implementation._mpy``, fastest first."""
    # Under Linux machine code lies outside the heap, where a stub could not keep its model alive.
    arch = 0 if platform == "linux" else mpy >> 10 & 15
    return tuple([name for name in BACKENDS if name not in ARCHS or arch in ARCHS[name]])


def _import_backend(wanted: str | None, suffix: str) -> "tuple[str, Any]":
    suitable = backends(sys.platform, getattr(sys.implementation, "_mpy", 0))
    if "thumb" in suitable and not heap_is_executable(id(sys.modules[__name__]), sys.implementation._machine):
        suitable = ("python",)
    for name in suitable:
        # The stub's module comes first, as it fails quickly where there is no assembler.
        if wanted in (None, name) and (not name.startswith("thumb") or if_supported("stub")):
            # Thumb's MemoryError is the heap's. Elsewhere native code may have a small memory of its own.
            kernel = if_supported(name + suffix, or_no_room=not wanted and name != "python" and "thumb" not in suitable)
            if kernel:
                return name, kernel
    raise ValueError("the back end %r is not available on this board" % wanted)


def _is_path(model: "Any") -> bool:
    return isinstance(model, str) or hasattr(model, "__fspath__")


def _is_graph(model: "Any") -> bool:
    if _is_path(model):
        with open(model, "rb") as file:
            model = file.read(HEADER_SIZE + 1)
    return GRAPH in tuple(memoryview(model)[HEADER_SIZE : HEADER_SIZE + 1])


def _read(model: "Any") -> memoryview:
    if not _is_path(model):
        return memoryview(model)
    with open(model, "rb") as file:
        try:
            return memoryview(file)  # type: ignore[arg-type]  # A ROMFS file is a buffer.
        except TypeError:
            data = bytearray(file.seek(0, 2))
            file.seek(0)
            file.readinto(data)
            return memoryview(data)
