"""What LLVM's assembly for Xtensa needs before it can run alone on an ESP32."""

import re

_OUTSIDE_STACK = r"\s+a\d+, (?!a1,).*\n"  # A task's stack is never in PSRAM.
_ARITHMETIC = r"\t(?:add|sub|mull|movi|and|or|xor|ss|sr|sl)\w*\s.*\n"


def standing_alone(assembly: str) -> str:
    """L32R reaches only backwards, so the literals go just after the ENTRY, whose frame is rounded up to 16 bytes."""
    literals = "".join(f"{label}: .long {value}\n" for label, value in re.findall(r"\.literal (\S+), (\S+)", assembly))
    pool = f"j .Lstart\n.p2align 2\n{literals}.Lstart:" if literals else ""
    code = re.sub(r"\.literal.*", "", assembly)
    return re.sub(r"entry\s+a1, (\d+)", lambda entry: f"entry a1, {(int(entry[1]) + 15) & -16}\n{pool}", code)


def with_volatile_stores(ir: str) -> str:
    """LLVM then puts a MEMW before each, and so leaves room for one when it measures its branches."""
    return ir.replace("  store ", "  store volatile ")


def fenced_after_stores(assembly: str) -> str:
    """Before revision 3, an ESP32 can lose a store to PSRAM unless a MEMW comes before the next load.

    A store of part of a word gets its own. Those of whole words share one, while only arithmetic lies between them.
    """
    code = re.sub(r"(?m)^\s*memw\n", "", assembly)
    code = re.sub(rf"\ts(8|16|32)i{_OUTSIDE_STACK}", r"\g<0>\tmemw\n", code)
    return re.sub(rf"(\ts32i.*\n)\tmemw\n(?=({_ARITHMETIC})*\ts32i{_OUTSIDE_STACK})", r"\1", code)
