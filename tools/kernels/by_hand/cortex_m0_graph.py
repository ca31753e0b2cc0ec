"""The graph stages for ARMv6-M. thumb_graph.py has what they share with ARMv7E-M."""

from collections.abc import Iterable

from qff.graph_work import DEPTHWISE_TAPS
from tools.kernels.by_hand import cortex_m0, thumb_graph, thumb_normalise
from tools.kernels.by_hand import cortex_m0_dense as dense
from tools.kernels.by_hand.cortex_m0_curves import fused, interpolate, load_constants
from tools.kernels.by_hand.cortex_m0_elementwise import gates
from tools.kernels.by_hand.thumb import FIND_TABLE, RAISE_FLAGS
from tools.kernels.by_hand.thumb_graph import (
    BEGIN_LAYER,
    COUNT_VALUES,
    END_BATCH,
    FIND_RUNS,
    LEAVE,
    NEXT_RUN,
    OVER_BATCH,
    PAYLOAD,
    frame,
)
from tools.kernels.graph_stages import DENSE8_BATCH, DENSE16_BATCH, MAXIMUM_BATCH, PRODUCT_BATCH, SUM_BATCH
from uqff.graph import DELAY, MAXIMUM, MOVE, PRODUCT, SUM
from uqff.layout import CLAMP, COUNTS_IN, DENSE8, DENSE16, FLOATS_IN, S_CURVE, TABLE

_UNROLLED_TILES = 32
_TOTALS = ("r8", "r9", "r10", "r11")


def _inputs(counts: bool) -> str:
    return thumb_graph.inputs(
        "movs r3, #0; mov r9, r3; mov r11, r3; movs r3, #1; lsls r3, #28; mov lr, r3",
        cortex_m0.input_code(counts) if counts else cortex_m0.UNUSUAL_FLOAT,
        cortex_m0.USUAL_FLOAT,
        "strh r3, [r2]; adds r2, #2",
        "movs r3, #0" + cortex_m0.INPUT_STATUS,
        counts,
    )


_OUTPUT_SLOTS = "HEADER LIST STRIDE OUT LIMIT CURVE "  # CURVE is a fused ReLU's header, or else 0.
# With r6 at the header that may be fused, and r3 = count. Leaves those slots in r0 and r2-r6.
_CHOOSE_OUTPUT = """
    ldrb r4, [r6, #header.op]; ldrb r2, [r6, #header.below]; subs r4, #CLAMP; orrs r2, r4; beq into_codes
    movs r6, #0
into_values:
    ldr r4, [r1, #state.values]; ldr r5, [r1, #state.value_room]; lsls r3, #2; adds r5, r4; subs r5, r3; b chosen
into_codes:
    ldr r4, [r1, #state.target]; lsls r3, #1; movs r5, #0; mvns r5, r5
chosen:
    ldr r2, [r1, #state.codes]; push {lr}; sub sp, #FRAME - CURVE - 4; push {r0, r2-r6}
"""
_FINISH = f"{COUNT_VALUES} ldr r2, [sp, #CURVE]; cmp r2, #0; beq 1f; adds r0, #STAGE_SIZE; 1: {LEAVE}"


def _rescale(total: str) -> str:
    return f"""
        ldm r0!, {{r5, r6}}; asrs {total}, r5; asrs r7, r5, #16; muls {total}, r7, {total}; adds {total}, r6
        lsrs r5, #8; asrs {total}, r5
    """


def _store_values(pairs: Iterable[str]) -> str:
    """At r1. Each of ``pairs`` brings two totals into r2 and r3."""
    return "".join(f"{pair}; {_rescale('r2')} {_rescale('r3')} stm r1!, {{r2, r3}}\n" for pair in pairs)


def _store_codes(totals: Iterable[str]) -> str:
    """At r1, through the ReLU whose header is at r3. Each of ``totals`` brings one into r4."""
    codes = (
        f"{total}; {_rescale('r4')} asrs r5, r4, #31; bics r4, r5; cmp r4, r2; bhi over{i}\n"
        f"limited{i}: subs r4, r3; strh r4, [r1, #{2 * i}]\n"
        for i, total in enumerate(totals)
    )
    return f"ldrh r2, [r3, #header.top]; ldrh r3, [r3, #header.centre]; {''.join(codes)} adds r1, #8"


