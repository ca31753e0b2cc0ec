"""ARMv6-M. Codes are words, so that LDM fetches them two at a time. thumb.py has the calling convention."""

from tools.kernels.by_hand import cortex_m0_dense as dense
from tools.kernels.by_hand.cortex_m0_curves import interpolate
from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, OVER_VALUES, RAISE_FLAGS
from uqff import layout

_UNROLLED_TILES = 16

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
    """Converts the input at r1 by the record at r0, into r3. It sets r9 if out of range, and r11 if it saturates.

    lr is 2**28, the leading one of a mantissa, and r10 narrows the code.
    """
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
        lsls r3, #9; lsrs r3, #4; add r3, lr  @ 29 bits of mantissa
        movs r5, #0; lsrs r3, r4; adcs r3, r5; eors r3, r6; subs r3, r6; subs r3, r7
        ldm r0!, {r7}
    """
    return f"""
        ldm r1!, {{r3}}; ldm r0!, {{r4, r5, r7}}
        {count_steps if counts else float_steps}
        sxth r4, r3; cmp r4, r3; bne 4f
        lsrs r7, #8; lsls r3, r7; sxth r4, r3; cmp r4, r3; beq 5f
    4:  asrs r3, #31; mov r4, lr; subs r4, #1; lsrs r4, #13; eors r3, r4; mov r11, r1  @ saturate
    5:  mov r4, r10; asrs r3, r4
    """


# From r3 = 0.
INPUT_STATUS = """
    cmp r3, r9; beq 6f; adds r3, #OUT_OF_RANGE
6:  mov r4, r11; cmp r4, #0; beq 7f; adds r3, #CLIPPED
7:
"""


# The same for a float in its range, which is finite and near its offset. Any other goes to ``unusual``.
USUAL_FLOAT = """
    ldm r1!, {r3}; ldm r0!, {r4, r5}; asrs r6, r3, #31; lsrs r7, r6, #1; eors r7, r3
    subs r4, r7, r4; cmp r4, r5; bhi unusual
    ldm r0!, {r5, r7}; lsrs r4, r3, #23; subs r4, r7, r4
    lsls r3, #9; lsrs r3, #4; add r3, lr  @ 29 bits of mantissa
    lsrs r3, r4; adcs r3, r6; eors r3, r6; subs r3, r5; lsrs r7, #8; lsls r3, r7; mov r4, r10; asrs r3, r4
