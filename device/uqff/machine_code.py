"""A back end in machine code."""

from struct import calcsize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Kernel:
    def __init__(self, state: str, fill_state: "Any", address: "Any", runner: "Any", link: "Any", *rest: "Any") -> None:
        self.state, self.fill_state, self.address, self.runner = state, fill_state, address, runner
        self.link, self.rest = link, rest

    def commit(self, code: "Any") -> "Kernel":
        """Once for all models, as an ESP32 frees machine code only in a soft reset."""
        if self.link:
            self.close, self.run, self.entries, self.OPS = self.link(*self.rest + (code,))
            self.link, self.rest = None, ()
        return self

    def bind(self, *arguments: "Any") -> "Any":
        state, address = bytearray(calcsize(self.state)), self.address
        owner = self.fill_state(state, address, address(self.entries), *arguments) + [self]
        return self.runner(self.close, self.run, address(state), owner)
