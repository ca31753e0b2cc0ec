"""What the graph stages of both Thumb cores share, in ARMv6-M. thumb.py has the calling convention.

A layer by hand does the first two steps of graph_stages.py itself, one position after another, and returns when the
values are full or it has no positions left. It keeps these on its stack:

HEADER  its header          OUT    where the next result goes    LIMIT  the last OUT that leaves room for a position
STRIDE  a position's bytes  END    where this position's end

A layer may fuse the curve that follows: it applies that in its registers, writes the codes itself, and so has no
LIMIT. qff/graph_work.py knows which do.
"""

from collections.abc import Callable
from itertools import groupby

from qff.graph_work import GATES, Gate
from tools.kernels.by_hand.thumb import ANSWER_NOT_FINITE
from tools.kernels.graph_stages import PRODUCT_BYTES
from tools.kernels.records import Kept
from uqff.graph import FILLED


def frame(slots: str) -> str:
    """Names the words of a stage's stack. Above them lie lr, and then the state."""
    names = slots.split()
    places = {name: 4 * index for index, name in enumerate([*names, "FRAME", "STATE"])}
    return "".join(f".equ {name}, {offset}\n" for name, offset in places.items())


PAYLOAD = ".equ TARGET, 16; .equ POSITIONS, 20; .equ PAYLOAD, 24"
LEAVE = "add sp, #FRAME; pop {pc}"

# With r0 at the header and r1 at the state, which it keeps.
BEGIN_LAYER = f"""
    {PAYLOAD}
    ldr r2, [r1, #state.left]; cmp r2, #0; bne 1f
    ldr r4, [r0, #TARGET]; ldr r5, [r1, #state.memory]; ldr r3, [r0, #header.table]; ldr r6, [r0, #POSITIONS]
    lsls r4, #1; adds r4, r5; adds r3, r0
    str r0, [r1, #state.operation]; str r6, [r1, #state.left]; str r3, [r1, #state.segment]
    str r2, [r1, #state.index]; str r4, [r1, #state.target]
1:
"""

# With r1 at the state, for the curve.
COUNT_VALUES = """
    ldr r2, [sp, #OUT]; ldr r3, [r1, #state.values]; subs r2, r3; lsrs r2, #2; str r2, [r1, #state.filled]
"""

# With r1 at the state: r5 is at the window's first run, r8 is its base and r9 its index.
FIND_RUNS = """
    ldr r3, [r1, #state.segment]; ldr r7, [r1, #state.index]; ldr r6, [r3]; ldrh r5, [r3, #6]
    lsls r5, #3; adds r5, r3; mov r8, r6; mov r9, r7
"""

# r3 becomes the next run's distance in bytes from cell 0, and r4 its length and advance. It changes r0 and r1.
NEXT_RUN = """
    ldm r5!, {r3, r4}; asrs r0, r4, #16; mov r1, r9; muls r0, r1, r0; cmp r3, #0; bmi 9f; add r3, r8
9:  adds r3, r0; lsls r3, #1
"""


def next_position(new_segment: str = "") -> str:
    """Goes to ``finished`` if there is none, or no room for it. Keeps r0, and leaves r1 at the state."""
    return f"""
        ldr r1, [sp, #STATE]; ldr r2, [r1, #state.left]; subs r2, #1; str r2, [r1, #state.left]; beq finished
        ldr r3, [r1, #state.segment]; ldr r2, [r1, #state.index]; ldr r6, [sp, #OUT]; ldr r7, [sp, #LIMIT]
        ldrh r4, [r3, #4]; adds r2, #1; cmp r2, r4; bne 1f
        adds r3, #8; str r3, [r1, #state.segment]; movs r2, #0; {new_segment}
    1:  str r2, [r1, #state.index]; cmp r6, r7; bhi finished
    """


