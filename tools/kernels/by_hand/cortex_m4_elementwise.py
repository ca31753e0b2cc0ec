"""Gates on ARMv7E-M: the sums and products of one position that cells and skips are made of, each with its curve.

Each has a loop of its own, with its taps at r8 to r11, its records at r0 and its codes going to r12. Any other layer
goes on to ``general``, with r0, r1 and lr as they were.
"""

from itertools import pairwise

from qff.graph_work import MOST_GATE_TAPS, Gate
from tools.kernels.by_hand.cortex_m4_curves import fused, load_constants
from tools.kernels.by_hand.cortex_m4_dense import four_words, rescale_two
from tools.kernels.by_hand.thumb_graph import GateRecords, gate_loops

_TAPS = ("r8", "r9", "r10", "r11")


def _totals(gate: Gate, word: int) -> str:
    """Of two channels, in r6 and r7. lr is 0."""
    records, lines = GateRecords(gate), []

    def add(instruction: str, total: str, operands: str, is_first: bool) -> str:
        return (
            f"smul{instruction} {total}, {operands}" if is_first else f"smla{instruction} {total}, {operands}, {total}"
        )

    for number in range(gate.products):
        left, right, multipliers = (at + 4 * word for at in records.product(number))
        lines += [
            f"ldr r1, [{_TAPS[number]}], #4; ldr r2, [{_TAPS[gate.products + number]}], #4",
            f"ldr r3, [r0, #{left}]; ldr r4, [r0, #{right}]; ldr r5, [r0, #{multipliers}]",
            "shadd16 r1, r1, lr;" + "shadd16 r2, r2, lr" * gate.right_shift,
            "sadd16 r1, r1, r3; sadd16 r2, r2, r4; smulbb r3, r1, r2; smultt r1, r1, r2",
            add("wb", "r6", "r3, r5", not number),
            add("wt", "r7", "r1, r5", not number),
        ]
    addends = list(enumerate(zip(_TAPS[2 * gate.products : gate.taps], ("r1", "r3"), ("r2", "r4"), strict=False)))
    for number, (tap, codes, weights) in addends:
        lines.append(f"ldr {codes}, [{tap}], #4; ldr {weights}, [r0, #{records.addend(number) + 4 * word}]")
    for number, (_, codes, weights) in addends:
        is_first = not (number or gate.products)
        lines += [add(halves, total, f"{codes}, {weights}", is_first) for halves, total in (("bb", "r6"), ("tt", "r7"))]
    return "; ".join(lines) + "\n"


def _find_taps(name: str, taps: int) -> str:
    """With the channels in r2 and cell 0 at r7. A tap that the codes would overwrite too early goes to ``general``."""
    next_run = "ldrh r4, [r5, #4]; ldr r3, [r5], #8; bic {0}, r6, r3, asr #31; add r3, {0}; add {0}, r7, r3, lsl #1"
    found = [next_run.format(_TAPS[0])]
    found += [
        f"add {tap}, {before}, r2, lsl #1; subs r4, r2; bne 1f; {next_run.format(tap)}; 1:"
        for before, tap in pairwise(_TAPS[:taps])
    ]
    checks = (f"sub r3, {tap}, r12; cmn r3, r2, lsl #1; bhi overlaps" for tap in _TAPS[:taps])
    return f"""
        ldrh r2, [r0, #header.top]; ldrb r4, [r0, #header.below]; ldr r6, [r5]; ldrh r3, [r5, #6]
        add r5, r5, r3, lsl #3; cmp r4, #0; beq {name}_gather
        {"; ".join(found)}
        {"; ".join(checks)}
    {name}_found:
    """


