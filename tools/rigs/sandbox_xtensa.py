"""The sandbox of sandbox.py for Xtensa, which unicorn lacks. It runs under qemu-xtensa, with guard pages too.

One process for each core serves every sandbox in turn. It shares its memory with this one, and makes the calls and the
system calls that it is sent. Both of its cores fault on an unaligned load, and on an instruction that they lack.
"""

import atexit
import functools
import mmap
import os
import resource
import signal
import struct
import subprocess
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from tools.kernels.compiler.machine_code import Processor, assemble
from tools.kernels.language import MACHINE
from tools.rigs.install import program
from tools.rigs.sandbox import StrayAccess

# QEMU 7.2 loses MAC16's sums unless it translates one instruction at a time.
CPUS = {"esp32": ("-cpu", "dc233c", "-singlestep"), "esp32s2": ("-cpu", "sample_controller")}
FIRST_FREE, ROOM = 0x1000_0000, 0x0400_0000

_PAGE = 4096
_GUARD = b"\xa5"
_SERVER_AT = 0x0040_0000
_READ, _WRITE, _MMAP, _MUNMAP, _EXIT = 12, 13, 80, 81, 118
_MAP_FIXED = 0x10
_REQUEST = struct.Struct("<8I")  # A function and its arguments; or 0, a system call and its arguments.
_SERVER = f"""
    addi a1, a1, -64
next:
    movi a2, {_READ}; movi a6, 0; mov a3, a1; movi a4, {_REQUEST.size}; syscall
    beqi a2, {_REQUEST.size}, 1f; movi a2, {_EXIT}; movi a6, 0; syscall
1:  l32i a8, a1, 0; beqz a8, 2f
    l32i a10, a1, 4; l32i a11, a1, 8; l32i a12, a1, 12; l32i a13, a1, 16; callx8 a8; mov a2, a10; j 3f
2:  l32i a2, a1, 4; l32i a6, a1, 8; l32i a3, a1, 12; l32i a4, a1, 16; l32i a5, a1, 20; l32i a8, a1, 24; l32i a9, a1, 28
    syscall
3:  s32i a2, a1, 0; movi a2, {_WRITE}; movi a6, 1; mov a3, a1; movi a4, 4; syscall; j next
"""


@functools.cache
def _server_elf() -> bytes:
    """A file header for Xtensa, one segment, and the code."""
    code = assemble(Processor("xtensa", ("-mattr=+windowed,+exception",), MACHINE), _SERVER.replace(";", "\n"))
    file, segment = struct.Struct("<4s3B9xHH5IHHH6x"), struct.Struct("<8I")
    start = file.size + segment.size
    headers = file.pack(b"\x7fELF", 1, 1, 1, 2, 94, 1, _SERVER_AT + start, file.size, 0, 0, file.size, segment.size, 1)
    size, access = start + len(code), mmap.PROT_READ | mmap.PROT_EXEC
    return headers + segment.pack(1, 0, _SERVER_AT, _SERVER_AT, size, size, access, _PAGE) + code


class _Region(NamedTuple):
    start: int
    access: int
    content: bytes  # Whole pages.


class Emulator:
    def __init__(self, core: str, options: Sequence[str] = (), files: Sequence[int] = ()) -> None:
        self._file, server = os.memfd_create("memory"), os.memfd_create("server")
        os.ftruncate(self._file, ROOM)
        os.write(server, _server_elf())
        self.memory = mmap.mmap(self._file, ROOM)
        self._process = subprocess.Popen(
            [program("qemu-xtensa"), *CPUS[core], *options, f"/dev/fd/{server}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=(self._file, server, *files),
        )
        resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
        os.close(server)
        self._regions: list[_Region] = []
        self._mapped = 0

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.memory.close()
        os.close(self._file)

    def ask(self, *words: int) -> int:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(_REQUEST.pack(*words, *[0] * (8 - len(words))))
        if not (answer := self._process.stdout.read(4)):
            raise StrayAccess(signal.strsignal(abs(self._process.wait())))
        return int.from_bytes(answer, "little")

    def map_only(self, regions: list[_Region]) -> None:
        if regions is not self._regions:
            self.ask(0, _MUNMAP, FIRST_FREE, ROOM)
            self._regions, self._mapped = regions, 0
        for start, access, content in regions[self._mapped :]:
            at = start - FIRST_FREE
            self.memory[at : at + len(content)] = content
            mapped = self.ask(
                0, _MMAP, start, len(content), access, mmap.MAP_SHARED | _MAP_FIXED, self._file, at // _PAGE
            )
            if mapped != start:
                raise OSError(-mapped & 0xFFF, "qemu-xtensa could not map the sandbox's memory")
        self._mapped = len(regions)


_emulators: dict[str, Emulator] = {}


@atexit.register
def _close_emulators() -> None:
    for emulator in _emulators.values():
        emulator.close()


def _shared_emulator(core: str) -> Emulator:
    if core in _emulators and not _emulators[core].running:
        _emulators.pop(core).close()
    if core not in _emulators:
        _emulators[core] = Emulator(core)
    return _emulators[core]


class XtensaSandbox:
    """Its calls follow the windowed convention, under which the caller's registers are out of reach."""

    convention = SimpleNamespace(mode=0, leave=b"\x36\x41\x00\x1d\xf0")  # entry a1, 32; retw.n

    def __init__(self, core: str) -> None:
        self.core = core
        self.emulator: Emulator | None = None  # In place of the shared one.
        self._free = FIRST_FREE
        self._regions: list[_Region] = []
        self._shared: dict[int, tuple[int, memoryview]] = {}

    def place(self, data: bytes, executable: bool = False, writable: bool = False) -> int:
        """At the end of fresh pages, or at their start for code."""
        size = (len(data) // _PAGE + 1) * _PAGE
        at = 0 if executable else (size - len(data)) & ~3
        access = mmap.PROT_READ | mmap.PROT_EXEC * executable | mmap.PROT_WRITE * writable
        self._regions.append(_Region(self._free, access, (_GUARD * at + data).ljust(size, _GUARD)))
        self._free += size + _PAGE
        return self._regions[-1].start + at

    def share(self, buffer: Any) -> int:
        """The address of a copy that follows the buffer into each call, and that the buffer follows out of it."""
        if id(buffer) not in self._shared:
            self._shared[id(buffer)] = self.place(bytes(buffer), writable=True), memoryview(buffer).cast("B")
        return self._shared[id(buffer)][0]

    def read(self, address: int, size: int) -> int:
        """A number, as the last call left it."""
        at = address - FIRST_FREE
        return int.from_bytes(self._turn().memory[at : at + size], "little")

    def _turn(self) -> Emulator:
        emulator = self.emulator or _shared_emulator(self.core)
        emulator.map_only(self._regions)
        return emulator

    def call(self, code: int, *arguments: int) -> int:
        emulator = self._turn()
        copies = [(address - FIRST_FREE, buffer) for address, buffer in self._shared.values()]
        for at, buffer in copies:
            emulator.memory[at : at + len(buffer)] = buffer
        result = emulator.ask(code, *arguments)
        for at, buffer in copies:
            before = at % _PAGE
            if emulator.memory[at - before : at] != _GUARD * before:
                raise StrayAccess("written before a buffer")
            buffer[:] = emulator.memory[at : at + len(buffer)]
        return result
