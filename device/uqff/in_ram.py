"""Makes blocks of machine code executable, by way of an .mpy file that exists only in RAM.

An ESP32 has no other way in, and it leaves the memory and its caches to the firmware.
"""

import sys
from array import array
from io import IOBase

try:
    from vfs import mount, umount
except ImportError:  # Before 1.23.
    from os import mount, umount  # type: ignore[no-redef]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The module `close = lambda a, b: <closure of the machine code over a and b>`, in version 6 of the bytecode.
_BYTECODE = b"\1\0\x0aclose\0\x4c\0\2\0\x32\0\x16\0\x51\x63\1\x5c\x1a\6\0\0\0\xb0\xb1\x20\0\2\x63\1"


class _Pieces(IOBase):
    """A file that is never joined, so that only the code needs room in one piece."""

    def __init__(self, start: bytes, pieces: "Any") -> None:
        self.pieces, self.rest = iter(pieces), start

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


def import_code(size: int, pieces: "Any") -> "Any":
    """Returns ``close``."""
    size = size << 3 | 2  # Of the kind viper.
    header = bytes((77, 6, sys.implementation._mpy >> 8 & 63, 31))  # The firmware's own arch and sub-version.
    start = header + _BYTECODE + bytes((128 | size >> 14, 128 | size >> 7 & 127, size & 127))
    mount(_OneFile(_Pieces(start, pieces)), "/_uqff")
    try:
        sys.path.insert(0, "/_uqff")
        try:
            return __import__("_uqff").close
        finally:
            sys.path.pop(0)
    finally:
        umount("/_uqff")
        sys.modules.pop("_uqff", None)


def link(mode: int, blocks: "Any", pieces: "Any") -> "Any":
    """``blocks`` are the ops and the size of each: the gate, ``run``, and the stages. ``pieces`` hold their code.

    Returns ``close``, the address of ``run``, that of each op's stage, and the ops. ``mode`` is added to each address.
    """
    starts, size = {}, 0
    for ops, length in blocks:
        for op in ops:
            starts[op] = size - blocks[0][1]
        size += length
    close = import_code(size, pieces)
    run = (close(0, None)() << 2) + mode  # Without a state, the gate answers where run lies.
    return close, run, array("I", [run + starts.get(op, 0) for op in range(max(starts) + 1)]), bytes(list(starts))
