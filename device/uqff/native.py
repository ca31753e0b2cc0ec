"""What every compiled kernel is given: its state, a record of addresses whose fields tools/kernels/records.py names."""

from struct import calcsize, pack_into

from .layout import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .layout import Layout

STATE = "<QQQQQQIHHII"


def fill_state(state: bytearray, address: "Any", entries: int, model: "Layout", *buffers: "Any") -> "list[Any]":
    """``buffers`` are the input, the output and the last status. Returns what the state needs kept alive."""
    codes, values = model.widths()
    # Kernels may read a word of zeros before the codes, and write one after them.
    owned = [state, model.data, bytearray(4 * codes + 8), bytearray(4 * values)] + list(buffers)
    _, file, codes, values, x, y, last_status = map(address, owned)
    nan_count = 0 if model.counts_out else model.outputs
    spare_bits = 8 * calcsize("P") - 32
    pack_into(
        STATE, state, 0, file + HEADER_SIZE, codes + 4, values, x, y, last_status, entries, nan_count, spare_bits, 0, 0
    )
    return owned
