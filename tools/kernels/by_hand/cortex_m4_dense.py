"""One window through a dense layer on ARMv7E-M, for chains and graphs alike.

Rows of 8 bits: a halfword is 256 * odd + even + 128. It is multiplied whole, and the odd row's sum comes off later.
Rows of 16 bits: a halfword is the weight plus 128, and is summed in 64 bits.
Loads and stores in a row take one cycle each, so they are kept together.
"""

from tools.kernels.by_hand.cortex_m4_curves import fused
from uqff.layout import STAGE_SIZE

ENDINGS = ("values", "relu", "clamp", "s_curve")
_SUMS = (("r8", "r9"), ("r10", "r11"))
_FIRST_TILE, _SECOND_TILE = ("r2", "r3", "r6"), ("r4", "r5", "r7")


def rescale(total: str, scales: str, bias: str, spare: str = "r1") -> str:
    """A shift by a register takes only its low byte, so the first shift needs no unpacking."""
    return f"""
        asr {total}, {total}, {scales}; asrs {spare}, {scales}, #16; mla {total}, {total}, {spare}, {bias}
        lsrs {scales}, #8; asr {total}, {total}, {scales}
    """


def four_words(at: int) -> str:
    """From r0 into r2-r5."""
    return "".join(f"ldr r{2 + word}, [r0, #{at + 4 * word}];" for word in range(4))


def rescale_two(first: str, second: str) -> str:
    """By the records in r2-r5."""
    return rescale(first, "r2", "r3") + rescale(second, "r4", "r5")


def _products(wide: bool, tile: tuple[str, str, str]) -> str:
    *words, codes = tile
    rows = zip(words, _SUMS, strict=True)
    if wide:
        return "".join(f"smlald {low}, {high}, {word}, {codes};" for word, (low, high) in rows)
    return "".join(
        f"smlad {even}, {word}, {codes}, {even}; sxtb16 {word}, {word}, ror #8; smlad {odd}, {word}, {codes}, {odd};"
        for word, (even, odd) in rows
    )


def _two_tiles(wide: bool, first: int) -> str:
    """Its loads are all 32 bits long, so that every two tiles have the same length."""
    weights = "".join(f"ldr.w r{2 + word}, [r0, #{8 * first + 4 * word}];" for word in range(4))
    codes = f"ldr.w r6, [r1, #{4 * first}]; ldr.w r7, [r1, #{4 * first + 4}];"
    return weights + codes + _products(wide, _FIRST_TILE) + _products(wide, _SECOND_TILE)


def _values(wide: bool, records_at: int, more_loads: str) -> str:
    """From the sums, into r8 and r10 or into all four."""
    if wide:
        return f"""
            lsr r8, r8, #8; orr r8, r8, r9, lsl #24; lsr r10, r10, #8; orr r10, r10, r11, lsl #24
            {four_words(records_at)} {more_loads} {rescale_two("r8", "r10")}
        """
    return f"""
        sub r8, r8, r9, lsl #8; sub r10, r10, r11, lsl #8
        {four_words(records_at)} {rescale_two("r8", "r9")}
        {four_words(records_at + 16)} {more_loads} {rescale_two("r10", "r11")}
    """


def _first_tile(wide: bool) -> str:
    """Starts the sums, from the excess."""
    if wide:
        return f"mov r10, r8; mov r11, r9; {_products(wide, _FIRST_TILE)}"
    return """
        smlad r10, r3, r6, r8; smlad r8, r2, r6, r8
        sxtb16 r2, r2, ror #8; sxtb16 r3, r3, ror #8; smuad r9, r2, r6; smuad r11, r3, r6
    """


