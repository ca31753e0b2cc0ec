"""The source of every compiled kernel for chains, in the subset of Python that language.py describes.

It equals device/uqff/python.py bit for bit, and docs/arithmetic.md explains the steps. Nothing here tests a bound: the
parser has done that. A stage that writes codes leaves their sum in ``state.code_sum``.
"""

from tools.kernels.language import (
    GRAPH_STAGES,
    MACHINE,
    Pointer,
    advancing,
    leading_zeros,
    low_word,
    run_stage,
    seldom,
    stage,
    unsigned,
    wrapped,
)
from tools.kernels.records import Bytes, Finish, Header, Input, Levels, Powers, Rescale, Words
from uqff.layout import (
    CLAMP,
    CLIPPED,
    COUNTS_IN,
    COUNTS_OUT,
    DENSE8,
    DENSE16,
    EXP_INDEX_BITS,
    FINISH,
    FLOATS_IN,
    FLOATS_OUT,
    NOT_FINITE,
    OUT_OF_RANGE,
    S_CURVE,
    SOFTMAX,
    TABLE,
    TABLE_FRACTION_BITS,
)

END = 0  # In place of the next header.
SIGN_BIT = 31
LARGEST_CODE = 0x7FFF
LARGEST_SMALL_INT = 0x3FFFFFFF

MANTISSA_BITS = 23
LEADING_ONE = 1 << MANTISSA_BITS
EXPONENT_MASK = 0xFF  # All ones is infinity or NaN.
NAN = 0x7FC00000
GUARD_BITS = 6  # An input's mantissa moves up by these, so that every scale is a shift to the right.

TILE_BYTES = 8
ROW_OFFSETS = (0, 1, 4, 5)  # In a tile, of each row's first column. The second is two bytes on.
WEIGHT_EXCESS_BITS = 7
UNROLLED_TILES = 4

POWER_BITS = 20  # Of the softmax table's entries, and of their total once it is shifted down.
DIGIT_BITS = 10
RECIPROCAL_BITS = 39
PROBABILITY_BITS = 23


def run(state: Pointer) -> int:
    header = Header(state.first_stage)
    while header:
        header = run_stage(header, state)
    Bytes(state.last_status)[0] = state.status
    return state.status


def at_least(value: int, low: int) -> int:
    if value < low:
        value = low
    return value


def at_most(value: int, high: int) -> int:
    if value > high:
        value = high
    return value


def rescale(total: int, record: Pointer) -> int:
    return wrapped((total >> record.first_shift) * record.multiplier + record.bias) >> record.last_shift


@stage(FLOATS_IN, COUNTS_IN)
def inputs(op: int, header: Pointer, state: Pointer) -> Pointer:
    return Header(convert_inputs(op, header, state, MACHINE.code(state.codes), False))


def convert_inputs(op: int, header: Pointer, state: Pointer, code: Pointer, in_graph: bool) -> Pointer:
    """Returns the record that would be next, or END. A graph's records repeat, and it needs no sum."""
    state.status = 0
    record = Input(header + 1)
    word = Words(state.inputs)
    narrow = header.shift
    if in_graph:
        uses_left = header.top
    else:
        code_sum = 0
    for _ in advancing(header.count, word, code):
        value = key = word[0]
        sign = value >> SIGN_BIT
        if op == COUNTS_IN:
            offset = record.offset
            value = wrapped(value - offset)
            if seldom(((key ^ offset) & (key ^ value)) < 0):  # It overflowed.
                value = LARGEST_SMALL_INT ^ sign
            value >>= record.shift
        else:
            key ^= unsigned(sign) >> 1  # So that keys sort as the floats do.
            shift = (value >> MANTISSA_BITS) & EXPONENT_MASK
            if seldom(shift == EXPONENT_MASK):
                _answer_not_finite(state)
                record = Input(END)
                break
            shift = record.shift - shift
            shift = at_least(shift, 0)
            shift = at_most(shift, SIGN_BIT)
            value = (((((value & (LEADING_ONE - 1)) | LEADING_ONE) << GUARD_BITS) >> shift) + 1) >> 1
            value = (value ^ sign) - sign - record.offset
        if seldom(unsigned(key - record.low) > record.span):
            state.status |= OUT_OF_RANGE
        reach = (LARGEST_CODE + 1) >> record.boost
        if seldom(unsigned(value + reach) >= reach + reach):
            value = (value >> SIGN_BIT) ^ LARGEST_CODE
            state.status |= CLIPPED
        else:
            value <<= record.boost
        value >>= narrow
        code[0] = value
        if in_graph:
            uses_left -= 1
            if not uses_left:
                uses_left = header.top
                record += 1
                if record == Input(header + 1) + header.size:
                    record = Input(header + 1)
        else:
            code_sum += value
            record += 1
    if not in_graph:
        code[0] = 0  # The second column of an odd last tile.
        state.code_sum = code_sum
    return record


