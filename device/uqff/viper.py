"""The forward pass in viper, for any port with a native emitter. It equals python.py, which explains the steps.

It is one function because a call costs as much as a small layer. Only ``x``, ``w`` and ``v`` get registers.
Words load without their sign on 64-bit ports: ``<< spare >> spare`` restores it, and ``spare`` is 0 on a board.
Before 1.26, Xtensa miscompiles a conditional jump over 2 KB. Before 1.20, an index other than 0 overwrites the result
of an operation to its left, so no expression has one. 1.26 and 1.27 overwrite a register that is used as an index.
"""

from struct import calcsize, pack_into

import micropython
from micropython import const

from .layout import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _native import ptr8, ptr16, ptr32, uint

    from .layout import Layout

# Viper would look up layout's names at run time.
_COUNTS_IN = const(1)
_DENSE16 = const(3)
_CLAMP = const(4)
_S_CURVE = const(6)
_SOFTMAX = const(7)
_FINISH = const(8)
_FLOATS_OUT = const(9)
_COUNTS_OUT = const(10)
_OUT_OF_RANGE = const(1)
_CLIPPED = const(2)
_NOT_FINITE = const(4)

_ARGUMENTS = "<QQQQIII"
_CODES_AT = const(44)


@micropython.viper
def address(buffer: ptr8) -> uint:
    return uint(buffer)


