"""The graph stages for ARMv6-M. thumb_graph.py has what they share with ARMv7E-M."""

from tools.kernels.by_hand import cortex_m0, thumb_graph
from tools.kernels.by_hand.cortex_m0 import STORE_TWO, TILE_BYTES, even_row, interpolate, tile
from tools.kernels.by_hand.thumb import FIND_TABLE, RAISE_FLAGS
from tools.kernels.by_hand.thumb_graph import (
    BEGIN_LAYER,
    COUNT_VALUES,
    END_BATCH,
    FIND_RUNS,
    LEAVE,
    NEXT_RUN,
    OVER_BATCH,
    frame,
)
from tools.kernels.graph_stages import DENSE8_BATCH, DENSE16_BATCH, MAXIMUM_BATCH, PRODUCT_BATCH, SUM_BATCH
from uqff.graph import MAXIMUM, PRODUCT, SUM
from uqff.layout import CLAMP, COUNTS_IN, DENSE8, DENSE16, FLOATS_IN, S_CURVE, TABLE

_UNROLLED_TILES = 16
_TOTALS = ("r8", "r9", "r10", "r11")


def _inputs(counts: bool) -> str:
    return thumb_graph.inputs(
        "movs r3, #0; mov r9, r3; mov r11, r3; mvns r3, r3; lsrs r3, #17; mov lr, r3",
        cortex_m0.input_code(counts) + "strh r3, [r2]; adds r2, #2",
        "movs r3, #0" + cortex_m0.INPUT_STATUS,
        counts,
    )


# These are STRIDE, OUT and LIMIT, in r3-r5.
_INTO_VALUES = """
    ldrh r3, [r0, #header.count]; ldr r4, [r1, #state.values]; ldr r5, [r1, #state.value_room]
    lsls r3, #2; adds r5, r4; subs r5, r3
"""
_FIND_END = "ldr r2, [sp, #OUT]; ldr r3, [sp, #STRIDE]; adds r2, r3; str r2, [sp, #END]"

_ONE_CODE = "ldrh r0, [r3]; sxth r0, r0; adds r3, #2; add r11, r0; stm r2!, {r0}; subs r4, #1"
_DENSE = f"""
    {frame("HEADER CODES STRIDE OUT LIMIT OP END EXCESS")}
    .equ TO, OUT
    {BEGIN_LAYER}
    {_INTO_VALUES}
    ldr r2, [r1, #state.codes]; ldrb r6, [r0, #header.op]; push {{r6, r7, lr}}; push {{r0, r2-r6}}
position:
    {FIND_RUNS}
    ldr r3, [r1, #state.memory]; mov r10, r3; ldr r2, [sp, #CODES]
    ldrh r3, [r0, #header.top]; lsls r3, #2; adds r3, r2; mov r12, r3; movs r3, #0; mov r11, r3
1:  {NEXT_RUN}
    add r3, r10; uxth r4, r4; lsrs r0, r3, #2; bcs off_a_word
2:  subs r4, #4; bmi 4f
3:  ldm r3!, {{r1, r7}}; sxth r0, r1; asrs r1, #16; sxth r6, r7; asrs r7, #16
    add r11, r0; add r11, r1; add r11, r6; add r11, r7; stm r2!, {{r0, r1, r6, r7}}; subs r4, #4; bpl 3b
4:  adds r4, #4; beq 6f
5:  {_ONE_CODE}; bne 5b
6:  cmp r2, r12; bne 1b
    str r4, [r2]  @ the second column of an odd last tile
    mov r6, r11; lsls r6, #7; negs r6, r6; str r6, [sp, #EXCESS]  @ even rows are stored plus 128
    {_FIND_END}
    ldr r0, [sp, #HEADER]; ldrh r3, [r0, #header.size]; adds r0, #PAYLOAD; ldr r1, [sp, #CODES]
    lsls r2, r3, #2; adds r2, r1; mov r12, r2
    lsrs r3, #1; negs r3, r3; movs r2, #{_UNROLLED_TILES - 1}; ands r3, r2  @ tiles to skip
    movs r2, #{TILE_BYTES}; muls r3, r2, r3; b start
off_a_word:
    {_ONE_CODE}; b 2b
first_group:
    add lr, r3  @ where each group enters the tiles
    mov r8, r6; mov r10, r6; movs r2, #0; mov r9, r2; mov r11, r2; bx lr
start:
    bl first_group
tiles:
    {tile() * _UNROLLED_TILES}
    cmp r1, r12; beq 1f; b tiles
1:  mov r3, r9
    {even_row("r2", "r8", "r3")}
    ldr r1, [sp, #OP]; cmp r1, #DENSE8; bne wide
    {STORE_TWO}
    mov r3, r11
    {even_row("r2", "r10", "r3")}
last_two:
    {STORE_TWO}
    ldr r2, [sp, #END]; cmp r1, r2; beq computed
    ldr r6, [sp, #EXCESS]; mov r8, r6; mov r10, r6; movs r1, #0; mov r9, r1; mov r11, r1
    ldr r1, [sp, #CODES]; bx lr
wide:
    asrs r2, #8; adds r2, r3; mov r5, r11
    {even_row("r3", "r10", "r5")}
    asrs r3, #8; adds r3, r5; b last_two
computed:
    {thumb_graph.next_position()}
    ldr r0, [sp, #HEADER]; b position
finished:
    {COUNT_VALUES}
    {LEAVE}
"""


