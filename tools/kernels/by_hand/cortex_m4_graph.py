"""The graph stages for ARMv7E-M. thumb_graph.py has what they share with ARMv6-M."""

from qff.graph_work import FEWEST_USES
from tools.kernels.by_hand import cortex_m4, thumb_graph, thumb_normalise
from tools.kernels.by_hand.cortex_m4 import LOAD_FOUR, STORE_FOUR
from tools.kernels.by_hand.cortex_m4_convolution import dense
from tools.kernels.by_hand.cortex_m4_taps import TAPS
from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, RAISE_FLAGS
from tools.kernels.by_hand.thumb_graph import END_BATCH, OVER_BATCH
from tools.kernels.graph_stages import DENSE8_BATCH, DENSE16_BATCH, MAXIMUM_BATCH, PRODUCT_BATCH, SUM_BATCH
from uqff.graph import DELAY, MAXIMUM, MOVE, PRODUCT, SUM
from uqff.layout import CLAMP, COUNTS_IN, DENSE8, DENSE16, FLOATS_IN, FLOATS_OUT, S_CURVE, SOFTMAX, TABLE


def _inputs(counts: bool) -> str:
    return thumb_graph.inputs(
        "mov r9, #0; msr apsr_nzcvq, r9; mov r11, #0x10000000",
        cortex_m4.input_code(counts) if counts else cortex_m4.UNUSUAL_FLOAT,
        cortex_m4.USUAL_FLOAT,
        "strh r4, [r2], #2",
        cortex_m4.INPUT_STATUS,
        counts,
    )


# Where each record serves many floats, it stays in r4-r7 while r12 counts up through them, by r8 bytes of codes.
_FLOATS_BY_RECORD = f"""
    .equ USES, 0; .equ NEXT_RECORD, 4; .equ RECORDS_END, 8; .equ INPUT_STATE, 16
    ldrh r7, [r0, #header.count]; ldrh r4, [r0, #header.size]; ldrh r5, [r0, #header.top]
    cmp r7, r4, lsl #{FEWEST_USES.bit_length() - 1}; blo by_input; mov r8, r4; movs r6, #1; cmp r5, #1; beq 1f
    mul r6, r4, r5; cmp r6, r7; bne by_input; movs r7, r5; movs r6, r5; mov r8, #1
1:  ldrb r10, [r0, #header.shift]; ldr r3, [r0, #header.table]; ldr r2, [r1, #state.memory]; ldr r1, [r1, #state.inputs]
    add r3, r7; add r2, r2, r3, lsl #1; add r1, r1, r7, lsl #2; adds r0, #STAGE_SIZE; lsl r8, r8, #1; sub r2, r8
    negs r7, r7; lsls r5, r7, #1; add r7, r0, r4, lsl #4; push {{r5-r7, lr}}
    mov r9, #0; msr apsr_nzcvq, r9; mov r11, #0x10000000
record:
    ldr r12, [sp, #USES]; ldr r5, [r0, #4]; ldr r6, [r0, #8]; ldr r7, [r0, #12]; ldr r4, [r0], #16
use:
    ldr r3, [r1, r12, lsl #1]; asr lr, r3, #31; eor lr, r3, lr, lsr #1; sub lr, lr, r4; cmp lr, r5; bhi unusual_use
    sub lr, r7, r3, lsr #23; bfi r11, r3, #5, #23; lsrs lr, r11, lr; adc lr, lr, r3, asr #31; eor r3, lr, r3, asr #31
    subs r3, r6; lsr lr, r7, #8; lsl r3, r3, lr; asr r3, r3, r10
used:
    adds r12, r12, r8; strh r3, [r2, r12]; bmi use
    ldr r3, [sp, #NEXT_RECORD]; ldr r4, [sp, #RECORDS_END]; add r1, r1, r3, lsl #2; add r2, r2, r3, lsl #1
    cmp r0, r4; bne record
    {cortex_m4.INPUT_STATUS}; ldr r1, [sp, #INPUT_STATE]; str r3, [r1, #state.status]; add sp, #12; pop {{pc}}
unusual_use:
    push {{r1, r4-r7}}; subs r0, #16; add r1, r1, r12, lsl #1; {cortex_m4.input_code(False, "no_use")}
    mov r3, r4; pop {{r1, r4-r7}}; b used
no_use:
    add sp, #32; ldr r1, [sp, #4]; {ANSWER_NOT_FINITE} pop {{pc}}
by_input:
"""