_OVER_THE_TOP = "".join(
    f"""
    over{i}:
        ldr r5, [sp, #CURVE]; ldrb r5, [r5, #header.above]; ldr r6, [sp, #STATE]; ldr r4, [r6, #state.status]
        orrs r4, r5; str r4, [r6, #state.status]; movs r4, r2; b limited{i}
    """
    for i in range(4)
)
_FIND_END = "ldr r2, [sp, #OUT]; ldr r3, [sp, #STRIDE]; adds r2, r3; str r2, [sp, #END]"

_ONE_CODE = "ldrh r0, [r3]; sxth r0, r0; adds r3, #2; add r11, r0; stm r2!, {r0}; subs r4, #1"
_PAIRS = (_TOTALS[:2], _TOTALS[2:])


def _dense_ending(kind: str, wide: bool) -> str:
    """Stores a group's values or codes, and begins the next group."""
    if kind == "values":
        return f"to_values: {dense.store_values(wide)} {dense.next_group(wide, '1f')} 1: b computed\n"
    curves = [fused(kind, f"{kind}{i}", "r4", ("r2", "r3"), ("r5", "r6")) for i in range(2 if wide else 4)]
    codes = (
        f"{dense.total(wide, i, 'r4', 'r5')} {_rescale('r4')} {curve.usual} strh r4, [r1, #{2 * i}]\n"
        for i, curve in enumerate(curves)
    )
    asides, half = [curve.aside for curve in curves], len(curves) // 2
    return f"""
        {"".join(asides[:half])}
    to_{kind}:
        ldr r1, [sp, #OUT]; ldr r2, [sp, #CONSTANTS]; ldr r3, [sp, #SECOND_CONSTANT]; {"".join(codes)}
        adds r1, #{2 * len(curves)}; {dense.next_group(wide, "1f")}
    1:  b computed
        {"".join(asides[half:])}
    """


_FOUR_CODES = """
    ldm r3!, {r1, r7}; sxth r0, r1; asrs r1, #16; sxth r6, r7; asrs r7, #16
    add r11, r0; add r11, r1; add r11, r6; add r11, r7; stm r2!, {r0, r1, r6, r7}
"""
_TWO_CODES = "ldm r3!, {r1}; sxth r0, r1; asrs r1, #16; add r11, r0; add r11, r1; stm r2!, {r0, r1}"
# The window goes to r2 as words, up to r12, and the sum of its codes to r11. Cell 0 is at r10.
_GATHER = f"""
1:  {NEXT_RUN}
    add r3, r10; uxth r4, r4; lsrs r0, r3, #2; bcc 2f
    {_ONE_CODE}; beq 6f
2:  subs r4, #8; bmi 4f
3:  {_FOUR_CODES * 2} subs r4, #8; bpl 3b
4:  lsls r4, #29; beq 6f; bpl 5f; {_FOUR_CODES}
5:  lsls r4, #1; bpl 5f; {_TWO_CODES}
5:  lsls r4, #1; bpl 6f; {_ONE_CODE}
6:  cmp r2, r12; bne 1b
    movs r4, #0; str r4, [r2]  @ the second column of an odd last tile
"""
_DENSE_SLOTS = "HEADER ENDING CONSTANTS SECOND_CONSTANT CURVE_AT OUT LIMIT STRIDE FOLLOWING CODES LAST_CODE CODES_END"


