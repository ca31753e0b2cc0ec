"""What both Thumb kernels share, in ARMv6-M: the walk over a file's stages, and the stages that are seldom hot.

A stage is entered with r0 at its header and leaves it at the next. A stage that writes codes leaves their sum in r8.
In the assembly, ``;`` separates instructions and ``@`` starts a comment.
"""

from abc import ABC, abstractmethod

from uqff import layout

_LOCALS = ("STATUS", "HEADER", "WIDE", "END", "EXCESS", "FROM", "TO", "REWIND")
_ARGUMENTS = ("CODES", "VALUES", "INPUT", "OUTPUT", "LAST_STATUS", "NAN_COUNT")
_FIELDS = {"OP": 0, "SHIFT": 1, "BELOW": 2, "ABOVE": 3, "COUNT": 4, "SIZE": 6, "TOP": 8, "CENTRE": 10, "TABLE": 12}
_NAMED = ("STAGE_SIZE", "DENSE8", "COUNTS_OUT", "OUT_OF_RANGE", "CLIPPED", "NOT_FINITE")
_SYMBOLS = (
    {name: 4 * slot for slot, name in enumerate(_LOCALS + _ARGUMENTS)}
    | _FIELDS
    | {name: getattr(layout, name) for name in _NAMED}
)
_STAGES = {
    layout.FLOATS_IN: "floats_in",
    layout.COUNTS_IN: "counts_in",
    layout.DENSE8: "dense",
    layout.DENSE16: "dense",
    layout.CLAMP: "clamp",
    layout.TABLE: "table",
    layout.S_CURVE: "s_curve",
    layout.SOFTMAX: "softmax",
    layout.FINISH: "finish",
    layout.FLOATS_OUT: "floats_out",
    layout.COUNTS_OUT: "counts_out",
}


class Core(ABC):
    """The loops that each instruction set has its own way to run. Codes are stored as the core likes to load them."""

    backend: str
    cpu: str
    save_high: str  # Pushes r8-r11 and lr.
    restore_high: str  # And returns.
    load_code: str  # r3 from r2, which advances.

    @abstractmethod
    def inputs(self, counts: bool) -> str:
        """Records at r0 up to r12, inputs at r1, codes to r2, r10 to narrow by. r8 and r9 are 0. Flags in r3."""

    @abstractmethod
    def dense(self) -> str:
        """Groups at r0, codes at r1, r3 columns, values from r2 up to END. Even rows start from EXCESS."""

    @abstractmethod
    def clamp(self) -> str:
        """Values at r1 up to r12, codes to r2. r7 gathers signs, and r9 is set on meeting the top; both start at 0."""

    @abstractmethod
    def table(self) -> str:
        """As ``clamp``, with the table at r10."""

    @abstractmethod
    def s_curve(self) -> str:
        """As ``table``, for one of 512 segments that has no tail and raises no flag."""

    @abstractmethod
    def reciprocal(self) -> str:
        """Shifts r0 down to 20 bits, adding the shift to r6. Leaves 2**39 / r0 as two digits of ten bits, r4 and r5."""

    @abstractmethod
    def float_bits(self) -> str:
        """The float r3 * 2**(r4 - 126), in r3."""


def rescale(total: str, scales: str, bias: str, scratch: str) -> str:
    """A shift by a register takes only its low byte, so the first shift needs no unpacking."""
    return f"""
        asrs {total}, {scales}
        asrs {scratch}, {scales}, #16; muls {total}, {scratch}, {total}; adds {total}, {bias}
        lsrs {scales}, #8; asrs {total}, {scales}
    """


_OVER_VALUES = "ldrh r2, [r0, #COUNT]; ldr r1, [sp, #VALUES]; lsls r2, #2; adds r2, r1; mov r12, r2"
_FIND_TABLE = "ldr r3, [r0, #TABLE]; adds r3, r0; mov r10, r3"


def _inputs(core: Core, counts: bool) -> str:
    return f"""
        ldrh r3, [r0, #COUNT]; ldrb r4, [r0, #SHIFT]; ldr r1, [sp, #INPUT]; ldr r2, [sp, #CODES]
        adds r0, #STAGE_SIZE; lsls r3, #4; adds r3, r0; mov r12, r3; mov r10, r4
        movs r3, #0; mov r8, r3; mov r9, r3
        {core.inputs(counts)}
        str r3, [sp, #STATUS]
        bl dense
    """


def _dense(core: Core) -> str:
    return f"""
        mov r6, r8; lsls r6, #7; negs r6, r6  @ even rows are stored plus 128
        ldrb r4, [r0, #OP]; ldrh r5, [r0, #COUNT]; ldrh r3, [r0, #SIZE]
        ldr r1, [sp, #CODES]; ldr r2, [sp, #VALUES]; str r6, [sp, #EXCESS]
        adds r0, #STAGE_SIZE; subs r4, #DENSE8; lsls r5, #2; adds r5, r2
        str r4, [sp, #WIDE]; str r5, [sp, #END]
        {core.dense()}
    """


def _curve(loop: str, has_table: bool, flags: bool) -> str:
    raise_flags = """
        ldrb r1, [r0, #BELOW]; ldrb r2, [r0, #ABOVE]; ldr r3, [sp, #STATUS]
        asrs r7, #31; ands r1, r7; orrs r3, r1
        mov r1, r9; cmp r1, #0; beq 9f; orrs r3, r2
    9:  str r3, [sp, #STATUS]
    """
    return f"""
        str r0, [sp, #HEADER]
        {_OVER_VALUES}
        ldr r2, [sp, #CODES]
        {_FIND_TABLE if has_table else ""}
        movs r7, #0; mov r8, r7
        {"mov r9, r7" if flags else ""}
        {loop}
        ldr r0, [sp, #HEADER]
        {raise_flags if flags else ""}
        adds r0, #STAGE_SIZE
        bl next
    """


