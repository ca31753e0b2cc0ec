"""The graph stages for ARMv7E-M. thumb_graph.py has what they share with ARMv6-M.

A layer that fuses a curve has FUSED for its MODE, and keeps that CURVE with its TOP and CENTRES on the stack.
Any other has a negative TOP.
"""

from collections.abc import Sequence

from qff.graph_work import DEPTHWISE_TAPS, FEWEST_USES
from tools.kernels.by_hand import cortex_m4, thumb_graph, thumb_normalise
from tools.kernels.by_hand.cortex_m4 import LOAD_FOUR, STORE_FOUR, TWO_ONES
from tools.kernels.by_hand.cortex_m4_curves import load_constants
from tools.kernels.by_hand.cortex_m4_dense import four_words, one_window, rescale_two
from tools.kernels.by_hand.cortex_m4_elementwise import gates
from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE, FIND_TABLE, RAISE_FLAGS
from tools.kernels.by_hand.thumb_graph import BEGIN_LAYER, COUNT_VALUES, END_BATCH, LEAVE, OVER_BATCH, PAYLOAD, frame
from tools.kernels.graph_stages import DENSE8_BATCH, DENSE16_BATCH, MAXIMUM_BATCH, PRODUCT_BATCH, SUM_BATCH
from uqff.graph import DELAY, MAXIMUM, MOVE, PRODUCT, SUM
from uqff.layout import CLAMP, COUNTS_IN, DENSE8, DENSE16, FLOATS_IN, FLOATS_OUT, S_CURVE, SOFTMAX, TABLE

_UNROLLED_TILES = 32
_UNROLLED_PAIR_TILES = 32
_UNROLLED_TAPS = 16
_TAP_BYTES = 28
_TOTALS = ("r8", "r9", "r10", "r11")
_PAIR_TOTALS = (("r6", "r7", "r8", "r9"), ("r10", "r11", "r12", "lr"))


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

