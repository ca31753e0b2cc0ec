"""The ESP32's Xtensa cores. Only the multiply-add loops are assembly; the functions round them are in the language.

Nothing here uses a zero-overhead loop, which the S2 lacks and whose first instruction must be aligned.
"""

from collections.abc import Callable
from dataclasses import replace

from tools.kernels import stages, unrolled
from tools.kernels.compiler.machine_code import Processor
from tools.kernels.language import InlineAssembly, Machine, Pointer, Record, leading_zeros
from tools.kernels.records import Bytes, Rescale
from tools.kernels.stages import SIGN_BIT, TILE_BYTES, WEIGHT_EXCESS_BITS
from tools.kernels.unrolled import store_rescaled, wide_total

_TILES = 8  # In each turn of a loop.
_HIGH_BYTES = -0x00FF0100  # Of both halves of a word.


def _four_sums(tile: Callable[[int], str]) -> InlineAssembly:
    """Takes and returns the weights, the codes and four sums, and then takes the columns. $6 to $10 are scratch."""

    def tiles(count: int) -> str:
        return "".join(map(tile, range(count))) + f"addi $0, $0, {count * TILE_BYTES}; addi $1, $1, {4 * count}"

    text = f"""
        extui $10, $17, 1, 3; beqz $10, 2f; addx4 $10, $10, $1
    1:  {tiles(1)}; bne $1, $10, 1b
    2:  srli $10, $17, 4; beqz $10, 4f
    3:  {tiles(_TILES)}; addi $10, $10, -1; bnez $10, 3b
    4:
    """
    return InlineAssembly(text, ",".join(["=&r"] * 11 + [*map(str, range(6)), "r", "~{memory}"]))


def _tile(number: int) -> str:
    """There is no load of a signed byte. So a halfword is multiplied whole, and its high byte once more."""
    return "".join(
        f"""
        l16si $6, $1, {4 * number + at}
        l16si $7, $0, {TILE_BYTES * number + at}; l16si $8, $0, {TILE_BYTES * number + at + 4}
        mull $9, $7, $6; srai $7, $7, 8; mull $7, $7, $6; add.n $2, $2, $9
        mull $9, $8, $6; srai $8, $8, 8; mull $8, $8, $6; add.n $3, $3, $7; add.n $4, $4, $9; add.n $5, $5, $8
        """
        for at in (0, 2)
    )


def _wide_tile(number: int) -> str:
    """Each neuron sums minus its two products, which unlike plus fits a word, and the top 24 bits of that."""
    at = TILE_BYTES * number
    return f"""
        l16si $6, $1, {4 * number}; l16si $7, $0, {at}; l16si $8, $0, {at + 4}; mull $7, $7, $6; mull $8, $8, $6
        l16si $6, $1, {4 * number + 2}; l16si $9, $0, {at + 2}; neg $6, $6; mull $9, $9, $6; sub $7, $9, $7
        l16si $9, $0, {at + 6}; add.n $2, $2, $7; mull $9, $9, $6; srai $7, $7, 8; add.n $3, $3, $7
        sub $8, $9, $8; add.n $4, $4, $8; srai $8, $8, 8; add.n $5, $5, $8
    """


_ADD_TILES, _ADD_WIDE_TILES = _four_sums(_tile), _four_sums(_wide_tile)


def _multiply_add(weight: Pointer, code: Pointer, columns: int, code_sum: int) -> tuple[Pointer, int, int, int, int]:
    excess = 0 - (code_sum << WEIGHT_EXCESS_BITS)
    end, _, s0, s1, s2, s3, _, _, _, _, _ = _ADD_TILES(weight, code, excess, 0, excess, 0, columns)
    return Bytes(end), s0 - (s1 << 8), s1, s2 - (s3 << 8), s3


def _wide_values(weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer) -> Pointer:
    whole = code_sum << WEIGHT_EXCESS_BITS
    top = code_sum >> 1
    while value != end:
        record, _, w0, t0, w1, t1, _, _, _, _, _ = _ADD_WIDE_TILES(weight, code, whole, top, whole, top, columns)
        store_rescaled(Rescale(record), value, wide_total(w0, t0), wide_total(w1, t1))
        weight = Bytes(Rescale(record) + 2)
        value += 2
    return weight


