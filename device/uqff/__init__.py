"""Runs .qff models on stock MicroPython. docs/board.md is the manual."""

import gc
import sys

try:
    from .layout import CLIPPED, DISTURBED, GRAPH, HEADER_SIZE, MAGIC, NOT_FINITE, OUT_OF_RANGE, WARMING_UP, Layout

    gc.collect()  # So that what the next modules keep lies close by, and a model's file finds room in one piece.
    from .modules import KINDS, heap_is_executable, if_supported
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

_LEFT_OUT = "this copy of uqff lacks a stage that the model needs; deploy the model with qff, or copy all of uqff"


def load(model: "Any", backend: str | None = None, inputs: "Sequence[str] | None" = None) -> Net:
    """Check a model, given as a path or a buffer, and make it ready to run on the fastest back end, or on this one."""
    kind = _kind(model)
    if kind not in KINDS or (kind and not if_supported("graph")):
        raise ValueError(_LEFT_OUT)
    data = _read(model)  # Before the back end, which leaves the heap in pieces.
    name, kernel = _import_backend(backend, kind)
    if kernel.address(data) & 3:
        data = memoryview(bytearray(data))
    file = Layout(data)
    for stage in file.stages:
        if name != "python" and stage.op not in kernel.OPS:
            raise ValueError(_LEFT_OUT)
    net = Net(file, name, kernel)
    if inputs is not None and tuple(inputs) != tuple(net.input_names):
        raise ValueError("the model's inputs are %r, not %r" % (tuple(net.input_names), tuple(inputs)))
    return net


def backends(platform: str, mpy: int, machine: str = "") -> tuple[str, ...]:
    """Those that suit this ``sys.platform``, and ``sys.implementation``'s ``_mpy`` and ``_machine``, fastest first."""
    # Under Linux machine code lies outside the heap, where a stub could not keep its model alive.
    arch = 0 if platform == "linux" else mpy >> 10 & 15
    found = tuple([name for name in BACKENDS if name not in ARCHS or arch in ARCHS[name]])
    if found[0] == "xtensa_mac16":
        from .xtensa_chips import has_mac16

        return found[not has_mac16(machine) :]
    return found


def _import_backend(wanted: str | None, kind: str) -> "tuple[str, Any]":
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


def _is_path(model: "Any") -> bool:
    return isinstance(model, str) or hasattr(model, "__fspath__")


def _kind(model: "Any") -> str:
    if _is_path(model):
        with open(model, "rb") as file:
            model = file.read(HEADER_SIZE + 1)
    start = bytes(memoryview(model)[: HEADER_SIZE + 1])
    if start[:4] != MAGIC or len(start) <= HEADER_SIZE:
        return KINDS[0]  # The parser will refuse it.
    return "_graph" if start[HEADER_SIZE] == GRAPH else ""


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