_CENTRES = "ldrh r11, [r0, #header.centre]; orr r11, r11, r11, lsl #16"
_ANY_CLAMP = thumb_graph.clamp(
    _CENTRES,
    cortex_m4.FLOOR_FOUR,
    "cmp r3, r7; ittt ls; cmpls r4, r7; cmpls r5, r7; cmpls r6, r7; bhi limit;"
    f"{cortex_m4.PACK_FOUR} ssub16 r3, r3, r11; ssub16 r5, r5, r11; {STORE_FOUR}",
)
# Leaves r3 values at r1 up to r12, the codes at r2, and the state in r8.
_OVER_BATCH = """
    mov r8, r1; ldr r3, [r1, #state.filled]; ldr r2, [r1, #state.target]; ldr r1, [r1, #state.values]
    add r12, r1, r3, lsl #2
"""
_END_FULL_CLAMP = f"mov r1, r8; {cortex_m4.RAISE_IF_SATURATED} {END_BATCH} bx lr"
_CLAMP = f"""
    ldrb r5, [r0, #header.below]; ldrb r6, [r0, #header.above]; {cortex_m4.IS_FULL_WIDTH}; bne any_clamp
    bics r6, r5, r6; bne any_clamp  @ Q does not tell the limits apart
    msr apsr_nzcvq, r6; {_OVER_BATCH} cmp r5, #0; beq relu
    {cortex_m4.in_pairs(LOAD_FOUR + cortex_m4.SATURATE_FOUR + STORE_FOUR)}
    {_END_FULL_CLAMP}
relu:
    {cortex_m4.in_pairs(LOAD_FOUR + cortex_m4.FLOOR_FOUR + cortex_m4.SATURATE_FOUR + STORE_FOUR)}
    {_END_FULL_CLAMP}
any_clamp:
    {_ANY_CLAMP}
"""

_TABLE = f"""
    push {{r0, lr}}; {OVER_BATCH}
    {FIND_TABLE}
    movs r7, #0; mov r9, r7
    {cortex_m4.table_loop("")}
    ldr r1, [sp, #8]; mov r6, r2
    {RAISE_FLAGS}
    mov r2, r6; {END_BATCH} pop {{r1, pc}}
"""

_S_CURVE = f"""
    str lr, [sp, #-4]!; ldr r3, [r1, #state.filled]; ldr r2, [r1, #state.target]; ldr r1, [r1, #state.values]
    {cortex_m4.START_S_CURVE} add r12, r1, r3, lsl #2
    {cortex_m4.in_pairs(cortex_m4.s_curve_codes(("r7", "r8", "r11", "lr")) + STORE_FOUR)}
    ldr r1, [sp, #4]; {END_BATCH} pop {{pc}}
"""

_FLOATS_OUT = f"""
    ldrh r3, [r0, #header.count]; ldrh r4, [r0, #header.top]; ldr r2, [r1, #state.outputs]; ldr r1, [r1, #state.values]
    add r2, r2, r4, lsl #2; adds r0, #STAGE_SIZE; {cortex_m4.TO_FLOATS} bx lr
"""


def _copy_codes() -> str:
    """r4 of them from r3 to r2, lowest first. Only the loads may be off a word."""

    def words(count: int) -> str:
        held = [("r0", "r1", "r6", "r7")[:count]] * max(count // 4, 1)
        return "".join(
            "".join(f"ldr {each}, [r3], #4;" for each in some) + "".join(f"str {each}, [r2], #4;" for each in some)
            for some in held
        )

    half = "ldrh r0, [r3], #2; strh r0, [r2], #2"
    return f"""
        lsls r0, r2, #31; bcc 1f; {half}; subs r4, #1
    1:  subs r4, #32; bmi 3f
    2:  subs r4, #32; {words(16)} bpl 2b
    3:  lsls r4, #28; bcc 4f; {words(8)}
    4:  bpl 4f; {words(4)}
    4:  lsls r4, #2; bcc 4f; {words(2)}
    4:  bpl 4f; {words(1)}
    4:  lsls r4, #2; bcc 4f; {half}
    4:
    """


FUNCTIONS = thumb_normalise.CORTEX_M4

STAGES = {
    (FLOATS_IN,): _FLOATS_BY_RECORD + _inputs(counts=False),
    (COUNTS_IN,): _inputs(counts=True),
    (DENSE8, DENSE8_BATCH): dense(wide=False),
    (DENSE16, DENSE16_BATCH): dense(wide=True),
    (SUM, PRODUCT, MAXIMUM, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH): TAPS,
    (CLAMP,): _CLAMP,
    (TABLE,): _TABLE,
    (S_CURVE,): _S_CURVE,
    (SOFTMAX,): cortex_m4.SOFTMAX,
    (FLOATS_OUT,): _FLOATS_OUT,
    (DELAY,): thumb_graph.delay(_copy_codes()),
    (MOVE,): thumb_graph.move(_copy_codes()),
}