def _pass(offset: int, high_bytes: bool = False) -> str:
    """MAC16 has one accumulator, so each row takes a pass over the words at this offset in the tiles.

    It takes the weights in $6, the word before the codes in $7, their end in $8, and the columns in $9. It leaves the
    weights' end in $0, and changes $3 to $5. Each tile loads the next one's operands, so it reads a word past the
    codes, and into the records after the weights.
    """

    def tiles(count: int) -> str:
        lines, word, following = [], "$4", "$5"
        for number in range(count):
            lines.append(f"l32i {following}, $0, {TILE_BYTES * (number + 1) + offset}")
            lines.append(f"mula.da.ll m0, {word}; mula.da.hh.ldinc m0, $3, m0, {word}")
            if high_bytes or count == 1:
                lines.append("and $4, $5, $10" if high_bytes else "mov.n $4, $5")
            else:
                word, following = following, word
        return "; ".join([*lines, f"addi $0, $0, {count * TILE_BYTES}"])

    rest = "".join(f"bbci $9, {bit + 1}, 1f; {tiles(1 << bit)}\n1:\n" for bit in range(_TILES.bit_length() - 1))
    return f"""
        l32i $4, $6, {offset}; mov.n $3, $7; ldinc m0, $3; mov.n $0, $6; {"and $4, $4, $10" * high_bytes}
        {rest}
        beq $3, $8, 2f
    1:  {tiles(_TILES)}; bne $3, $8, 1b
    2:
    """


def _two_passes(text: str) -> InlineAssembly:
    """Returns the weights' end, two results and scratch. After what a pass needs, it takes two more arguments."""
    return InlineAssembly(text, ",".join(["=&r"] * 6 + ["r"] * 6 + ["~{sar}", "~{memory}"]))


def _top_of_accumulator(result: str) -> str:
    """Bits 8 to 39. The low word stays in $4."""
    return f"ssai 8; rsr $4, acclo; rsr $5, acchi; src {result}, $5, $4"


# The columns have no high half, so its square clears the accumulator.
# The high bytes alone give 256 times the odd row. That and the excess, in $11, come off the sum of the whole halfwords.
_ADD_TWO_ROWS = [
    _two_passes(f"""
        mul.aa.hh $9, $9; {_pass(offset, high_bytes=True)}
        {_top_of_accumulator("$2")}; sub $4, $11, $4; wsr $4, acclo; {_pass(offset)}
        rsr $1, acclo
    """)
    for offset in (0, 4)
]
# The accumulator starts from minus the excess, in $10 and $11. Its 40 bits hold 256 times any total.
_ADD_WIDE_ROWS = _two_passes(
    "".join(
        f"wsr $10, acclo; wsr $11, acchi; {_pass(offset)} {_top_of_accumulator(total)}\n"
        for offset, total in ((0, "$1"), (4, "$2"))
    )
)


def _narrow_values_mac16(
    weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer
) -> Pointer:
    excess = 0 - (code_sum << WEIGHT_EXCESS_BITS)
    while value != end:
        for pair in range(2):
            record, even, odd, _, _, _ = _ADD_TWO_ROWS[pair](
                weight, int(code) - 4, code + columns, columns, _HIGH_BYTES, excess
            )
            store_rescaled(Rescale(record) + 2 * pair, value + 2 * pair, even, odd)
        weight = Bytes(Rescale(record) + 4)
        value += 4
    return weight


def _wide_values_mac16(
    weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer
) -> Pointer:
    low = (0 - code_sum) << WEIGHT_EXCESS_BITS
    high = (0 - code_sum) >> (SIGN_BIT + 1 - WEIGHT_EXCESS_BITS)
    while value != end:
        record, s0, s1, _, _, _ = _ADD_WIDE_ROWS(weight, int(code) - 4, code + columns, columns, low, high)
        store_rescaled(Rescale(record), value, s0, s1)
        weight = Bytes(Rescale(record) + 2)
        value += 2
    return weight


def _within(value: int, last: int) -> int:
    value = stages.at_least(value, 0)
    return stages.at_most(value, last)


PROCESSOR = Processor(
    "xtensa",
    ("-mattr=+windowed,+density,+sext,+nsa,+minmax,+mul32,+div32",),
    Machine(code=Record("h"), divides=True, counts_leading_zeros=True),
    functions={
        **unrolled.REPLACEMENTS,
        stages.multiply_add: _multiply_add,
        unrolled.wide_values: _wide_values,
        leading_zeros: InlineAssembly("nsau $0, $1", "=r,r"),  # LLVM would count them with shifts.
        unrolled.within: _within,
        stages.at_least: InlineAssembly("max $0, $1, $2", "=r,r,r"),
        stages.at_most: InlineAssembly("min $0, $1, $2", "=r,r,r"),
    },
    alignment=4,
    thorough=True,
)
PROCESSOR_MAC16 = replace(
    PROCESSOR,
    flags=(PROCESSOR.flags[0] + ",+mac16",),
    functions={
        **PROCESSOR.functions,
        unrolled.narrow_values: _narrow_values_mac16,
        unrolled.wide_values: _wide_values_mac16,
    },
    fences_stores=True,  # The first ESP32 shares this code with the S3.
)
