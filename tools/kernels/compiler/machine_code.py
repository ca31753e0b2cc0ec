"""The kernel for one processor, as blocks of machine code. Each block runs wherever it lies, and refers to no other."""

import io
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tools.kernels import graph_stages, loop_stages, stages
from tools.kernels.compiler import llvm, xtensa
from tools.kernels.compiler.front import Reader
from tools.kernels.language import GRAPH_STAGES, STAGES, Machine, Replacements
from tools.kernels.records import Header, State
from tools.rigs.install import program
from uqff import layout

Ops = tuple[int, ...]

# The source is already shaped for small cores. LLVM's usual passes turn its branches into selections, which ARMv6-M
# lacks, and spend registers and heap, so it gets only these.
_PASSES = "sroa,early-cse,instsimplify,loop-mssa(licm),simplifycfg"
_THOROUGH_PASSES = "sroa,early-cse<memssa>,instsimplify,loop-mssa(loop-rotate,licm),gvn,dse,adce,simplifycfg"
_NO_SELECTIONS = ("-phi-node-folding-threshold=0", "-two-entry-phi-node-folding-threshold=0")
_GENERATE = ("-O2", "-disable-lsr", "-force-precise-rotation-cost")
_SYMBOLS = {
    **{f"header.{name}": field.offset for name, field in Header.fields.items()},
    **{f"state.{name}": field.offset for name, field in State.fields.items()},
    **{
        name: value
        for module in (layout, graph_stages, loop_stages)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int) and name != "END"  # Frames have an END of their own.
    },
}


@dataclass(frozen=True)
class Processor:
    """How to compile for it, and what it has by hand: ``run``, whole stages, and functions that stages call."""

    triple: str
    flags: tuple[str, ...]
    machine: Machine
    run: str = ""
    stages: Mapping[Ops, str] = field(default_factory=dict)
    graph_stages: Mapping[Ops, str] = field(default_factory=dict)
    functions: Replacements = field(default_factory=dict)
    alignment: int = 2  # Every block starts at a multiple of this, and so has such a length.
    thorough: bool = False  # It has the registers to keep the state's fields in.
    fences_stores: bool = False


class Block(NamedTuple):
    ops: Ops  # Empty for ``run``.
    by_hand: bool
    code: bytes


def _tool(name: str, text: str, *flags: str) -> bytes:
    return subprocess.run([program(name), *flags], input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def assemble(processor: Processor, assembly: str) -> bytes:
    built = _tool("llvm-mc", assembly, f"-triple={processor.triple}", *processor.flags, "-filetype=obj")
    elf = ELFFile(io.BytesIO(built))
    sections = [section for section in elf.iter_sections() if section["sh_size"]]
    if any(section.name.startswith((".rel.text", ".rela.text", ".rodata", ".data")) for section in sections):
        raise ValueError(f"this code would need a linker:\n{assembly}")
    (code,) = (section for section in sections if section.name.startswith(".text"))
    return code.data() + bytes(-code["sh_size"] % processor.alignment)


def _by_hand(processor: Processor, assembly: str) -> bytes:
    symbols = "".join(f".equ {name}, {value}\n" for name, value in _SYMBOLS.items())
    return assemble(processor, symbols + assembly)


def assembly_of(processor: Processor, ir: str) -> str:
    target = (f"-mtriple={processor.triple}", *processor.flags)
    passes = _THOROUGH_PASSES if processor.thorough else _PASSES
    optimised = _tool("opt", ir, "-S", f"-passes={passes}", *_NO_SELECTIONS, *target).decode()
    if processor.fences_stores:
        optimised = xtensa.with_volatile_stores(optimised)
    assembly = _tool("llc", optimised, *_GENERATE, *target).decode()
    if processor.fences_stores:
        assembly = xtensa.fenced_after_stores(assembly)
    return xtensa.standing_alone(assembly) if processor.triple == "xtensa" else assembly


def blocks(processor: Processor, for_graphs: bool = False) -> list[Block]:
    """``run``, which takes the state and returns the status, and then the stages."""
    if processor.run:
        run = _by_hand(processor, processor.run)
    else:
        run = assemble(processor, assembly_of(processor, llvm.run(*Reader(processor.machine).run(stages.run))))
    source, by_hand = (GRAPH_STAGES, processor.graph_stages) if for_graphs else (STAGES, processor.stages)
    found = [Block(ops, True, _by_hand(processor, assembly)) for ops, assembly in by_hand.items()]
    compiled: dict[bytes, Ops] = {}  # Ops whose copies come out the same share one.
    for function, ops in source.items():
        for op in sorted(set(ops).difference(*by_hand)):
            ir = llvm.stage(Reader(processor.machine, processor.functions).stage(function, op), processor.thorough)
            code = assemble(processor, assembly_of(processor, ir))
            compiled[code] = (*compiled.get(code, ()), op)
    found += [Block(ops, False, code) for code, ops in compiled.items()]
    return [Block((), bool(processor.run), run), *sorted(found)]


def link(chosen: list[Block]) -> tuple[bytes, tuple[int, ...]]:
    """The blocks end to end, and where the stage of each op starts; 0 for one that was left out. It needs no LLVM."""
    starts, code = [0] * (max(op for block in chosen for op in block.ops) + 1), b""
    for block in chosen:
        for op in block.ops:
            starts[op] = len(code)
        code += block.code
    return code, tuple(starts)
