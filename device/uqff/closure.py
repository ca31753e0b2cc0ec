"""Binds a kernel to a model where there is no assembler: ``run`` is the kernel's gate, closed over the state."""

from array import array

from uctypes import addressof

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MODE = 0


def address(buffer: "Any") -> int:
    return addressof(buffer) & 0xFFFFFFFF


def runner(close: "Any", run: int, state: int, owner: "list[Any]") -> "Callable[[], int]":
    # The gate reads a small integer. 1.19 makes one of a big integer only on its way out of an array.
    return close(array("I", [state >> 2])[0], owner)