def _softmax(core: Core) -> str:
    return f"""
        ldrb r6, [r0, #SHIFT]
        {_OVER_VALUES}
        {_FIND_TABLE}
        adds r0, #STAGE_SIZE; mov r11, r0
        movs r0, r1; ldr r7, [r1]
    1:  ldm r0!, {{r2}}; cmp r2, r7; ble 2f; movs r7, r2  @ the highest logit
    2:  cmp r0, r12; bne 1b
        movs r0, #0  @ the total
    3:  ldr r2, [r1]; subs r2, r7, r2
        movs r3, r2; lsrs r3, r6  @ segment
        movs r4, r3; lsls r4, r6; subs r2, r4  @ fraction
        lsls r4, r3, #25; lsrs r4, #23; add r4, r10; ldm r4, {{r4, r5}}
        subs r5, r4, r5; muls r5, r2, r5; asrs r5, r6; subs r4, r5
        lsrs r3, #7; cmp r3, #30; bls 4f; movs r3, #30  @ halvings
    4:  lsrs r4, r3; adds r4, #1; lsrs r4, #1; adds r0, r4
        stm r1!, {{r4}}; cmp r1, r12; bne 3b
        movs r6, #6
        {core.reciprocal()}
        ldr r1, [sp, #VALUES]
    5:  ldr r2, [r1]; movs r3, r5; muls r3, r2, r3; lsrs r3, #10; muls r2, r4, r2; adds r2, r3; lsrs r2, r6
        stm r1!, {{r2}}; cmp r1, r12; bne 5b
        mov r0, r11
        bl next
    """


def _finish(core: Core) -> str:
    def loop(source: str, load: str) -> str:
        return f"""
            ldr r2, [sp, #{source}]
        1:  {load}
            ldm r0!, {{r4, r5}}
            {rescale("r3", "r4", "r5", "r6")}
            ldm r0!, {{r4, r5}}
            cmp r3, r5; ble 2f; movs r3, r5
        2:  cmp r3, r4; bge 3f; movs r3, r4
        3:  stm r1!, {{r3}}; cmp r1, r12; bne 1b
            cmp r7, #COUNTS_OUT; beq done
            bl next
        """

    return f"""
        ldrb r3, [r0, #SHIFT]; ldrh r2, [r0, #COUNT]; ldr r1, [sp, #VALUES]; adds r0, #STAGE_SIZE
        lsls r4, r2, #4; ldrb r7, [r0, r4]; cmp r7, #COUNTS_OUT; bne 4f
        ldr r1, [sp, #OUTPUT]  @ counts need no converting, so they go straight there
    4:  lsls r2, #2; adds r2, r1; mov r12, r2; cmp r3, #0; bne finish_codes
        {loop("VALUES", "ldm r2!, {r3}")}
    finish_codes:
        {loop("CODES", core.load_code)}
    """


def _outputs(convert: str) -> str:
    return f"""
        {_OVER_VALUES}
        ldr r2, [sp, #OUTPUT]
    8:  ldm r1!, {{r3}}
        {convert}
        stm r2!, {{r3}}; cmp r1, r12; bne 8b
    """


def source(core: Core) -> str:
    """Run as a function, it returns the address of ``entry``, which takes r0 at the first stage and ``_ARGUMENTS``."""
    symbols = "\n".join(f".equ {name}, {value}" for name, value in _SYMBOLS.items())
    jumps = "\n".join(f"bl {_STAGES[op]}" for op in range(len(_STAGES)))
    return f"""
        {symbols}
        bl end
    entry:
        {core.save_high}
        push {{r1-r6}}; sub sp, #{4 * len(_LOCALS)}
    next:
        ldrb r1, [r0, #OP]; lsls r1, #2; add pc, r1; nop
        {jumps}
    floats_in:
        {_inputs(core, False)}
    not_finite:
        ldr r1, [sp, #NAN_COUNT]; ldr r2, [sp, #OUTPUT]
        movs r3, #0xFF; lsls r3, #1; adds r3, #1; lsls r3, #22  @ NaN
        b 2f
    1:  stm r2!, {{r3}}
    2:  subs r1, #1; bpl 1b
        movs r0, #NOT_FINITE
        bl leave
    counts_in:
        {_inputs(core, True)}
    clamp:
        {_curve(core.clamp(), has_table=False, flags=True)}
    table:
        {_curve(core.table(), has_table=True, flags=True)}
    s_curve:
        {_curve(core.s_curve(), has_table=True, flags=False)}
    dense:
        {_dense(core)}
    softmax:
        {_softmax(core)}
    finish:
        {_finish(core)}
    counts_out:
        {_outputs("")}
        b done
    floats_out:
        {_outputs("ldrb r4, [r0, #STAGE_SIZE]; adds r0, #1; " + core.float_bits())}
    done:
        ldr r0, [sp, #STATUS]
    leave:
        ldr r1, [sp, #LAST_STATUS]; strb r0, [r1]
        add sp, #{4 * len(_LOCALS + _ARGUMENTS)}
        {core.restore_high}
    end:
        mov r0, lr
    """