def _gate(gate: Gate, name: str, otherwise: str) -> str:
    """With the count in r2, the segment at r5, cell 0 at r7 and the target at r12."""
    records, has_room = GateRecords(gate), gate.taps <= 2
    constants = _TAPS[2:] if has_room else ("r4", "r5")
    fetch = f"ldr {constants[0]}, [sp]; ldr {constants[1]}, [sp, #4]"
    curves = [fused(gate.curve, f"{name}_{word}", ("r6", "r7"), constants, ("r1", "r2", "r3")) for word in range(2)]
    words = (
        f"""
            {_totals(gate, word)} {four_words(records.rescale + 16 * word)} {rescale_two("r6", "r7")}
            {"" if has_room else fetch}
            {curve.usual} str r6, [r12], #4
        """
        for word, curve in enumerate(curves)
    )
    shifts = "".join(
        f"ldrh r3, [r0, #PAYLOAD + {records.shifts(number)}]; {'subs r3, #255;' * gate.right_shift}"
        f"cmp r3, #{1 + gate.right_shift}; bne {otherwise};"
        for number in range(gate.products)
    )
    return f"""
    {name}:
        movs r3, #{records.size // 4}; mla r6, r2, r3, r0; adds r6, #PAYLOAD; ldrb r4, [r6, #header.op]
        {shifts}
        {f"ldrb r3, [r6, #header.below]; cmp r3, #0; bne {otherwise}" if gate.curve == "relu" else ""}
        cmp r4, #{"S_CURVE" if gate.curve == "s_curve" else "CLAMP"}; bne {otherwise}
        {load_constants(gate.curve, "r6", "r3", "r4")}
        add r8, r12, r2, lsl #1; push {{r3, r4, r6, r8, lr}}
        {_find_taps(name, gate.taps)}
        adds r0, #PAYLOAD; {"mov lr, #0" if gate.products else ""}; {fetch if has_room else ""}
    {name}_group:
        {"".join(words)}
        ldr r1, [sp, #LAST_CODE]; adds r0, #{records.size}; cmp r12, r1; bne {name}_group
        adds r0, #STAGE_SIZE; ldr lr, [sp, #16]; add sp, #20; bx lr
    {name}_gather:
        bl gather_taps; {"".join(f"add {b}, {a}, r2, lsl #1;" for a, b in pairwise(_TAPS[: gate.taps]))}
        b {name}_found
        {"".join(curve.aside for curve in curves)}
    """


def gates(copy_run: str) -> str:
    """``copy_run`` copies r4 bytes from r3 to r2, and moves r2 past them. It may change r0 and r1."""
    loops, starts = gate_loops(_gate, "general")
    return f"""
        .set CURVE_AT, 8; .equ LAST_CODE, 12; .set STATE_AT, 20
        ldr r6, [r0, #POSITIONS]; ldrh r4, [r0, #header.size]; ldrh r3, [r0, #header.centre]; ldrh r8, [r0, #header.op]
        ldrh r2, [r0, #header.count]; ldr r5, [r0, #header.table]; ldr r12, [r0, #TARGET]; ldr r7, [r1, #state.memory]
        cmp r6, #1; itt ls; cmpls r4, #{MOST_GATE_TAPS}; cmpls r8, #PRODUCT; bhi general  @ as is a maximum, or a mean
        add r4, r4, r3, lsl #2; add r5, r0; add r12, r7, r12, lsl #1; tbh [pc, r4, lsl #1]
    starts:
        {"".join(f".hword ({start} - starts) / 2;" for start in starts)}
        {loops}
    gather_taps:  @ into one piece at r8
        mov r11, r0; ldrh r9, [r0, #header.size]; ldr r8, [r1, #state.codes]; mul r9, r9, r2; mov r2, r8
    1:  ldrh r4, [r5, #4]; ldr r3, [r5], #8; bic r0, r6, r3, asr #31; add r3, r0; add r3, r7, r3, lsl #1
        sub r9, r4; lsls r4, #1; {copy_run}
        cmp r9, #0; bne 1b
        mov r0, r11; ldrh r2, [r0, #header.top]; bx lr
    overlaps:
        ldr lr, [sp, #16]; add sp, #20
    general:
    """
