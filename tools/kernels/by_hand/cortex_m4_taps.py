"""A graph's sums, products and maxima on ARMv7E-M, four channels at a time."""

from qff.graph_work import DEPTHWISE_TAPS
from tools.kernels.by_hand import thumb_graph
from tools.kernels.by_hand.cortex_m4_dense import four_words, rescale_two
from tools.kernels.by_hand.cortex_m4_elementwise import gates
from tools.kernels.by_hand.cortex_m4_layers import CHOOSE_OUTPUT, END_LAYER, OUTPUT_SLOTS, limit, rectified
from tools.kernels.by_hand.thumb_graph import BEGIN_LAYER, PAYLOAD, frame

_UNROLLED_TAPS = 16
_TAP_BYTES = 28
_TOTALS = ("r8", "r9", "r10", "r11")

_RESCALE_FOUR = f"""
    ldm r0!, {{r2-r5}}; {rescale_two("r8", "r9")}
    ldm r0!, {{r2-r5}}; {rescale_two("r10", "r11")}
"""
# Each stores r8-r11 at r12, and compares that with the end of the position.
_STORE_VALUES = f"{_RESCALE_FOUR} ldr r2, [sp, #END]; stm r12!, {{r8-r11}}; cmp r12, r2"
_STORE_RECTIFIED = f"""
    {_RESCALE_FOUR}
    ldr r2, [sp, #END]; ldr r3, [sp, #TOP]; ldr r4, [sp, #CENTRES]; {rectified("four", _TOTALS)}
    stm r12!, {{r8, r10}}; cmp r12, r2
"""


_FOUR_TERMS = "smlabb r8, r2, r4, r8; smlatt r9, r2, r4, r9; smlabb r10, r3, r5, r10; smlatt r11, r3, r5, r11"
_TAP_CODES = "ldr r2, [r6, r7]; ldr r3, [r6, lr]"  # r7 is the lane, and lr a word further.


_POOL_TAP = f"""
    {_TAP_CODES}; ldr r6, [r1], #4
    sxtah r8, r8, r2; add r9, r9, r2, asr #16; sxtah r10, r10, r3; add r11, r11, r3, asr #16
"""


def _tap(number: int) -> str:
    weights = f"ldr r4, [r0, #{8 * number}]; ldr r5, [r0, #{8 * number + 4}]"
    return f"{_TAP_CODES}; {weights}; ldr r6, [r1, #{4 * number + 4}]; {_FOUR_TERMS}"


def _depthwise(taps: int) -> str:
    """A position of a sum with its ReLU. The list is at r1, and its first entry in r6."""
    name, records = f"depthwise_{taps}", 8 * taps
    first = "smulbb r8, r2, r4; smultt r9, r2, r4; smulbb r10, r3, r5; smultt r11, r3, r5"
    last = f"{_TAP_CODES}; ldr r4, [r0, #{records - 8}]; ldr r5, [r0, #{records - 4}]; {_FOUR_TERMS}"
    return f"""
    {name}:
        {"; ".join([_tap(0).replace(_FOUR_TERMS, first), *map(_tap, range(1, taps - 1)), last])}
        {four_words(records)} {rescale_two("r8", "r9")} {four_words(records + 16)} {rescale_two("r10", "r11")}
        ldr r3, [sp, #TOP]; ldr r4, [sp, #CENTRES]; ldr r1, [sp, #LIST]; ldr r2, [sp, #END]; ldr r6, [r1]
        {rectified(name, _TOTALS)}
        adds r0, #{records + 32}; adds r7, #8; add lr, #8; str r8, [r12], #4; str r10, [r12], #4
        cmp r12, r2; bne {name}
        str r12, [sp, #OUT]; b computed
        {limit(name, _TOTALS)}
    """


def _shift_factors(*words: str) -> str:
    """Each half by r6."""
    return "; ".join(f"sxth r7, {w}; asrs r7, r6; asrs {w}, r6; pkhbt {w}, r7, {w}" for w in words)


