"""A processor under unicorn that catches code that strays: each buffer has pages of its own, with guards round it."""

from typing import Any, NamedTuple

import unicorn
from unicorn import arm_const, riscv_const

from tools.rigs.cycles import CPUS, new_cpu

_PAGE = 4096
_GUARD = b"\xa5"
_WATCHED_ACCESSES = 1000  # At least: a call is watched to its end.
_ANY_ACCESS = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
_STACK_TOP, _FINISHED, _FIRST_FREE = 0x10000, 0x20000, 0x6000_0000


class Convention(NamedTuple):
    arguments: list[int]
    saved: list[int]
    stack: int
    link: int
    mode: int  # Added to the address of code.
    leave: bytes  # The instruction that returns.


_ARM = Convention(
    arguments=[getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4)],
    saved=[getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4, 12)],
    stack=arm_const.UC_ARM_REG_SP,
    link=arm_const.UC_ARM_REG_LR,
    mode=1,
    leave=b"\x70\x47",
)
_RISCV = Convention(
    arguments=[getattr(riscv_const, f"UC_RISCV_REG_A{number}") for number in range(4)],
    saved=[getattr(riscv_const, f"UC_RISCV_REG_S{number}") for number in range(12)],
    stack=riscv_const.UC_RISCV_REG_SP,
    link=riscv_const.UC_RISCV_REG_RA,
    mode=0,
    leave=b"\x82\x80",
)


class StrayAccess(Exception):
    """A kernel went outside its buffers, or broke the calling convention."""


class Sandbox:
    def __init__(self, core: str) -> None:
        self.convention = _ARM if core in CPUS else _RISCV
        self.cpu = new_cpu(core)
        self.cpu.mem_map(_STACK_TOP - _PAGE, _PAGE)
        self.cpu.mem_map(_FINISHED, _PAGE)
        self._free = _FIRST_FREE
        # Unicorn's RV32 accepts an unaligned access, unlike the chips. Watching is slow, so only the first calls pay.
        self._accesses_to_watch = _WATCHED_ACCESSES if self.convention is _RISCV else 0
        self._shared: dict[int, tuple[int, memoryview]] = {}

    def place(self, data: bytes, executable: bool = False, writable: bool = False) -> int:
        """At the end of fresh pages, or at their start for code, as the emulator decodes ahead."""
        size = (len(data) // _PAGE + 1) * _PAGE
        access = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC * executable | unicorn.UC_PROT_WRITE * writable
        self.cpu.mem_map(self._free, size, access)
        address = self._free if executable else (self._free + size - len(data)) & ~3
        self.cpu.mem_write(self._free, _GUARD * size)
        self.cpu.mem_write(address, data)
        self._free += size + _PAGE
        return address

    def share(self, buffer: Any) -> int:
        """The address of a copy that follows the buffer into each call, and that the buffer follows out of it."""
        if id(buffer) not in self._shared:
            self._shared[id(buffer)] = self.place(bytes(buffer), writable=True), memoryview(buffer).cast("B")
        return self._shared[id(buffer)][0]

    def _refuse_unaligned(self, _cpu: unicorn.Uc, _access: int, address: int, size: int, *_: object) -> None:
        self._accesses_to_watch -= 1
        if address % size:
            raise StrayAccess(f"{size} bytes at {address:#x} are not aligned")

    def _run(self, start: int) -> None:
        watch = self._accesses_to_watch > 0 and self.cpu.hook_add(_ANY_ACCESS, self._refuse_unaligned)
        try:
            self.cpu.emu_start(start, _FINISHED)
        except unicorn.UcError as error:
            raise StrayAccess(str(error)) from None
        finally:
            if watch:
                self.cpu.hook_del(watch)

    def call(self, code: int, *arguments: int) -> int:
        cpu, convention = self.cpu, self.convention
        for address, buffer in self._shared.values():
            cpu.mem_write(address, bytes(buffer))
        kept = {register: 0x5EED00 + register for register in convention.saved}
        kept[convention.stack] = _STACK_TOP
        for register, value in (kept | dict(zip(convention.arguments, arguments, strict=False))).items():
            cpu.reg_write(register, value)
        cpu.reg_write(convention.link, _FINISHED | convention.mode)
        self._run(code | convention.mode)
        if any(cpu.reg_read(register) != value for register, value in kept.items()):
            raise StrayAccess("a register that the caller keeps was changed")
        for address, buffer in self._shared.values():
            before = address % _PAGE
            if cpu.mem_read(address - before, before) != _GUARD * before:
                raise StrayAccess("written before a buffer")
            buffer[:] = cpu.mem_read(address, len(buffer))
        return cpu.reg_read(convention.arguments[0])
