"""The hottest functions of stages.py and graph_stages.py, reshaped for RV32 and Xtensa and still in their language.

Those two files are shaped for viper, which has three registers and pays for every line with heap. These keep more in
registers, and store every code in 16 bits. A processor takes them through ``REPLACEMENTS``.
"""

from tools.kernels import graph_stages, stages
from tools.kernels.graph_stages import (
    DENSE8_BATCH,
    _begin_batch,
    _gather,
    _has_no_room,
    _next_position,
)
from tools.kernels.language import Pointer, Replacements, advancing, wrapped
from tools.kernels.records import Bytes, Cells, Header, Place, Rescale, Segment, Words
from tools.kernels.stages import multiply_add, rescale
from uqff.layout import DENSE8


def store_rescaled(record: Pointer, value: Pointer, first: int, second: int) -> None:
    first = rescale(first, record)
    second = rescale(second, record + 1)
    value[0] = first
    value[1] = second


def wide_total(whole: int, top: int) -> int:
    """A 16-bit neuron's total, from two sums of minus its terms: of those whole, and of them shifted down by 8."""
    return (wrapped((top << 8) - whole) >> 8) - top


def wide_values(weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer) -> Pointer:
    """Of 16-bit weights. Returns their end. A processor should replace this, and multiply each weight whole."""
    while value != end:
        weight, s0, s1, s2, s3 = multiply_add(weight, code, columns, code_sum)
        store_rescaled(Rescale(weight), value, (wrapped(s0) >> 8) + s1, (wrapped(s2) >> 8) + s3)
        weight += 2 * Rescale.size
        value += 2
    return weight


def dense_values(
    op: int, header: Pointer, weight: Pointer, code: Pointer, code_sum: int, value: Pointer
) -> tuple[Pointer, Pointer]:
    code = Cells(code)  # The compiler refuses a caller whose codes are of another type.
    columns = header.size
    end = value + header.count
    if op == DENSE8:
        while value != end:
            weight, s0, s1, s2, s3 = multiply_add(weight, code, columns, code_sum)
            store_rescaled(Rescale(weight), value, s0, s1)
            store_rescaled(Rescale(weight) + 2, value + 2, s2, s3)
            weight += 4 * Rescale.size
            value += 4
    else:
        weight = wide_values(weight, code, columns, code_sum, value, end)
    return weight, end


def gather_windows(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Each window becomes the sum of its codes, as a word, and then those."""
    _begin_batch(header, state)
    window = Words(state.codes)
    room = 0
    while room >= 0:
        segment = Segment(state.segment)
        code = Cells(window + 1)
        (code + header.size)[-1] = 0  # The second column of an odd last tile.
        _gather(segment, segment.base, state.index, Cells(state.memory), code, header.top)
        code_sum = 0
        for _ in advancing(header.size, code):
            code_sum += code[0]
        window[0] = code_sum
        window = Words(code)
        _next_position(header, state)
        room = _has_no_room(header, state, int(Cells(window + 2) + header.size))
    return Header(state.ops + header.op + (DENSE8_BATCH - DENSE8))


def dense(op: int, step: Pointer, state: Pointer) -> Pointer:
    header = Header(state.operation)
    window = Words(state.codes)
    value = Words(state.values)
    last = value + state.filled
    weight = Bytes(header)
    while value != last:
        weight = Bytes(Place(header + 1) + 1)
        weight, value = dense_values(op - (DENSE8_BATCH - DENSE8), header, weight, Cells(window + 1), window[0], value)
        window = Words(Cells(window + 1) + header.size)
    return Header(weight)


REPLACEMENTS: Replacements = {
    stages.dense_values: dense_values,
    graph_stages.gather_windows: gather_windows,
    graph_stages.dense: dense,
}
