"""Makes blocks of machine code executable, by way of an .mpy file that exists only in RAM.

That is the only way in on an ESP32, and everywhere it leaves the choice of memory, and its caches, to the firmware.
"""

import sys
from array import array
from io import IOBase
from struct import calcsize

try:
    from vfs import mount, umount
except ImportError:  # Before 1.23.
    from os import mount, umount  # type: ignore[no-redef]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .layout import Layout

# The module `close = lambda a, b: <closure of the machine code over a and b>`, in version 6 of the bytecode.
_BYTECODE = b"\1\0\x0aclose\0\x4c\0\2\0\x32\0\x16\0\x51\x63\1\x5c\x1a\6\0\0\0\xb0\xb1\x20\0\2\x63\1"


class _Pieces(IOBase):
    """A file that is never joined, so that only the code itself needs room in one piece."""

    def __init__(self, pieces: list[bytes]) -> None:
        self.pieces, self.rest = iter(pieces), b""

    def ioctl(self, *_: object) -> int:
        return 128  # The size of the reader's buffer, where it asks.

    def readinto(self, buffer: bytearray) -> int:
        size = len(buffer)
        while len(self.rest) < size:
            for piece in self.pieces:
                self.rest += piece
                break
            else:
                self.rest += bytes(size)  # The code's flags, which are 0, and padding.
        buffer[:], self.rest = self.rest[:size], self.rest[size:]
        return size


class _OneFile:
    def __init__(self, file: _Pieces) -> None:
        self.file = file

    def open(self, *_: object) -> _Pieces:
        return self.file

    mount = umount = open

    def stat(self, path: str) -> tuple[int, ...]:
        if not path.endswith(".mpy"):
            raise OSError(2)
        return (0x8000, 0, 0, 0, 0, 0, 0, 0, 0, 0)


def _mpy_start(code_size: int, mpy: int) -> bytes:
    """All before the code, with the architecture and the sub-version of this ``sys.implementation._mpy``."""
    size = code_size << 3 | 2  # Of the kind viper.
    return bytes((77, 6, mpy >> 8 & 63, 31)) + _BYTECODE + bytes((128 | size >> 14, 128 | size >> 7 & 127, size & 127))


def import_code(pieces: list[bytes]) -> "Any":
    """Returns ``close``."""
    start = _mpy_start(sum(map(len, pieces)), sys.implementation._mpy)
    mount(_OneFile(_Pieces([start] + pieces)), "/_uqff")
    try:
        sys.path.insert(0, "/_uqff")
        try:
            return __import__("_uqff").close
        finally:
            sys.path.pop(0)
    finally:
        umount("/_uqff")
        sys.modules.pop("_uqff", None)


class Kernel:
    """A back end. Each of its blocks is its ops and then its code, in pieces.

    The first is the gate, which MicroPython calls, and the second is ``run``. ``mode`` is added to an address of code.
    """

    def __init__(self, state: str, fill_state: "Any", address: "Any", runner: "Any", mode: int, *blocks: "Any") -> None:
        self._state, self._fill_state, self.address, self._runner = state, fill_state, address, runner
        self._pieces = list(blocks[0][1:])
        self._starts: Any = {}
        self._run = start = mode
        for block in blocks[1:]:
            for op in block[0]:
                self._starts[op] = start
            self._pieces += block[1:]
            start += sum(map(len, block[1:]))
        self.OPS = bytes(list(self._starts))

    def commit(self) -> "Kernel":
        """Once for all models, as an ESP32 frees machine code only in a soft reset."""
        if self._starts:
            self._close = import_code(self._pieces)
            run = self._close(0, None)() << 2  # Without a state, the gate answers where run lies.
            self._entries = array("I", [run + self._starts.get(op, 0) for op in range(max(self.OPS) + 1)])
            self._run += run
            self._starts, self._pieces = None, []
        return self

    def bind(self, model: "Layout", x: memoryview, y: memoryview, last_status: bytearray) -> "Callable[[], int]":
        state, address = bytearray(calcsize(self._state)), self.address
        owner = self._fill_state(state, address, address(self._entries), model, x, y, last_status) + [self]
        return self._runner(self._close, self._run, address(state), owner)
