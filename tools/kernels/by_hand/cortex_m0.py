"""ARMv6-M. Codes are words, so that LDM fetches them two at a time. thumb.py has the calling convention."""

from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, OVER_VALUES, RAISE_FLAGS
from uqff import layout

_UNROLLED_TILES = 4  # As many as a conditional branch can reach back over.
TILE_BYTES = 52

_CALL_STAGE = "ldrb r2, [r0, #header.op]; lsls r2, #2; ldr r2, [r3, r2]; blx r2; cmp r0, #0"
_CALL_NEXT_STAGE = f"ldr r1, [sp]; ldr r3, [sp, #4]; {_CALL_STAGE}"
RUN = f"""
    mov r4, r8; mov r5, r9; mov r6, r10; mov r7, r11; ldr r3, [r0, #state.entries]; push {{r0, r3-r7, lr}}
    movs r1, r0; ldr r0, [r0, #state.first_stage]; {_CALL_STAGE}; beq 2f
1:  {_CALL_NEXT_STAGE}; beq 2f
    {_CALL_NEXT_STAGE}; bne 1b
2:  pop {{r1, r3-r7}}; mov r8, r4; mov r9, r5; mov r10, r6; mov r11, r7
    ldr r0, [r1, #state.status]; ldr r2, [r1, #state.last_status]; strb r0, [r2]; pop {{pc}}
"""


def input_code(counts: bool) -> str:
    """Converts the input at r1 by the record at r0, into r3. It sets r9 if out of range, and r11 if it saturates."""
    count_steps = """
        subs r4, r3, r4; cmp r4, r5; bls 2f; mov r9, r1
    2:  subs r3, r7; bvc 3f; asrs r3, #31; movs r4, #1; lsls r4, #31; eors r3, r4
    3:  ldm r0!, {r7}; asrs r3, r7
    """
    float_steps = """
        asrs r6, r3, #31; lsrs r6, #1; eors r6, r3  @ a key that sorts as the float does
        subs r4, r6, r4; cmp r4, r5; bls 2f; mov r9, r1
    2:  lsls r4, r3, #1; lsrs r4, #24; cmp r4, #255; beq not_finite
        ldrb r5, [r0]; subs r4, r5, r4; bpl 3f; movs r4, #0  @ the shift
    3:  asrs r6, r3, #31
        lsls r3, #9; adds r3, #1; movs r5, #4; rors r3, r5  @ 29 bits of mantissa
        movs r5, #0; lsrs r3, r4; adcs r3, r5; eors r3, r6; subs r3, r6; subs r3, r7
        ldm r0!, {r7}
    """
    return f"""
        ldm r1!, {{r3}}; ldm r0!, {{r4, r5, r7}}
        {count_steps if counts else float_steps}
        sxth r4, r3; cmp r4, r3; bne 4f
        lsrs r7, #8; lsls r3, r7; sxth r4, r3; cmp r4, r3; beq 5f
    4:  asrs r3, #31; mov r4, lr; eors r3, r4; mov r11, r1  @ saturate
    5:  mov r4, r10; asrs r3, r4
    """


# From r3 = 0.
INPUT_STATUS = """
    cmp r3, r9; beq 6f; adds r3, #OUT_OF_RANGE
6:  mov r4, r11; cmp r4, #0; beq 7f; adds r3, #CLIPPED
7:
"""


def _inputs(counts: bool) -> str:
    return f"""
        ldrh r3, [r0, #header.count]; ldrb r4, [r0, #header.shift]
        ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.inputs]
        adds r0, #STAGE_SIZE; lsls r3, #4; adds r3, r0; mov r12, r3; mov r10, r4
        movs r3, #0; mov r8, r3; mov r9, r3; mov r11, r3; mvns r3, r3; lsrs r3, #17; push {{lr}}; mov lr, r3
    1:  {input_code(counts)}
        add r8, r3; stm r2!, {{r3}}; cmp r0, r12; bne 1b
        movs r3, #0; str r3, [r2]
        {INPUT_STATUS}
        ldr r1, [sp, #4]; mov r2, r8; str r3, [r1, #state.status]; str r2, [r1, #state.code_sum]; pop {{pc}}
        {"" if counts else f"not_finite: ldr r1, [sp, #4]; {ANSWER_NOT_FINITE} pop {{pc}}"}
    """


