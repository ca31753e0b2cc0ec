"""What a model will cost on a board, from its shape alone."""

from typing import NamedTuple

from uqff import layout
from uqff.layout import Layout


class Core(NamedTuple):
    """Cycles by the model of docs/performance.md. tests/test_cost.py holds them to the counted ones."""

    board: str
    backend: str
    megahertz: int
    call: int  # From bytecode to the stub and back.
    item: int  # Of `x[i] = value` or `y[i]`, whichever is slower.
    multiply_add: float
    stages: dict[int, tuple[float, float]]  # For each op: once, and for each value.


RP2040 = Core(
    "RP2040",
    "thumb",
    125,
    627,
    709,
    3.844,
    {
        layout.FLOATS_IN: (120, 52),
        layout.COUNTS_IN: (120, 33),
        layout.DENSE8: (46, 18.6),
        layout.DENSE16: (44, 29),
        layout.CLAMP: (46, 11.7),
        layout.TABLE: (54, 42),
        layout.S_CURVE: (38, 22.5),
        layout.SOFTMAX: (192, 52),
        layout.FINISH: (30, 26),
        layout.FLOATS_OUT: (30, 33),
        layout.COUNTS_OUT: (35, 7),
    },
)
STM32F405 = Core(
    "STM32F405",
    "thumb_dsp",
    168,
    540,
    619,
    1.1875,
    {
        layout.FLOATS_IN: (102, 36),
        layout.COUNTS_IN: (101, 24),
        layout.DENSE8: (43, 14.8),
        layout.DENSE16: (40, 24.5),
        layout.CLAMP: (47, 7.3),
        layout.TABLE: (47, 33),
        layout.S_CURVE: (32, 12),
        layout.SOFTMAX: (47, 57),
        layout.FINISH: (28, 29),
        layout.FLOATS_OUT: (25, 21),
        layout.COUNTS_OUT: (30, 8),
    },
)
CORES = (RP2040, STM32F405)
_NET_OVERHEAD_BYTES = 1000
KEPT_BY_UQFF_BYTES = 16 << 10
COMPILING_UQFF_BYTES = 48 << 10  # What stays is scattered over these, so a model's file may fit only after them.


def cycles(file: Layout, core: Core) -> int:
    total = float(core.call)
    finish_writes_outputs = file.counts_out and file.stages[-2][0] == layout.FINISH
    for op, _, _, _, count, columns, *_ in file.stages[: -1 if finish_writes_outputs else None]:
        once, each = core.stages[op]
        if op in (layout.DENSE8, layout.DENSE16):
            columns += columns % 4 if core is STM32F405 else 0  # It takes tiles in pairs.
            each += columns * core.multiply_add * (2 if op == layout.DENSE16 else 1)
        total += once + each * count
    return round(total)


def working_bytes(file: Layout) -> int:
    """The heap that a loaded model takes besides its file."""
    return 4 * (sum(file.widths()) + file.inputs + file.outputs) + _NET_OVERHEAD_BYTES