def _dense(wide: bool) -> str:
    """It fuses any curve but a table."""

    def ending(kind: str) -> str:
        """Its distance from the tiles, in r1."""
        return f"movs r1, #:lower8_15:(to_{kind} - tiles); lsls r1, #8; adds r1, #:lower0_7:(to_{kind} - tiles)"

    return f"""
        {frame(_DENSE_SLOTS + " END EXCESS EXCESS_TOP")} .equ STATE_AT, STATE
        {BEGIN_LAYER}
        push {{lr}}; sub sp, #FRAME - STRIDE; ldrh r7, [r0, #header.count]; ldrh r3, [r0, #header.size]
        ldr r2, [r1, #state.codes]; ldrh r5, [r0, #header.top]; lsls r5, #2; adds r5, r2; lsls r6, r3, #2; adds r6, r2
        str r2, [sp, #CODES - STRIDE]; str r5, [sp, #LAST_CODE - STRIDE]; str r6, [sp, #CODES_END - STRIDE]
        lsls r4, r3, #{int(wide)}; adds r4, #8; muls r4, r7, r4; adds r4, r0; adds r4, #PAYLOAD
        {dense.entry(wide, _UNROLLED_TILES)} mov r8, r3; mov r9, r1
        ldrb r2, [r4, #header.op]; ldr r5, [r1, #state.target]; lsls r7, #1; movs r6, #STAGE_SIZE
        cmp r2, #S_CURVE; beq 3f; cmp r2, #CLAMP; beq 2f
        lsls r7, #1; str r4, [sp, #FOLLOWING - STRIDE]; ldr r5, [r1, #state.values]; ldr r6, [r1, #state.value_room]
        adds r6, r5; subs r6, r7; {ending("values")}; b 5f
    2:  {load_constants("clamp", "r4", "r2", "r3")} ldrb r1, [r4, #header.below]; cmp r1, #0; beq 1f
        {ending("clamp")}; b 4f
    1:  {ending("relu")}; b 4f
    3:  {load_constants("s_curve", "r4", "r2", "r3")} {ending("s_curve")}
    4:  adds r6, r4; str r6, [sp, #FOLLOWING - STRIDE]; movs r6, #0; mvns r6, r6
    5:  str r7, [sp]; bl found_tiles
    tiles:
        {dense.tile(wide) * _UNROLLED_TILES}
        cmp r1, r12; bne 1f; ldr r2, [sp, #ENDING]; bx r2
    1:  b tiles
        {_dense_ending("values", wide)} {_dense_ending("relu", wide)}
    found_tiles:
        add r1, lr; add lr, r8; push {{r0-r6}}; mov r1, r9; b position
    finished:
        {COUNT_VALUES} ldr r0, [sp, #FOLLOWING]; {LEAVE}
    computed:
        {thumb_graph.next_position()}
    position:
        {FIND_RUNS}
        ldr r3, [r1, #state.memory]; mov r10, r3; ldr r2, [sp, #CODES]; ldr r3, [sp, #LAST_CODE]; mov r12, r3
        movs r3, #0; mov r11, r3
        {_GATHER}
        mov r6, r11; {dense.excess(wide)} str r6, [sp, #EXCESS]; {"str r7, [sp, #EXCESS_TOP]" if wide else ""}
        {_FIND_END}
        ldr r0, [sp, #HEADER]; adds r0, #PAYLOAD; ldr r1, [sp, #CODES_END]; mov r12, r1; ldr r1, [sp, #CODES]
        {dense.begin_group(wide)}
        {_dense_ending("clamp", wide)} {_dense_ending("s_curve", wide)}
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
    """Of the codes at r2 and r3, with their shifts in r1. The multiplier takes the product's halves in turn."""
    return f"""
        movs r7, #{2 * lane}; ldrsh r4, [r2, r7]; ldrsh r5, [r3, r7]
        asrs r4, r1; ldrh r6, [r0, #{4 + 2 * lane}]; adds r4, r6; sxth r4, r4
        lsrs r6, r1, #8; asrs r5, r6; ldrh r6, [r0, #{12 + 2 * lane}]; adds r5, r6; sxth r5, r5
        muls r4, r5, r4; adds r7, #20; ldrsh r6, [r0, r7]; uxth r5, r4; asrs r4, #16
        muls r4, r6, r4; muls r5, r6, r5; asrs r5, #16; add {_TOTALS[lane]}, r4; add {_TOTALS[lane]}, r5
    """


_FOUR_TOTALS = [f"mov r4, {total}" for total in _TOTALS]
_TWO_TOTALS = [f"mov r2, {first}; mov r3, {second}" for first, second in _PAIRS]
_WEIGHT = "ldrh r4, [r0, #{index}]; sxth r4, r4; muls r3, r4, r3"
_WEIGH_TOTALS = "".join(
    f"mov r3, {total}; {_WEIGHT.format(index=2 * lane)}; mov {total}, r3;" for lane, total in enumerate(_TOTALS)
)

# KIND is 4 for each product, plus 2 if some tap is off a word, plus 1 if the weights are stored once.
_NOTE_ALIGNMENT = """
    orrs r7, r6; orrs r7, r5; movs r2, #2; ands r7, r2
    ldr r3, [sp, #KIND]; bics r3, r2; orrs r3, r7; str r3, [sp, #KIND]
"""
_COPY_RUN = """
    movs r0, r2; orrs r0, r3; lsrs r0, #2; bcs 4f; adds r4, r2  @ by words, it may copy three codes too many
2:  ldm r3!, {r0, r1}; stm r2!, {r0, r1}; cmp r2, r4; blo 2b
    movs r2, r4; b 5f
4:  adds r3, r4; adds r2, r4; negs r4, r4
2:  ldrh r0, [r3, r4]; strh r0, [r2, r4]; adds r4, #2; bne 2b
5:
"""
_NEXT_LANES = "str r1, [sp, #OUT]; movs r2, #8; add lr, r2; ldr r2, [sp, #END]; cmp r1, r2"
_LARGER = "ldrsh r5, [r2, r1]; ldrsh r6, [r3, r1]; cmp r5, r6; bge 2f; movs r5, r6; 2: strh r5, [r4, r1]; subs r1, #2;"


