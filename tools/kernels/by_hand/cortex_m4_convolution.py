"""A graph's dense layers on ARMv7E-M: how they gather their windows, and take two positions at once."""

from collections.abc import Sequence

from tools.kernels.by_hand.cortex_m4 import TWO_ONES
from tools.kernels.by_hand.cortex_m4_curves import load_constants
from tools.kernels.by_hand.cortex_m4_dense import four_words, one_window
from tools.kernels.by_hand.cortex_m4_layers import CHOOSE_OUTPUT, END_LAYER, OUTPUT_SLOTS, limit, rectified
from tools.kernels.by_hand.thumb_graph import BEGIN_LAYER, PAYLOAD, frame

_UNROLLED_TILES = 32
_UNROLLED_PAIR_TILES = 32
_PAIR_TOTALS = (("r6", "r7", "r8", "r9"), ("r10", "r11", "r12", "lr"))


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
        {rectified("pair", results)}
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
        {limit("pair", results)}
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


def dense(wide: bool) -> str:
    """It takes two positions at a time for as long as their segment has two."""
    return f"""
        {frame(OUTPUT_SLOTS + _DENSE_SLOTS)} {PAYLOAD}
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
        {CHOOSE_OUTPUT}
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
    1:  {END_LAYER}
    """
