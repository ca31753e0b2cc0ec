"""The state of a graph's compiled kernel, and the room that it works in. tools/kernels/records.py names the fields."""

from struct import calcsize, pack_into

from .layout import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .layout import Layout

_BOUND = "<QQQQQQIHHIIQQII"
STATE = _BOUND + "IIIIIIII"
_LEAST_ROOM = 384  # Bytes for windows, and for values: narrow layers take several positions at once.
_OPS = bytearray(range(32))  # One of these stands in for the header of a step that no file holds.


def rooms(graph: "Any") -> tuple[int, int, int, int]:
    """The bytes of the constants, the cells, the windows and the values."""
    windows = max(4 * graph.window + 8, 2 * graph.window + 4 * graph.taps + 8, _LEAST_ROOM)
    return 2 * graph.constants, (2 * graph.cells + 3) & ~3, (windows + 3) & ~3, max(8 * graph.values, _LEAST_ROOM)


def fill_state(state: bytearray, address: "Any", entries: int, model: "Layout", *buffers: "Any") -> "list[Any]":
    """``buffers`` are the input, the output and the last status. Returns what the state needs kept alive."""
    constants, cells, window_room, value_room = rooms(model.graph)
    # Windows lie after the cells, so that a tap in either is a distance from cell 0.
    owned = [state, model.data, bytearray(constants + cells + window_room), bytearray(value_room), _OPS] + list(buffers)
    _, file, memory, values, ops, x, y, last_status = map(address, owned)
    memory += constants
    nan_count = 0 if model.counts_out else model.outputs
    spare_bits = 8 * calcsize("P") - 32
    shared = (file + HEADER_SIZE, memory + cells, values, x, y, last_status, entries, nan_count, spare_bits, 0, 0)
    pack_into(_BOUND, state, 0, *(shared + (memory, ops, window_room, value_room)))
    return owned
