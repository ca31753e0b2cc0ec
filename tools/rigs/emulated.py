"""Runs the machine code that mpy-cross makes of a back end under unicorn, bound by uqff's own Python.

Each buffer gets pages of its own, with guards round it, so that a kernel that strays is caught.
"""

import struct
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import unicorn
from unicorn import Uc, arm_const, riscv_const

from tools.environment import ROOT
from tools.rigs.cycles import Meter, new_cpu
from tools.rigs.mpy import native_functions
from uqff.layout import STAGE_SIZE, Layout
from uqff.net import Net

ARCHES = {"m0": "armv6m", "m4": "armv7emsp", "rv32": "rv32imc"}
_PAGE = 4096
_GUARD = b"\xa5"
_STACK_TOP, _FINISHED, _FIRST_FREE = 0x10000, 0x20000, 0x6000_0000
_TO_NATIVE, _TO_OBJECT, _FLOOR_DIVIDE = 3, 4, 46  # Entries of mp_fun_table.
_ARM = SimpleNamespace(
    arguments=[getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4)],
    saved=[getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4, 12)],
    stack=arm_const.UC_ARM_REG_SP,
    link=arm_const.UC_ARM_REG_LR,
    mode=1,
    leave=b"\x70\x47",
)
_RISCV = SimpleNamespace(
    arguments=[getattr(riscv_const, f"UC_RISCV_REG_A{number}") for number in range(4)],
    saved=[getattr(riscv_const, f"UC_RISCV_REG_S{number}") for number in range(12)],
    stack=riscv_const.UC_RISCV_REG_SP,
    link=riscv_const.UC_RISCV_REG_RA,
    mode=0,
    leave=b"\x82\x80",
)


class StrayAccess(Exception):
    """A kernel went outside its buffers, or broke the calling convention."""


def _source(module: str) -> str:
    return (ROOT / "device" / "uqff" / f"{module}.py").read_text()


def _execute(source: str, **replacements: Any) -> dict[str, Any]:
    scope = {"__name__": "uqff.emulated", "__package__": "uqff", "ptr8": None, "ptr32": None, "uint": None}
    scope |= replacements
    exec(source, scope)
    return scope


