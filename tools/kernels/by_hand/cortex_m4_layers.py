"""Where a graph's layer of several positions puts its results on ARMv7E-M.

One that fuses a ReLU has FUSED for its MODE, and keeps that CURVE with its TOP and CENTRES on the stack. Any other has
a negative TOP.
"""

from collections.abc import Sequence

from tools.kernels.by_hand.thumb_graph import COUNT_VALUES, LEAVE

OUTPUT_SLOTS = "HEADER STRIDE TOP CENTRES CURVE OUT LIMIT MODE "
# With r6 at the header that may be fused, and r3 = count. Leaves those slots in r3-r9, with room for two positions.
CHOOSE_OUTPUT = """
    .equ FUSED, STAGE_SIZE
    ldr r4, [r6]; and r4, r4, #0x00ff00ff; cmp r4, #CLAMP; bne into_values  @ the op, and the flag below
    ldrh r4, [r6, #header.top]; ldrh r5, [r6, #header.centre]; ldr r7, [r1, #state.target]
    orr r5, r5, r5, lsl #16; lsls r3, #1; mov r8, #-1; mov r9, #FUSED; b chosen
into_values:
    ldr r7, [r1, #state.values]; ldr r8, [r1, #state.value_room]; lsls r3, #2; add r8, r7; sub r8, r8, r3, lsl #1
    mov r4, #-1; mov r9, #0
chosen:
    push {lr}; sub sp, #FRAME - MODE - 4; push {r0, r3-r9}
"""
END_LAYER = f"{COUNT_VALUES} ldr r2, [sp, #MODE]; add r0, r2; {LEAVE}"


def rectified(name: str, values: Sequence[str]) -> str:
    """With the top in r3 and the centres in r4. Packs each two codes into the first of their registers."""
    floors = "; ".join(f"bic {value}, {value}, {value}, asr #31" for value in values)
    ors = "; ".join(f"orr r5, r5, {value}" for value in values[2:])
    packs = "; ".join(
        f"pkhbt {low}, {low}, {high}, lsl #16; ssub16 {low}, {low}, r4"
        for low, high in zip(values[::2], values[1::2], strict=True)
    )
    return f"{floors}; orr r5, {values[0]}, {values[1]}; {ors}; cmp r5, r3; bhi {name}_limit; {name}_limited: {packs}"


def limit(name: str, values: Sequence[str]) -> str:
    """Where ``rectified`` goes if one of the values may be above the top."""
    limits = "; ".join(f"cmp {value}, r3; itt hi; movhi {value}, r3; movhi r5, #1" for value in values)
    return f"""
    {name}_limit:
        movs r5, #0; {limits}; cmp r5, #0; beq {name}_limited
        ldr r3, [sp, #CURVE]; ldrb r3, [r3, #header.above]; ldr r5, [sp, #STATE]; ldr r4, [r5, #state.status]
        orrs r4, r3; str r4, [r5, #state.status]; ldr r4, [sp, #CENTRES]; b {name}_limited
    """