class _Memory(bytearray):
    """The arguments of ``run``, then the codes, then the values. Being a buffer, it reaches viper as a pointer."""

    owned: "tuple[Any, ...]"

    @micropython.viper
    def run(x: ptr32) -> int:  # type: ignore[misc]
        w = ptr8(x[0] | x[1] << 16 << 16)
        v = 0
        s0 = s1 = s2 = s3 = status = total = 0
        arguments = x
        spare = x[8]
        codes = int(x) + _CODES_AT
        values = int(x) + x[9]
        while True:
            header = w
            op = w[0]
            count = ptr16(w)[2]
            w = ptr8(int(w) + 16)

            if op <= _COUNTS_IN:
                source = ptr32(arguments[2] | arguments[3] << 16 << 16)
                narrow = header[1]
                x = ptr32(codes)
                end = codes + (count << 2)
                while int(x) != end:
                    v = source[0] << spare >> spare
                    sign = v >> 31
                    offset = ptr32(w)[2] << spare >> spare
                    key = v
                    if op:
                        v = v - offset << spare >> spare
                        if (key ^ offset) & (key ^ v) < 0:
                            v = 0x3FFFFFFF ^ sign
                        v >>= w[12]
                    else:
                        key ^= int(uint(sign) >> uint(spare + 1))
                        shift = v >> 23 & 255
                        if shift == 255:
                            status = _NOT_FINITE
                            break
                        shift = w[12] - shift
                        if shift > 30:
                            shift = 30
                        if shift < 0:
                            shift = 0
                        v = (((v & 0x7FFFFF | 0x800000) << 6 >> shift) + 1 >> 1 ^ sign) - sign - offset
                    limit = ptr32(w)[1] << spare
                    if uint(key - ptr32(w)[0] << spare) > uint(limit):
                        status |= _OUT_OF_RANGE
                    limit = 0x8000 >> w[13]
                    if uint(v + limit) < uint(limit + limit):
                        v <<= w[13]
                    else:
                        v = v >> 31 ^ 0x7FFF
                        status |= _CLIPPED
                    v >>= narrow
                    x[0] = v
                    total += v
                    source = ptr32(int(source) + 4)
                    w = ptr8(int(w) + 16)
                    x = ptr32(int(x) + 4)
                x[0] = 0
                if status == _NOT_FINITE:
                    x = ptr32(arguments[4] | arguments[5] << 16 << 16)
                    v = arguments[10]
                    key = 0x1FF  # The top bits of NaN, which is too large for a constant.
                    while v:
                        v -= 1
                        x[0] = key << 22
                        x = ptr32(int(x) + 4)
                    break

            elif uint(op - _CLAMP) <= uint(_S_CURVE - _CLAMP):
                top = ptr16(header)[4]
                centre = ptr16(header)[5]
                limit = (ptr16(header)[3] << 11) - 1
                table = int(header) + ptr32(header)[3]
                source = ptr32(values)
                x = ptr32(codes)
                end = codes + (count << 2)
                total = 0
                while int(x) != end:
                    v = source[0] << spare >> spare
                    sign = v >> 31
                    status |= header[2] & sign
                    v -= v & sign
                    if op != _CLAMP:
                        offset = v - limit
                        offset -= offset & offset >> 31
                        v -= offset
                        ends = ptr16(table + (v >> 11 << 1))
                        key = ends[0]
                        v = ((ends[1] - key) * (v & 2047) + 1024 >> 11) + key
                        v += offset >> header[1]
                    if v > top:
                        v = top
                        status |= header[3]
                    v -= centre
                    x[0] = v
                    total += v
                    source = ptr32(int(source) + 4)
                    x = ptr32(int(x) + 4)

            elif op == _SOFTMAX:
                shift = header[1]
                table = int(header) + ptr32(header)[3]
                end = values + (count << 2)
                x = ptr32(values)
                top = x[0] << spare >> spare
                while int(x) != end:
                    v = x[0] << spare >> spare
                    if v > top:
                        top = v
                    x = ptr32(int(x) + 4)
                x = ptr32(values)
                total = 0
                while int(x) != end:
                    offset = top - (x[0] << spare >> spare)
                    v = int(uint(offset) >> uint(shift))
                    source = ptr32(table + ((v & 127) << 2))
                    key = source[0]
                    key -= (key - source[1]) * (offset - (v << shift)) >> shift
                    v = int(uint(v) >> uint(7))
                    if v > 30:
                        v = 30
                    v = (key >> v) + 1 >> 1
                    x[0] = v
                    total += v
                    x = ptr32(int(x) + 4)
                shift = 6
                while total >> 20:
                    total >>= 1
                    shift += 1
                s1 = 0x20000000 // total
                s0 = (0x20000000 - s1 * total << 10) // total
                x = ptr32(values)
                while int(x) != end:
                    v = x[0]
                    x[0] = (v * s0 >> 10) + v * s1 >> shift
                    x = ptr32(int(x) + 4)

            elif op == _FINISH:
                source = ptr32(values)
                if header[1]:
                    source = ptr32(codes)
                x = ptr32(values)
                op = ptr8(int(w) + (count << 4))[0]
                if op == _COUNTS_OUT:  # Counts need no converting, so they go straight there.
                    x = ptr32(arguments[4] | arguments[5] << 16 << 16)
                end = int(x) + (count << 2)
                while int(x) != end:
                    v = (ptr16(w)[1] ^ 0x8000) - 0x8000
                    v *= source[0] << spare >> spare >> w[0]
                    v = v + ptr32(w)[1] << spare >> spare
                    v >>= w[1]
                    limit = ptr32(w)[3] << spare >> spare
                    if v > limit:
                        v = limit
                    limit = ptr32(w)[2] << spare >> spare
                    if v < limit:
                        v = limit
                    x[0] = v
                    source = ptr32(int(source) + 4)
                    w = ptr8(int(w) + 16)
                    x = ptr32(int(x) + 4)
                if op == _COUNTS_OUT:
                    break

            elif op >= _FLOATS_OUT:
                source = ptr32(values)
                x = ptr32(arguments[4] | arguments[5] << 16 << 16)
                end = int(x) + (count << 2)
                while int(x) != end:
                    v = source[0] << spare >> spare
                    if op == _FLOATS_OUT:
                        sign = v >> 31
                        v = (v ^ sign) - sign
                        key = w[0] + 23
                        # Generated: normalise.
                        if not v >> 8:
                            v <<= 16
                            key -= 16
                        if not v >> 16:
                            v <<= 8
                            key -= 8
                        if not v >> 20:
                            v <<= 4
                            key -= 4
                        if not v >> 22:
                            v <<= 2
                            key -= 2
                        if not v >> 23:
                            v <<= 1
                            key -= 1
                        # End of generated code.
                        if v:
                            v += key << 23 | sign << 31
                    x[0] = v
                    source = ptr32(int(source) + 4)
                    w = ptr8(int(w) + 1)
                    x = ptr32(int(x) + 4)
                break

            else:  # Dense. It comes last, and its loop ends by break, so that no condition jumps over it.
                total = 0 - (total << 7)  # With the xor, all four rows are read plus 128.
                end = codes + (ptr16(header)[3] << 2)
                blocks_end = end - (end - codes & 31)
                target = values
                count = values + (count << 2)
                while True:
                    s0 = s1 = s2 = s3 = total
                    x = ptr32(codes)
                    while int(x) != blocks_end:
                        # Generated: four tiles.
                        v = x[0]
                        s0 = w[0] * v + s0
                        s1 = (w[1] ^ 128) * v + s1
                        s2 = w[4] * v + s2
                        s3 = (w[5] ^ 128) * v + s3
                        v = x[1]
                        s0 = w[2] * v + s0
                        s1 = (w[3] ^ 128) * v + s1
                        s2 = w[6] * v + s2
                        s3 = (w[7] ^ 128) * v + s3
                        v = x[2]
                        s0 = w[8] * v + s0
                        s1 = (w[9] ^ 128) * v + s1
                        s2 = w[12] * v + s2
                        s3 = (w[13] ^ 128) * v + s3
                        v = x[3]
                        s0 = w[10] * v + s0
                        s1 = (w[11] ^ 128) * v + s1
                        s2 = w[14] * v + s2
                        s3 = (w[15] ^ 128) * v + s3
                        v = x[4]
                        s0 = w[16] * v + s0
                        s1 = (w[17] ^ 128) * v + s1
                        s2 = w[20] * v + s2
                        s3 = (w[21] ^ 128) * v + s3
                        v = x[5]
                        s0 = w[18] * v + s0
                        s1 = (w[19] ^ 128) * v + s1
                        s2 = w[22] * v + s2
                        s3 = (w[23] ^ 128) * v + s3
                        v = x[6]
                        s0 = w[24] * v + s0
                        s1 = (w[25] ^ 128) * v + s1
                        s2 = w[28] * v + s2
                        s3 = (w[29] ^ 128) * v + s3
                        v = x[7]
                        s0 = w[26] * v + s0
                        s1 = (w[27] ^ 128) * v + s1
                        s2 = w[30] * v + s2
                        s3 = (w[31] ^ 128) * v + s3
                        w = ptr8(int(w) + 32)
                        x = ptr32(int(x) + 32)
                        # End of generated code.
                    while int(x) != end:
                        # Generated: one tile.
                        v = x[0]
                        s0 = w[0] * v + s0
                        s1 = (w[1] ^ 128) * v + s1
                        s2 = w[4] * v + s2
                        s3 = (w[5] ^ 128) * v + s3
                        v = x[1]
                        s0 = w[2] * v + s0
                        s1 = (w[3] ^ 128) * v + s1
                        s2 = w[6] * v + s2
                        s3 = (w[7] ^ 128) * v + s3
                        w = ptr8(int(w) + 8)
                        x = ptr32(int(x) + 8)
                        # End of generated code.
                    x = ptr32(target)
                    if op == _DENSE16:
                        s0 = s1 + (s0 << spare >> spare >> 8)
                        s1 = s3 + (s2 << spare >> spare >> 8)
                        target += 8
                    else:
                        target += 16
                    while int(x) != target:
                        v = (ptr16(w)[1] ^ 0x8000) - 0x8000
                        v *= s0 << spare >> spare >> w[0]
                        v = v + ptr32(w)[1] << spare >> spare
                        x[0] = v >> w[1]
                        s0 = s1
                        s1 = s2
                        s2 = s3
                        w = ptr8(int(w) + 8)
                        x = ptr32(int(x) + 4)
                    if target == count:
                        break

        w = ptr8(arguments[6] | arguments[7] << 16 << 16)
        w[0] = status
        return status


def bind(model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Callable[[], int]":
    codes, values = model.widths()
    values_at = _CODES_AT + 4 * codes + 4
    memory = _Memory(values_at + 4 * values)
    memory.owned = (model.data, x, y, last_status)  # An address keeps nothing alive.
    file, *others = [address(buffer) for buffer in memory.owned]  # type: ignore[arg-type]
    nans = 0 if model.counts_out else model.outputs
    pack_into(_ARGUMENTS, memory, 0, file + HEADER_SIZE, *(others + [8 * calcsize("P") - 32, values_at, nans]))
    return memory.run  # type: ignore[misc]
