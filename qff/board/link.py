"""Calls functions on a board through ``micropython/server.py``, with a checksum each way and another try on damage.

mpremote's own calls take every byte for part of the reply, so a timer that prints derails them.
"""

import ast
import os
import re
import time
from importlib.resources import files
from typing import Any

from mpremote.mp_errno import MP_ERRNO_TABLE

from qff.board import console
from qff.board.console import Console
from qff.board.micropython.server import checksum
from qff.errors import QffError

REPLY_LIMIT_S = 15.0
_LINE_CHARACTERS = 1000  # A terminal, in front of the Unix port, cuts longer lines.
_MOST_DAMAGED = 30
_PROMPT_IS_BACK = rb'>>> #|Type "help\(\)" for more|soft reboot\r'


class BoardRaised(QffError):
    """An exception on the board."""

    def __init__(self, kind: str, text: str) -> None:
        number = re.match(r"(?:\[Errno )?(\d+)", text) if kind == "OSError" else None
        self.errno = MP_ERRNO_TABLE.get(int(number[1])) if number else None
        super().__init__(f"{kind}: {os.strerror(self.errno) if self.errno else text}")


class Garbled(QffError):
    """Messages keep arriving damaged."""


class Dropped(QffError):
    """The board has restarted, or fallen silent."""


def source_of(name: str) -> str:
    return (files(__package__) / f"micropython/{name}.py").read_text(encoding="utf-8")


def _compact_source(name: str) -> str:
    """Without comments and docstrings, as a watchdog may leave little time to send it."""
    tree = ast.parse(source_of(name))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree).replace("    ", " ")


class Link:
    def __init__(self, terminal: Console) -> None:
        self._console = terminal
        self._requests = 0
        self._is_lossy = False
        self._is_serving = False

    def start(self) -> None:
        """From the prompt. Nothing checks the server's own text on its way, so it must prove that it works."""
        statement = f"exec({_compact_source('server') + chr(10) + 'serve()'!r}, {{}})"
        for attempts_left in (2, 1, 0):
            self._is_serving = True
            self._console.enter(statement)
            self._console.wait_for(rb"<qff ready|Error", 3 * console.MOMENT_S)
            try:
                self.call("define", "", seconds=3 * console.MOMENT_S)
                return
            except (BoardRaised, Dropped, Garbled) as error:
                if not attempts_left:
                    cause = Garbled if isinstance(error, BoardRaised) else type(error)
                    raise cause(f"the prompt on {self._console.port} does not take commands: {error}") from None
            self.stop()

    def stop(self) -> None:
        """Back to the prompt."""
        self._console.clear()
        if self._is_serving:
            self._is_serving = False
            self._console.send(b"\n#.\n")
            if self._console.is_raw:  # The Unix port drops what arrives while it changes over.
                self._console.wait_for(rb"\x04>", console.MOMENT_S)
        if not self._console.is_at_prompt(console.MOMENT_S):
            self._console.interrupt(3 * console.MOMENT_S)

    def define(self, name: str) -> None:
        self.call("define", _compact_source(name))

    def call(self, function: str, *arguments: Any, seconds: float | None = None) -> Any:
        self._requests += 1
        request = ascii((self._requests, function, arguments))
        failure, value = ast.literal_eval(self._exchange(request, seconds or REPLY_LIMIT_S))
        if failure:
            raise BoardRaised(failure, value)
        return value

    def _exchange(self, request: str, seconds: float) -> str:
        terminal, number = self._console, checksum(request.encode())
        lines = [f"#+{request[at : at + _LINE_CHARACTERS]}\n" for at in range(0, len(request), _LINE_CHARACTERS)]
        message = f"{''.join(lines)}#={number}\n".encode()
        ending = rb"<qff %d (?P<check>\d+) (?P<reply>[^\r\n]*)\r*\n|<qff again (?P<why>\w*)\r*\n" % number
        patience, waited, damaged = console.MOMENT_S, 0.0, 0
        terminal.clear()
        while waited < seconds and damaged < _MOST_DAMAGED:
            terminal.send(message, paced=self._is_lossy)
            began = time.monotonic()
            match = terminal.wait_for(ending + b"|(?P<prompt>%s)" % _PROMPT_IS_BACK, min(patience, seconds - waited))
            waited += time.monotonic() - began
            if not match:  # The board is busy, or the end of a message was lost.
                patience *= 2
            elif match["reply"] and int(match["check"]) == checksum(match["reply"]):
                return match["reply"].decode(errors="replace")
            elif match["prompt"]:
                raise Dropped("the board restarted")
            elif match["why"] == b"MemoryError":
                raise BoardRaised("MemoryError", "too little heap is free to receive a request")
            else:
                damaged, self._is_lossy = damaged + 1, True
                terminal.heard = terminal.heard[match.end() :]
        if damaged or b"<qff" in terminal.heard:
            raise Garbled(
                f"messages to or from {terminal.port} keep arriving garbled: the line is noisy, or a timer or "
                "thread on the board prints into them"
            )
        words = terminal.last_words()
        raise Dropped(f"the board gave no answer for {seconds:g} s" + (f"; it last printed {words}" if words else ""))
