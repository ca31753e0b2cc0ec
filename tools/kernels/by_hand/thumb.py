"""What the assembly of both Thumb cores shares, in ARMv6-M.

A stage is called with r0 at its header and r1 at the state, and returns the next header in r0. It may change every
other register: the stub has saved r4 to r7, and ``run`` the rest. ``run`` keeps the state at the top of its stack.
``;`` separates instructions, ``@`` starts a comment, and ``#header.count`` is the offset of that field.
"""

# Each of these starts with r1 at the state. This one ends the run once the stage has returned.
ANSWER_NOT_FINITE = """
    movs r0, #NOT_FINITE; str r0, [r1, #state.status]
    ldrh r0, [r1, #state.nan_count]; ldr r2, [r1, #state.outputs]
    movs r3, #255; lsls r3, #1; adds r3, #1; lsls r3, #22  @ NaN
    b 2f
1:  stm r2!, {r3}
2:  subs r0, #1; bpl 1b
    movs r0, #0
"""

# Leaves the values at r1 up to r12, and the codes at r2.
OVER_VALUES = """
    ldrh r3, [r0, #header.count]; ldr r2, [r1, #state.codes]; ldr r1, [r1, #state.values]
    lsls r3, #2; adds r3, r1; mov r12, r3
"""

# With r0 at a curve's header: r7 has gathered the values' signs, and r9 is 0 unless one met the top.
RAISE_FLAGS = """
    ldrb r2, [r0, #header.below]; ldr r3, [r1, #state.status]; asrs r7, #31; ands r2, r7; orrs r3, r2
    mov r2, r9; cmp r2, #0; beq 9f; ldrb r2, [r0, #header.above]; orrs r3, r2
9:  str r3, [r1, #state.status]
"""

FIND_TABLE = "ldr r3, [r0, #header.table]; adds r3, r0; mov r10, r3"
