"""ARMv7E-M. Codes are halfwords, so that SMLAD takes them two at a time. thumb.py has the calling convention."""

from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, OVER_VALUES, RAISE_FLAGS
from uqff import layout

_UNROLLED_TILES = 64
TWO_TILES_BYTES = 72
_UNROLLED_STAGES = 4
TWO_ONES = "#0x10001"

_CALL_STAGE = """
    ldrb r2, [r0, #header.op]; ldr r3, [sp, #4]; ldr r1, [sp]; ldr r2, [r3, r2, lsl #2]; blx r2; cbz r0, 2f
"""
RUN = f"""
    ldr r3, [r0, #state.entries]; ldr r4, [r0, #state.first_stage]
    push {{r0, r3, r8-r11, lr}}; mov r0, r4
1:  {_CALL_STAGE * _UNROLLED_STAGES}
    b 1b
2:  ldr r1, [sp], #8; ldr r0, [r1, #state.status]; ldr r2, [r1, #state.last_status]; strb r0, [r2]
    pop {{r8-r11, pc}}
"""


def input_code(counts: bool) -> str:
    """Converts the input at r1 by the record at r0, into r4. r9 counts down for one outside its range."""
    check_range = "cmp r5, r4; sbc r9, r9, #0"
    count_steps = f"subs r4, r3, r4; {check_range}; qsub r4, r3, r6; asrs r4, r7"
    float_steps = f"""
        asr lr, r3, #31; eor lr, r3, lr, lsr #1  @ a key that sorts as the float does
        sub r4, lr, r4; {check_range}
        ubfx r4, r3, #23, #8; cmp r4, #255; beq not_finite
        uxtb r5, r7; subs r4, r5, r4; bic r4, r4, r4, asr #31  @ the shift
        bfi r11, r3, #5, #23  @ 29 bits of mantissa
        lsrs r4, r11, r4; adc r4, r4, #0; eor r4, r4, r3, asr #31; sub r4, r4, r3, asr #31; subs r4, r6
    """
    return f"""
        ldm r0!, {{r4-r7}}; ldm r1!, {{r3}}
        {count_steps if counts else float_steps}
        ssat r4, #16, r4; lsrs r7, #8; lsls r4, r7; ssat r4, #16, r4; asr r4, r4, r10
    """


INPUT_STATUS = "mrs r3, apsr; ubfx r3, r3, #27, #1; lsls r3, #1; orr r3, r3, r9, lsr #31"


def _inputs(counts: bool) -> str:
    return f"""
        push {{lr}}; ldrh r3, [r0, #header.count]; ldrb r10, [r0, #header.shift]
        ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.inputs]
        adds r0, #STAGE_SIZE; add r12, r0, r3, lsl #4; mov r8, #0; mov r9, r8
        msr apsr_nzcvq, r8  @ saturation sets Q
        {"" if counts else "mov r11, #0x10000000"}
    1:  {input_code(counts)}
        add r8, r4; strh r4, [r2], #2; cmp r0, r12; bne 1b
        {INPUT_STATUS}
        movs r4, #0; ldr r1, [sp, #4]; strh r4, [r2]; str r3, [r1, #state.status]; str r8, [r1, #state.code_sum]
        pop {{pc}}
        {"" if counts else f"not_finite: ldr r1, [sp, #4]; {ANSWER_NOT_FINITE} pop {{pc}}"}
    """


def two_tiles(first: int) -> str:
    # A halfword is 256 * odd + even + 128. It is multiplied whole, and the odd row's sum comes off afterwards.
    # Loads in a row take one cycle each. They are all wide, so that every pair of tiles has the same length.
    loads = [f"ldr.w r{2 + word}, [r0, #{8 * first + 4 * word}]" for word in range(4)]
    loads += [f"ldr.w r{6 + tile}, [r1, #{4 * (first + tile)}]" for tile in range(2)]
    products = [
        f"smlad {halfwords}, {word}, {codes}, {halfwords}; sxtb16 {word}, {word}, ror #8; "
        f"smlad {odd}, {word}, {codes}, {odd}"
        for words, codes in ((("r2", "r3"), "r6"), (("r4", "r5"), "r7"))
        for word, halfwords, odd in zip(words, ("r8", "r10"), ("r9", "r11"), strict=True)
    ]
    return "\n".join(loads + products)


