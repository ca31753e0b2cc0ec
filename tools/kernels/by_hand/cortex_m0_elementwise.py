"""Gates on ARMv6-M. cortex_m4_elementwise.py says what they are.

The taps must lie on words. r8 to r11 are at their ends, and r1 counts up to 0 in bytes.
"""

from qff.graph_work import MOST_GATE_TAPS, Gate
from tools.kernels.by_hand.cortex_m0_curves import fused, load_constants, within_reach
from tools.kernels.by_hand.cortex_m0_dense import rescale
from tools.kernels.by_hand.thumb_graph import GateRecords, gate_loops

_TAPS = ("r8", "r9", "r10", "r11")


def _factors(tap: str, offsets: int, shift: int, low: str, high: str) -> str:
    """Of two channels. It changes r7."""
    halved = f"sxth {low}, {high}; asrs {low}, #1; adds {low}, r7" if shift else f"adds {low}, {high}, r7"
    return f"""
        mov {high}, {tap}; ldr {high}, [{high}, r1]; ldr r7, [r0, #{offsets}]
        {halved}; sxth {low}, {low}; asrs {high}, #{16 + shift}; asrs r7, #16; adds {high}, r7
    """


def _totals(gate: Gate, word: int) -> str:
    """Of two channels, in r2 and r3."""
    records, lines = GateRecords(gate), []
    for number in range(gate.products):
        left, right, multipliers = (at + 4 * word for at in records.product(number))
        lines += [
            "mov r12, r2; mov lr, r3" if number else "",
            _factors(_TAPS[number], left, 1, "r2", "r3"),
            _factors(_TAPS[gate.products + number], right, gate.right_shift, "r4", "r5"),
            f"muls r2, r4, r2; muls r3, r5, r3; ldr r7, [r0, #{multipliers}]; sxth r6, r7; asrs r7, #16",
            *(  # The multiplier takes the product's halves in turn.
                f"uxth r4, {total}; asrs {total}, #16; muls r4, {by}, r4; muls {total}, {by}, {total};"
                f"asrs r4, #16; adds {total}, r4"
                for total, by in (("r2", "r6"), ("r3", "r7"))
            ),
            "add r2, r12; add r3, lr" if number else "",
        ]
    for number, tap in enumerate(_TAPS[2 * gate.products : gate.taps]):
        is_first = not (number or gate.products)
        low, high = ("r2", "r3") if is_first else ("r4", "r5")
        lines += [
            f"mov {high}, {tap}; ldr {high}, [{high}, r1]; ldr r7, [r0, #{records.addend(number) + 4 * word}]",
            f"sxth {low}, {high}; sxth r6, r7; muls {low}, r6, {low}",
            f"asrs {high}, #16; asrs r7, #16; muls {high}, r7, {high}",
            "" if is_first else "adds r2, r4; adds r3, r5",
        ]
    return "; ".join(lines) + "\n"


def _find_taps(taps: int, refused: str) -> str:
    """With the channels in r2, and cell 0 in r7 and the target in r12, both moved on by the codes' length."""
    next_run = "ldm r5!, {r3, r4}; uxth r4, r4; cmp r3, #0; bmi 2f; adds r3, r6; 2: lsls r3, #1; adds r3, r7"
    return "".join(
        f"""
            {"adds r3, r2; adds r3, r2; subs r4, r2; bne 1f;" if number else ""} {next_run}
        1:  mov {tap}, r3; lsrs r1, r3, #2; bcs {refused}; mov r1, r12; subs r1, r3, r1; asrs r1, #1; cmn r1, r2
            bhi {refused}
        """
        for number, tap in enumerate(_TAPS[:taps])
    )


