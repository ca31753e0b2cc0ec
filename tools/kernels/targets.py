"""The back ends, fastest first. The loader, the package list, the costs, the rigs and the benchmarks go by this."""

from typing import NamedTuple

from tools.kernels.by_hand import cortex_m0, cortex_m0_graph, cortex_m4, cortex_m4_graph, rv32, xtensa
from tools.kernels.compiler.machine_code import Processor
from tools.kernels.language import Machine, Record


class Core(NamedTuple):
    """A processor that the rigs emulate."""

    title: str
    arch: int  # Its firmware's, as in ``sys.implementation._mpy``.
    march: str  # The same, as mpy-cross names it.


class Board(NamedTuple):
    name: str
    core: str
    megahertz: int
    assumed: bool = False  # Its maker publishes no timings, and no firmware of its own runs in the rigs.


class Target(NamedTuple):
    backend: str
    archs: tuple[int, ...] = ()  # The firmware that may load it; any, if none is named.
    processor: Processor | None = None  # For machine code.
    board: Board | None = None  # The one that ``qff inspect`` estimates for.


CORES = {
    "m4": Core("Cortex-M4F", 7, "armv7emsp"),
    "m0": Core("Cortex-M0+", 4, "armv6m"),
    "rv32": Core("RV32", 11, "rv32imc"),
}

# Without constants among its instructions, code may lie at any even address, as it does when frozen.
_NO_LITERALS = "-mattr=+execute-only"

TARGETS = (
    Target(
        "thumb_dsp",
        archs=(7, 8),
        processor=Processor(
            "thumbv7em-none-eabi",
            ("-mcpu=cortex-m4", _NO_LITERALS),
            Machine(code=Record("h"), divides=True, counts_leading_zeros=True),
            run=cortex_m4.RUN,
            stages=cortex_m4.STAGES,
            graph_stages=cortex_m4_graph.STAGES,
            functions=cortex_m4_graph.FUNCTIONS,
        ),
        board=Board("STM32F405", "m4", 168),
    ),
    Target(
        "thumb",
        archs=(4, 5, 6, 7, 8),
        processor=Processor(
            "thumbv6m-none-eabi",
            ("-mcpu=cortex-m0plus", _NO_LITERALS),
            Machine(code=Record("i"), divides=False, counts_leading_zeros=False),
            run=cortex_m0.RUN,
            stages=cortex_m0.STAGES,
            graph_stages=cortex_m0_graph.STAGES,
            functions=cortex_m0_graph.FUNCTIONS,
        ),
        board=Board("RP2040", "m0", 125),
    ),
    Target("rv32", archs=(11,), processor=rv32.PROCESSOR, board=Board("ESP32-C3", "c3", 160, assumed=True)),
    Target(
        "xtensa_mac16",
        archs=(10,),
        processor=xtensa.PROCESSOR_MAC16,
        board=Board("ESP32-S3", "esp32", 240, assumed=True),
    ),  # uqff.backends also asks for the chip.
    Target("xtensa", archs=(10,), processor=xtensa.PROCESSOR),
    Target("viper"),
    Target("python"),
)

# The sandbox that runs each back end's machine code.
SANDBOX_OF = {"thumb_dsp": "m4", "thumb": "m0", "rv32": "rv32", "xtensa_mac16": "esp32", "xtensa": "esp32s2"}


def backends_on(core: str) -> list[str]:
    return [target.backend for target in TARGETS if not target.archs or CORES[core].arch in target.archs]
