"""Reads machine code from its source line by line, where an import would hold all of it."""

import gc
from binascii import a2b_base64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _code(file: "Any") -> "Any":
    with file:
        text = b""
        while b")" not in text[-3:]:
            text = file.read(340) + file.readline()  # Which alone would fetch each byte singly.
            if not text:
                raise ImportError  # The copy was cut short.
            yield a2b_base64(text)  # It skips all punctuation.
    gc.collect()  # What is kept from here on would be scattered among those pieces.


def stand_in_for(module: str, path: str) -> "Any":
    """Or None, where the module is frozen or precompiled."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError:
        return None
    start, scope = b"", {"__name__": module, "CODE": _code(file)}
    while (line := file.readline()) and line[:4] != b"CODE":
        start += line
    gc.collect()
    exec(start, scope)
    return type("", (), scope)