def tile() -> str:
    # A halfword is 256 * odd + even + 128. It is multiplied whole, and the odd row's sum comes off afterwards.
    def two_rows(word: str, halfwords: str, odd: str) -> str:
        return f"""
            sxth r6, {word}; asrs r7, r6, #8; muls r6, r2, r6; muls r7, r2, r7; add {halfwords}, r6; add {odd}, r7
            asrs r6, {word}, #16; asrs r7, r6, #8; muls r6, r3, r6; muls r7, r3, r7; add {halfwords}, r6; add {odd}, r7
        """

    return "ldm r1!, {r2, r3}; ldm r0!, {r4, r5}" + two_rows("r4", "r8", "r9") + two_rows("r5", "r10", "r11")


def _even_row(into: str, halfwords: str, odd: str) -> str:
    return f"mov {into}, {halfwords}; lsls r4, {odd}, #8; subs {into}, r4"


def _rescale(total: str, scales: str, bias: str) -> str:
    """A shift by a register takes only its low byte, so the first shift needs no unpacking."""
    return f"""
        asrs {total}, {scales}; asrs r1, {scales}, #16; muls {total}, r1, {total}; adds {total}, {bias}
        lsrs {scales}, #8; asrs {total}, {scales}
    """


_STORE_TWO = f"""
    ldm r0!, {{r4-r7}}
    {_rescale("r2", "r4", "r5")}
    {_rescale("r3", "r6", "r7")}
    ldr r1, [sp, #TO]; stm r1!, {{r2, r3}}; str r1, [sp, #TO]
"""
_DENSE = f"""
    .equ CODES, 0; .equ TO, 4; .equ OP, 8; .equ END, 12; .equ EXCESS, 16
    ldr r6, [r1, #state.code_sum]; lsls r6, #7; negs r6, r6  @ even rows are stored plus 128
    ldrb r4, [r0, #header.op]; ldrh r5, [r0, #header.count]; ldrh r3, [r0, #header.size]
    ldr r2, [r1, #state.values]; ldr r1, [r1, #state.codes]
    adds r0, #STAGE_SIZE; lsls r5, #2; adds r5, r2; push {{r1, r2, r4, r5, r6, lr}}
    lsls r2, r3, #2; adds r2, r1; mov r12, r2
    lsrs r3, #1; negs r3, r3; movs r2, #{_UNROLLED_TILES - 1}; ands r3, r2  @ tiles to skip
    movs r2, #{TILE_BYTES}; muls r3, r2, r3; bl first_group
tiles:
    {tile() * _UNROLLED_TILES}
    cmp r1, r12; bne tiles
    mov r3, r9
    {_even_row("r2", "r8", "r3")}
    ldr r1, [sp, #OP]; cmp r1, #DENSE8; bne wide
    {_STORE_TWO}
    mov r3, r11
    {_even_row("r2", "r10", "r3")}
last_two:
    {_STORE_TWO}
    ldr r2, [sp, #END]; cmp r1, r2; beq 1f
    ldr r6, [sp, #EXCESS]; mov r8, r6; mov r10, r6; movs r1, #0; mov r9, r1; mov r11, r1
    ldr r1, [sp, #CODES]; bx lr
first_group:
    add lr, r3  @ where each group enters the tiles
    mov r8, r6; mov r10, r6; movs r2, #0; mov r9, r2; mov r11, r2; bx lr
1:  add sp, #20; pop {{pc}}
wide:
    asrs r2, #8; adds r2, r3; mov r5, r11
    {_even_row("r3", "r10", "r5")}
    asrs r3, #8; adds r3, r5; b last_two
"""


# With r0 at a curve's header, and the sum of its codes in r8.
_END_CURVE = "mov r2, r8; str r2, [r1, #state.code_sum]; adds r0, #STAGE_SIZE"


def _clamp() -> str:
    def one(value: str) -> str:
        return f"""
            orrs r7, {value}; asrs r0, {value}, #31; bics {value}, r0
            cmp {value}, r3; bls 2f; movs {value}, r3; mov r9, r1
        2:  subs {value}, r4; add r8, {value}
        """

    pair = f"ldm r1!, {{r5, r6}} {one('r5')} {one('r6')} stm r2!, {{r5, r6}}\n"
    return f"""
        {OVER_VALUES}
        movs r7, #0; mov r8, r7; mov r9, r7; ldrh r3, [r0, #header.top]; ldrh r4, [r0, #header.centre]; mov r11, r0
    1:  {pair * 2}
        cmp r1, r12; bne 1b
        mov r0, r11; ldr r1, [sp]
        {RAISE_FLAGS}
        {_END_CURVE}; bx lr
    """


