"""Counts instructions and estimates cycles of RV32IMC code under unicorn, at zero wait states.

Neither model has been checked on silicon.
  Hazard3   The RP2350's core, by doc/sections/instruction_timings.adoc in Wren6991/Hazard3, at its fastest settings:
            load 1, and +1 if the next instruction reads the result other than as a store's data; multiply 1; divide 18;
            jump 2; branch 1, or 2 if mispredicted, where only the last backward branch that was taken is predicted
            taken; +1 for landing on an unaligned 32-bit instruction.
  ESP32-C3  An assumption, as Espressif publishes no table, and meant to err on the slow side: as Hazard3, but a product
            is late too, divide 33, and nothing is predicted, so a taken branch or a jump 3.
"""

import re
from typing import NamedTuple

import capstone
from unicorn import Uc

from tools.rigs.meter import BlockMeter

_LOADS = ("lw", "lh", "lhu", "lb", "lbu", "lwsp")
_STORES = ("sw", "sh", "sb", "swsp")
_DIVIDES = ("div", "divu", "rem", "remu")
_JUMPS = ("j", "jal", "jr", "jalr", "ret")
_ONLY_WRITE_FIRST = ("mv", "li", "lui", "lw", "lwsp", "addi4spn")  # Other compressed instructions read it too.

_decoder = capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC)


class Timing(NamedTuple):
    divide: int
    late: tuple[str, ...]  # Instructions whose result the next one must wait for.
    penalty: int  # Of a jump, or a branch that was not predicted.
    predicts: bool


TIMINGS = {
    "rv32": Timing(divide=18, late=_LOADS, penalty=1, predicts=True),
    "c3": Timing(divide=33, late=(*_LOADS, "mul"), penalty=2, predicts=False),
}


def _registers(name: str, operands: str, size: int) -> tuple[str, frozenset[str]]:
    """The register written, and those needed at the start."""
    named = re.findall(r"\b(?:[ast]\d+|ra|sp|gp|tp|zero)\b", operands)
    if name in _STORES:
        return "", frozenset(named[1:])
    if name in _JUMPS or name.startswith("b"):
        return "", frozenset(["ra"] if name == "ret" else named[-1:] if name in _JUMPS else named)
    reads_first = size == 2 and name not in _ONLY_WRITE_FIRST
    return "".join(named[:1]), frozenset(named if reads_first else named[1:])


class _Block(NamedTuple):
    instructions: int = 0
    cycles: int = 0
    needs: frozenset[str] = frozenset()
    straddles: bool = False
    late: str = ""
    jumps: bool = False
    branches: bool = False


class Rv32Meter(BlockMeter):
    def __init__(self, cpu: Uc, core: str) -> None:
        super().__init__(cpu)
        self._timing = TIMINGS[core]
        self._blocks: dict[tuple[int, int], _Block] = {}
        self._last, self._end, self._predicted = _Block(), 0, 0

    def _decode(self, address: int, size: int) -> _Block:
        ops = list(_decoder.disasm_lite(bytes(self._cpu.mem_read(address, size)), address))
        if sum(op[1] for op in ops) != size:
            raise ValueError(f"not RV32IMC in the block at {address:#x}")
        cycles, late, needs = 0, "", []
        for _, length, mnemonic, operands in ops:
            name = mnemonic.removeprefix("c.")
            written, read = _registers(name, operands, length)
            cycles += (self._timing.divide if name in _DIVIDES else 1) + (late in read)
            late = written if name in self._timing.late else ""
            needs.append(read)
        straddles = ops[0][1] == 4 and address % 4 != 0
        block = _Block(len(ops), cycles, needs[0], straddles, late, name in _JUMPS, name.startswith("b"))
        self._blocks[address, size] = block
        return block

    def _on_block(self, _cpu: Uc, address: int, size: int, _data: object) -> None:
        block = self._blocks.get((address, size)) or self._decode(address, size)
        last, taken = self._last, address != self._end
        self.instructions += block.instructions
        self.cycles += block.cycles + (last.late in block.needs) + (taken and block.straddles)
        if last.jumps or (last.branches and taken != (self._predicted == self._end)):
            self.cycles += self._timing.penalty
            if last.branches and self._timing.predicts and (not taken or address < self._end):
                self._predicted = self._end if taken else 0
        self._last, self._end = block, address + size
