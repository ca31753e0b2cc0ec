"""Running bytecode without touching the heap."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# struct.pack_into("8s", ...) copies raw bytes between any buffers, except that CPython wants the source as bytes.
NEEDS_BYTES = sys.implementation.name == "cpython"


def as_function(start: "Callable[[], Iterator[int | None]]") -> "Callable[[], int]":
    """Each call resumes the endless generator that ``start`` returns.

    A function's frame of over 11 words goes to the heap on every call; a generator's is allocated once.
    """
    frame = [start()]

    def resume() -> int:
        try:
            for result in frame[0]:
                break
        except BaseException:
            frame[0] = start()  # Ctrl-C ends a generator for good.
            raise
        return result

    return resume