def _answer_not_finite(state: Pointer) -> None:
    state.status = NOT_FINITE
    output = Words(state.outputs)
    end = output + state.nan_count
    while output != end:
        output[0] = NAN
        output += 1


def _add_tiles(
    tiles: int, weight: Pointer, code: Pointer, s0: int, s1: int, s2: int, s3: int
) -> tuple[Pointer, Pointer, int, int, int, int]:
    for column in range(2 * tiles):
        value = low_word(code[column])
        # In viper, `+=` would spill the sum.
        s0 = _weight(weight, 0, column) * value + s0
        s1 = _weight(weight, 1, column) * value + s1
        s2 = _weight(weight, 2, column) * value + s2
        s3 = _weight(weight, 3, column) * value + s3
    weight += tiles * TILE_BYTES
    code += 2 * tiles
    return weight, code, s0, s1, s2, s3


def _weight(tiles: Pointer, row: int, column: int) -> int:
    """Plus 128. Even rows are stored so, and the xor makes odd rows so too."""
    return tiles[column // 2 * TILE_BYTES + column % 2 * 2 + ROW_OFFSETS[row]] ^ (row % 2 << WEIGHT_EXCESS_BITS)


def multiply_add(weight: Pointer, code: Pointer, columns: int, code_sum: int) -> tuple[Pointer, int, int, int, int]:
    """The end of a group's tiles, and the sum of weight times code over each of its rows, modulo 2**32.

    This is the loop that a processor should have by hand.
    """
    s0 = s1 = s2 = s3 = 0 - (code_sum << WEIGHT_EXCESS_BITS)
    end = code + (columns & -(2 * UNROLLED_TILES))
    while code != end:
        weight, code, s0, s1, s2, s3 = _add_tiles(UNROLLED_TILES, weight, code, s0, s1, s2, s3)
    end += columns & (2 * UNROLLED_TILES - 1)
    while code != end:
        weight, code, s0, s1, s2, s3 = _add_tiles(1, weight, code, s0, s1, s2, s3)
    return weight, s0, s1, s2, s3


@stage(DENSE8, DENSE16)
def dense(op: int, header: Pointer, state: Pointer) -> Pointer:
    weight, _ = dense_values(
        op, header, Bytes(header + 1), MACHINE.code(state.codes), state.code_sum, Words(state.values)
    )
    return Header(weight)


def dense_values(
    op: int, header: Pointer, weight: Pointer, code: Pointer, code_sum: int, value: Pointer
) -> tuple[Pointer, Pointer]:
    """Returns the ends of the weights and of the values."""
    end = value + header.count
    columns = header.size
    while value != end:
        weight, s0, s1, s2, s3 = multiply_add(weight, code, columns, code_sum)
        neurons = 4
        if op == DENSE16:  # Each neuron has a row of low bytes and a row of high bytes.
            s0 = (wrapped(s0) >> 8) + s1
            s1 = (wrapped(s2) >> 8) + s3
            neurons = 2
        record = Rescale(weight)
        for _ in advancing(neurons, record, value):
            value[0] = rescale(wrapped(s0), record)
            s0 = s1
            s1 = s2
            s2 = s3
        weight = Bytes(record)
    return weight, value


def _interpolate(table: Pointer, position: int) -> int:
    ends = table + (position >> TABLE_FRACTION_BITS)
    left = ends[0]
    rise = (ends[1] - left) * (position & ((1 << TABLE_FRACTION_BITS) - 1))
    return ((rise + (1 << (TABLE_FRACTION_BITS - 1))) >> TABLE_FRACTION_BITS) + left


@stage(CLAMP, TABLE, S_CURVE)
def curve(op: int, header: Pointer, state: Pointer) -> Pointer:
    apply_curve(op, header, state, MACHINE.code(state.codes), header.count, False)
    return header + 1


def apply_curve(op: int, header: Pointer, state: Pointer, code: Pointer, count: int, in_graph: bool) -> None:
    value = Words(state.values)
    table = Levels(int(header) + header.table)
    last = (header.size << TABLE_FRACTION_BITS) - 1
    top = header.top
    centre = header.centre
    code_sum = signs = 0
    for _ in advancing(count, value, code):
        level = value[0]
        signs |= level
        level -= level & (level >> SIGN_BIT)
        if op != CLAMP:
            beyond = level - last
            beyond -= beyond & (beyond >> SIGN_BIT)
            level -= beyond
            level = _interpolate(table, level)
            level += beyond >> header.shift
        if seldom(level > top):
            level = top
            state.status |= header.above
        level -= centre
        code[0] = level
        if not in_graph:
            code_sum += level
    state.status |= header.below & (signs >> SIGN_BIT)
    if not in_graph:
        state.code_sum = code_sum


def _divide_further(work: int, divisor: int, steps: int) -> int:
    """Long division in one word: the quotient's bits enter at the bottom as what remains moves up."""
    subtrahend = divisor - 1  # Which also sets the quotient's bit.
    for _ in range(steps):
        work <<= 1
        if unsigned(work) > subtrahend:
            work -= subtrahend
    return work


def _reciprocal(total: int) -> tuple[int, int]:
    """2**39 // total, for a total of 20 bits, as a high digit of 11 bits and a low one of 10."""
    work = 1 << (RECIPROCAL_BITS - DIGIT_BITS)
    if MACHINE.divides:
        high = work // total
        low = ((work - high * total) << DIGIT_BITS) // total
    else:
        divisor = total << (DIGIT_BITS + 1)
        work = _divide_further(work, divisor, DIGIT_BITS + 1)
        high = work & ((2 << DIGIT_BITS) - 1)
        work = _divide_further(work - high, divisor, DIGIT_BITS)
        low = work & ((1 << DIGIT_BITS) - 1)
    return high, low


@stage(SOFTMAX, among=GRAPH_STAGES)
@stage(SOFTMAX)
def softmax(op: int, header: Pointer, state: Pointer) -> Pointer:
    count = header.count
    value = Words(state.values)
    highest = value[0]
    for _ in advancing(count, value):
        highest = at_least(highest, value[0])

    table = Powers(int(header) + header.table)
    fraction_bits = header.shift
    total = 0
    value = Words(state.values)
    for _ in advancing(count, value):
        below = highest - value[0]
        segment = unsigned(below) >> fraction_bits
        ends = table + (segment & ((1 << EXP_INDEX_BITS) - 1))
        power = ends[0]
        power -= ((power - ends[1]) * (below - (segment << fraction_bits))) >> fraction_bits
        halvings = unsigned(segment) >> EXP_INDEX_BITS
        halvings = at_most(halvings, SIGN_BIT)
        power = ((power >> halvings) + 1) >> 1
        value[0] = power
        total += power

    shift = RECIPROCAL_BITS - PROBABILITY_BITS - DIGIT_BITS
    while total >> POWER_BITS:
        total >>= 1
        shift += 1
    high, low = _reciprocal(total)
    value = Words(state.values)
    for _ in advancing(count, value):
        power = low_word(value[0])
        value[0] = (((power * low) >> DIGIT_BITS) + power * high) >> shift
    return header + 1


def rescale_and_limit(record: Pointer, source: Pointer, target: Pointer, count: int) -> None:
    for _ in advancing(count, record, source, target):
        value = rescale(source[0], record)
        value = at_most(value, record.high)
        value = at_least(value, record.low)
        target[0] = value


@stage(FINISH)
def finish(op: int, header: Pointer, state: Pointer) -> Pointer:
    following = Header(Finish(header + 1) + header.count)
    target = Words(state.values)
    if following.op == COUNTS_OUT:  # Counts need no converting, so they go straight there.
        target = Words(state.outputs)
        following = Header(END)
    if MACHINE.code != Words and header.shift:
        rescale_and_limit(Finish(header + 1), MACHINE.code(state.codes), target, header.count)
    else:
        source = Words(state.values)
        if MACHINE.code == Words and header.shift:
            source = Words(state.codes)
        rescale_and_limit(Finish(header + 1), source, target, header.count)
    return following


def _float_bits(value: int, exponent: int) -> int:
    """Of value * 2**(exponent - 126), for a value of up to 24 bits."""
    sign = value >> SIGN_BIT
    value = (value ^ sign) - sign
    # The leading one moves to just above the mantissa, from where it carries into the exponent.
    if MACHINE.counts_leading_zeros:
        step = leading_zeros(value) - (SIGN_BIT - MANTISSA_BITS)
        value <<= step
        exponent -= step
    else:
        for step in (16, 8, 4, 2, 1):
            if not value >> (MANTISSA_BITS + 1 - step):
                value <<= step
                exponent -= step
    if value:
        value += (exponent << MANTISSA_BITS) | (sign << SIGN_BIT)
    return value


@stage(FLOATS_OUT, COUNTS_OUT)
def outputs(op: int, header: Pointer, state: Pointer) -> Pointer:
    convert_outputs(op, header, state, Words(state.outputs))
    return Header(END)


def convert_outputs(op: int, header: Pointer, state: Pointer, output: Pointer) -> None:
    value = Words(state.values)
    exponent = Bytes(header + 1)
    for _ in advancing(header.count, value, output, exponent):
        word = value[0]
        if op == FLOATS_OUT:
            word = _float_bits(word, exponent[0] + MANTISSA_BITS)
        output[0] = word