_OUTPUT_SLOTS = "HEADER STRIDE TOP CENTRES CURVE OUT LIMIT MODE "
# With r6 at the header that may be fused, and r3 = count. Leaves those slots in r3-r9, with room for two positions.
_CHOOSE_OUTPUT = """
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
_FINISH = f"{COUNT_VALUES} ldr r2, [sp, #MODE]; add r0, r2; {LEAVE}"


def _rectified(name: str, values: Sequence[str]) -> str:
    """With the top in r3 and the centres in r4. Packs each two codes into the first of their registers."""
    floors = "; ".join(f"bic {value}, {value}, {value}, asr #31" for value in values)
    ors = "; ".join(f"orr r5, r5, {value}" for value in values[2:])
    packs = "; ".join(
        f"pkhbt {low}, {low}, {high}, lsl #16; ssub16 {low}, {low}, r4"
        for low, high in zip(values[::2], values[1::2], strict=True)
    )
    return f"{floors}; orr r5, {values[0]}, {values[1]}; {ors}; cmp r5, r3; bhi {name}_limit; {name}_limited: {packs}"


def _limit(name: str, values: Sequence[str]) -> str:
    """Where ``_rectified`` goes if one of the values may be above the top."""
    limits = "; ".join(f"cmp {value}, r3; itt hi; movhi {value}, r3; movhi r5, #1" for value in values)
    return f"""
    {name}_limit:
        movs r5, #0; {limits}; cmp r5, #0; beq {name}_limited
        ldr r3, [sp, #CURVE]; ldrb r3, [r3, #header.above]; ldr r5, [sp, #STATE]; ldr r4, [r5, #state.status]
        orrs r4, r3; str r4, [r5, #state.status]; ldr r4, [sp, #CENTRES]; b {name}_limited
    """


_RESCALE_FOUR = f"""
    ldm r0!, {{r2-r5}}; {rescale_two("r8", "r9")}
    ldm r0!, {{r2-r5}}; {rescale_two("r10", "r11")}
"""
# Each stores r8-r11 at r12, and compares that with the end of the position.
_STORE_VALUES = f"{_RESCALE_FOUR} ldr r2, [sp, #END]; stm r12!, {{r8-r11}}; cmp r12, r2"
_STORE_RECTIFIED = f"""
    {_RESCALE_FOUR}
    ldr r2, [sp, #END]; ldr r3, [sp, #TOP]; ldr r4, [sp, #CENTRES]; {_rectified("four", _TOTALS)}
    stm r12!, {{r8, r10}}; cmp r12, r2
"""


def _take_positions(count: int) -> str:
    """With r3 at the segment, r4 its positions that are left, r7 the layer's, and r9 the index."""
    return f"""
        subs r7, #{count}; add r6, r9, #{count}; cmp r4, #{count}; itt eq; moveq r6, #0; addeq r3, #8
        str r7, [r1, #state.left]; str r3, [r1, #state.segment]; str r6, [r1, #state.index]
    """


def _copy_run(copy: dict[int, str]) -> str:
    """Of r12 codes. ``copy`` has the way to copy 8, 4, 2 and 1, which must leave the flags alone."""
    return f"""
        subs r12, #8; bmi 3f
    2:  {copy[8]}; subs r12, #8; bpl 2b
    3:  lsls r12, #29; beq 6f; bpl 4f; {copy[4]}
    4:  lsls r12, #2; bcc 5f; {copy[2]}
    5:  bpl 6f; {copy[1]}
    6:
    """


def _copy_words(sources: Sequence[str], words: int) -> str:
    """From each source in turn to r2, and adds each source's codes to its own sum."""
    moves = [(source, f"r{8 + side}") for _ in range(words) for side, source in enumerate(sources)]
    lines = []
    for first in range(0, len(moves), 4):
        held = list(zip(("r0", "r1", "r6", "r7"), moves[first : first + 4], strict=False))
        lines += [f"ldr {register}, [{source}], #4" for register, (source, _) in held]
        lines += [f"str {register}, [r2], #4" for register, _ in held]
        lines += [f"smlad {total}, {register}, lr, {total}" for register, (_, total) in held]
    return "; ".join(lines)


def _gather_one(first: bool) -> str:
    """The r4 codes go to r2, and their sum to r8. Words may lie anywhere on this core.

    r5 is at the runs, r10 is their base, r11 is at cell 0, and r9 is the index unless the position is the ``first``.
    """
    copy = {2 * words: _copy_words(["r3"], words) for words in (4, 2, 1)}
    copy[1] = "ldrsh r0, [r3]; strh r0, [r2], #2; add r8, r0"
    return f"""
        mov r8, #0; mov lr, {TWO_ONES}
    1:  ldrh r12, [r5, #4]; {"" if first else "ldrsh r0, [r5, #6];"} ldr r3, [r5], #8
        bic r1, r10, r3, asr #31; add r3, r1; {"" if first else "mla r3, r0, r9, r3;"} add r3, r11, r3, lsl #1
        sub r4, r12; {_copy_run(copy)}
        cmp r4, #0; bne 1b
        strh r4, [r2]
    """


def _gather_pair() -> str:
    """Two windows go to r2, a word of each in turn, and their sums to r8 and r9."""
    copy = {2 * words: _copy_words(["r3", "r4"], words) for words in (4, 2, 1)}
    halves = "ldrsh r0, [r3]; ldrsh r1, [r4]; strh r0, [r2]; strh r1, [r2, #4]; add r8, r0; add r9, r1"
    copy[1] = f"{halves}; add r2, r2, #2"
    next_run = """
        ldr r3, [r5]; ldrh r12, [r5, #4]; ldrsh r4, [r5, #6]; ldr r0, [sp, #BASE]; ldr r1, [sp, #INDEX]; adds r5, #8
        bic r0, r0, r3, asr #31; add r3, r0; mla r3, r4, r1, r3; add r3, r11, r3, lsl #1; add r4, r3, r4, lsl #1
        sub r10, r12; cmp r12, #1
    """
    return f"""
        str r10, [sp, #BASE]; str r9, [sp, #INDEX]; mov r10, r12; mov r8, #0; mov r9, r8
        {next_run}; beq lone_code
    run:
        lsls r0, r2, #31; bcs mid_word
    on_a_word:
        {_copy_run(copy)}
        cmp r10, #0; beq gathered
        {next_run}; bne run
    lone_code:  @ as when inputs lie channel by channel
        {halves}; adds r2, #2; lsls r0, r2, #31; it cc; addcc r2, #4; cmp r10, #0; beq gathered
        {next_run}; beq lone_code
        b run
    mid_word:
        {halves}; adds r2, #6; adds r3, #2; adds r4, #2; sub r12, #1; b on_a_word
    gathered:
        strh r10, [r2]; strh r10, [r2, #4]
    """


def _pair_tile(wide: bool, number: int) -> str:
    """A group by two positions, which share the loads and the unpacking of the weights."""
    lines = [f"ldr.w r{2 + word}, [r{word // 2}, #{8 * number + 4 * (word % 2)}]" for word in range(4)]
    for row, word in ((0, "r2"), (2, "r3")):
        sums = [(totals[row], totals[row + 1], codes) for totals, codes in zip(_PAIR_TOTALS, ("r4", "r5"), strict=True)]
        if wide:
            lines += [f"smlald {low}, {high}, {word}, {codes}" for low, high, codes in sums]
        else:
            lines += [f"smlad {even}, {word}, {codes}, {even}" for even, _, codes in sums]
            lines.append(f"sxtb16 {word}, {word}, ror #8")
            lines += [f"smlad {odd}, {word}, {codes}, {odd}" for _, odd, codes in sums]
    return "; ".join(lines) + "\n"


def _rescale_pair(*rows: int) -> str:
    """By the records in r2-r5."""
    lines = []
    for row, (scales, bias) in zip(rows, (("r2", "r3"), ("r4", "r5")), strict=True):
        totals = [position[row] for position in _PAIR_TOTALS]
        lines.append(f"asrs r1, {scales}, #16")
        lines += [f"asr {total}, {total}, {scales}; mla {total}, {total}, r1, {bias}" for total in totals]
        lines += [f"lsrs {scales}, #8", *(f"asr {total}, {total}, {scales}" for total in totals)]
    return "; ".join(lines) + "\n"


_BOTH = (*_PAIR_TOTALS[0], *_PAIR_TOTALS[1])
_ROWS_OF_BOTH = tuple(zip(_BOTH[::2], _BOTH[1::2], strict=True))


def _pair(wide: bool) -> str:
    """As in ``one_window``, a group starts its sums with its first tile, and the carry marks the less usual way on."""
    tiles = _UNROLLED_PAIR_TILES
    records_at = 8 * tiles
    next_group = records_at + (16 if wide else 32)
    if wide:
        excess = "negs r8, r8; negs r9, r9; lsl r6, r8, #7; lsl r10, r9, #7; asr r7, r8, #25; asr r11, r9, #25"
        keep_excess = "str r7, [sp, #EXCESS + 4]; str r11, [sp, #SECOND_EXCESS + 4]"
        load_excess = "ldr r7, [sp, #EXCESS + 4]; ldr r11, [sp, #SECOND_EXCESS + 4]"
        first_tile = """
            mov r8, r6; mov r9, r7; mov r12, r10; mov lr, r11
            smlald r6, r7, r2, r4; smlald r10, r11, r2, r5; smlald r8, r9, r3, r4; smlald r12, lr, r3, r5
        """
        values = "".join(f"lsr {low}, {low}, #8; orr {low}, {low}, {high}, lsl #24;" for low, high in _ROWS_OF_BOTH)
        values += f"{four_words(records_at)} {_rescale_pair(0, 2)}"
        results: Sequence[str] = _BOTH[::2]
    else:
        excess, keep_excess, load_excess = "sub r6, r10, r8, lsl #7; sub r10, r10, r9, lsl #7", "", ""
        first_tile = """
            smlad r8, r3, r4, r6; smlad r12, r3, r5, r10; smlad r6, r2, r4, r6; smlad r10, r2, r5, r10
            sxtb16 r2, r2, ror #8; sxtb16 r3, r3, ror #8
            smuad r7, r2, r4; smuad r11, r2, r5; smuad r9, r3, r4; smuad lr, r3, r5
        """
        values = "".join(f"sub {even}, {even}, {odd}, lsl #8;" for even, odd in _ROWS_OF_BOTH)
        values += f"{four_words(records_at)} {_rescale_pair(0, 1)} {four_words(records_at + 16)} {_rescale_pair(2, 3)}"
        results = _BOTH

    def store(registers: Sequence[str]) -> str:
        """Half at r1, which moves on, and half r2 bytes further."""
        half = len(registers) // 2
        second = "".join(f"str {each}, [r2, #{4 * i}];" for i, each in enumerate(registers[half:]))
        first = "".join(f"str {each}, [r1], #4;" for each in registers[:half])
        return f"add r2, r1; {second} {first}"

    first_words = "ldr r4, [sp, #PAIR_CODES]; ldr r5, [sp, #PAIR_CODES + 4]"
    next_pair_group = f"""
        str r1, [sp, #OUT]; ldr r8, [sp, #END]; ldr r9, [sp, #PAIR_STEP]; {load_excess}
        ldr r6, [sp, #EXCESS]; ldr r10, [sp, #SECOND_EXCESS]; {first_words}
        ldr r2, [r0, #{next_group}]; ldr r3, [r0, #{next_group + 4}]
        teq r1, r8, lsl #1; beq pair_done; add r0, r9
    """
    enter = f"{first_tile} ldr r1, [sp, #PAIR_FROM]; ldr r2, [sp, #ENTRY]; bx r2"
    codes = results[::2]
    return f"""
        {_take_positions(2)}
        {_gather_pair()}
        {excess}
        ldr r0, [sp, #HEADER]; ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]; ldr r3, [sp, #PAIR_WINDOW]
        str r6, [sp, #EXCESS]; str r10, [sp, #SECOND_EXCESS]; {keep_excess}
        cmp r3, #0; beq first_pair
    pair_ready:
        add r2, r1; ldr r8, [sp, #IS_LONG]; ldr r9, [sp, #PAIR_START]; ldr r4, [r3]; ldr r5, [r3, #4]
        orr r8, r8, r2, lsr #1; str r8, [sp, #END]; str r4, [sp, #PAIR_CODES]; str r5, [sp, #PAIR_CODES + 4]
        ldr r2, [r0, #PAYLOAD]; ldr r3, [r0, #PAYLOAD + 4]; teq r1, r8, lsl #1; mov r0, r9
        {enter}
    first_pair:
        ldr r3, [sp, #STATE]; ldrh r4, [r0, #header.size]; ldr r3, [r3, #state.codes]; add r8, r3, r4, lsl #2
        lsrs r4, #1; rsbs r4, r4, #{tiles + 1}; and r9, r4, #1 << 31; it mi; andmi r4, r4, #{tiles - 1}  @ tiles to skip
        sub r8, r8, #{8 * tiles}; lsls r5, r4, #3; subs r5, #8; sub r12, r3, r5
        str r3, [sp, #PAIR_WINDOW]; str r8, [sp, #PAIR_TO]; str r9, [sp, #IS_LONG]; str r12, [sp, #PAIR_FROM]
        sub r8, r0, r5; add r8, r8, #PAYLOAD; rsb r5, r5, #{next_group}
        str r8, [sp, #PAIR_START]; str r5, [sp, #PAIR_STEP]
        movs r5, #{32 if wide else 56}; bl find_pair_entry
    pair_tiles:
        {"".join(_pair_tile(wide, number) for number in range(tiles))}
        bcs long_pair
    pair_summed:
        {values}
        ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]; ldr r3, [sp, #TOP]; ldr r4, [sp, #CENTRES]
        cmp r3, #0; blt pair_values
        {_rectified("pair", results)}
        {store(codes)}
        {next_pair_group}
        {enter}
    pair_values:
        {store(results)}
        {next_pair_group}
        {enter}
    long_pair:
        ldr r2, [sp, #PAIR_TO]; cmp r2, r1; beq pair_summed; add r0, r0, #{8 * tiles}; add r1, r1, #{8 * tiles}
        b pair_tiles
    find_pair_entry:
        mla r5, r4, r5, lr; str r5, [sp, #ENTRY]; b pair_ready
        {_limit("pair", results)}
    pair_done:
        ldr r2, [sp, #STRIDE]; add r12, r1, r2; add r0, r0, #{next_group}
    """


# A position without a partner.
_ONE = f"""
    {_take_positions(1)}
    mov r4, r12; {_gather_one(first=False)}
    ldr r0, [sp, #HEADER]; ldr r9, [sp, #STATE]; ldr r12, [sp, #OUT]; ldr r7, [sp, #STRIDE]
    ldr r4, [sp, #TOP]; ldr r5, [sp, #CENTRES]; ldr r6, [sp, #CURVE]; ldrh r3, [r0, #header.size]
    ldr r1, [r9, #state.codes]; adds r0, #PAYLOAD; add r7, r12; cmp r4, #0; blt 2f
    adr.w r2, to_relu + 1; push {{r2, r4-r6, r9}}; push {{r2}}
    bl one_window; add sp, #4; subs r0, #FUSED; b computed
2:  adr.w r2, to_values + 1; push {{r2, r4-r6, r9}}; push {{r2}}; bl one_window; add sp, #4; b computed
"""


def _lone_position(wide: bool) -> str:
    """Of a layer that has no other, and so needs no frame. It fuses any curve but a table."""

    def ending(kind: str) -> str:
        constants = load_constants(kind, "r6", "r4", "r5")
        return f"{constants} add r7, r12, r7, lsl #1; adr.w r2, to_{kind} + 1"

    return f"""
        add r3, r0; ldr r10, [r3]; ldrh r5, [r3, #6]; str lr, [sp, #-4]!; add r5, r3, r5, lsl #3; mov r9, r0
        {_gather_one(first=True)}
        ldr lr, [sp], #4; ldr r10, [sp]; ldrh r3, [r9, #header.size]; ldrh r7, [r9, #header.count]
        ldr r12, [r9, #TARGET]; ldr r1, [r10, #state.codes]; add r0, r9, #PAYLOAD; add r12, r11, r12, lsl #1
        add r6, r0, r7, lsl #3; {"lsls r4, r3, #1; mla r6, r7, r4, r6" if wide else "mla r6, r7, r3, r6"}
        ldrb r4, [r6, #header.op]; ldrb r2, [r6, #header.below]; cmp r4, #S_CURVE; beq 3f; cmp r4, #CLAMP; beq 2f
        str r12, [r10, #state.target]; str r7, [r10, #state.filled]; ldr r12, [r10, #state.values]
        add r7, r12, r7, lsl #2; adr.w r2, to_values + 1; b 9f
    2:  cmp r2, #0; {ending("relu")}; beq 9f; adr.w r2, to_clamp + 1; b 9f
    3:  {ending("s_curve")}
    9:  str r2, [sp, #-20]!; str r2, [sp, #4]; str r4, [sp, #8]; str r5, [sp, #12]; str r6, [sp, #16]
    """


_DENSE_SLOTS = """
    END EXCESS EXCESS_TOP SECOND_EXCESS SECOND_EXCESS_TOP BASE INDEX IS_LONG ENTRY
    PAIR_WINDOW PAIR_CODES SECOND_PAIR_CODES PAIR_FROM PAIR_TO PAIR_START PAIR_STEP
"""


def _dense(wide: bool) -> str:
    """It takes two positions at a time for as long as their segment has two."""
    return f"""
        {frame(_OUTPUT_SLOTS + _DENSE_SLOTS)} {PAYLOAD}
        ldr r6, [r0, #POSITIONS]; ldr r3, [r0, #header.table]; ldr r11, [r1, #state.memory]
        ldrh r4, [r0, #header.top]; ldr r2, [r1, #state.codes]; cmp r6, #1; bne several
        {_lone_position(wide)}
    one_window:
        {one_window(wide, _UNROLLED_TILES, fuses=True)}
    one:  @ here, as ADR reaches only 4 KB
        {_ONE}
    several:
        {BEGIN_LAYER}
        ldrh r3, [r0, #header.count]; ldrh r4, [r0, #header.size]
        {"lsls r4, #1;" if wide else ""} adds r4, #8; mla r6, r3, r4, r0; adds r6, #PAYLOAD
        {_CHOOSE_OUTPUT}
        movs r2, #0; str r2, [sp, #PAIR_WINDOW]  @ the first pair finds it
    position:
        ldr r3, [r1, #state.segment]; ldr r9, [r1, #state.index]; ldr r2, [r1, #state.codes]
        ldr r11, [r1, #state.memory]; ldr r7, [r1, #state.left]; ldrh r12, [r0, #header.top]
        ldr r10, [r3]; ldrh r4, [r3, #4]; ldrh r5, [r3, #6]
        add r5, r3, r5, lsl #3; sub r4, r9; cmp r4, #2; blo one
        mov lr, {TWO_ONES}; {_pair(wide)}
    computed:
        str r12, [sp, #OUT]; ldr r1, [sp, #STATE]; ldr r3, [sp, #LIMIT]; ldr r2, [r1, #state.left]
        cbz r2, 1f; cmp r12, r3; bhi 1f
        ldr r0, [sp, #HEADER]; b position
    1:  {_FINISH}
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
        {_rectified(name, _TOTALS)}
        adds r0, #{records + 32}; adds r7, #8; add lr, #8; str r8, [r12], #4; str r10, [r12], #4
        cmp r12, r2; bne {name}
        str r12, [sp, #OUT]; b computed
        {_limit(name, _TOTALS)}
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
_TAPS = f"""
    {frame(_OUTPUT_SLOTS + "LIST LIST_END KIND END LANE STEP FROM REWIND ENTRY LEFT_END AGAIN LOOP")} {PAYLOAD}
    {gates(_COPY_RUN)}
    {BEGIN_LAYER}
    ldrh r3, [r0, #header.count]; ldrh r10, [r0, #header.size]; ldrh r11, [r0, #header.centre]
    ldrb r12, [r0, #header.shift]; ldrb r2, [r0, #header.op]; ldr r4, [r0, #POSITIONS]
    mov r9, #0; cmp r2, #MAXIMUM; bne 1f
    ldr r7, [r1, #state.target]; lsls r3, #1; mov r8, #-1; b chosen
1:  cmp r4, #1; beq into_values; cmp r2, #SUM; bne into_values  @ a lone position may overwrite its own taps
    cmp r12, #0; ite eq; lsleq r4, r10, #1; movne r4, #2; adds r4, #8; mla r6, r3, r4, r0; adds r6, #PAYLOAD
    {_CHOOSE_OUTPUT}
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
    {_limit("four", _TOTALS)}
values:
    {_STORE_VALUES}; beq all_weighed
group:
    {_BEGIN_GROUP}
all_weighed:
    str r12, [sp, #OUT]; b computed
find_entry:
    mla r5, r2, r5, lr; str r5, [sp, #ENTRY]
    {thumb_graph.over_taps(_FINISH, _COPY_RUN)}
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
    (DENSE8, DENSE8_BATCH): _dense(wide=False),
    (DENSE16, DENSE16_BATCH): _dense(wide=True),
    (SUM, PRODUCT, MAXIMUM, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH): _TAPS,
    (CLAMP,): _CLAMP,
    (TABLE,): _TABLE,
    (S_CURVE,): _S_CURVE,
    (SOFTMAX,): cortex_m4.SOFTMAX,
    (FLOATS_OUT,): _FLOATS_OUT,
    (DELAY,): thumb_graph.delay(_copy_codes()),
    (MOVE,): thumb_graph.move(_copy_codes()),
}