def _tap(is_first: bool = False) -> str:
    """Of four channels on a word."""
    terms = _two_terms("r2", "r4", "r8", "r9") + _two_terms("r3", "r5", "r10", "r11")
    loads = "ldm r1!, {r2}; add r2, lr; ldm r2, {r2, r3}; ldm r0!, {r4, r5}"
    return loads + (terms.replace("add ", "mov ") if is_first else terms)


def _depthwise(taps: int) -> str:
    """A position of a sum with its ReLU."""
    name = f"depthwise_{taps}"
    curves = [fused("relu", f"{name}_{lane}", "r4", ("r2", "r3"), ("r5", "r6")) for lane in range(4)]
    codes = (
        f"{total}; {_rescale('r4')} {curve.usual} strh r4, [r1, #{2 * lane}]\n"
        for lane, (total, curve) in enumerate(zip(_FOUR_TOTALS, curves, strict=True))
    )
    return f"""
    {name}:
        ldr r3, [sp, #CURVE]; ldr r3, [r3, #header.top]; mov r12, r3
    {name}_group:
        ldr r1, [sp, #LIST]; {_tap(is_first=True)} {_tap() * (taps - 1)}
        ldr r1, [sp, #OUT]; mov r3, r12; uxth r2, r3; lsrs r3, #16; {"".join(codes)}
        adds r1, #8; {_NEXT_LANES}; beq 1f; b {name}_group
    1:  bl computed
        {"".join(curve.aside for curve in curves)}
    """


