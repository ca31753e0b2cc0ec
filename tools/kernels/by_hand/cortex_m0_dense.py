"""The parts of a dense layer on ARMv6-M, for chains and graphs alike. The weights are at r0, and the codes at r1.

Rows of 8 bits: a halfword is 256 * odd + even + 128. It is multiplied whole, and the odd row's sum comes off later.
Rows of 16 bits: a halfword is the weight plus 128. A neuron sums its products modulo 2**32, and also their top 24 bits.

The layer keeps CODES, OUT, END, EXCESS and EXCESS_TOP on its stack, the codes' end in r12, and in lr where a group
enters the unrolled tiles.
"""

SUMS = (("r8", "r9"), ("r10", "r11"))


def tile(wide: bool, is_first: bool = False) -> str:
    def one_neuron(word: str, whole: str, top: str) -> str:
        return f"""
            sxth r6, {word}; muls r6, r2, r6; asrs {word}, #16; muls {word}, r3, {word}; adds r6, {word}
            add {whole}, r6; asrs r6, #8; add {top}, r6
        """

    def two_rows(word: str, halfwords: str, odd: str) -> str:
        return f"""
            sxth r6, {word}; asrs r7, r6, #8; muls r6, r2, r6; muls r7, r2, r7; add {halfwords}, r6
            {"mov" if is_first else "add"} {odd}, r7
            asrs r6, {word}, #16; asrs r7, r6, #8; muls r6, r3, r6; muls r7, r3, r7; add {halfwords}, r6; add {odd}, r7
        """

    rows = one_neuron if wide else two_rows
    return "ldm r1!, {r2, r3}; ldm r0!, {r4, r5}" + rows("r4", *SUMS[0]) + rows("r5", *SUMS[1])


def excess(wide: bool) -> str:
    """From the sum of the codes in r6, into r6 and r7."""
    return f"negs r6, r6; {'asrs r7, r6, #1;' if wide else ''} lsls r6, #7;"


def entry(wide: bool, unrolled: int) -> str:
    """From r3 columns to the bytes of unrolled tiles that a group skips, in r3. It does its first tile itself."""
    return f"""
        lsrs r3, #1; movs r2, #{unrolled + 1}; subs r3, r2, r3; bpl 1f; subs r2, #2; ands r3, r2
    1:  movs r2, #{36 if wide else 52}; muls r3, r2, r3
    """


def begin_group(wide: bool) -> str:
    """With the excess in r6 and r7."""
    return f"mov r8, r6; mov r10, r6; {'mov r9, r7; mov r11, r7;' if wide else ''} {tile(wide, is_first=True)} bx lr\n"


def next_group(wide: bool, done: str) -> str:
    """With r1 after what this group has stored."""
    return f"""
        str r1, [sp, #OUT]; ldr r2, [sp, #END]; cmp r1, r2; beq {done}
        ldr r6, [sp, #EXCESS]; {"ldr r7, [sp, #EXCESS_TOP];" if wide else ""} ldr r1, [sp, #CODES]; {begin_group(wide)}
    """


def total(wide: bool, neuron: int, into: str, spare: str) -> str:
    """That neuron's of the group."""
    whole, top = SUMS[neuron if wide else neuron // 2]
    if not wide and neuron % 2:
        return f"mov {into}, {top};"
    difference = f"mov {spare}, {top}; lsls {spare}, #8; mov {into}, {whole}; subs {into}, {spare};"
    return difference + (f"asrs {into}, #8; add {into}, {top};" if wide else "")


def rescale(value: str, scales: str, bias: str, spare: str) -> str:
    """A shift by a register takes only its low byte, so the first shift needs no unpacking."""
    return f"""
        asrs {value}, {scales}; asrs {spare}, {scales}, #16; muls {value}, {spare}, {value}; adds {value}, {bias}
        lsrs {scales}, #8; asrs {value}, {scales}
    """


def store_values(wide: bool) -> str:
    """At OUT, and leaves r1 after them."""
    if wide:
        pairs = [total(wide, 0, "r2", "r4") + total(wide, 1, "r3", "r4")]
    else:
        pairs = [f"mov r3, {odd}; lsls r4, r3, #8; mov r2, {halfwords}; subs r2, r4;" for halfwords, odd in SUMS]
    first = (
        f"ldm r0!, {{r4-r7}}; {rescale('r2', 'r4', 'r5', 'r1')} {rescale('r3', 'r6', 'r7', 'r5')} ldr r1, [sp, #OUT];"
    )
    second = f"ldm r0!, {{r5-r7}}; {rescale('r2', 'r5', 'r6', 'r4')} ldm r0!, {{r6}}; {rescale('r3', 'r7', 'r6', 'r4')}"
    return "".join(
        f"{totals} {rescaled} stm r1!, {{r2, r3}}\n" for totals, rescaled in zip(pairs, (first, second), strict=False)
    )
