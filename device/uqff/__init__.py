"""Runs .qff models on stock MicroPython. docs/board.md is the manual."""

import gc
import sys

try:
    from .layout import CLIPPED, DISTURBED, GRAPH, HEADER_SIZE, MAGIC, NOT_FINITE, OUT_OF_RANGE, WARMING_UP, Layout

    gc.collect()  # So that what the next modules keep lies close by, and a model's file finds room in one piece.
    from .modules import FROM_SOURCES, KINDS, if_supported, import_backend
    from .modules import backends as backends
    from .net import Net, RangeError
    from .targets import BACKENDS as BACKENDS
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
    kind = _kind(model)
    _present(kind in KINDS)
    if FROM_SOURCES:  # One by one, so that each is compiled in the gaps that the one before has left.
        for part in ("graph", "graph_windows", "graph_order", "graph_reader") if kind else ("chain",):
            _present(if_supported(part))
    data = _read(model)  # Before the back end, which leaves the heap in pieces.
    name, kernel = import_backend(backend, kind)
    if kernel.address(data) & 3:
        data = memoryview(bytearray(data))
    file = Layout(data)
    for stage in file.stages:
        _present(name == "python" or stage.op in kernel.OPS)
    if kind and name != "python":  # Its large buffers would otherwise cut up what little room is left.
        gc.collect()
    has_bytes = file.graph and (file.graph.bytes_in or file.graph.bytes_out)
    net = (_present(if_supported("net_bytes")).BytesNet if has_bytes else Net)(file, name, kernel)
    if inputs is not None and tuple(inputs) != tuple(net.input_names):
        raise ValueError("the model's inputs are %r, not %r" % (tuple(net.input_names), tuple(inputs)))
    return net


def _present(part: "Any") -> "Any":
    if not part:
        raise ValueError(
            "this copy of uqff lacks a stage that the model needs; deploy the model with qff, or copy all of uqff"
        )
    return part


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