def over_taps(finish: str, copy_run: str, each_run: str = "", listed: str = "") -> str:
    """Lists each window's taps from LIST to LIST_END, and goes on to ``compute``, which comes back to ``computed``.

    A tap's codes lie at LANE plus its entry. Where all runs advance alike, the next position only adds STEP to LANE;
    an odd STEP says that they do not. A layer without a LIMIT then counts the segment off at once, and goes on AGAIN
    for so many positions. ``each_run`` may set the low half of r7, which ``listed`` finds there.
    ``copy_run`` copies r4 bytes from r3 to r2, and moves r2 past them.
    """
    return f"""
        movs r2, #0; str r2, [sp, #AGAIN]; b list
    gather:  @ a window whose taps are not in one piece each, after its list
        ldrh r7, [r0, #header.size]; muls r7, r6, r7; mov r4, r12; adds r7, r4; mov r11, r2; mov r2, r12
    1:  {NEXT_RUN}
        ldr r0, [sp, #LANE]; adds r3, r0; uxth r4, r4; lsls r4, #1; {copy_run}
        cmp r2, r7; bne 1b
        ldr r0, [sp, #LANE]; mov r3, r12; subs r3, r0; mov r2, r11
    3:  stm r2!, {{r3}}; adds r3, r6; cmp r2, r12; bne 3b
        movs r7, #0; movs r5, #1; b all_listed
    finished:
        {finish}
    lone_list:  @ of a segment with one position
        ldm r5!, {{r3, r4}}; cmp r3, #0; bmi 1f; add r3, r8
    1:  lsls r3, #1; {each_run}; uxth r4, r4; lsls r4, #1; adds r4, r3
    2:  stm r2!, {{r3}}; adds r3, r6; cmp r3, r4; bne 2b
        cmp r2, r12; bne lone_list
        movs r5, #1; b all_listed
    uncounted:
        {next_position("movs r5, #1")}
        ldr r0, [sp, #HEADER]; lsls r4, r5, #31; beq stepped
    list:
        {FIND_RUNS}
        ldr r4, [r1, #state.memory]; str r4, [sp, #LANE]; ldr r2, [sp, #LIST]; ldr r4, [sp, #LIST_END]
        ldrh r6, [r0, #header.top]; ldrb r3, [r0, #header.below]; ldr r7, [r5, #4]
        mov r12, r4; lsls r6, #1; cmp r3, #0; bne 1f; b gather
    1:  mov r10, r7; movs r7, #0; ldr r3, [r1, #state.segment]; ldrh r3, [r3, #4]; cmp r3, #1; beq lone_list
    1:  {NEXT_RUN}
        mov r1, r10; eors r1, r4; lsrs r1, #16; lsls r1, #16; orrs r7, r1; {each_run}
        uxth r4, r4; lsls r4, #1; adds r4, r3
    2:  stm r2!, {{r3}}; adds r3, r6; cmp r3, r4; bne 2b
        cmp r2, r12; bne 1b
        movs r5, #1; lsrs r1, r7, #16; bne all_listed
        mov r5, r10; asrs r5, #16; lsls r5, #1; ldr r1, [sp, #LIMIT]; adds r1, #1; bne all_listed
        ldr r1, [sp, #STATE]; ldr r3, [r1, #state.segment]; ldrh r3, [r3, #4]; subs r3, #1; str r3, [r1, #state.index]
        mov r4, r9; subs r3, r4; str r3, [sp, #AGAIN]; ldr r4, [r1, #state.left]; subs r4, r3; str r4, [r1, #state.left]
    all_listed:
        str r5, [sp, #STEP]; ldr r0, [sp, #HEADER]; {listed}; b compute
    computed:
        ldr r5, [sp, #STEP]; ldr r4, [sp, #AGAIN]; subs r4, #1; bmi uncounted
        str r4, [sp, #AGAIN]; ldr r0, [sp, #HEADER]
    stepped:
        ldr r4, [sp, #LANE]; adds r4, r5; str r4, [sp, #LANE]
    compute:
    """