"""
UNUSUAL_FLOAT = f"subs r0, #8; subs r1, #4; {input_code(counts=False)}"


def _inputs(counts: bool) -> str:
    store = "add r8, r3; stm r2!, {r3}; cmp r0, r12"
    unusual = f"""
    unusual:  @ the rest go this way too, which keeps the slowest run short
        subs r0, #8; subs r1, #4
    1:  {input_code(counts)} {store}; bne 1b; b converted
    not_finite: ldr r1, [sp, #4]; {ANSWER_NOT_FINITE} pop {{pc}}
    """
    return f"""
        ldrh r3, [r0, #header.count]; ldrb r4, [r0, #header.shift]
        ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.inputs]
        adds r0, #STAGE_SIZE; lsls r3, #4; adds r3, r0; mov r12, r3; mov r10, r4
        movs r3, #0; mov r8, r3; mov r9, r3; mov r11, r3; push {{lr}}; movs r3, #1; lsls r3, #28; mov lr, r3
    1:  {input_code(counts) if counts else USUAL_FLOAT}
        {store}; bne 1b
    converted:
        movs r3, #0; str r3, [r2]
        {INPUT_STATUS}
        ldr r1, [sp, #4]; mov r2, r8; str r3, [r1, #state.status]; str r2, [r1, #state.code_sum]; pop {{pc}}
        {"" if counts else unusual}
    """


def _dense(wide: bool) -> str:
    return f"""
        .equ CODES, 0; .equ OUT, 4; .equ END, 8; .equ EXCESS, 12; .equ EXCESS_TOP, 16
        ldr r6, [r1, #state.code_sum]; {dense.excess(wide)}
        ldrh r5, [r0, #header.count]; ldrh r3, [r0, #header.size]; ldr r2, [r1, #state.values]
        ldr r1, [r1, #state.codes]; adds r0, #STAGE_SIZE; lsls r5, #2; adds r5, r2; push {{r1, r2, r5-r7, lr}}
        lsls r2, r3, #2; adds r2, r1; mov r12, r2
        {dense.entry(wide, _UNROLLED_TILES)} bl first_group
    tiles:
        {dense.tile(wide) * _UNROLLED_TILES}
        cmp r1, r12; bne more_tiles
        {dense.store_values(wide)}
        {dense.next_group(wide, "done")}
    more_tiles:
        b tiles
    done:
        add sp, #20; pop {{pc}}
    first_group:
        add lr, r3; {dense.begin_group(wide)}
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


def table_loop(store: str) -> str:
    """Of the values at r1 up to r12, with the table at r10. It leaves r7 and r9 for RAISE_FLAGS, and pushes lr."""
    return f"""
    ldrh r3, [r0, #header.size]; lsls r3, #11; mov r11, r3; ldrh r3, [r0, #header.top]; push {{lr}}; mov lr, r3
    ldrh r6, [r0, #header.centre]
1:  ldm r1!, {{r3}}; cmp r3, r11; bhs outside
    lsrs r5, r3, #11; lsls r5, #1; add r5, r10; ldrh r4, [r5]; ldrh r5, [r5, #2]; subs r5, r4
    lsls r3, #21; lsrs r3, #21; muls r3, r5, r3; asrs r3, #11; adcs r3, r4
levelled:
    cmp r3, lr; bhi over
limited:
    subs r3, r6; {store}; cmp r1, r12; bne 1b
    b all_levelled
over:
    mov r3, lr; mov r9, r1; b limited
negative:
    movs r7, r3; mov r3, r10; ldrh r3, [r3]; b levelled
outside:  @ the tail starts one step before the table's end
    cmp r3, #0; blt negative
    mov r5, r11; subs r3, r5; adds r3, #1; ldrb r4, [r0, #header.shift]; lsrs r3, r4
    lsrs r5, #10; subs r5, #2; add r5, r10; ldrh r4, [r5]; ldrh r5, [r5, #2]
    adds r3, r5; subs r4, r5; asrs r4, #11; adcs r3, r4; b levelled
all_levelled:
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
        2:  {interpolate(value, "r3", "r4", "r10", "r0")}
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
    """Most values have 17 to 24 bits, so larger steps of normalising are out of the way."""
    steps = "".join(f"lsrs r6, r3, #{24 - step}; bne 2f; lsls r3, #{step}; subs r4, #{step}; 2:" for step in (4, 2, 1))
    return f"""
        ldrh r7, [r0, #header.count]; ldr r2, [r1, #state.outputs]; ldr r1, [r1, #state.values]
        lsls r7, #2; adds r7, r1
    1:  ldm r1!, {{r3}}; ldrb r4, [r0, #STAGE_SIZE]; adds r0, #1
        asrs r5, r3, #31; eors r3, r5; subs r3, r5; lsrs r6, r3, #16; beq short
    long:
        {steps}
        lsls r5, #8; adds r4, r5; adds r4, #23; lsls r4, #23; adds r3, r4
    3:  stm r2!, {{r3}}; cmp r1, r7; bne 1b
        movs r0, #0; bx lr
    short:
        lsls r3, #8; beq 3b; subs r4, #8; lsrs r6, r3, #16; bne long; b short
    """


STAGES: dict[tuple[int, ...], str] = {
    (layout.FLOATS_IN,): _inputs(counts=False),
    (layout.COUNTS_IN,): _inputs(counts=True),
    (layout.DENSE8,): _dense(wide=False),
    (layout.DENSE16,): _dense(wide=True),
    (layout.CLAMP,): _clamp(),
    (layout.TABLE,): _TABLE,
    (layout.S_CURVE,): _s_curve(),
    (layout.FLOATS_OUT,): _floats_out(),
}
