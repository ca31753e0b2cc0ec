"""The forward pass in plain Python: the definition of the arithmetic, which every other back end equals.

Every intermediate fits 31 signed bits, so 32-bit words are handled as halves. Each stage is an endless generator
that yields its flags. ``file[k][p]`` is byte ``p + k`` of the model, which spares the interpreter an addition.
Inside the loops a call or a global would cost more than the arithmetic, and assigning several names at once would
build a tuple on small firmware. tools/kernels/stages.py has the same steps, with names for the numbers.
"""

from array import array
from collections import namedtuple
from struct import pack_into, unpack_from

from . import layout
from .frames import NEEDS_BYTES, as_function
from .layout import CLIPPED, NOT_FINITE, OUT_OF_RANGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

    from .layout import Layout, Stage

# ``halves`` are the outputs, two for each.
Memory = namedtuple("Memory", "file x codes values halves")
STAGES: "dict[int, Any]" = {}


def stage_for(*ops: int) -> "Any":
    def register(function: "Any") -> None:
        for op in ops:
            STAGES[op] = function

    return register


def input_stage(stage: "Stage", memory: Memory, stored: int, run: int) -> "Iterator[int]":
    """Of the ``stored`` records, each serves ``run`` inputs, and then they start again."""
    x, codes = memory.x, memory.codes
    counts, narrow, count = stage.op == layout.COUNTS_IN, stage.shift, stage.count
    records = [unpack_from("<5HhBB", memory.file[0], stage.payload_at + 16 * i) for i in range(stored)]
    if stored < count:
        records = [records[i // run % stored] for i in range(count)]
    halves, whole = array("H", bytes(4 * count)), "%ds" % (4 * count)
    while True:
        pack_into(whole, halves, 0, bytes(x) if NEEDS_BYTES else x)
        status = i = 0
        for from_low, from_high, span_low, span_high, offset_low, offset_high, shift, boost in records:
            low = halves[i + i]
            high = halves[i + i + 1]
            # A negative float's other bits are inverted, so that keys sort as the floats do.
            invert = 0 if high < 0x8000 or counts else 0xFFFF
            key_low = (low ^ invert) - from_low
            key_high = ((high ^ (invert >> 1)) - from_high + (key_low >> 16)) & 0xFFFF
            if key_high >= span_high and (key_high > span_high or (key_low & 0xFFFF) > span_low):
                status |= OUT_OF_RANGE
            if counts:
                high = (high ^ 0x8000) - 0x8000 - offset_high
                high = -0x3FFF if high < -0x3FFF else 0x3FFF if high > 0x3FFF else high
                steps = ((high << 16) + low - offset_low) >> shift
            else:
                if (high & 0x7F80) == 0x7F80:  # The exponent is all ones.
                    status = NOT_FINITE
                    break
                shift -= (high >> 7) & 0xFF
                # The mantissa, with its leading one, as 30 bits.
                steps = ((((high & 0x7F | 0x80) << 22 | low << 6) >> shift) + 1) >> 1 if shift > 0 else 1 << 28
                steps = (-steps if invert else steps) - (offset_high << 16 | offset_low)
            if -1 <= steps >> (15 - boost) <= 0:
                codes[i] = (steps << boost) >> narrow
            else:
                codes[i] = (-0x8000 if steps < 0 else 0x7FFF) >> narrow
                status |= CLIPPED
            i += 1
        if count & 1:
            codes[count] = 0  # The second column of the last tile.
        yield status


@stage_for(layout.DENSE8, layout.DENSE16)
def _dense(stage: "Stage", memory: Memory) -> "Iterator[int]":
    p = j = x0 = x1 = excess = s0 = s1 = s2 = s3 = 0  # The first 16 locals are the fastest.
    codes = memory.codes
    b0, b1, b2, b3, b4, b5, b6, b7 = memory.file
    values, start = memory.values, stage.payload_at
    wide, count, columns = stage.op == layout.DENSE16, stage.count, stage.size
    block = min(columns, 254) if wide else columns
    while True:
        p = start
        i = 0
        while i < count:
            j = s0 = s1 = s2 = s3 = carry0 = carry2 = 0
            end = block
            while True:
                while j < end:
                    x0 = codes[j]
                    x1 = codes[j + 1]
                    excess = (x0 + x1) << 7  # Even rows are stored plus 128, and the xor makes odd rows so too.
                    s0 += b0[p] * x0 + b2[p] * x1 - excess
                    s1 += (b1[p] ^ 128) * x0 + (b3[p] ^ 128) * x1 - excess
                    s2 += b4[p] * x0 + b6[p] * x1 - excess
                    s3 += (b5[p] ^ 128) * x0 + (b7[p] ^ 128) * x1 - excess
                    p += 8
                    j += 2
                if j == columns:
                    break
                # A long sum of low bytes may need 32 bits, so its upper part is set aside.
                carry0 += s0 >> 8
                carry2 += s2 >> 8
                s0 &= 255
                s2 &= 255
                end = end + block if end + block < columns else columns
            if wide:
                s0 = s1 + (carry0 + (s0 >> 8))
                s1 = s3 + (carry2 + (s2 >> 8))
            j = i + (2 if wide else 4)
            while i < j:
                multiplier = ((b2[p] | b3[p] << 8) ^ 0x8000) - 0x8000
                bias = b4[p] | b5[p] << 8 | b6[p] << 16 | ((b7[p] ^ 128) - 128) << 24
                values[i] = ((s0 >> b0[p]) * multiplier + bias) >> b1[p]
                s0 = s1
                s1 = s2
                s2 = s3
                p += 8
                i += 1
        yield 0


@stage_for(layout.CLAMP, layout.TABLE, layout.S_CURVE)
def _curve(stage: "Stage", memory: Memory) -> "Iterator[int]":
    b0, b1, b2, b3 = memory.file[:4]
    values, codes = memory.values, memory.codes
    _, tail, below, above, count, segments, top, centre, table, _ = stage
    last = (segments << layout.TABLE_FRACTION_BITS) - 1
    while True:
        status = i = 0
        while i < count:
            level = values[i]
            if level < 0:
                level = 0
                status |= below
            if segments:
                inside = level if level < last else last
                p = table + (inside >> 11 << 1)
                left = b0[p] | b1[p] << 8
                rise = (((b2[p] | b3[p] << 8) - left) * (inside & 2047) + 1024) >> 11
                level = left + rise + ((level - inside) >> tail)
            if level > top:
                level = top
                status |= above
            codes[i] = level - centre
            i += 1
        yield status


@stage_for(layout.SOFTMAX)
def _softmax(stage: "Stage", memory: Memory) -> "Iterator[int]":
    b0, b1, b2, _, b4, b5, b6, _ = memory.file
    values, count = memory.values, stage.count
    fraction_bits, table = stage.shift, stage.table_at
    mask = (1 << fraction_bits) - 1
    while True:
        highest = values[0]
        for i in range(1, count):
            if values[i] > highest:
                highest = values[i]
        total = 0
        for i in range(count):
            below = highest - values[i]
            p = table + (((below >> fraction_bits) & 127) << 2)
            power = b0[p] | b1[p] << 8 | b2[p] << 16
            power -= ((power - (b4[p] | b5[p] << 8 | b6[p] << 16)) * (below & mask)) >> fraction_bits
            values[i] = power = ((power >> (below >> (fraction_bits + 7))) + 1) >> 1
            total += power
        shift = 6
        while total >> 20:
            total >>= 1
            shift += 1
        # 2**39 // total, as two digits of ten bits.
        high = (1 << 29) // total
        low = ((1 << 29) % total << 10) // total
        for i in range(count):
            values[i] = (values[i] * high + (values[i] * low >> 10)) >> shift
        yield 0


@stage_for(layout.FINISH)
def _finish(stage: "Stage", memory: Memory) -> "Iterator[int]":
    b0, b1, b2, b3, b4, b5, b6, b7 = memory.file
    values, source = memory.values, memory.codes if stage.shift else memory.values
    count, start = stage.count, stage.payload_at
    while True:
        p = start
        for i in range(count):
            multiplier = ((b2[p] | b3[p] << 8) ^ 0x8000) - 0x8000
            bias = b4[p] | b5[p] << 8 | b6[p] << 16 | ((b7[p] ^ 128) - 128) << 24
            value = ((source[i] >> b0[p]) * multiplier + bias) >> b1[p]
            p += 8
            low = b0[p] | b1[p] << 8 | b2[p] << 16 | ((b3[p] ^ 128) - 128) << 24
            high = b4[p] | b5[p] << 8 | b6[p] << 16 | ((b7[p] ^ 128) - 128) << 24
            values[i] = low if value < low else high if value > high else value
            p += 8
        yield 0


@stage_for(layout.FLOATS_OUT, layout.COUNTS_OUT)
def _outputs(stage: "Stage", memory: Memory) -> "Iterator[int]":
    values, halves = memory.values, memory.halves
    counts, count, exponents = stage.op == layout.COUNTS_OUT, stage.count, memory.file[0][stage.payload_at :]
    while True:
        for i in range(count):
            value = values[i]
            high = 0
            if value and not counts:
                high = (exponents[i] + 23) << 7
                if value < 0:
                    value = -value
                    high |= 0x8000
                step = 16
                while step:  # Moves the leading one to bit 23, from where it carries into the exponent.
                    if not value >> (24 - step):
                        value <<= step
                        high -= step << 7
                    step >>= 1
            halves[i + i] = value & 0xFFFF
            halves[i + i + 1] = (high + (value >> 16)) & 0xFFFF
        yield 0


def forward(
    model: "Layout", stages: "list[Iterator[int]]", halves: "Any", y: memoryview, last_status: bytearray
) -> "Generator[int, None, None]":
    whole = "%ds" % (4 * model.outputs)
    while True:
        status = 0
        for running in stages:
            for flags in running:
                status |= flags
                break
            if status == NOT_FINITE:
                for i in range(0 if model.counts_out else model.outputs):
                    halves[i + i] = 0
                    halves[i + i + 1] = 0x7FC0  # NaN
                break
        if status != NOT_FINITE or not model.counts_out:
            pack_into(whole, y, 0, bytes(halves) if NEEDS_BYTES else halves)
        last_status[0] = status
        yield status


def _chain(model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Generator[int, None, None]":
    code_count, value_count = model.widths()
    halves = array("H", bytes(4 * model.outputs))
    memory = Memory([model.data[k:] for k in range(8)], x, [0] * (code_count + 1), [0] * value_count, halves)
    stages = [STAGES[stage.op](stage, memory) for stage in model.stages[1:]]
    return forward(model, [input_stage(model.stages[0], memory, model.inputs, 1)] + stages, halves, y, last_status)


def address(buffer: memoryview) -> int:
    """Bytes are read one by one here, so any place is aligned enough."""
    return 0


def bind(model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Callable[[], int]":
    return as_function(lambda: _chain(model, x, y, last_status))
