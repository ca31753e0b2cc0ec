"""The hottest functions of stages.py and graph_stages.py, reshaped for RV32 and Xtensa and still in their language.

Those two files are shaped for viper, which has three registers and pays for every line with heap. These keep more in
registers, and store every code in 16 bits. A processor takes them through ``REPLACEMENTS``.
"""

from tools.kernels import graph_stages, stages
from tools.kernels.graph_stages import (
    DENSE8_BATCH,
    LANES,
    PRODUCT_BATCH,
    PRODUCT_BYTES,
    begin_batch,
    end_batch,
    has_no_room,
    next_position,
)
from tools.kernels.language import Pointer, Replacements, advancing, seldom, unsigned, wrapped
from tools.kernels.records import Bytes, Cells, Header, Levels, Place, Rescale, Run, Segment, Words
from tools.kernels.stages import SIGN_BIT, at_least, at_most, multiply_add, rescale
from uqff.layout import CLAMP, DENSE8, S_CURVE, TABLE, TABLE_FRACTION_BITS

_LAST_S_CURVE_POSITION = (512 << TABLE_FRACTION_BITS) - 1
_HALF_STEP = 1 << (TABLE_FRACTION_BITS - 1)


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


def narrow_values(weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer) -> Pointer:
    """Of 8-bit weights. Returns their end."""
    while value != end:
        weight, s0, s1, s2, s3 = multiply_add(weight, code, columns, code_sum)
        store_rescaled(Rescale(weight), value, s0, s1)
        store_rescaled(Rescale(weight) + 2, value + 2, s2, s3)
        weight += 4 * Rescale.size
        value += 4
    return weight


def dense_values(
    op: int, header: Pointer, weight: Pointer, code: Pointer, code_sum: int, value: Pointer
) -> tuple[Pointer, Pointer]:
    code = Cells(code)  # The compiler refuses a caller whose codes are of another type.
    end = value + header.count
    if op == DENSE8:
        weight = narrow_values(weight, code, header.size, code_sum, value, end)
    else:
        weight = wide_values(weight, code, header.size, code_sum, value, end)
    return weight, end


def _interpolate(table: Pointer, position: int, rounding: int) -> int:
    ends = table + (position >> TABLE_FRACTION_BITS)
    left = ends[0]
    rise = (ends[1] - left) * (position & (2 * _HALF_STEP - 1))
    return ((rise + rounding) >> TABLE_FRACTION_BITS) + left


def within(value: int, last: int) -> int:
    """From 0 to ``last``."""
    if seldom(unsigned(value) > last):
        value = last & ((value >> SIGN_BIT) ^ -1)
    return value


def apply_curve(op: int, header: Pointer, state: Pointer, code: Pointer, count: int, in_graph: bool) -> None:
    """The count is a multiple of 4. An S-curve has no tail, and stays under its top."""
    value = Words(state.values)
    end = value + count
    table = Levels(int(header) + header.table)
    last = (header.size << TABLE_FRACTION_BITS) - 1
    top = header.top
    centre = header.centre
    code_sum = signs = flags = 0
    while value != end:
        for lane in range(1 if op == TABLE else LANES):
            level = value[lane]
            if op == S_CURVE:
                level = within(level, _LAST_S_CURVE_POSITION)
                level = _interpolate(table, level, _HALF_STEP - (centre << TABLE_FRACTION_BITS))
            else:
                signs |= level
                level = at_least(level, 0)
                if op != CLAMP:
                    inside = at_most(level, last)
                    level = (level - inside) >> header.shift
                    level += _interpolate(table, inside, _HALF_STEP)
                if seldom(level > top):
                    level = top
                    flags = header.above
                level -= centre
            code[lane] = level
            code_sum += level
        value += 1 if op == TABLE else LANES
        code += 1 if op == TABLE else LANES
    if op != S_CURVE:
        state.status |= flags | (header.below & (signs >> SIGN_BIT))
    if not in_graph:
        state.code_sum = code_sum


def _gather(segment: Pointer, base: int, index: int, memory: Pointer, code: Pointer, width: int) -> int:
    """Also returns the sum of the codes, which costs nothing where it is not used."""
    run = Run(segment + segment.pattern)
    last = code + width
    code_sum = 0
    while code != last:
        cell = run.offset
        length = run.length
        if cell >= 0:
            cell += base + run.advance * index
        source = memory + cell
        run += 1
        if length & 1:
            first = source[0]
            code_sum += first
            code[0] = first
            source += 1
            code += 1
        if length >> 1:
            if length & 2:
                source, code, code_sum = _copy_and_sum(1, source, code, code_sum)
            end = code + (length & -4)
            while code != end:
                source, code, code_sum = _copy_and_sum(2, source, code, code_sum)
    return code_sum


def _copy_and_sum(pairs: int, source: Pointer, code: Pointer, code_sum: int) -> tuple[Pointer, Pointer, int]:
    for at in range(0, 2 * pairs, 2):
        first = source[at]
        second = source[at + 1]
        code_sum += first + second
        code[at] = first
        code[at + 1] = second
    source += 2 * pairs
    code += 2 * pairs
    return source, code, code_sum