_CHOOSE_GATE, _GATES = gates()
_TAPS = f"""
    {frame(_OUTPUT_SLOTS + "LIST_END KIND END LANE STEP LEFT_END AGAIN")} {PAYLOAD}
    {_CHOOSE_GATE}
    {BEGIN_LAYER}
    ldrh r3, [r0, #header.count]; ldrb r2, [r0, #header.op]; movs r6, #0; cmp r2, #MAXIMUM; beq into_codes
    cmp r2, #SUM; bne into_values
    ldr r2, [r0, #POSITIONS]; cmp r2, #1; beq into_values  @ a lone position may overwrite its own taps
    ldrb r2, [r0, #header.shift]; movs r6, #1; cmp r2, #0; bne 1f; ldrh r6, [r0, #header.size]
1:  lsls r6, #1; adds r6, #8; muls r6, r3, r6; adds r6, r0; adds r6, #PAYLOAD
    {_CHOOSE_OUTPUT}
    ldrh r7, [r0, #header.centre]; ldrb r6, [r0, #header.shift]; lsls r7, #2; adds r7, r6; str r7, [sp, #KIND]
    ldrh r6, [r0, #header.size]; lsls r6, #2; adds r6, r2; str r6, [sp, #LIST_END]
    {thumb_graph.over_taps(_FINISH, _COPY_RUN, "uxtb r1, r3; orrs r7, r1", _NOTE_ALIGNMENT)}
    {_FIND_END}
    ldr r2, [sp, #LIST_END]; mov r12, r2; ldr r7, [sp, #LANE]
    ldrb r2, [r0, #header.op]; adds r0, #PAYLOAD; cmp r2, #MAXIMUM; beq 1f; b weigh
1:
    mov r8, r0; ldr r1, [sp, #LIST]; adds r0, r1, #4; adds r0, #4; cmp r0, r12; beq larger; movs r0, r7
1:  ldr r1, [sp, #LIST]; {_each_code("movs r{low}, r3", "r0")}; b 3f
2:  {_each_code("cmp r3, r{low}; ble 9f; movs r{low}, r3; 9:", "r0")}
3:  cmp r1, r12; bne 2b
    ldr r1, [sp, #OUT]; strh r4, [r1]; strh r5, [r1, #2]; strh r6, [r1, #4]; strh r7, [r1, #6]
    adds r0, #8; adds r1, #8; str r1, [sp, #OUT]; ldr r2, [sp, #END]; cmp r1, r2; bne 1b
    mov r0, r8; b computed
larger:  @ of two taps, from the last channel down
    ldm r1!, {{r2, r3}}; adds r2, r7; adds r3, r7; ldr r4, [sp, #OUT]; ldr r1, [sp, #END]; str r1, [sp, #OUT]
    subs r1, r4; subs r1, #2
1:  {_LARGER * 4} bpl 1b
    mov r0, r8; b computed
to_depthwise:
    {"".join(f"cmp r3, #{taps}; bne 1f; b depthwise_{taps}; 1:" for taps in DEPTHWISE_TAPS)} b group
weigh:
    mov lr, r7; ldr r2, [sp, #KIND]; ldr r3, [sp, #CURVE]; cmp r2, #0; bne group; cmp r3, #0; beq group
    ldr r3, [sp, #HEADER]; ldrh r3, [r3, #header.size]; b to_depthwise
    {_OVER_THE_TOP}
fused:
    {_store_codes(_FOUR_TOTALS)}
    {_NEXT_LANES}; beq all_weighed
group:
    movs r2, #0; mov r8, r2; mov r9, r2; mov r10, r2; mov r11, r2
    ldr r1, [sp, #LIST]; ldr r2, [sp, #KIND]; cmp r2, #0; bne unusual
1:  {_tap()}
    cmp r1, r12; bne 1b
rescale:
    ldr r1, [sp, #OUT]; ldr r3, [sp, #CURVE]; cmp r3, #0; bne fused
values:
    {_store_values(_TWO_TOTALS)}
    {_NEXT_LANES}; bne group
all_weighed:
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
    lsls r4, r3, #2; adds r3, r4, r1; str r3, [sp, #LEFT_END]
1:  ldr r3, [r1, r4]; ldm r1!, {{r2}}; add r2, lr; add r3, lr; mov r12, r1; ldrh r1, [r0]
    {"".join(map(_product, range(4)))}
    adds r0, #PRODUCT_BYTES; mov r1, r12; ldr r2, [sp, #LEFT_END]; ldr r4, [sp, #LIST]; subs r4, r2, r4
    cmp r1, r2; beq 2f; b 1b
2:  ldr r2, [sp, #LIST_END]; mov r12, r2; adds r1, r4; cmp r1, r2; beq 3f; mov r7, lr; b addends
3:  ldr r1, [sp, #OUT]; b values
    .set CURVE_AT, CURVE; .set STATE_AT, STATE
    {"".join(map(_depthwise, DEPTHWISE_TAPS))}
    {_GATES}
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
            {interpolate(value, "r3", "r4", "r10", "r0")}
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


_HALFWORD = "ldrh r0, [r3]; strh r0, [r2]; adds r3, #2; adds r2, #2"
_FOUR_WORDS = "ldm r3!, {r0, r1, r6, r7}; stm r2!, {r0, r1, r6, r7};"
# r6 carries half a word from each step to the next.
_SHIFTED_WORDS = """
    ldm r3!, {r1, r7}; lsls r0, r1, #16; orrs r0, r6; lsrs r1, #16; lsls r6, r7, #16; orrs r1, r6; lsrs r6, r7, #16
    stm r2!, {r0, r1}
"""
# r4 of them from r3 to r2, lowest first.
_COPY_CODES = f"""
    cmp r4, #4; blo 5f; lsrs r0, r2, #2; bcc 1f; {_HALFWORD}; subs r4, #1
1:  lsrs r0, r3, #2; bcs 3f; subs r4, #32; bmi 2f
1:  {_FOUR_WORDS * 4} subs r4, #32; bpl 1b
2:  adds r4, #24; bmi 4f
2:  {_FOUR_WORDS} subs r4, #8; bpl 2b
    b 4f
3:  subs r4, #8; bmi 4f; ldrh r6, [r3]; adds r3, #2
3:  {_SHIFTED_WORDS * 2} subs r4, #8; bpl 3b
    subs r3, #2
4:  adds r4, #8; beq 6f
5:  lsls r4, #1; adds r2, r4; adds r3, r4; negs r4, r4
5:  ldrh r0, [r3, r4]; strh r0, [r2, r4]; adds r4, #2; bne 5b
6:
"""

FUNCTIONS = thumb_normalise.CORTEX_M0

STAGES = {
    (FLOATS_IN,): _inputs(counts=False),
    (COUNTS_IN,): _inputs(counts=True),
    (DENSE8, DENSE8_BATCH): _dense(wide=False),
    (DENSE16, DENSE16_BATCH): _dense(wide=True),
    (DELAY,): thumb_graph.delay(_COPY_CODES),
    (MOVE,): thumb_graph.move(_COPY_CODES),
    (SUM, PRODUCT, MAXIMUM, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH): _TAPS,
    (CLAMP,): _CLAMP,
    (TABLE,): _TABLE,
    (S_CURVE,): _s_curve(),
}
