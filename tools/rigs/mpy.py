"""The machine code that mpy-cross makes of a source file."""

import functools
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mpy_cross

_BYTECODE, _VIPER, _ASSEMBLER = 0, 2, 3
_LAST_SINGLETON, _STR, _BYTES, _TUPLE = 4, 5, 6, 10


class _Reader(io.BytesIO):
    def number(self) -> int:
        value, byte = 0, 0x80
        while byte & 0x80:
            byte = self.read(1)[0]
            value = value << 7 | byte & 0x7F
        return value

    def skip_name(self) -> None:
        if not (tagged := self.number()) & 1:
            self.read(tagged // 2 + 1)

    def skip_constant(self) -> None:
        kind = self.read(1)[0]
        if kind == _TUPLE:
            for _ in range(self.number()):
                self.skip_constant()
        elif kind > _LAST_SINGLETON:
            self.read(self.number() + (kind in (_STR, _BYTES)))

    def functions(self) -> Iterator[bytes]:
        tagged = self.number()
        code = self.read(tagged >> 3)
        for _ in range({_BYTECODE: 0, _VIPER: 1, _ASSEMBLER: 3}[tagged & 3]):
            self.number()
        if tagged & 3 != _BYTECODE:
            yield code
        for _ in range(self.number() if tagged & 4 else 0):
            yield from self.functions()


def compile_source(source: str, arch: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.py")
        path.write_text(source)
        if mpy_cross.run(f"-march={arch}", str(path), stderr=sys.__stderr__).wait():
            raise subprocess.SubprocessError(f"mpy-cross failed for {arch}")
        return path.with_suffix(".mpy").read_bytes()


@functools.lru_cache(maxsize=32)
def native_functions(source: str, arch: str) -> list[bytes]:
    """Each viper or assembler function, in the order of the source."""
    reader = _Reader(compile_source(source, arch)[4:])
    names, constants = reader.number(), reader.number()
    for _ in range(names):
        reader.skip_name()
    for _ in range(constants):
        reader.skip_constant()
    return list(reader.functions())
