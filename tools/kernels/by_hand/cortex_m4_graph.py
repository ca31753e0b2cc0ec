"""The graph stages for ARMv7E-M. thumb_graph.py has what they share with ARMv6-M.

A layer that fuses a curve has FUSED for its MODE, and keeps that CURVE with its TOP and CENTRES on the stack.
"""

from collections.abc import Sequence

from tools.kernels.by_hand import cortex_m4, thumb_graph
from tools.kernels.by_hand.cortex_m4 import TWO_ONES, TWO_TILES_BYTES, rescale_two, two_tiles
from tools.kernels.by_hand.thumb import FIND_TABLE, RAISE_FLAGS
from tools.kernels.by_hand.thumb_graph import BEGIN_LAYER, COUNT_VALUES, END_BATCH, LEAVE, OVER_BATCH, frame
from tools.kernels.graph_stages import DENSE8_BATCH, DENSE16_BATCH, MAXIMUM_BATCH, PRODUCT_BATCH, SUM_BATCH
from uqff.graph import MAXIMUM, PRODUCT, SUM
from uqff.layout import CLAMP, COUNTS_IN, DENSE8, DENSE16, FLOATS_IN, S_CURVE, TABLE

_UNROLLED_TILES = 32
_UNROLLED_PAIR_TILES = 16  # As many as short loads can reach.
_PAIR_TILE_BYTES = 48
_UNROLLED_TAPS = 16
_TAP_BYTES = 28
_TOTALS = ("r8", "r9", "r10", "r11")
_PAIR_TOTALS = (("r6", "r7", "r8", "r9"), ("r10", "r11", "r12", "lr"))


_USUAL_FLOAT = """
    ldr r4, [r0]; ldr r5, [r0, #4]; ldr lr, [r0, #8]; ldrh r7, [r0, #12]; ldr r3, [r1], #4
    asrs r6, r3, #31; eor r6, r3, r6, lsr #1; subs r4, r6, r4; cmp r4, r5; bhi unusual
    ubfx r4, r3, #23, #8; subs r4, r7, r4; bfi r11, r3, #5, #23; lsrs r4, r11, r4
    adc r4, r4, r3, asr #31; eor r4, r4, r3, asr #31; sub r4, lr
    lsrs r7, #8; lsls r4, r7; ssat r4, #16, r4; asr r4, r4, r10; adds r0, #16
"""


def _inputs(counts: bool) -> str:
    return thumb_graph.inputs(
        "mov r9, #0; msr apsr_nzcvq, r9; mov r11, #0x10000000",
        ("" if counts else "subs r1, #4") + cortex_m4.input_code(counts),
        _USUAL_FLOAT,
        "strh r4, [r2], #2",
        cortex_m4.INPUT_STATUS,
        counts,
    )


_OUTPUT_SLOTS = "HEADER STRIDE TOP CENTRES CURVE OUT LIMIT MODE "
# With r6 at the header that may be fused, and r3 = count. Leaves those slots in r3-r9, with room for two positions.
_CHOOSE_OUTPUT = """
    .equ WIDE, 1; .equ FUSED, STAGE_SIZE
    ldr r4, [r6]; and r4, r4, #0x00ff00ff; cmp r4, #CLAMP; bne into_values  @ the op, and the flag below
    ldrh r4, [r6, #header.top]; ldrh r5, [r6, #header.centre]; ldr r7, [r1, #state.target]
    orr r5, r5, r5, lsl #16; lsls r3, #1; mov r8, #-1; mov r9, #FUSED; b chosen
into_values:
    ldr r7, [r1, #state.values]; ldr r8, [r1, #state.value_room]; lsls r3, #2; add r8, r7; sub r8, r8, r3, lsl #1
chosen:
    push {lr}; sub sp, #FRAME - MODE - 4; push {r0, r3-r9}
"""
_FINISH = f"{COUNT_VALUES} ldr r2, [sp, #MODE]; and r2, r2, #FUSED; add r0, r2; {LEAVE}"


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