def inputs(start: str, convert: str, usual_float: str, store: str, status: str, counts: bool) -> str:
    """Goes through spans of inputs: a period of records or, with r8 = -16, all the uses of one record.

    ``convert`` takes any input. ``usual_float`` is quicker: it takes one that is in its range, and so is finite and
    near its offset, and goes to ``unusual`` for any other. ``status`` leaves the flags in r3.
    """
    unusual = f"""
    unusual: {convert}; b converted
    not_finite: ldr r1, [sp, #STATE]; {ANSWER_NOT_FINITE} {LEAVE}
    """
    return f"""
        {frame("FIRST_RECORD LAST_RECORD SPAN LAST_INPUT")}
        ldrh r7, [r0, #header.count]; ldrh r4, [r0, #header.size]; ldrh r5, [r0, #header.top]
        ldrb r6, [r0, #header.shift]; ldr r3, [r0, #header.table]; ldr r2, [r1, #state.memory]
        ldr r1, [r1, #state.inputs]; lsls r3, #1; adds r2, r3; mov r10, r6; adds r0, #STAGE_SIZE
        movs r3, #0; movs r6, r7; cmp r4, #1; beq 1f
        movs r6, r4; cmp r5, #1; beq 2f
        movs r6, r5
    1:  subs r3, #16
    2:  mov r8, r3; lsls r4, #4; adds r4, r0; lsls r6, #2; lsls r7, #2; adds r7, r1; push {{r0, r4, r6, r7, lr}}
        {start}
    span:
        ldr r3, [sp, #SPAN]; adds r3, r1; mov r12, r3
    each:
        {convert if counts else usual_float}
    converted:
        {store}; add r0, r8; cmp r1, r12
        {"" if counts else f"beq 7f; {usual_float} {store}; add r0, r8; cmp r1, r12"}
        bne each
    7:
        ldr r4, [sp, #LAST_RECORD]; ldr r5, [sp, #LAST_INPUT]; cmp r1, r5; beq 8f
        mov r3, r8; subs r0, r3; cmp r0, r4; bne span
        ldr r0, [sp, #FIRST_RECORD]; b span
    8:  movs r0, r4; {status}
        ldr r1, [sp, #STATE]; str r3, [r1, #state.status]; {LEAVE}
        {"" if counts else unusual}
    """


def _gate_key(gate: Gate) -> int:
    """What a gate is first chosen by."""
    return 4 * gate.products + gate.taps


def gate_loops(loop: Callable[[Gate, str, str], str], otherwise: str) -> tuple[str, list[str]]:
    """The text of all, and where each key leads. ``loop`` takes a gate, its label, and the one to try next."""
    text, starts = "", [otherwise] * (max(map(_gate_key, GATES)) + 1)
    for key, alike in groupby(GATES, _gate_key):
        named = {f"gate_{key}_{number}": gate for number, gate in enumerate(alike)}
        starts[key], *others = *named, otherwise
        text += "".join(loop(gate, name, other) for (name, gate), other in zip(named.items(), others, strict=True))
    return text, starts


class GateRecords:
    """Where the parts of a gate's group lie."""

    def __init__(self, gate: Gate) -> None:
        self._products = gate.products
        self.rescale = self.addend(gate.taps - 2 * gate.products)
        self.size = self.rescale + 32

    def shifts(self, number: int) -> int:
        return PRODUCT_BYTES * number

    def product(self, number: int) -> tuple[int, ...]:
        """Its left offsets, its right offsets and its multipliers."""
        return tuple(self.shifts(number) + at for at in (4, 12, 20))

    def addend(self, number: int) -> int:
        return PRODUCT_BYTES * self._products + 8 * number


def move(copy_codes: str) -> str:
    """``copy_codes`` copies r4 codes from r3 to r2, lowest first, and moves r2 past them. It keeps r5 and r8 to lr."""
    return f"""
        {PAYLOAD}
        ldr r2, [r0, #TARGET]; ldr r3, [r0, #header.table]; ldr r4, [r0, #PAYLOAD]; ldr r5, [r0, #PAYLOAD + 4]
        ldr r6, [r1, #state.turn]; ldr r7, [r1, #state.memory]; ldr r1, [r0, #POSITIONS]
        muls r4, r6, r4; muls r5, r6, r5; adds r2, r5; lsls r2, #1; adds r2, r7; adds r3, r0
        ldrh r5, [r3, #6]; ldr r6, [r3]; lsls r5, #3; adds r5, r3; cmp r1, #1; bne several
        adds r6, r4; ldrh r1, [r0, #header.top]; ldrh r4, [r5, #4]; ldr r3, [r5]; cmp r1, r4; bne several_runs
        cmp r3, #0; bmi 1f; adds r3, r6
    1:  lsls r3, #1; adds r3, r7; adds r0, #PAYLOAD + 8; movs r5, r0; b one_run
    several_runs:
        ldr r3, [r0, #header.table]; adds r3, r0; ldr r4, [r3]; subs r4, r6, r4; movs r1, #1
    several:
        .equ LEFT, 0; .equ SEGMENT, 4; .equ FURTHER, 8
        mov r10, r7; mov r11, r0; push {{r1, r3, r4}}; movs r7, #0
    window:  @ number r7 of the segment at r3, with the turn's step in r4
        ldr r6, [r3]; ldrh r5, [r3, #6]; lsls r5, #3; adds r5, r3; adds r6, r4; mov r8, r6; mov r9, r7
        mov r0, r11; ldrh r0, [r0, #header.top]; lsls r0, #1; adds r0, r2; mov r12, r0
    run:
        {NEXT_RUN}
        add r3, r10; uxth r4, r4; {copy_codes}
        cmp r2, r12; bne another_run
        ldr r1, [sp, #LEFT]; subs r1, #1; bne another_window
        add sp, #12; mov r0, r11; adds r0, #PAYLOAD + 8; bx lr
    another_run:
        b run
    another_window:
        str r1, [sp, #LEFT]; ldr r3, [sp, #SEGMENT]; ldr r4, [sp, #FURTHER]; ldrh r6, [r3, #4]
        mov r7, r9; adds r7, #1; cmp r7, r6; bne 1f; adds r3, #8; str r3, [sp, #SEGMENT]; movs r7, #0
    1:  b window
    one_run:
        {copy_codes}
        movs r0, r5; bx lr
    """


