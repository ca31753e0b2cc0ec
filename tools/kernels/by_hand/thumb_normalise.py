"""The three passes of a normalisation, and its square root, for both Thumb cores."""

from tools.kernels.by_hand.cortex_m4 import TWO_ONES
from tools.kernels.compiler.llvm import InlineAssembly


def _function(text: str, results: str, arguments: str, others: str) -> InlineAssembly:
    """Each is the numbers of registers. It may change those of its arguments."""
    changed = [f"~{{r{number}}}" for number in (*arguments.split(), *others.split()) if number not in results.split()]
    registers = [*(f"={{r{number}}}" for number in results.split()), *(f"{{r{n}}}" for n in arguments.split())]
    return InlineAssembly(text, ",".join([*registers, *changed, "~{cc}", "~{memory}"]))


def _normalising(survey: str, add_squares: str, scale_codes: str, square_root: str) -> dict[str, InlineAssembly]:
    """The functions of graph_stages.py. The codes are at r0, r1 is their count, r2 the origin, r3 up and r4 down."""
    return {
        "survey": _function(survey, "2 3 4", "0 1", "5 6 12"),
        "add_squares": _function(add_squares, "6", "0 1 2 3 4 5", "8 9 12"),
        "scale_codes": _function(scale_codes, "", "0 8 1 2 3 4 5 9", "6 10 11 12"),
        "_square_root": _function(square_root, "1", "0", "2 3"),
    }


def _in_words(step: str, end: str) -> str:
    """Does ``step`` to each word up to ``end``. There is at least one."""
    return f"sub r12, {end}, r0; lsrs r12, #3; bcs 8f; 7: {step}; 8: {step}; cmp r0, {end}; bne 7b\n"


# ARMv7E-M takes two codes at a time. ``up`` is at most 13, so it is a product of halfwords.
_SURVEY_WORD = """
    ldr r5, [r0], #4; smlad r2, r5, r6, r2; ssub16 r12, r5, r3; sel r3, r3, r5; ssub16 r12, r5, r4; sel r4, r5, r4
"""
_SURVEY_DSP = f"""
    add r1, r0, r1, lsl #1; ldrsh r3, [r0]; pkhbt r3, r3, r3, lsl #16; mov r4, r3; movs r2, #0; mov r6, {TWO_ONES}
    eor r5, r0, r1; lsls r5, #31; itt cs; sxthcs r2, r3; addcs r0, #2; cmp r0, r1; beq 2f
    {_in_words(_SURVEY_WORD, "r1")}
2:  ror r5, r3, #16; ssub16 r6, r5, r3; sel r3, r3, r5; sxth r3, r3
    ror r5, r4, #16; ssub16 r6, r5, r4; sel r4, r5, r4; sxth r4, r4
"""
_GAIN = "lsls r2, r3; negs r2, r2; movs r6, #1; lsl r3, r6, r3"


def _square(half: str, down: bool = True) -> str:
    """SMMLA shifts and adds, by the power of two in r5."""
    return f"smla{half}b r8, r12, r3, r2; {'asr r8, r8, r4;' * down} mul r8, r8, r8; smmla r6, r8, r5, r6;"


def _squares(down: bool) -> str:
    return _in_words(f"ldr r12, [r0], #4; {_square('b', down)} {_square('t', down)}", "r9")


_ADD_SQUARES_DSP = f"""
    {_GAIN}; ror r5, r6, r5; movs r6, #0; add r9, r0, r1, lsl #1; lsrs r1, #1; bcc 1f
    ldrh r12, [r0], #2; {_square("b")} cmp r1, #0; beq 3f
1:  cmp r4, #0; beq 2f; {_squares(down=True)} b 3f
2:  {_squares(down=False)}
3:
"""


def _scaled(down: bool) -> str:
    step = f"""
        ldr r12, [r0], #4; smlabb r6, r12, r3, r2; smlatb r12, r12, r3, r2; {"asrs r6, r4; asr r12, r12, r4" * down}
        mla r6, r6, r5, r10; mla r12, r12, r5, r10; asr r6, r6, r9; asr r12, r12, r9; ssat r6, #16, r6
        ssat r12, #16, r12; pkhbt r6, r6, r12, lsl #16; qsub16 r6, r6, r11; qadd16 r6, r6, r11; str r6, [r8], #4
    """
    return _in_words(step, "r1")