def _each_code(use: str, lane: str = "r7") -> str:
    """Loads each of the next tap's four codes into r3, wherever they lie, and does ``use`` with its number."""
    uses = (f"ldrsh r3, [r2, {lane}]; " + use.format(index=2 * i, total=_TOTALS[i], low=4 + i) for i in range(4))
    return "ldm r1!, {r2};" + "; adds r2, #2;".join(uses)


def _two_terms(codes: str, weights: str, first: str, second: str) -> str:
    return f"""
        sxth r6, {codes}; sxth r7, {weights}; muls r6, r7, r6; add {first}, r6
        asrs {codes}, #16; asrs {weights}, #16; muls {codes}, {weights}, {codes}; add {second}, {codes}
    """


def _product(lane: int) -> str:
    """Of the codes at r2 and r3. The multiplier takes the product's halves in turn, as there is no long multiply."""
    return f"""
        movs r7, #{2 * lane}; ldrsh r4, [r2, r7]; ldrsh r5, [r3, r7]
        ldrb r6, [r0]; asrs r4, r6; ldrh r6, [r0, #{4 + 2 * lane}]; adds r4, r6; sxth r4, r4
        ldrb r6, [r0, #1]; asrs r5, r6; ldrh r6, [r0, #{12 + 2 * lane}]; adds r5, r6; sxth r5, r5
        muls r4, r5, r4; adds r7, #20; ldrsh r6, [r0, r7]; uxth r5, r4; asrs r4, #16
        muls r4, r6, r4; muls r5, r6, r5; asrs r5, #16; add {_TOTALS[lane]}, r4; add {_TOTALS[lane]}, r5
    """


_WEIGHT = "ldrh r4, [r0, #{index}]; sxth r4, r4; muls r3, r4, r3"
_WEIGH_TOTALS = "".join(
    f"mov r3, {total}; {_WEIGHT.format(index=2 * lane)}; mov {total}, r3;" for lane, total in enumerate(_TOTALS)
)

