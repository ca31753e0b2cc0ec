"""The curves that a graph's layer applies in its registers on ARMv6-M. cortex_m4_curves.py explains the constants."""

from collections.abc import Sequence

from tools.kernels.by_hand.cortex_m4_curves import Fused


def load_constants(kind: str, curve: str, first: str, second: str) -> str:
    if kind == "s_curve":  # The centre comes off with the rounding half, before the shift.
        return f"""
            ldrh {first}, [{curve}, #header.centre]; lsls {first}, #1; movs {second}, #1; subs {second}, {first}
            lsls {second}, #10; ldr {first}, [{curve}, #header.table]; adds {first}, {curve}
        """
    return f"ldrh {first}, [{curve}, #header.top]; ldrh {second}, [{curve}, #header.centre];"


def interpolate(value: str, left: str, rise: str, table: str, half: str) -> str:
    return f"""
        lsrs {rise}, {value}, #11; lsls {rise}, #1; add {rise}, {table}
        ldrh {left}, [{rise}]; ldrh {rise}, [{rise}, #2]; subs {rise}, {left}
        lsls {value}, #21; lsrs {value}, #21; muls {value}, {rise}, {value}
        add {value}, {half}; asrs {value}, #11; adds {value}, {left}
    """


def fused(kind: str, name: str, value: str, constants: Sequence[str], spares: Sequence[str]) -> Fused:
    """``kind`` is "s_curve", "relu" or "clamp". It turns one value into its code."""
    (first, second), (spare, other) = constants, spares
    if kind == "s_curve":
        return Fused(
            f"lsrs {spare}, {value}, #20; bne {name}_limit; {name}_limited:"
            + interpolate(value, spare, other, first, second),
            f"{name}_limit: asrs {value}, #31; mvns {value}, {value}; lsrs {value}, #12; b {name}_limited\n",
        )
    floor = f"asrs {spare}, {value}, #31; bics {value}, {spare};" if kind == "relu" else ""
    below = f"cmp {value}, #0; bge 1f; movs {value}, #0; ldrb {spare}, [{spare}, #header.below]; b 2f"
    aside = f"""
    {name}_limit:
        ldr {spare}, [sp, #CURVE_AT]; {below if kind == "clamp" else ""}
    1:  movs {value}, {first}; ldrb {spare}, [{spare}, #header.above]
    2:  ldr {other}, [sp, #STATE_AT]; ldr {other}, [{other}, #state.status]; orrs {spare}, {other}
        ldr {other}, [sp, #STATE_AT]; str {spare}, [{other}, #state.status]; b {name}_limited
    """
    return Fused(f"{floor} cmp {value}, {first}; bhi {name}_limit; {name}_limited: subs {value}, {second}\n", aside)


def within_reach(name: str, aside: str) -> tuple[str, str]:
    """A step for a conditional branch to go by, and the ``aside`` that it then finds further off."""
    return f"{name}_limit: b {name}_far_limit\n", aside.replace(f"{name}_limit:", f"{name}_far_limit:")