def _ending(kind: str, wide: bool, records_at: int, leave: str) -> str:
    """Stores a group's values or codes, and begins the next group."""
    values, next_group = ["r8", "r10"] if wide else ["r8", "r9", "r10", "r11"], records_at + (16 if wide else 32)
    if kind == "values":
        results, stored, aside, skipped = _values(wide, records_at, ""), values, "", next_group
    else:
        curve, aside = fused(kind, f"one_{kind}", values, ("r6", "r7"), ("r2", "r3", "r4", "r5"))
        results = _values(wide, records_at, "ldr r6, [sp, #CONSTANTS]; ldr r7, [sp, #CONSTANTS + 4];") + curve
        stored, skipped = values[::2], next_group + STAGE_SIZE
    return f"""
    to_{kind}:
        {results}
        {"".join(f"str {each}, [r12], #4;" for each in stored)} {"ldr r9, [sp, #EXCESS_HIGH]" if wide else ""}
        ldr r8, [sp, #EXCESS_LOW]; ldr r10, [sp, #HALF_END]; ldr r11, [sp, #GROUP_STEP]; ldr r1, [sp, #FIRST_BLOCK]
        ldr r6, [sp, #FIRST_CODES]; ldr r7, [sp, #FIRST_CODES + 4]; {four_words(next_group)}
        teq r12, r10, lsl #1; beq 1f; add r0, r11
        {_first_tile(wide)} bx lr
    1:  add r0, r0, #{skipped}; {leave}
        {aside}
    """


def one_window(wide: bool, unrolled: int, fuses: bool = False) -> str:
    """A subroutine. It takes the weights at r0, r3 codes at r1, their sum in r8, and fills r12 up to r7.

    A group loads its first two tiles itself, starts its sums with the first, and enters the unrolled tiles so that it
    ends with their last. The carry says whether a row is longer than those. It returns r0 at the next stage to run.

    If it ``fuses``, the caller has pushed the address of one of the ENDINGS twice, a curve's two constants and its
    header, below the state. Those five are popped.
    """
    excess = "negs r5, r8; lsl r8, r5, #7; asr r9, r5, #25" if wide else "movs r5, #0; sub r8, r5, r8, lsl #7"
    leave = "ldr lr, [sp, #32]; add sp, #56; bx lr" if fuses else "add sp, #32; pop {pc}"
    divert = "adr.w r5, long_row + 1; str r5, [sp];"
    return f"""
        .equ FIRST_BLOCK, 0; .equ LAST_BLOCK, 4; .equ FIRST_CODES, 8; .equ EXCESS_LOW, 16; .equ EXCESS_HIGH, 20
        .equ HALF_END, 24; .equ GROUP_STEP, 28; .equ ENDING, 36; .equ LAST_ENDING, 40; .equ CONSTANTS, 44
        .equ CURVE_AT, 52; .equ STATE_AT, 56
        lsr r10, r7, #1; lsrs r3, #1; rsbs r4, r3, #{unrolled + 1}; bmi long_rows
    skipping:  @ r4 tiles
        {excess}
        lsls r5, r4, #3; rsb r11, r5, #{8 * unrolled + (24 if wide else 40)}
        ldr r6, [r1]; ldr r7, [r1, #4]; sub r1, r1, r4, lsl #2; push {{r1, r2, r6-r11, lr}}
        adr.w lr, tiles + 1; lsrs r2, r4, #1; it cs; addcs lr, #12; movs r2, #{20 if wide else 36}; mla lr, r4, r2, lr
        sub r11, r0, r5; {four_words(0)} mov r0, r11; teq r12, r10, lsl #1
        {_first_tile(wide)} bx lr
    tiles:
        {"".join(_two_tiles(wide, first) for first in range(1, unrolled, 2))}
        {"ldr pc, [sp, #ENDING]" if fuses else "bcs long_row"}
        {"".join(_ending(kind, wide, 8 * unrolled + 8, leave) for kind in ENDINGS[: None if fuses else 1])}
    long_row:
        ldr r2, [sp, #LAST_BLOCK]; cmp r2, r1; {"it eq; ldreq pc, [sp, #LAST_ENDING]" if fuses else "beq to_values"}
        add r0, r0, #{8 * unrolled}; add r1, r1, #{4 * unrolled}; b tiles
    long_rows:
        and r4, r4, #{unrolled - 1}; orr r10, r10, #1 << 31; add r2, r1, r3, lsl #2; sub r2, r2, #{4 * unrolled + 4}
        {divert if fuses else ""} b skipping
    """