def rescale_two(first: str, second: str) -> str:
    def one(total: str, scales: str, bias: str) -> str:
        return f"""
            asr {total}, {total}, {scales}; asrs r1, {scales}, #16; mla {total}, {total}, r1, {bias}
            lsrs {scales}, #8; asr {total}, {total}, {scales}
        """

    return "ldm r0!, {r2-r5}" + one(first, "r2", "r3") + one(second, "r4", "r5")


# An odd number of tiles starts one early, on the 0 before the codes.
_DENSE = f"""
    .equ FROM, 0; .equ TO, 4; .equ REWIND, 8; .equ WIDE, 12; .equ END, 16; .equ EXCESS, 20
    ldrb r6, [r0, #header.op]; ldrh r7, [r0, #header.count]; ldrh r3, [r0, #header.size]
    ldr r8, [r1, #state.code_sum]; ldr r12, [r1, #state.values]; ldr r1, [r1, #state.codes]
    mov r9, #0; sub r8, r9, r8, lsl #7  @ even rows are stored plus 128
    adds r0, #STAGE_SIZE; subs r6, #DENSE8; add r7, r12, r7, lsl #2; add r2, r1, r3, lsl #1
    negs r3, r3; ubfx r3, r3, #1, #{_UNROLLED_TILES.bit_length() - 1}  @ tiles to skip
    sub r1, r1, r3, lsl #2; lsls r4, r3, #3; push {{r1, r2, r4, r6, r7, r8, lr}}
    lsrs r3, #1; movs r2, #{TWO_TILES_BYTES}; bl first_group
tiles:
    {"; ".join(two_tiles(first) for first in range(0, _UNROLLED_TILES, 2))}
    add r0, r0, #{8 * _UNROLLED_TILES}; add r1, r1, #{4 * _UNROLLED_TILES}
    ldr r2, [sp, #TO]; ldr r6, [sp, #WIDE]; ldr r7, [sp, #END]
    cmp r1, r2; bne tiles
    sub r8, r8, r9, lsl #8; sub r10, r10, r11, lsl #8; cbnz r6, wide
    {rescale_two("r8", "r9")}
    {rescale_two("r10", "r11")}
    stm r12!, {{r8-r11}}; cmp r12, r7; beq done
group:
    ldr r8, [sp, #EXCESS]; ldr r1, [sp, #FROM]; ldr r4, [sp, #REWIND]
    mov r10, r8; mov.w r9, #0; mov r11, r9; subs r0, r4; bx lr
first_group:
    mla lr, r2, r3, lr  @ where each group enters the tiles
    mov r10, r8; mov r11, r9; subs r0, r4; bx lr
wide:
    add r8, r9, r8, asr #8; add r10, r11, r10, asr #8
    {rescale_two("r8", "r10")}
    stm r12!, {{r8, r10}}
    cmp r12, r7; bne group
done:
    add sp, #24; pop {{pc}}
"""

_START_CURVE = f"push {{r0, lr}}; {OVER_VALUES}"


def _end_curve(flags: bool) -> str:
    """The sum of the codes is in r8."""
    return f"""
        ldr r1, [sp, #8]; ldr r0, [sp], #4; str r8, [r1, #state.code_sum]
        {RAISE_FLAGS if flags else ""}
        adds r0, #STAGE_SIZE; pop {{pc}}
    """


# The levels r3-r6, less the centres in r11, go to r2. The two ones in lr add them to r8.
_STORE_FOUR = """
    pkhbt r3, r3, r4, lsl #16; ssub16 r3, r3, r11; smlad r8, r3, lr, r8
    pkhbt r5, r5, r6, lsl #16; ssub16 r5, r5, r11; smlad r8, r5, lr, r8
    stm r2!, {r3, r5}
"""