def interpolate(value: str, left: str, rise: str, half: str) -> str:
    return f"""
        lsrs {rise}, {value}, #11; lsls {rise}, #1; add {rise}, r10
        ldrh {left}, [{rise}]; ldrh {rise}, [{rise}, #2]; subs {rise}, {left}
        lsls {value}, #21; lsrs {value}, #21; muls {value}, {rise}, {value}
        add {value}, {half}; asrs {value}, #11; adds {value}, {left}
    """


def table_loop(store: str) -> str:
    """It pushes lr."""
    return f"""
    ldrh r3, [r0, #header.size]; lsls r3, #11; subs r3, #1; mov r11, r3
    movs r3, #1; lsls r3, #10; push {{lr}}; mov lr, r3
1:  ldm r1!, {{r3}}; orrs r7, r3; asrs r4, r3, #31; bics r3, r4
    mov r4, r11; subs r6, r3, r4; asrs r4, r6, #31; bics r6, r4; subs r3, r6  @ r6 is past the table's end
    {interpolate("r3", "r4", "r5", "lr")}
    ldrb r4, [r0, #header.shift]; lsrs r6, r4; adds r3, r6
    ldrh r4, [r0, #header.top]; cmp r3, r4; bls 2f; movs r3, r4; mov r9, r1
2:  ldrh r4, [r0, #header.centre]; subs r3, r4
    {store}; cmp r1, r12; bne 1b
    """


_SUM_AND_STORE = "add r8, r3; stm r2!, {r3}"
_TABLE = f"""
    {OVER_VALUES}
    {FIND_TABLE}
    movs r7, #0; mov r8, r7; mov r9, r7
    {table_loop(_SUM_AND_STORE)}
    ldr r1, [sp, #4]
    {RAISE_FLAGS}
    {_END_CURVE}; pop {{pc}}
"""


def _s_curve() -> str:
    def one(value: str) -> str:
        return f"""
            cmp {value}, r7; bls 2f; asrs r4, {value}, #31; movs {value}, r7; bics {value}, r4
        2:  {interpolate(value, "r3", "r4", "r0")}
            add r8, {value}
        """

    # The centre comes off with the rounding half, before the shift.
    return f"""
        {OVER_VALUES}
        {FIND_TABLE}
        ldrh r3, [r0, #header.centre]; mov r11, r0; lsls r3, #1; movs r0, #1; subs r0, r3; lsls r0, #10
        movs r7, #0; mov r8, r7; mvns r7, r7; lsrs r7, #12
    1:  ldm r1!, {{r5, r6}}
        {one("r5")}
        {one("r6")}
        stm r2!, {{r5, r6}}; cmp r1, r12; bne 1b
        mov r0, r11; ldr r1, [sp]; {_END_CURVE}; bx lr
    """


def _floats_out() -> str:
    normalise = "".join(
        f"lsrs r6, r3, #{24 - step}; bne 2f; lsls r3, #{step}; subs r4, #{step}\n2:\n" for step in (16, 8, 4, 2, 1)
    )
    return f"""
        ldrh r7, [r0, #header.count]; ldr r2, [r1, #state.outputs]; ldr r1, [r1, #state.values]
        lsls r7, #2; adds r7, r1
    1:  ldm r1!, {{r3}}; ldrb r4, [r0, #STAGE_SIZE]; adds r0, #1
        asrs r5, r3, #31; eors r3, r5; subs r3, r5; adds r4, #23
        {normalise}
        cmp r3, #0; beq 3f; lsls r4, #23; adds r3, r4; lsls r5, #31; orrs r3, r5
    3:  stm r2!, {{r3}}; cmp r1, r7; bne 1b
        movs r0, #0; bx lr
    """


STAGES = {
    (layout.FLOATS_IN,): _inputs(counts=False),
    (layout.COUNTS_IN,): _inputs(counts=True),
    (layout.DENSE8, layout.DENSE16): _DENSE,
    (layout.CLAMP,): _clamp(),
    (layout.TABLE,): _TABLE,
    (layout.S_CURVE,): _s_curve(),
    (layout.FLOATS_OUT,): _floats_out(),
}
