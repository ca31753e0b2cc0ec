"""Unrolls the marked regions of the viper kernel. The rest of that file is its own source."""

import re
import textwrap


def _tiles(count: int) -> list[str]:
    # A column at a time, so that its code stays in a register for four products. `+=` would spill the sum.
    lines = []
    for column in range(2 * count):
        lines.append(f"v = x[{column}]")
        for row in range(4):
            byte = f"w[{8 * (column // 2) + 2 * (column % 2) + 4 * (row // 2) + row % 2}]"
            lines.append(f"s{row} = {f'({byte} ^ 128)' if row % 2 else byte} * v + s{row}")
    return [*lines, f"w = ptr8(int(w) + {8 * count})", f"x = ptr32(int(x) + {8 * count})"]


def _normalise() -> list[str]:
    return [f"if not v >> {24 - step}:\n    v <<= {step}\n    key -= {step}" for step in (16, 8, 4, 2, 1)]


_REGIONS = {"four tiles": _tiles(4), "one tile": _tiles(1), "normalise": _normalise()}
_MARKED = re.compile(r"(?P<start>(?P<indent> +)# Generated: (?P<name>[a-z ]+)\.\n).*?(?= +# End of generated)", re.S)


def module(current: str) -> str:
    def unrolled(region: re.Match[str]) -> str:
        return region["start"] + textwrap.indent("\n".join(_REGIONS[region["name"]]) + "\n", region["indent"])

    return _MARKED.sub(unrolled, current)