def _clamp() -> str:
    values = ("r3", "r4", "r5", "r6")
    signs = "; ".join(f"orrs r7, {value}" for value in values)
    floor = "; ".join(f"bic {value}, {value}, {value}, asr #31" for value in values)
    limit = "; ".join(f"cmp {value}, r10; itt hi; movhi {value}, r10; movhi r9, r1" for value in values)
    # Signs get a pass of their own, which ReLU skips.
    return f"""
        {_START_CURVE}
        movs r7, #0; mov r8, r7; mov r9, r7
        ldrh r10, [r0, #header.top]; ldrh r11, [r0, #header.centre]; ldrb r3, [r0, #header.below]
        orr r11, r11, r11, lsl #16; mov lr, {TWO_ONES}; cbz r3, 3f
        mov r0, r1
    1:  ldm r0!, {{r3-r6}}; {signs}; cmp r0, r12; bne 1b
    3:  ldm r1!, {{r3-r6}}
        {floor}
        orr r0, r3, r4; orrs r0, r5; orrs r0, r6; cmp r0, r10; bls 2f
        {limit}
    2:  {_STORE_FOUR}
        cmp r1, r12; bne 3b
        {_end_curve(flags=True)}
    """


def table_loop(summing: str) -> str:
    return f"""
    ldrh r11, [r0, #header.size]; ldrb lr, [r0, #header.shift]; lsl r11, r11, #11; sub r11, r11, #1
1:  ldm r1!, {{r3}}; orrs r7, r3; bic r3, r3, r3, asr #31
    sub r6, r3, r11; bic r6, r6, r6, asr #31; subs r3, r6  @ r6 is past the table's end
    lsr r6, r6, lr; lsrs r4, r3, #11; ubfx r3, r3, #0, #11
    ldr r4, [r10, r4, lsl #1]; uxth r5, r4; rsb r4, r5, r4, lsr #16; adds r6, r5
    muls r3, r4, r3; add r3, r3, #1024; add r3, r6, r3, asr #11
    ldrh r4, [r0, #header.top]; ldrh r5, [r0, #header.centre]; cmp r3, r4; itt hi; movhi r3, r4; movhi r9, r1
    subs r3, r5; {summing}; strh r3, [r2], #2; cmp r1, r12; bne 1b
    """


_TABLE = f"""
    {_START_CURVE}
    {FIND_TABLE}
    movs r7, #0; mov r8, r7; mov r9, r7
    {table_loop("add r8, r3")}
    {_end_curve(flags=True)}
"""


def s_curve_levels() -> str:
    """Of the next four values, in the low halves of r3-r6. The table is at r10, and r9 is half a step."""

    def pair(low: str, high: str) -> str:
        # One load, aligned or not, fetches both ends of a segment.
        return f"""
            usat {low}, #20, {low}; usat {high}, #20, {high}; lsrs r0, {low}, #11; lsrs r7, {high}, #11
            ldr r0, [r10, r0, lsl #1]; ldr r7, [r10, r7, lsl #1]
            {interpolate(low, "r0")}
            {interpolate(high, "r7")}
        """

    def interpolate(value: str, ends: str) -> str:
        # The top half becomes the rise. Only the low half of the result is kept.
        return f"""
            ubfx {value}, {value}, #0, #11; sub {ends}, {ends}, {ends}, lsl #16
            smlabt {value}, {value}, {ends}, r9; add {value}, {ends}, {value}, asr #11
        """

    return "ldm r1!, {r3-r6}" + pair("r3", "r4") + pair("r5", "r6")


def _s_curve() -> str:
    return f"""
        {_START_CURVE}
        ldrh r11, [r0, #header.centre]; {FIND_TABLE}
        orr r11, r11, r11, lsl #16; mov lr, {TWO_ONES}; mov r8, #0; mov r9, #1024
    1:  {s_curve_levels()}
        {_STORE_FOUR}
        cmp r1, r12; bne 1b
        {_end_curve(flags=False)}
    """


STAGES = {
    (layout.FLOATS_IN,): _inputs(counts=False),
    (layout.COUNTS_IN,): _inputs(counts=True),
    (layout.DENSE8, layout.DENSE16): _DENSE,
    (layout.CLAMP,): _clamp(),
    (layout.TABLE,): _TABLE,
    (layout.S_CURVE,): _s_curve(),
}