_RESCALE_FOUR = rescale_two("r8", "r9") + rescale_two("r10", "r11")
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
    moves = [(source, 4 * word, f"r{8 + side}") for word in range(words) for side, source in enumerate(sources)]
    lines = []
    for first in range(0, len(moves), 4):
        held = list(zip(("r0", "r1", "r6", "r7"), moves[first : first + 4], strict=False))
        lines += [f"ldr {register}, [{source}, #{at}]" for register, (source, at, _) in held]
        lines += [f"str {register}, [r2, #{4 * (first + i)}]" for i, (register, _) in enumerate(held)]
        lines += [f"smlad {total}, {register}, lr, {total}" for register, (_, _, total) in held]
    lines += [f"add {source}, {source}, #{4 * words}" for source in sources]
    return "; ".join([*lines, f"add r2, r2, #{4 * len(moves)}"])


def _gather_one() -> str:
    """The codes go after a word of zeros at r2, and their sum to r8. Words may lie anywhere on this core."""
    copy = {2 * words: _copy_words(["r3"], words) for words in (4, 2, 1)}
    copy[1] = "ldrsh r0, [r3]; strh r0, [r2], #2; add r8, r0"
    return f"""
        mov r8, #0; str r8, [r2], #4; mov r4, r12
    1:  ldr r3, [r5]; ldrh r12, [r5, #4]; ldrsh r0, [r5, #6]; adds r5, #8
        bic r1, r10, r3, asr #31; add r3, r1; mla r3, r0, r9, r3; add r3, r11, r3, lsl #1; sub r4, r12
        {_copy_run(copy)}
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


def _pair_tile(number: int) -> str:
    """Four rows by two positions, which share the loads and the unpacking of the weights."""
    loads = [f"ldr r{2 + word}, [r{word // 2}, #{8 * number + 4 * (word % 2)}]" for word in range(4)]
    products = [
        f"smlad {totals[row]}, r{2 + row // 2}, {codes}, {totals[row]}"
        + (f"; sxtb16 r{2 + row // 2}, r{2 + row // 2}, ror #8" if codes == "r5" and row % 2 == 0 else "")
        for row in range(4)
        for totals, codes in zip(_PAIR_TOTALS, ("r4", "r5"), strict=True)
    ]
    return "; ".join(loads + products)


def _rescale_pair(*rows: int) -> str:
    lines = ["ldm r0!, {r2-r5}"]
    for row, (scales, bias) in zip(rows, (("r2", "r3"), ("r4", "r5")), strict=True):
        totals = [position[row] for position in _PAIR_TOTALS]
        lines.append(f"asrs r1, {scales}, #16")
        lines += [f"asr {total}, {total}, {scales}; mla {total}, {total}, r1, {bias}" for total in totals]
        lines += [f"lsrs {scales}, #8", *(f"asr {total}, {total}, {scales}" for total in totals)]
    return "; ".join(lines)


_BOTH = (*_PAIR_TOTALS[0], *_PAIR_TOTALS[1])
# With r1 after what the group before stored.
_NEXT_PAIR_GROUP = """
    str r1, [sp, #OUT]; ldr r2, [sp, #END]; ldr r6, [sp, #EXCESS]; ldr r10, [sp, #SECOND_EXCESS]
    ldr r4, [sp, #PAIR_REWIND]; ldr r3, [sp, #PAIR_FROM]; ldr r5, [sp, #ENTRY]; cmp r1, r2; beq pair_done
"""
_ENTER_PAIR_TILES = """
    mov r1, r3; mov r8, r6; mov r12, r10; movs r7, #0; mov r9, r7; mov r11, r7; mov lr, r7; subs r0, r4; bx r5
"""
_PAIR = f"""
    {_take_positions(2)}
    {_gather_pair()}
    sub r6, r10, r8, lsl #7; sub r10, r10, r9, lsl #7  @ even rows are stored plus 128
    ldr r0, [sp, #HEADER]; ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]
    ldr r4, [sp, #PAIR_REWIND]; ldr r3, [sp, #PAIR_FROM]; ldr r5, [sp, #ENTRY]
    str r6, [sp, #EXCESS]; str r10, [sp, #SECOND_EXCESS]; add r1, r2; str r1, [sp, #END]
    adds r0, #PAYLOAD; cbz r5, first_pair
    {_ENTER_PAIR_TILES}
find_pair_entry:
    mla r5, r2, r5, lr; str r5, [sp, #ENTRY]
    {_ENTER_PAIR_TILES}
first_pair:
    ldr r1, [sp, #STATE]; ldrh r5, [r0, #header.size - PAYLOAD]; ldr r3, [r1, #state.codes]; add r2, r3, r5, lsl #2
    negs r5, r5; ubfx r5, r5, #1, #{_UNROLLED_PAIR_TILES.bit_length() - 1}  @ tiles to skip
    lsls r4, r5, #3; subs r3, r4; str r3, [sp, #PAIR_FROM]; str r2, [sp, #PAIR_TO]; str r4, [sp, #PAIR_REWIND]
    movs r2, #{_PAIR_TILE_BYTES}; bl find_pair_entry
pair_tiles:
    {"; ".join(map(_pair_tile, range(_UNROLLED_PAIR_TILES)))}
    adds r0, #{8 * _UNROLLED_PAIR_TILES}; adds r1, #{8 * _UNROLLED_PAIR_TILES}
    ldr r2, [sp, #PAIR_TO]; ldr r3, [sp, #MODE]; cmp r1, r2; bne pair_tiles
    {"; ".join(f"sub {even}, {even}, {odd}, lsl #8" for even, odd in zip(_BOTH[::2], _BOTH[1::2], strict=True))}
    cmp r3, #WIDE; bls pair_values
    {_rescale_pair(0, 1)}
    {_rescale_pair(2, 3)}
    ldr r3, [sp, #TOP]; ldr r4, [sp, #CENTRES]; ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]
    {_rectified("pair", _BOTH)}
    add r2, r1; adds r1, #8; str r6, [r1, #-8]; str r8, [r1, #-4]; str r10, [r2]; str r12, [r2, #4]
pair_stored:
    {_NEXT_PAIR_GROUP}
    {_ENTER_PAIR_TILES}
pair_values:
    beq wide_pair
    {_rescale_pair(0, 1)}
    {_rescale_pair(2, 3)}
    ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]; add r2, r1; stm r1!, {{r6-r9}}; stm r2, {{r10-r12, lr}}; b pair_stored
wide_pair:
    {"; ".join(f"add {low}, {high}, {low}, asr #8" for low, high in zip(_BOTH[::2], _BOTH[1::2], strict=True))}
    {_rescale_pair(0, 2)}
    ldr r1, [sp, #OUT]; ldr r2, [sp, #STRIDE]; add r2, r1; stm r1!, {{r6, r8}}; stm r2, {{r10, r12}}; b pair_stored
    {_limit("pair", _BOTH)}
pair_done:
    ldr r2, [sp, #STRIDE]; add r12, r1, r2; str r12, [sp, #OUT]
"""

_NEXT_GROUP = "ldr r1, [sp, #FROM]; mov r8, r6; mov r10, r6; mov r9, #0; mov r11, r9; subs r0, r7; bx lr"
# An odd number of tiles starts one early, on the 0 before the codes.
_ONE = f"""
    {_take_positions(1)}
    {_gather_one()}
    ldr r0, [sp, #HEADER]; ldr r1, [sp, #STATE]; ldr r12, [sp, #OUT]; ldr r5, [sp, #STRIDE]
    ldrh r3, [r0, #header.size]; ldr r1, [r1, #state.codes]; adds r0, #PAYLOAD; adds r1, #4; add r5, r12
    sub r8, r4, r8, lsl #7; add r2, r1, r3, lsl #1
    negs r3, r3; ubfx r3, r3, #1, #{_UNROLLED_TILES.bit_length() - 1}; sub r1, r1, r3, lsl #2; lsls r4, r3, #3
    str r1, [sp, #FROM]; str r2, [sp, #TO]; str r4, [sp, #REWIND]; str r5, [sp, #END]; str r8, [sp, #EXCESS]
    lsrs r3, #1; movs r2, #{TWO_TILES_BYTES}; bl first_group
tiles:
    {"; ".join(two_tiles(first) for first in range(0, _UNROLLED_TILES, 2))}
    add r0, r0, #{8 * _UNROLLED_TILES}; adds r1, #{4 * _UNROLLED_TILES}
    ldr r2, [sp, #TO]; ldr r3, [sp, #MODE]; ldr r6, [sp, #EXCESS]; ldr r7, [sp, #REWIND]; cmp r1, r2; bne tiles
    sub r8, r8, r9, lsl #8; sub r10, r10, r11, lsl #8; cmp r3, #WIDE; bhs fused_or_wide
    {_STORE_VALUES}; beq one_done
    {_NEXT_GROUP}
fused_or_wide:
    beq wide
    {_STORE_RECTIFIED}; beq one_done
    {_NEXT_GROUP}
    {_limit("four", _TOTALS)}
wide:
    add r8, r9, r8, asr #8; add r10, r11, r10, asr #8
    {rescale_two("r8", "r10")}
    stm r12!, {{r8, r10}}; ldr r2, [sp, #END]; cmp r12, r2; beq one_done
    {_NEXT_GROUP}
one_done:
    str r12, [sp, #OUT]; b computed
first_group:
    mla lr, r2, r3, lr  @ where each group enters the tiles
    mov r10, r8; mov r9, #0; mov r11, r9; subs r0, r4; bx lr
"""

# It takes two positions at a time for as long as their segment has two.
_DENSE = f"""
    {frame(_OUTPUT_SLOTS + "END FROM TO REWIND EXCESS SECOND_EXCESS BASE INDEX PAIR_FROM PAIR_TO PAIR_REWIND ENTRY")}
    {BEGIN_LAYER}
    ldrh r3, [r0, #header.count]; ldrh r4, [r0, #header.size]; ldrb r9, [r0, #header.op]
    subs r9, #DENSE8; bne into_values
    adds r4, #8; mla r6, r3, r4, r0; adds r6, #PAYLOAD
    {_CHOOSE_OUTPUT}
    movs r2, #0; str r2, [sp, #ENTRY]  @ the first pair finds it
position:
    ldr r3, [r1, #state.segment]; ldr r9, [r1, #state.index]; ldr r2, [r1, #state.codes]; ldr r11, [r1, #state.memory]
    ldr r7, [r1, #state.left]; ldrh r12, [r0, #header.top]; ldr r10, [r3]; ldrh r4, [r3, #4]; ldrh r5, [r3, #6]
    mov lr, {TWO_ONES}; add r5, r3, r5, lsl #3; sub r4, r9; cmp r4, #2; bhs pair
    {_ONE}
pair:
    {_PAIR}
computed:
    ldr r1, [sp, #STATE]; ldr r3, [sp, #LIMIT]; ldr r2, [r1, #state.left]; cbz r2, 1f; cmp r12, r3; bhi 1f
    ldr r0, [sp, #HEADER]; b position
1:  {_FINISH}
"""

_FOUR_TERMS = "smlabb r8, r2, r4, r8; smlatt r9, r2, r4, r9; smlabb r10, r3, r5, r10; smlatt r11, r3, r5, r11"
_TAP_CODES = "ldr r2, [r6, r7]; ldr r3, [r6, lr]"  # r7 is the lane, and lr a word further.


def _tap(number: int) -> str:
    weights = f"ldr r4, [r0, #{8 * number}]; ldr r5, [r0, #{8 * number + 4}]"
    return f"{_TAP_CODES}; {weights}; ldr r6, [r1, #{4 * number + 4}]; {_FOUR_TERMS}"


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
2:  ldr r0, [r3]; ldr r1, [r3, #4]; str r0, [r2]; str r1, [r2, #4]; adds r3, #8; adds r2, #8; cmp r2, r4; blo 2b
    mov r2, r4
"""
# KIND is 4 for each product, or 1 if the weights are stored once.
_TAPS = f"""
    {frame(_OUTPUT_SLOTS + "LIST LIST_END KIND END LANE STEP FROM REWIND ENTRY LEFT_END")}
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
    movs r2, #{_TAP_BYTES}; bl find_entry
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
    ldr r12, [sp, #OUT]; ldr r2, [sp, #STRIDE]; ldr r7, [sp, #LANE]; ldrb r3, [r0, #header.op]
    add r2, r12; add lr, r7, #4; adds r0, #PAYLOAD; cmp r3, #MAXIMUM; beq maximum
    str r2, [sp, #END]; b group
unusual:
    mov r1, r6; cmp r2, #1; bne products
    ldr r4, [sp, #LIST_END]; ldr r6, [r1], #4
1:  cmp r1, r4; {_TAP_CODES}; ldr r6, [r1], #4
    sxtah r8, r8, r2; add r9, r9, r2, asr #16; sxtah r10, r10, r3; add r11, r11, r3, asr #16; bne 1b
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
"""

# The levels r3-r6, less the centres in r11, go to r2.
_STORE_CODES = """
    pkhbt r3, r3, r4, lsl #16; ssub16 r3, r3, r11; pkhbt r5, r5, r6, lsl #16; ssub16 r5, r5, r11; stm r2!, {r3, r5}
"""
_CENTRES = "ldrh r11, [r0, #header.centre]; orr r11, r11, r11, lsl #16"

_CLAMP = thumb_graph.clamp(
    _CENTRES,
    "; ".join(f"bic r{value}, r{value}, r{value}, asr #31" for value in range(3, 7)),
    "cmp r3, r7; ittt ls; cmpls r4, r7; cmpls r5, r7; cmpls r6, r7; bhi limit" + _STORE_CODES,
)

_TABLE = f"""
    push {{lr}}; {OVER_BATCH}
    {FIND_TABLE}
    movs r7, #0; mov r9, r7
    {cortex_m4.table_loop("")}
    ldr r1, [sp, #4]; mov r6, r2
    {RAISE_FLAGS}
    mov r2, r6; {END_BATCH} pop {{pc}}
"""

_S_CURVE = f"""
    {OVER_BATCH}
    {FIND_TABLE}
    {_CENTRES}; mov r8, r0; mov r9, #1024
1:  {cortex_m4.s_curve_levels()}
    {_STORE_CODES}
    cmp r1, r12; bne 1b
    mov r0, r8; ldr r1, [sp]; {END_BATCH} bx lr
"""

# The three passes of a normalisation, two codes at a time. ``up`` is at most 13, so it is a product of halfwords.
_SURVEY = f"""
    add r1, r0, r1, lsl #1; ldrsh r3, [r0]; pkhbt r3, r3, r3, lsl #16; mov r4, r3; movs r2, #0; mov r12, {TWO_ONES}
    eor r5, r0, r1; lsls r5, #31; itt cs; sxthcs r2, r3; addcs r0, #2; cmp r0, r1; beq 2f
1:  ldr r5, [r0], #4; smlad r2, r5, r12, r2; ssub16 r6, r5, r3; sel r3, r3, r5; ssub16 r6, r5, r4; sel r4, r5, r4
    cmp r0, r1; bne 1b
2:  ror r5, r3, #16; ssub16 r6, r5, r3; sel r3, r3, r5; sxth r3, r3
    ror r5, r4, #16; ssub16 r6, r5, r4; sel r4, r5, r4; sxth r4, r4
"""
_GAIN = "lsls r2, r3; negs r2, r2; movs r6, #1; lsl r3, r6, r3"


def _square(half: str) -> str:
    return f"smla{half}b r8, r12, r3, r2; asr r8, r8, r4; mul r8, r8, r8; lsr r8, r8, r5; add r6, r8"


_ADD_SQUARES = f"""
    {_GAIN}; movs r6, #0; lsrs r1, #1; bcc 1f
    ldrh r12, [r0], #2; {_square("b")}; cmp r1, #0; beq 2f
1:  ldr r12, [r0], #4; {_square("b")}; {_square("t")}; subs r1, #1; bne 1b
2:
"""
# It may write one more code, which the padding has room for.
_SCALE_CODES = f"""
    {_GAIN}; lsl r10, r6, r9; add r9, #1; mov r11, {TWO_ONES}
1:  ldr r12, [r0], #4; smlabb r6, r12, r3, r2; smlatb r12, r12, r3, r2; asrs r6, r4; asr r12, r12, r4
    mla r6, r6, r5, r10; mla r12, r12, r5, r10; asr r6, r6, r9; asr r12, r12, r9; ssat r6, #16, r6; ssat r12, #16, r12
    pkhbt r6, r6, r12, lsl #16; qsub16 r6, r6, r11; qadd16 r6, r6, r11; str r6, [r8], #4; subs r1, #2; bgt 1b
"""
FUNCTIONS = thumb_graph.normalising(_SURVEY, _ADD_SQUARES, _SCALE_CODES)

STAGES = {
    (FLOATS_IN,): _inputs(counts=False),
    (COUNTS_IN,): _inputs(counts=True),
    (DENSE8, DENSE16, DENSE8_BATCH, DENSE16_BATCH): _DENSE,
    (SUM, PRODUCT, MAXIMUM, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH): _TAPS,
    (CLAMP,): _CLAMP,
    (TABLE,): _TABLE,
    (S_CURVE,): _S_CURVE,
}