_TO_ADDENDS = "ldr r6, [r6]; subs r0, r4; bx r5"
_BEGIN_GROUP = f"""
    ldr r6, [sp, #LIST]; ldr r2, [sp, #KIND]; ldr r1, [sp, #FROM]; ldr r4, [sp, #REWIND]; ldr r5, [sp, #ENTRY]
    mov r8, #0; mov r9, r8; mov r10, r8; mov r11, r8; cmp r2, #0; bne unusual; {_TO_ADDENDS}
"""
# It may read and write three codes too many, which there is room for.
_COPY_RUN = """
    add r4, r2
2:  ldr r0, [r3], #4; ldr r1, [r3], #4; str r0, [r2], #4; str r1, [r2], #4; cmp r2, r4; bhs 4f
    ldr r0, [r3], #4; ldr r1, [r3], #4; str r0, [r2], #4; str r1, [r2], #4; cmp r2, r4; blo 2b
4:  mov r2, r4
"""
# KIND is 4 for each product, or 1 if the weights are stored once.
TAPS = f"""
    {frame(OUTPUT_SLOTS + "LIST LIST_END KIND END LANE STEP FROM REWIND ENTRY LEFT_END AGAIN LOOP")} {PAYLOAD}
    {gates(_COPY_RUN)}
    {BEGIN_LAYER}
    ldrh r3, [r0, #header.count]; ldrh r10, [r0, #header.size]; ldrh r11, [r0, #header.centre]
    ldrb r12, [r0, #header.shift]; ldrb r2, [r0, #header.op]; ldr r4, [r0, #POSITIONS]
    mov r9, #0; cmp r2, #MAXIMUM; bne 1f
    ldr r7, [r1, #state.target]; lsls r3, #1; mov r8, #-1; b chosen
1:  cmp r4, #1; beq into_values; cmp r2, #SUM; bne into_values  @ a lone position may overwrite its own taps
    cmp r12, #0; ite eq; lsleq r4, r10, #1; movne r4, #2; adds r4, #8; mla r6, r3, r4, r0; adds r6, #PAYLOAD
    {CHOOSE_OUTPUT}
    ldr r2, [r1, #state.codes]; add r3, r2, r10, lsl #2; add r4, r12, r11, lsl #2
    sub r5, r10, r11, lsl #1; negs r5, r5; and r5, r5, #{_UNROLLED_TAPS - 1}  @ addends to skip
    add r6, r2, r11, lsl #3; sub r6, r6, r5, lsl #2; lsls r7, r5, #3
    str r2, [sp, #LIST]; str r3, [sp, #LIST_END]; str r4, [sp, #KIND]; str r6, [sp, #FROM]; str r7, [sp, #REWIND]
    ldrb r3, [r0, #header.op]; adr.w r2, group + 1; cmp r3, #MAXIMUM; bne 1f
    adr.w r2, maximum + 1; cmp r10, #2; it eq; adreq.w r2, larger + 1; b 2f
1:  cmp r4, #0; bne 2f; cmp r9, #0; beq 2f
    {"".join(f"cmp r10, #{taps}; it eq; adreq.w r2, depthwise_{taps} + 1;" for taps in DEPTHWISE_TAPS)}
2:  str r2, [sp, #LOOP]; movs r2, #{_TAP_BYTES}; bl find_entry
taps:
    {"; ".join(map(_tap, range(_UNROLLED_TAPS)))}
    adds r0, #{8 * _UNROLLED_TAPS}; adds r1, #{4 * _UNROLLED_TAPS}
    ldr r2, [sp, #LIST_END]; ldr r3, [sp, #MODE]; cmp r1, r2; bne taps
rescale:  @ with the mode in r3
    adds r7, #8; add lr, #8; cmp r3, #0; beq values
    {_STORE_RECTIFIED}; beq all_weighed
    {_BEGIN_GROUP}
    {limit("four", _TOTALS)}
values:
    {_STORE_VALUES}; beq all_weighed
group:
    {_BEGIN_GROUP}
all_weighed:
    str r12, [sp, #OUT]; b computed
find_entry:
    mla r5, r2, r5, lr; str r5, [sp, #ENTRY]
    {thumb_graph.over_taps(END_LAYER, _COPY_RUN)}
    ldr r12, [sp, #OUT]; ldr r2, [sp, #STRIDE]; ldr r7, [sp, #LANE]; ldr r1, [sp, #LIST]
    ldr r3, [sp, #LOOP]; ldr r6, [r1]; add r2, r12; add lr, r7, #4; adds r0, #PAYLOAD; str r2, [sp, #END]; bx r3
unusual:
    mov r1, r6; cmp r2, #1; bne products
    ldr r4, [sp, #LIST_END]; ldr r6, [r1], #4
    subs r2, r4, r1; lsls r2, #30; bcc 2f
1:  {_POOL_TAP}
2:  cmp r1, r4; {_POOL_TAP}; bne 1b
    {"; ".join(f"ldrsh r{2 + lane}, [r0, #{2 * lane}]" for lane in range(4))}
    {"; ".join(f"mul {total}, {total}, r{2 + lane}" for lane, total in enumerate(_TOTALS))}
    adds r0, #8; ldr r3, [sp, #MODE]; b rescale
products:
    add r3, r1, r2; str r3, [sp, #LEFT_END]
1:  ldr r4, [r1, r2]; ldr r2, [r1], #4; ldrb r6, [r0]
    ldr r5, [r4, lr]; ldr r3, [r2, lr]; ldr r4, [r4, r7]; ldr r2, [r2, r7]; cbz r6, 2f
    {_shift_factors("r2", "r3")}
2:  ldrb r6, [r0, #1]; cbnz r6, 4f
3:  ldr r6, [r0, #4]; ldr r7, [r0, #8]; sadd16 r2, r2, r6; sadd16 r3, r3, r7
    ldr r6, [r0, #12]; ldr r7, [r0, #16]; sadd16 r4, r4, r6; sadd16 r5, r5, r7
    smulbb r6, r2, r4; smultt r2, r2, r4; smulbb r7, r3, r5; smultt r3, r3, r5; ldr r4, [r0, #20]; ldr r5, [r0, #24]
    smlawb r8, r6, r4, r8; smlawt r9, r2, r4, r9; smlawb r10, r7, r5, r10; smlawt r11, r3, r5, r11
    ldr r3, [sp, #LEFT_END]; ldr r2, [sp, #KIND]; ldr r4, [sp, #LIST_END]
    sub r7, lr, #4; adds r0, #PRODUCT_BYTES; cmp r1, r3; bne 1b
    movs r3, #0; adds r6, r1, r2; cmp r6, r4; beq rescale
    ldr r1, [sp, #FROM]; ldr r4, [sp, #REWIND]; ldr r5, [sp, #ENTRY]; {_TO_ADDENDS}
4:  {_shift_factors("r4", "r5")}; b 3b
maximum:
    mov r8, r2; ldr r9, [sp, #LIST]; ldr r10, [sp, #LIST_END]; ldr r11, [r9], #4
1:  mov r1, r9; cmp r1, r10; ldr r4, [r11, r7]; ldr r5, [r11, lr]; beq 3f
2:  ldr r6, [r1], #4; {_TAP_CODES}; ssub16 r6, r2, r4; sel r4, r2, r4; ssub16 r6, r3, r5; sel r5, r3, r5
    cmp r1, r10; bne 2b
3:  stm r12!, {{r4, r5}}; adds r7, #8; add lr, #8; cmp r12, r8; bne 1b
    str r12, [sp, #OUT]; b computed
larger:  @ of two taps
    ldr r1, [r1, #4]; add r6, r7; add r1, r7; mov r8, r2
1:  ldr r2, [r6], #4; ldr r3, [r6], #4; ldr r4, [r1], #4; ldr r5, [r1], #4
    ssub16 r7, r2, r4; sel r4, r2, r4; ssub16 r7, r3, r5; sel r5, r3, r5; stm r12!, {{r4, r5}}; cmp r12, r8; bne 1b
    str r12, [sp, #OUT]; b computed
    {"".join(map(_depthwise, DEPTHWISE_TAPS))}
"""