# KIND is 4 for each product, plus 2 if some tap is off a word, plus 1 if the weights are stored once.
_NOTE_ALIGNMENT = """
    orrs r7, r6; orrs r7, r5; movs r2, #2; ands r7, r2
    ldr r3, [sp, #KIND]; bics r3, r2; orrs r3, r7; str r3, [sp, #KIND]
"""
_TAPS = f"""
    {frame("HEADER LIST STRIDE OUT LIMIT LIST_END KIND END LANE STEP LEFT_END")}
    .equ TO, OUT
    {BEGIN_LAYER}
    {_INTO_VALUES}
    ldrb r2, [r0, #header.op]; cmp r2, #MAXIMUM; bne 1f
    lsrs r3, #1; ldr r4, [r1, #state.target]; movs r5, #0; mvns r5, r5
1:  ldrh r7, [r0, #header.centre]; ldrb r6, [r0, #header.shift]; lsls r7, #2; adds r7, r6
    ldr r2, [r1, #state.codes]; ldrh r6, [r0, #header.size]; lsls r6, #2; adds r6, r2
    push {{lr}}; sub sp, #FRAME - END; push {{r0, r2-r7}}
    {thumb_graph.over_taps(COUNT_VALUES + LEAVE, "uxtb r1, r3; orrs r7, r1", _NOTE_ALIGNMENT)}
    {_FIND_END}
    ldr r2, [sp, #LIST_END]; mov r12, r2; ldr r7, [sp, #LANE]
    ldrb r2, [r0, #header.op]; adds r0, #PAYLOAD; cmp r2, #MAXIMUM; bne weigh
    mov r8, r0; movs r0, r7
1:  ldr r1, [sp, #LIST]; {_each_code("movs r{low}, r3", "r0")}; b 3f
2:  {_each_code("cmp r3, r{low}; ble 9f; movs r{low}, r3; 9:", "r0")}
3:  cmp r1, r12; bne 2b
    ldr r1, [sp, #OUT]; strh r4, [r1]; strh r5, [r1, #2]; strh r6, [r1, #4]; strh r7, [r1, #6]
    adds r0, #8; adds r1, #8; str r1, [sp, #OUT]; ldr r2, [sp, #END]; cmp r1, r2; bne 1b
    mov r0, r8; b computed
weigh:
    mov lr, r7
group:
    movs r2, #0; mov r8, r2; mov r9, r2; mov r10, r2; mov r11, r2
    ldr r1, [sp, #LIST]; ldr r2, [sp, #KIND]; cmp r2, #0; bne unusual
1:  ldm r1!, {{r2}}; add r2, lr; ldm r2, {{r2, r3}}; ldm r0!, {{r4, r5}}
    {_two_terms("r2", "r4", "r8", "r9")}
    {_two_terms("r3", "r5", "r10", "r11")}
    cmp r1, r12; bne 1b
rescale:
    mov r2, r8; mov r3, r9; {STORE_TWO}
    mov r2, r10; mov r3, r11; {STORE_TWO}
    movs r2, #8; add lr, r2; ldr r2, [sp, #END]; cmp r1, r2; bne group
    b computed
unusual:
    mov r7, lr; lsrs r3, r2, #2; bne products; lsrs r3, r2, #1; bcs pooled
addends:
    {_each_code(_WEIGHT + "; add {total}, r3")}
    adds r0, #8; cmp r1, r12; bne addends
    b rescale
pooled:
    {_each_code("add {total}, r3")}
    cmp r1, r12; bne pooled
    {_WEIGH_TOTALS}
    adds r0, #8; b rescale
products:
    lsls r3, #2; adds r3, r1; str r3, [sp, #LEFT_END]
1:  ldr r4, [sp, #KIND]; lsrs r4, #2; lsls r4, #2; ldr r3, [r1, r4]; ldm r1!, {{r2}}; add r2, lr; add r3, lr
    {"".join(map(_product, range(4)))}
    adds r0, #PRODUCT_BYTES; ldr r2, [sp, #LEFT_END]; cmp r1, r2; beq 2f; b 1b
2:  ldr r2, [sp, #LIST]; subs r2, r1, r2; adds r1, r2; mov r7, lr; cmp r1, r12; beq 3f; b addends
3:  b rescale
"""

_VALUES = ("r3", "r4", "r5", "r6")
_CLAMP = thumb_graph.clamp(
    "ldrh r4, [r0, #header.centre]; mov r10, r4",
    "; ".join(f"asrs r0, {value}, #31; bics {value}, r0" for value in _VALUES),
    "".join(f"cmp {value}, r7; bhi limit;" for value in _VALUES)
    + "mov r0, r10;"
    + "".join(f"subs {value}, r0; strh {value}, [r2, #{2 * i}];" for i, value in enumerate(_VALUES))
    + "adds r2, #8",
)

_TABLE = f"""
    {OVER_BATCH}
    {FIND_TABLE}
    movs r7, #0; mov r9, r7
    {cortex_m0.table_loop("strh r3, [r2]; adds r2, #2")}
    ldr r1, [sp, #4]; movs r6, r2
    {RAISE_FLAGS}
    movs r2, r6; {END_BATCH} pop {{pc}}
"""


def _s_curve() -> str:
    values = ("r5", "r6") * 2
    levels = (
        f"""
            {"" if i % 2 else "ldm r1!, {r5, r6}"}
            cmp {value}, r7; bhi outside{i}
        inside{i}:
            {interpolate(value, "r3", "r4", "r0")}
            strh {value}, [r2, #{2 * i}]
        """
        for i, value in enumerate(values)
    )
    outside = (
        f"outside{i}: asrs r4, {value}, #31; movs {value}, r7; bics {value}, r4; b inside{i}\n"
        for i, value in enumerate(values)
    )
    # The centre comes off with the rounding half, before the shift.
    return f"""
        {OVER_BATCH}
        {FIND_TABLE}
        ldrh r3, [r0, #header.centre]; mov r11, r0; lsls r3, #1; movs r0, #1; subs r0, r3; lsls r0, #10
        movs r7, #0; mvns r7, r7; lsrs r7, #12
    1:  {"".join(levels)}
        adds r2, #8; cmp r1, r12; bne 1b
        mov r0, r11; ldr r1, [sp]; {END_BATCH} bx lr
        {"".join(outside)}
    """


STAGES = {
    (FLOATS_IN,): _inputs(counts=False),
    (COUNTS_IN,): _inputs(counts=True),
    (DENSE8, DENSE16, DENSE8_BATCH, DENSE16_BATCH): _DENSE,
    (SUM, PRODUCT, MAXIMUM, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH): _TAPS,
    (CLAMP,): _CLAMP,
    (TABLE,): _TABLE,
    (S_CURVE,): _s_curve(),
}