class EmulatedCore:
    """Stands in for a back end's module: ``EmulatedCore("m4", "thumb_dsp").load(data)`` is a ``uqff`` net."""

    def __init__(self, core: str, backend: str) -> None:
        self._core, self._backend = core, backend
        self._abi = _RISCV if core == "rv32" else _ARM
        self._cpu = Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32) if core == "rv32" else new_cpu(core)
        self._cpu.mem_map(_STACK_TOP - _PAGE, _PAGE)
        self._cpu.mem_map(_FINISHED, _PAGE)
        self._free = _FIRST_FREE
        self._writable: list[tuple[int, memoryview]] = []

    def load(self, data: bytes) -> Net:
        self._file = Layout(memoryview(data))
        return Net(self._file, self._backend, self)

    def bind(self, *arguments: Any) -> Callable[[], int]:
        kernel = self._place(native_functions(_source(self._backend), ARCHES[self._core])[-1], executable=True)
        return self._bind_viper(kernel, arguments) if self._backend == "viper" else self._bind_thumb(kernel, arguments)

    def cycles_by_stage(self, run: Callable[[], int]) -> list[int]:
        """The cycles of one run. A stage lasts from the first read of its header to that of the next."""
        starts: dict[int, int] = {}
        headers = [self._file_address + stage[9] - STAGE_SIZE for stage in self._file.stages[1:]]
        with Meter(self._cpu, self._core) as meter:

            def note(_cpu: Uc, _access: int, address: int, *_: object) -> None:
                starts.setdefault(address, meter.cycles)

            hooks = [self._cpu.hook_add(unicorn.UC_HOOK_MEM_READ, note, begin=at, end=at) for at in headers]
            run()
        for hook in hooks:
            self._cpu.hook_del(hook)
        marks = [0, *(starts.get(at, meter.cycles) for at in headers), meter.cycles]
        return [end - start for start, end in pairwise(marks)]

    def _bind_thumb(self, kernel: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
        def assemble(source: str, scope: dict[str, Any]) -> None:
            stub = self._place(native_functions(source, ARCHES[self._core])[0], executable=True)
            scope["run"] = lambda: self._call(stub)

        module = _execute(_source("stub"), exec=assemble)
        module["address"] = self._address
        return module["bind_kernel"](lambda: self._call(kernel), *arguments)

    def _bind_viper(self, kernel: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
        source = _source("viper").replace("import micropython\nfrom micropython import const\n", "")
        module = _execute(source, micropython=SimpleNamespace(viper=lambda function: function), const=int)
        module |= {"address": self._address, "calcsize": lambda _: 4}
        memory = self._words(self._address(module["bind"](*arguments).__self__))
        # The runtime's helpers return their first argument, which is right for an address or a status.
        helpers = self._place(self._abi.leave * 2, executable=True)
        self._cpu.hook_add(unicorn.UC_HOOK_CODE, self._floor_divide, begin=helpers + 2, end=helpers + 2)
        entries = {_TO_NATIVE: helpers, _TO_OBJECT: helpers, _FLOOR_DIVIDE: helpers + 2}
        table = self._words(*(entries.get(index, 0) | self._abi.mode for index in range(100)))
        context = self._words(0, 0, 0, self._words(*[table] * 16))
        function = self._words(0, context)
        return lambda: self._call(kernel, function, 1, 0, memory)

    def _floor_divide(self, cpu: Uc, *_: object) -> None:
        first, second = self._abi.arguments[:2]
        cpu.reg_write(first, cpu.reg_read(first) // cpu.reg_read(second))

    def _words(self, *words: int) -> int:
        return self._place(struct.pack(f"<{len(words)}I", *words))

    def _place(self, data: bytes, executable: bool = False, writable: bool = False) -> int:
        """At the end of fresh pages, or at their start for code, as the emulator decodes ahead."""
        size = (len(data) // _PAGE + 1) * _PAGE
        access = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC * executable | unicorn.UC_PROT_WRITE * writable
        self._cpu.mem_map(self._free, size, access)
        address = self._free if executable else (self._free + size - len(data)) & ~3
        self._cpu.mem_write(self._free, _GUARD * size)
        self._cpu.mem_write(address, data)
        self._free += size + _PAGE
        return address

    def _address(self, buffer: Any) -> int:
        if isinstance(buffer, list):  # What a stub keeps alive: only the collector reads it.
            return 0
        if buffer is self._file.data:
            self._file_address = self._place(bytes(buffer))
            return self._file_address
        address = self._place(bytes(buffer), writable=True)
        self._writable.append((address, memoryview(buffer).cast("B")))
        return address

    def _call(self, code: int, *arguments: int) -> int:
        cpu, abi = self._cpu, self._abi
        for address, buffer in self._writable:
            cpu.mem_write(address, bytes(buffer))
        kept = {register: 0x5EED00 + register for register in abi.saved} | {abi.stack: _STACK_TOP}
        for register, value in (kept | dict(zip(abi.arguments, arguments, strict=False))).items():
            cpu.reg_write(register, value)
        cpu.reg_write(abi.link, _FINISHED | abi.mode)
        try:
            cpu.emu_start(code | abi.mode, _FINISHED)
        except unicorn.UcError as error:
            raise StrayAccess(str(error)) from None
        if any(cpu.reg_read(register) != value for register, value in kept.items()):
            raise StrayAccess("a register that the caller keeps was changed")
        for address, buffer in self._writable:
            before = address % _PAGE
            if cpu.mem_read(address - before, before) != _GUARD * before:
                raise StrayAccess("written before a buffer")
            buffer[:] = cpu.mem_read(address, len(buffer))
        return cpu.reg_read(abi.arguments[0])