def _gate(gate: Gate, name: str, otherwise: str) -> str:
    records, kept = GateRecords(gate), (*_TAPS[gate.taps :], *(("r12", "lr") if gate.products < 2 else ()))
    slots = ("[sp]", "[sp, #4]", "[sp, #LAST_CODE]")
    fetch = [f"mov r{4 + i}, {kept[i]}" if i < len(kept) else f"ldr r{4 + i}, {slot}" for i, slot in enumerate(slots)]
    words, asides = [], []
    for word in range(2):
        names = {value: f"{name}_{word}_{value}" for value in ("r2", "r3")}
        curves = [fused(gate.curve, each, value, ("r4", "r5"), ("r6", "r7")) for value, each in names.items()]
        at = records.rescale + 16 * word
        rescaled = "".join(
            f"ldr r4, [r0, #{at + 8 * lane}]; ldr r5, [r0, #{at + 8 * lane + 4}]; {rescale(value, 'r4', 'r5', 'r6')}"
            for lane, value in enumerate(names)
        )
        words.append(f"""
            {_totals(gate, word)} {rescaled} {fetch[0]}; {fetch[1]}; {"".join(curve.usual for curve in curves)}
            {fetch[2]}; adds r6, r1; strh r2, [r6]; strh r3, [r6, #2]
        """)
        asides.append([within_reach(each, curve.aside) for each, curve in zip(names.values(), curves, strict=True)])
    near, far = (["".join(aside[part] for aside in each) for each in asides] for part in range(2))
    shifts = "".join(
        f"ldrh r4, [r0, #PAYLOAD + {records.shifts(number)}]; {'subs r4, #255;' * gate.right_shift}"
        f"cmp r4, #{1 + gate.right_shift}; bne {name}_other;"
        for number in range(gate.products)
    )
    return f"""
    {name}_other: bl {otherwise}
    {name}:
        ldrh r2, [r0, #header.count]; movs r5, #{records.size // 4}; muls r5, r2, r5; adds r5, r0; adds r5, #PAYLOAD
        {shifts}
        {f"ldrb r4, [r5, #header.below]; cmp r4, #0; bne {name}_other" if gate.curve == "relu" else ""}
        ldrb r4, [r5, #header.op]; cmp r4, #{"S_CURVE" if gate.curve == "s_curve" else "CLAMP"}; bne {name}_other
        {load_constants(gate.curve, "r5", "r3", "r4")}
        ldr r7, [r1, #state.memory]; ldr r6, [r0, #TARGET]; lsls r2, #1; adds r7, r2; lsls r6, #1; adds r6, r7
        push {{r3-r6}}; mov r12, r6
        ldr r3, [r0, #header.table]; adds r3, r0; ldr r6, [r3]; ldrh r5, [r3, #6]; lsls r5, #3; adds r5, r3
        ldrh r2, [r0, #header.top]; {_find_taps(gate.taps, f"{name}_refused")}
        ldrh r1, [r0, #header.count]; lsls r1, #1; negs r1, r1; adds r0, #PAYLOAD
        {"".join(f"ldr r2, {slot}; mov {register}, r2;" for register, slot in zip(kept, slots, strict=False))}
        b {name}_group
    {name}_refused: bl refused_taps
    {name}_group:
        {words[0]} adds r1, #4; b 1f
        {near[0]}
    1:  {words[1]} adds r0, #{records.size}; adds r1, #4; beq 1f; b {name}_group
    1:  adds r0, #STAGE_SIZE; add sp, #16; pop {{pc}}
        {near[1]} {"".join(far)}
    """


def gates() -> tuple[str, str]:
    """What goes before the general layer, and what goes after it."""
    loops, starts = gate_loops(_gate, "no_gate")
    choice = f"""
        ldr r2, [r0, #POSITIONS]; cmp r2, #1; bne general; ldrh r3, [r0, #header.size]; cmp r3, #{MOST_GATE_TAPS}
        bhi general; ldrh r2, [r0, #header.op]; cmp r2, #PRODUCT; bhi general  @ as is a maximum, or a mean
        ldrb r2, [r0, #header.below]; cmp r2, #0; beq general
        push {{lr}}; ldrh r2, [r0, #header.centre]; lsls r2, #2; adds r2, r3; lsls r2, #2; add pc, r2; nop
        {"".join(f"bl {start};" for start in starts)}
    refused_taps:
        add sp, #16; ldr r1, [sp, #4]
    no_gate:
        pop {{r2}}; mov lr, r2
    general:
    """
    return choice, ".set CURVE_AT, 8; .equ LAST_CODE, 12; .set STATE_AT, 20" + loops