# It may write one more code, which the padding has room for.
_SCALE_CODES_DSP = f"""
    {_GAIN}; lsl r10, r6, r9; add r9, #1; mov r11, {TWO_ONES}; adds r1, #1; lsrs r1, #1; add r1, r0, r1, lsl #2
    cmp r4, #0; beq 2f; {_scaled(down=True)} b 3f
2:  {_scaled(down=False)}
3:
"""
# Of a number from 2**28 to 2**30. Newton's steps start from a tangent and stay above the root, at last by under 1.
_SQUARE_ROOT_DSP = f"""
    lsrs r1, r0, #16; add r1, r1, r1, lsr #1; movw r2, #10926; add r1, r2
    {"udiv r2, r0, r1; add r1, r2; lsrs r1, #1;" * 2} mul r2, r1, r1; cmp r2, r0; it hi; subhi r1, #1
"""
CORTEX_M4 = _normalising(_SURVEY_DSP, _ADD_SQUARES_DSP, _SCALE_CODES_DSP, _SQUARE_ROOT_DSP)


def _backwards(step: str) -> str:
    """ARMv6-M does ``step`` to each code from the last, so that the index in r1 is the counter too.

    ``{n}`` in it is a number for its labels.
    """
    steps = "".join(f"6{n}: {step.format(n=n)}; subs r1, #2;" for n in range(4))
    return f"""
        lsls r1, #1; lsls r6, r1, #30; bcs 7f; bmi 8f; subs r1, #2; b 60f
    8:  subs r1, #2; b 63f
    7:  bmi 8f; subs r1, #2; b 62f
    8:  subs r1, #2; b 61f
        {steps} bpl 60b
    """


_SURVEY = f"""
    movs r2, #0; ldrsh r3, [r0, r2]; movs r4, r3
    {_backwards("ldrsh r5, [r0, r1]; adds r2, r5; cmp r5, r3; blt 3{n}f; cmp r5, r4; bgt 4{n}f; 2{n}:")}
    b 5f
    {"".join(f"3{n}: movs r3, r5; b 2{n}b; 4{n}: movs r4, r5; b 2{n}b;" for n in range(4))}
5:
"""
_ADD_SQUARES = f"""
    movs r6, #0; mov r8, r6
    {_backwards("ldrsh r6, [r0, r1]; subs r6, r2; lsls r6, r3; asrs r6, r4; muls r6, r6, r6; lsrs r6, r5; add r8, r6")}
    mov r6, r8
"""
# Nothing is shifted down unless a deviation has more than 15 bits. Without that, one product and one sum do it all.
_SCALE_CODE = """
    ldrsh r6, [r0, r1]; muls r6, r5, r6; adds r6, r2; asrs r6, r3; cmp r6, r10; bgt 3{n}f; cmp r6, r11; blt 4{n}f
2{n}: strh r6, [r4, r1]
"""
_SCALE_CODES = f"""
    movs r6, #255; lsls r6, #7; adds r6, #127; mov r10, r6; negs r6, r6; mov r11, r6; cmp r4, #0; beq 9f
    mov r12, r7; lsls r1, #1; subs r1, #2
1:  ldrsh r6, [r0, r1]; subs r6, r2; lsls r6, r3; asrs r6, r4; muls r6, r5, r6; mov r7, r9; asrs r6, r7
    adds r6, #1; asrs r6, #1; cmp r6, r10; ble 2f; mov r6, r10
2:  cmp r6, r11; bge 2f; mov r6, r11
2:  mov r7, r8; strh r6, [r7, r1]; subs r1, #2; bpl 1b
    mov r7, r12; b 5f
9:  lsls r5, r3; muls r2, r5, r2; mov r3, r9; movs r6, #1; lsls r6, r3; subs r2, r6, r2; adds r3, #1; mov r4, r8
    {_backwards(_SCALE_CODE)}
    b 5f
    {"".join(f"3{n}: mov r6, r10; b 2{n}b; 4{n}: mov r6, r11; b 2{n}b;" for n in range(4))}
5:
"""
# Of a number from 2**28 to 2**30, bit by bit.
_SQUARE_ROOT = f"""
    movs r1, #1; lsls r1, #14; movs r3, r1
    {"lsrs r3, #1; adds r2, r1, r3; muls r2, r2, r2; cmp r2, r0; bhi 1f; adds r1, r3; 1:" * 14}
"""
CORTEX_M0 = _normalising(_SURVEY, _ADD_SQUARES, _SCALE_CODES, _SQUARE_ROOT)