def gather_windows(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Each window becomes the sum of its codes, as a word, and then those."""
    begin_batch(header, state)
    window = Words(state.codes)
    window_bytes = Words.size + Cells.size * header.size
    room = 0
    while room >= 0:
        following = Words(int(window) + window_bytes)
        Cells(following)[-1] = 0  # The second column of an odd last tile.
        segment = Segment(state.segment)
        window[0] = _gather(segment, segment.base, state.index, Cells(state.memory), Cells(window + 1), header.top)
        window = following
        next_position(header, state)
        room = has_no_room(header, state, int(window + 1) + window_bytes)  # A loop may read a word ahead.
    return Header(state.ops + header.op + (DENSE8_BATCH - DENSE8))


def dense(op: int, step: Pointer, state: Pointer) -> Pointer:
    """For the windows that ``gather_windows`` above leaves, whose codes are cells and not words."""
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


def times_fraction(product: int, multiplier: int) -> int:
    """``product * multiplier >> 16``, which passes 32 bits on the way."""
    return (product >> 16) * multiplier + (((product & 0xFFFF) * multiplier) >> 16)


def _product(left: Pointer, right: Pointer, left_shift: int, right_shift: int, terms: Pointer) -> int:
    product = wrapped(((left[0] >> left_shift) + terms[0]) * ((right[0] >> right_shift) + terms[LANES]))
    return times_fraction(product, terms[2 * LANES])


def _add_products(record: Pointer, tap: Pointer, count: int, lane: int) -> tuple[Pointer, Pointer, int, int, int, int]:
    s0 = s1 = s2 = s3 = 0
    for _ in advancing(count, tap):
        left = Cells(tap[0] + lane)
        right = Cells(tap[count] + lane)
        terms = Cells(record + 4)
        s0 += _product(left, right, record[0], record[1], terms)
        s1 += _product(left + 1, right + 1, record[0], record[1], terms + 1)
        s2 += _product(left + 2, right + 2, record[0], record[1], terms + 2)
        s3 += _product(left + 3, right + 3, record[0], record[1], terms + 3)
        record += PRODUCT_BYTES
    tap += count
    return record, tap, s0, s1, s2, s3


def weigh(op: int, step: Pointer, state: Pointer) -> Pointer:
    """Four channels at a time."""
    header = Header(state.operation)
    first_tap = Words(state.codes)
    value = Words(state.values)
    last_value = value + state.filled
    same_weights = header.shift
    group = Bytes(header)
    while value != last_value:
        group = Bytes(Place(header + 1) + 1)
        lane = state.memory
        last_tap = first_tap + header.size
        end = value + header.count
        while value != end:
            tap = first_tap
            s0 = s1 = s2 = s3 = 0
            if op == PRODUCT_BATCH:
                group, tap, s0, s1, s2, s3 = _add_products(group, tap, header.centre, lane)
            weight = Cells(group)
            if op != PRODUCT_BATCH and same_weights:
                while tap != last_tap:
                    code = Cells(tap[0] + lane)
                    s0 += code[0]
                    s1 += code[1]
                    s2 += code[2]
                    s3 += code[3]
                    tap += 1
                s0 *= weight[0]
                s1 *= weight[1]
                s2 *= weight[2]
                s3 *= weight[3]
                weight += LANES
            else:
                while tap != last_tap:
                    code = Cells(tap[0] + lane)
                    s0 += code[0] * weight[0]
                    s1 += code[1] * weight[1]
                    s2 += code[2] * weight[2]
                    s3 += code[3] * weight[3]
                    weight += LANES
                    tap += 1
            store_rescaled(Rescale(weight), value, s0, s1)
            store_rescaled(Rescale(weight) + 2, value + 2, s2, s3)
            group = Bytes(Rescale(weight) + LANES)
            lane += LANES * Cells.size
            value += LANES
        first_tap = last_tap
    return Header(group)


def maximum(op: int, step: Pointer, state: Pointer) -> Pointer:
    """Four channels at a time."""
    header = Header(state.operation)
    first_tap = Words(state.codes)
    target = Cells(state.target)
    last_target = target + state.filled
    while target != last_target:
        lane = state.memory
        last_tap = first_tap + header.size
        end = target + header.count
        while target != end:
            code = Cells(first_tap[0] + lane)
            m0 = code[0]
            m1 = code[1]
            m2 = code[2]
            m3 = code[3]
            tap = first_tap + 1
            while tap != last_tap:
                code = Cells(tap[0] + lane)
                m0 = at_least(m0, code[0])
                m1 = at_least(m1, code[1])
                m2 = at_least(m2, code[2])
                m3 = at_least(m3, code[3])
                tap += 1
            target[0] = m0
            target[1] = m1
            target[2] = m2
            target[3] = m3
            lane += LANES * Cells.size
            target += LANES
        first_tap = last_tap
    return end_batch(Header(Place(header + 1) + 1), state)


REPLACEMENTS: Replacements = {
    stages.dense_values: dense_values,
    stages.apply_curve: apply_curve,
    graph_stages.gather_windows: gather_windows,
    graph_stages._gather: _gather,
    graph_stages.dense: dense,
    graph_stages.weigh: weigh,
    graph_stages.maximum: maximum,
}
