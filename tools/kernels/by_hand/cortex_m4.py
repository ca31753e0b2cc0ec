"""ARMv7E-M. Codes are halfwords, so that SMLAD takes them two at a time. thumb.py has the calling convention."""

from tools.kernels.by_hand.cortex_m4_curves import load_constants, s_curve
from tools.kernels.by_hand.cortex_m4_dense import one_window
from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, OVER_VALUES, RAISE_FLAGS
from uqff import layout

_UNROLLED_TILES = 64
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


def input_code(counts: bool, not_finite: str = "not_finite") -> str:
    """Converts the input at r1 by the record at r0, into r4. r9 counts down for one outside its range."""
    check_range = "cmp r5, r4; sbc r9, r9, #0"
    count_steps = f"subs r4, r3, r4; {check_range}; qsub r4, r3, r6; asrs r4, r7"
    float_steps = f"""
        asr lr, r3, #31; eor lr, r3, lr, lsr #1  @ a key that sorts as the float does
        sub r4, lr, r4; {check_range}
        ubfx r4, r3, #23, #8; cmp r4, #255; beq {not_finite}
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


# The same for a float in its range, which is finite and near its offset. Any other goes to ``unusual``.
USUAL_FLOAT = """
    ldr r3, [r1], #4; ldr r5, [r0, #4]; ldr r6, [r0, #8]; ldr r7, [r0, #12]; ldr r4, [r0], #16
    asr lr, r3, #31; eor lr, r3, lr, lsr #1; sub r4, lr, r4; cmp r4, r5; bhi unusual
    sub r4, r7, r3, lsr #23; bfi r11, r3, #5, #23; lsrs r4, r11, r4
    adc r4, r4, r3, asr #31; eor r4, r4, r3, asr #31; subs r4, r6; lsrs r7, #8; lsls r4, r7; asr r4, r4, r10
