"""Running bytecode without touching the heap."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

# struct.pack_into("8s", ...) copies raw bytes between any buffers, except that CPython wants the source as bytes.
NEEDS_BYTES = sys.implementation.name == "cpython"


def as_function(start: "Callable[[], Generator[Any, None, None]]") -> "Callable[[], Any]":
    """Each call resumes the endless generator that ``start`` returns.

    A function's frame of over 11 words goes to the heap on every call; a generator's is allocated once.
    """
    frame = start()

    def resume() -> "Any":
        nonlocal frame
        try:
            return frame.send(None)
        except StopIteration:  # Ctrl-C ends a generator for good.
            frame = start()
        return frame.send(None)

    return resume