def delay(copy_codes: str) -> str:
    """A line that is not yet filled takes the newest frame in every place, by copying all that it has, back from r9."""
    return f"""
        ldrh r6, [r0, #header.count]; ldrh r4, [r0, #header.size]; ldr r2, [r0, #header.table]
        ldr r3, [r1, #state.memory]; ldr r1, [r1, #state.last_status]; ldrb r1, [r1, #{Kept.fields["marks"].offset}]
        adds r0, #STAGE_SIZE; muls r4, r6, r4; lsls r2, #1; adds r2, r3; adds r3, r2, r6; adds r3, r6
        movs r5, r0; mov r8, r2; mov r9, r2; lsrs r1, #{FILLED.bit_length()}; bcs copy
        lsls r4, #1; add r9, r4; adds r3, r4; mov r10, r3
    fill:
        mov r3, r9; mov r4, r10; subs r4, r3; subs r2, r3, r4; cmp r2, r8; bhs 1f; mov r2, r8
    1:  subs r4, r3, r2; lsrs r4, #1; mov r9, r2
    copy:
        {copy_codes}
        cmp r9, r8; bne fill
        movs r0, r5; bx lr
    """


# Leaves the values at r1 up to r12, and the codes at r2.
OVER_BATCH = """
    ldr r3, [r1, #state.filled]; ldr r2, [r1, #state.target]; ldr r1, [r1, #state.values]
    lsls r3, #2; adds r3, r1; mov r12, r3
"""

# With r0 at the curve's header, r1 at the state and r2 after the codes.
END_BATCH = """
    str r2, [r1, #state.target]; ldr r2, [r1, #state.left]; adds r0, #STAGE_SIZE; cmp r2, #0; beq 9f
    ldr r0, [r1, #state.operation]
9:
"""


def clamp(start: str, floor: str, store_or_limit: str) -> str:
    """Takes four values at a time, in r3-r6, with the top in r7. Any past a limit sends all four to ``limit``.

    A lower limit that raises no flag, which is a ReLU's, has a loop of its own, where ``floor`` applies it.
    """
    return f"""
        {OVER_BATCH}
        ldrh r7, [r0, #header.top]; ldrb r3, [r0, #header.below]; mov r8, r0; {start}
        mov r9, r3; cmp r3, #0; bne signed
    rectified:
        ldm r1!, {{r3-r6}}; {floor}; {store_or_limit}
        cmp r1, r12; bne rectified
    done:
        mov r0, r8; ldr r1, [sp]; {END_BATCH} bx lr
    signed:
        ldm r1!, {{r3-r6}}; {store_or_limit}
        cmp r1, r12; bne signed
        b done
    limit:
        subs r1, #16; mov r0, r8; ldr r6, [sp]; ldr r5, [r6, #state.status]
    1:  ldm r1!, {{r3}}; cmp r3, r7; bls 3f
        cmp r3, #0; blt 2f
        movs r3, r7; ldrb r4, [r0, #header.above]; orrs r5, r4; b 3f
    2:  movs r3, #0; mov r4, r9; orrs r5, r4
    3:  ldrh r4, [r0, #header.centre]; subs r3, r4; strh r3, [r2]; adds r2, #2
        ldr r4, [r6, #state.values]; subs r4, r1, r4; lsls r4, #28; bne 1b
        str r5, [r6, #state.status]; cmp r1, r12; beq done
        mov r3, r9; cmp r3, #0; bne signed
        b rectified
    """