"""
UNUSUAL_FLOAT = f"subs r0, #16; subs r1, #4; {input_code(counts=False)}"


def unrolled(name: str, step: str, step_bytes: int) -> str:
    """Repeats ``step``, which moves r1 on by so many bytes, until that is at r12. It changes r3."""
    return f"""
        sub r3, r12, r1; lsls r3, #{32 - step_bytes.bit_length()}; bcc {name}_1_or_4; bmi {name}_3; b {name}_2
    {name}_1_or_4: bmi {name}_1
    {"".join(f"{name}_{left}: {step};" for left in (4, 3, 2, 1))}
        cmp r1, r12; bne {name}_4
    """


def _inputs(counts: bool) -> str:
    store = "add r8, r4; strh r4, [r2], #2"
    each = f"any_input: {input_code(counts)} {store}; cmp r1, r12; bne any_input"
    unusual = f"""
    unusual:  @ the rest go this way too, which keeps the slowest run short
        subs r0, #16; subs r1, #4; {each}; b converted
    not_finite: ldr r1, [sp, #4]; {ANSWER_NOT_FINITE} pop {{pc}}
    """
    return f"""
        str lr, [sp, #-4]!; ldrh r3, [r0, #header.count]; ldrb r10, [r0, #header.shift]
        ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.inputs]
        adds r0, #STAGE_SIZE; add r12, r1, r3, lsl #2; mov r8, #0; mov r9, r8
        msr apsr_nzcvq, r8  @ saturation sets Q
        {"" if counts else "mov r11, #0x10000000"}
        {each if counts else unrolled("floats", USUAL_FLOAT + store, 4)}
    converted:
        {INPUT_STATUS}
        movs r4, #0; ldr r1, [sp, #4]; strh r4, [r2]; str r3, [r1, #state.status]; str r8, [r1, #state.code_sum]
        pop {{pc}}
        {"" if counts else unusual}
    """


def _dense(wide: bool) -> str:
    return f"""
        ldrh r7, [r0, #header.count]; ldrh r3, [r0, #header.size]
        ldr r8, [r1, #state.code_sum]; ldr r12, [r1, #state.values]; ldr r1, [r1, #state.codes]
        adds r0, #STAGE_SIZE; add r7, r12, r7, lsl #2
        {one_window(wide, _UNROLLED_TILES)}
    """


_START_CURVE = f"push {{r0, lr}}; {OVER_VALUES}"


def _end_curve(flags: bool) -> str:
    """The sum of the codes is in r8."""
    return f"""
        ldr r1, [sp, #8]; ldr r0, [sp], #4; str r8, [r1, #state.code_sum]
        {RAISE_FLAGS if flags else ""}
        adds r0, #STAGE_SIZE; pop {{pc}}
    """


VALUES = ("r3", "r4", "r5", "r6")
LOAD_FOUR = "ldr r4, [r1, #4]; ldr r5, [r1, #8]; ldr r6, [r1, #12]; ldr r3, [r1], #16;"
FLOOR_FOUR = "".join(f"bic {value}, {value}, {value}, asr #31;" for value in VALUES)
PACK_FOUR = "pkhbt r3, r3, r4, lsl #16; pkhbt r5, r5, r6, lsl #16;"
STORE_FOUR = "str r5, [r2, #4]; str r3, [r2], #8"
_SUM_FOUR = "smlad r8, r3, lr, r8; smlad r8, r5, lr, r8;"  # With two ones in lr.
# The usual clamp has levels of all 16 bits. USAT limits them, and sets Q if it has to.
IS_FULL_WIDTH = "ldr r4, [r0, #header.top]; ror r4, r4, #16; cmn r4, #0x8000"
SATURATE_FOUR = (
    "".join(f"usat {value}, #16, {value};" for value in VALUES)
    + f"{PACK_FOUR} eor r3, r3, #0x80008000; eor r5, r5, #0x80008000;"
)
# With r0 at the clamp's header, and r1 at the state.
RAISE_IF_SATURATED = """
    mrs r3, apsr; lsls r3, #5; bcc 9f
    ldrb r3, [r0, #header.above]; ldr r4, [r1, #state.status]; orrs r3, r4; str r3, [r1, #state.status]
9:
"""


def _clamp() -> str:
    signs = "; ".join(f"orrs r7, {value}" for value in VALUES)
    limit = "; ".join(f"cmp {value}, r10; itt hi; movhi {value}, r10; movhi r9, r1" for value in VALUES)
    # Signs get a pass of their own, which ReLU skips.
    return f"""
        mov r11, lr; mov lr, {TWO_ONES}; mov r8, #0
        ldrh r3, [r0, #header.count]; ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.values]
        ldrb r9, [r0, #header.below]; {IS_FULL_WIDTH}; add r12, r1, r3, lsl #2; it eq; cmpeq r9, r8; bne any_clamp
        msr apsr_nzcvq, r8
        {unrolled("relu", LOAD_FOUR + FLOOR_FOUR + SATURATE_FOUR + _SUM_FOUR + STORE_FOUR, 16)}
        ldr r1, [sp]; str r8, [r1, #state.code_sum]; {RAISE_IF_SATURATED} adds r0, #STAGE_SIZE; bx r11
    any_clamp:
        push {{r0, r11}}; movs r7, #0; mov r3, r9; mov r9, r7
        ldrh r10, [r0, #header.top]; ldrh r11, [r0, #header.centre]; orr r11, r11, r11, lsl #16; cbz r3, 3f
        mov r0, r1
    1:  ldm r0!, {{r3-r6}}; {signs}; cmp r0, r12; bne 1b
    3:  ldm r1!, {{r3-r6}}; {FLOOR_FOUR}
        orr r0, r3, r4; orrs r0, r5; orrs r0, r6; cmp r0, r10; bls 2f
        {limit}
    2:  {PACK_FOUR} ssub16 r3, r3, r11; ssub16 r5, r5, r11; {_SUM_FOUR} {STORE_FOUR}
        cmp r1, r12; bne 3b
        {_end_curve(flags=True)}
    """


def table_loop(summing: str) -> str:
    """Of the values at r1 up to r12, with the table at r10. It leaves r7 and r9 for RAISE_FLAGS, and changes lr."""
    return f"""
    ldrh r11, [r0, #header.size]; ldrh lr, [r0, #header.top]; lsl r11, r11, #11
1:  ldrh r5, [r0, #header.centre]; ldr r3, [r1], #4; subs r6, r3, r11; bhs outside
inside:
    lsrs r4, r3, #11; ubfx r3, r3, #0, #11; ldr r4, [r10, r4, lsl #1]; uxth r6, r4; rsb r4, r6, r4, lsr #16
    muls r3, r4, r3; asrs r3, #11; adcs r3, r6
levelled:
    cmp r3, lr; bhi over
limited:
    subs r3, r5; {summing}; cmp r1, r12; strh r3, [r2], #2; bne 1b
    b all_levelled
over:
    mov r3, lr; mov r9, r1; b limited
negative:
    mov r7, r3; ldrh r3, [r10]; b levelled
outside:  @ the tail starts one step before the table's end
    cmp r3, #0; blt negative
    add r4, r10, r11, lsr #10; ldrh r3, [r4]; ldrh r0, [r4, #-2]; subs r4, r0, r3; asrs r4, #11; adcs r3, r4
    ldr r0, [sp]; ldrb r4, [r0, #header.shift]; adds r6, #1; lsrs r6, r4; adds r3, r6; b levelled
all_levelled:
    """


_TABLE = f"""
    {_START_CURVE}
    {FIND_TABLE}
    movs r7, #0; mov r8, r7; mov r9, r7
    {table_loop("add r8, r3")}
    {_end_curve(flags=True)}
"""

START_S_CURVE = load_constants("s_curve", "r0", "r10", "r9")


def s_curve_codes(spares: tuple[str, ...]) -> str:
    """Of the next four values, in r3 and r5."""
    return LOAD_FOUR + s_curve(VALUES, "r10", "r9", spares)


def in_pairs(step: str) -> str:
    """Repeats ``step``, which takes four values at r1, until that is at r12. r3 is their count."""
    return f"lsrs r3, #3; bcs 2f; 1: {step}; 2: {step}; cmp r1, r12; bne 1b"


_S_CURVE = f"""
    str lr, [sp, #-4]!; ldrh r3, [r0, #header.count]; ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.values]
    {START_S_CURVE}
    add r12, r1, r3, lsl #2; mov lr, {TWO_ONES}; mov r8, #0
    {in_pairs(s_curve_codes(("r7", "r11")) + _SUM_FOUR + STORE_FOUR)}
    adds r0, #STAGE_SIZE; ldr r1, [sp, #4]; str r8, [r1, #state.code_sum]; pop {{pc}}
"""

# Converts r3 values at r1 into floats at r2, by the exponents at r0, and moves r0 past those. A value has at most 24
# bits and its float is normal, so both steps are exact: no mode of the FPU matters, and none of its flags is set.
TO_FLOATS = f"""
    mov r7, #0x7f800000; subs r3, #4; bmi 2f
1:  ldr r6, [r0], #4; vldmia r1!, {{s0-s3}}; add r6, r6, #0x01010101
    {"".join(f"and r4, r7, r6, ror #{(9 + 8 * i) % 32}; vcvt.f32.s32 s{i}, s{i}; vmov s{4 + i}, r4;" for i in range(4))}
    {"".join(f"vmul.f32 s{i}, s{i}, s{4 + i};" for i in range(4))}
    subs r3, #4; vstmia r2!, {{s0-s3}}; bpl 1b
2:  adds r3, #4; beq 4f; ldr r6, [r0], #4; add r6, r6, #0x01010101
3:  vldmia r1!, {{s0}}; and r4, r7, r6, lsl #23; vcvt.f32.s32 s0, s0; vmov s4, r4; lsrs r6, #8; vmul.f32 s0, s0, s4
    subs r3, #1; vstmia r2!, {{s0}}; bne 3b
4:
"""
_FLOATS_OUT = f"""
    ldrh r3, [r0, #header.count]; ldr r2, [r1, #state.outputs]; ldr r1, [r1, #state.values]; adds r0, #STAGE_SIZE
    {TO_FLOATS} movs r0, #0; bx lr
"""

# Three passes over the values at r11 up to r12: for the highest, for the powers and their total, and to divide.
SOFTMAX = """
    ldrh r3, [r0, #header.count]; ldrb r9, [r0, #header.shift]; ldr r10, [r0, #header.table]
    ldr r11, [r1, #state.values]; ldr r7, [r11]; add r10, r0; add r12, r11, r3, lsl #2; mov r1, r12
1:  ldr r3, [r1, #-4]!; cmp r3, r7; it gt; movgt r7, r3; cmp r1, r11; bne 1b
    mov r8, #0
2:  ldr r3, [r1]; subs r3, r7, r3; lsr r4, r3, r9; lsl r5, r4, r9; subs r3, r5; and r5, r4, #127
    add r5, r10, r5, lsl #2; ldr r6, [r5]; ldr r5, [r5, #4]; subs r5, r6, r5; muls r5, r3, r5; asr r5, r5, r9
    subs r6, r5; usat r4, #5, r4, asr #7; adds r4, #1; lsrs r6, r4; adc r6, r6, #0; add r8, r6
    str r6, [r1], #4; cmp r1, r12; bne 2b
    clz r4, r8; rsb r4, r4, #12; usat r4, #5, r4; lsr r8, r8, r4; adds r4, #6
    mov r5, #1 << 29; udiv r6, r5, r8; mls r5, r6, r8, r5; lsls r5, #10; udiv r5, r5, r8
3:  ldr r3, [r1, #-4]!; mul r2, r3, r5; lsrs r2, #10; mla r3, r3, r6, r2; lsrs r3, r4
    cmp r1, r11; str r3, [r1]; bne 3b
    adds r0, #STAGE_SIZE; bx lr
"""

STAGES: dict[tuple[int, ...], str] = {
    (layout.FLOATS_IN,): _inputs(counts=False),
    (layout.COUNTS_IN,): _inputs(counts=True),
    (layout.DENSE8,): _dense(wide=False),
    (layout.DENSE16,): _dense(wide=True),
    (layout.CLAMP,): _clamp(),
    (layout.TABLE,): _TABLE,
    (layout.S_CURVE,): _S_CURVE,
    (layout.SOFTMAX,): SOFTMAX,
    (layout.FLOATS_OUT,): _FLOATS_OUT,
}
