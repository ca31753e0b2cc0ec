"""Counts the instructions that run in an Xtensa sandbox, from QEMU's trace, and estimates their cycles.

The cycles are an assumption about a five-stage pipeline at zero wait states, as Espressif publishes no table. An
instruction takes 1, and +1 if it reads what the one before loaded or multiplied; a divide 13; a taken branch, a jump, a
call or a return 3. Spills of register windows are left out.
"""

import os
import re
from itertools import pairwise
from typing import NamedTuple, Self

from tools.rigs.sandbox_xtensa import FIRST_FREE, ROOM, Emulator, XtensaSandbox

_DIVIDE_CYCLES, _JUMP_PENALTY = 13, 2
_TRANSLATED = re.compile(r"^0x(\w{8}):\s+(\S+)[ \t]*(.*)", re.MULTILINE)
_EXECUTED = re.compile(r"^Trace [^/]*/(\w+)/", re.MULTILINE)
_REGISTER = re.compile(r"\b[am]\d+\b|\bacc")


class _Instruction(NamedTuple):
    name: str
    reads: frozenset[str]
    late: frozenset[str]


def _decode(name: str, operands: str) -> _Instruction:
    named = _REGISTER.findall(operands)
    accumulates = name.startswith(("mula.", "mul."))
    loads = name.startswith(("l8", "l16", "l32", "mull")) or name.endswith("ldinc")
    only_reads = re.match(r"s\d|b|ss|wsr|callx|mul.*(ll|hh)$", name)
    reads = (named if only_reads else named[1:]) + ["acc"] * name.startswith("rsr")
    return _Instruction(name, frozenset(reads), frozenset(named[:loads] + ["acc"] * accumulates))


class XtensaMeter:
    """Running totals for one sandbox, for as long as the ``with`` block lasts."""

    def __init__(self, sandbox: XtensaSandbox) -> None:
        self._sandbox = sandbox
        self._code: dict[int, _Instruction] = {}
        self._instructions = self._cycles = 0
        self.calls: list[int] = []  # The cycles before each call through a register, once the block has ended.

    def __enter__(self) -> Self:
        log = os.memfd_create("trace")
        self._log = os.fdopen(log)
        options = f"-singlestep -d in_asm,exec,nochain -dfilter {FIRST_FREE:#x}+{ROOM:#x} -D /dev/fd/{log}"
        self._sandbox.emulator = self._emulator = Emulator(self._sandbox.core, options.split(), [log])
        return self

    def __exit__(self, *_: object) -> None:
        self._catch_up()
        self._sandbox.emulator = None
        self._emulator.close()
        self._log.close()

    @property
    def instructions(self) -> int:
        self._catch_up()
        return self._instructions

    @property
    def cycles(self) -> int:
        self._catch_up()
        return self._cycles

    def _catch_up(self) -> None:
        trace = "" if self._log.closed else self._log.read()
        self._code |= {int(at, 16): _decode(name, operands) for at, name, operands in _TRANSLATED.findall(trace)}
        addresses = [int(at, 16) for at in _EXECUTED.findall(trace)]
        for at, to in pairwise([*addresses, 0]):
            if to != at:  # An instruction that spills a window starts again.
                if self._code[at].name == "callx8":
                    self.calls.append(self._cycles)
                self._instructions += 1
                self._cycles += self._cost(at, to)

    def _cost(self, at: int, to: int) -> int:
        instruction = self._code[at]
        if to - at not in (2, 3):
            return 1 + _JUMP_PENALTY
        if instruction.name.startswith("quo"):
            return _DIVIDE_CYCLES
        return 1 + bool(instruction.late & self._code[to].reads)
