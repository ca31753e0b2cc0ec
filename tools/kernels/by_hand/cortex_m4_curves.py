"""The curves that a graph's layer applies in its registers on ARMv7E-M, so that its values never reach memory.

Each has two constants: a clamp's top and its centre in both halves, or an S-curve's table and its rounding. The layer
keeps the curve's header at CURVE_AT on its stack, and the state at STATE_AT.
"""

from collections.abc import Sequence
from typing import NamedTuple

Registers = Sequence[str]


def load_constants(kind: str, curve: str, first: str, second: str) -> str:
    if kind == "s_curve":  # The centre comes off with the rounding half, before the shift.
        return f"""
            ldrh {second}, [{curve}, #header.centre]; ldr {first}, [{curve}, #header.table]; add {first}, {curve}
            lsl {second}, {second}, #11; rsb {second}, {second}, #1024
        """
    return f"""
        ldrh {first}, [{curve}, #header.top]; ldrh {second}, [{curve}, #header.centre]
        orr {second}, {second}, {second}, lsl #16
    """


def _pack(values: Registers) -> str:
    return "".join(f"pkhbt {low}, {low}, {high}, lsl #16;" for low, high in zip(values[::2], values[1::2], strict=True))


def s_curve(values: Registers, table: str, rounding: str, spares: Registers) -> str:
    """Packs each two codes into the first of their registers. It looks up as many at once as it has spares."""
    lines = []
    for first in range(0, len(values), len(spares)):
        held = list(zip(values[first:], spares, strict=False))
        lines += [f"usat {value}, #20, {value}; lsr {ends}, {value}, #11" for value, ends in held]
        # One load, aligned or not, fetches both ends of a segment. Its top half then becomes the rise.
        lines += [f"ldr {ends}, [{table}, {ends}, lsl #1]" for _, ends in held]
        lines += [
            f"ubfx {value}, {value}, #0, #11; sub {ends}, {ends}, {ends}, lsl #16;"
            f"smlabt {value}, {value}, {ends}, {rounding}; add {value}, {ends}, {value}, asr #11"
            for value, ends in held
        ]
    return ";".join([*lines, _pack(values)])


class Fused(NamedTuple):
    usual: str
    aside: str  # Goes anywhere out of the way.


def fused(kind: str, name: str, values: Registers, constants: Registers, spares: Registers) -> Fused:
    """``kind`` is "s_curve", "relu" or "clamp". Packs each two codes into the first of their registers."""
    if kind == "s_curve":
        return Fused(s_curve(values, constants[0], constants[1], spares), "")
    (top, centres), (curve, flags, flag, *_) = constants, spares
    floors = "".join(f"bic {value}, {value}, {value}, asr #31;" for value in values if kind == "relu")
    if kind == "clamp" and len(values) > 2:  # An OR of so many would often pass a top of 65,534.
        compare = f"cmp {values[0]}, {top}; ittt ls;" + "".join(f"cmpls {value}, {top};" for value in values[1:])
    else:
        ors = "".join(f"orr {flag}, {flag}, {value};" for value in values[2:])
        compare = f"orr {flag}, {values[0]}, {values[1]}; {ors} cmp {flag}, {top};"
    centred = "".join(f"ssub16 {pair}, {pair}, {centres};" for pair in values[::2])
    limits = "".join(
        f"""
            cmp {value}, {top}; bls 1f; cmp {value}, #0; itete lt; movlt {value}, #0; movge {value}, {top}
            ldrblt {flag}, [{curve}, #header.below]; ldrbge {flag}, [{curve}, #header.above]; orrs {flags}, {flag}
        1:"""
        for value in values
    )
    aside = f"""
    {name}_limit:
        ldr {curve}, [sp, #CURVE_AT]; movs {flags}, #0; {limits}
        ldr {curve}, [sp, #STATE_AT]; ldr {flag}, [{curve}, #state.status]; orrs {flag}, {flags}
        str {flag}, [{curve}, #state.status]; b {name}_limited
    """
    return Fused(f"{floors} {compare} bhi {name}_limit; {name}_limited: {_pack(values)} {centred}", aside)
