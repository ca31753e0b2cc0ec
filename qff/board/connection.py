"""Finds a board, and calls the functions of ``micropython/agent.py`` on it."""

import ast
import contextlib
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

from mpremote.transport import TransportError, TransportExecError
from mpremote.transport_serial import SerialTransport
from serial.tools.list_ports import comports

import uqff
from qff.errors import QffError

_READ_TIMEOUT_S = 2
_CALL_TIMEOUT_S = 60
_CHUNK_BYTES = 1024


class BoardRaised(QffError):
    """The last line of a traceback on the board."""


def _last_line(traceback: str) -> str:
    return traceback.strip().splitlines()[-1]


class Board:
    def __init__(self, transport: SerialTransport, is_hardware: bool) -> None:
        self._transport = transport
        with contextlib.redirect_stdout(io.StringIO()):  # mpremote prints what it did not expect.
            # A soft reset stops timers and frees the heap, but it would end the Unix port.
            transport.enter_raw_repl(soft_reset=is_hardware)
            facts = "__import__('sys').platform, getattr(__import__('sys').implementation, '_mpy', 0)"
            platform, mpy = transport.eval(f"({facts})")
            self.is_microcontroller = platform not in ("linux", "darwin")
            if self.is_microcontroller and not is_hardware:
                transport.enter_raw_repl(soft_reset=True)
        self.backends = uqff.backends(platform, mpy)
        transport.exec(f"_qff = {{}}; exec({(files(__package__) / 'micropython/agent.py').read_text()!r}, _qff)")
        self.call("forget")

    def call(self, function: str, *arguments: Any) -> Any:
        printed, error = self._transport.exec_raw(f"print(repr(_qff[{function!r}](*{arguments!r})))", _CALL_TIMEOUT_S)
        if error:
            raise BoardRaised(_last_line(error.decode(errors="replace")))
        return ast.literal_eval(printed.decode().splitlines()[-1])

    def holds(self, path: str, data: bytes) -> bool:
        return (
            self.call("exists", path) and self._transport.fs_hashfile(path, "sha256") == hashlib.sha256(data).digest()
        )

    def write(self, path: str, data: bytes, progress: Callable[[int, int], None] | None = None) -> None:
        self._transport.fs_writefile(path, data, _CHUNK_BYTES, progress)
        if not self.holds(path, data):
            raise QffError(f"{path} arrived damaged on the board; check the cable and try again")

    def leave(self) -> None:
        self.call("forget")
        self._transport.exec("del _qff")
        self._transport.exit_raw_repl()


def _only_port() -> str:
    ports = [port for port in comports() if port.vid is not None]
    if not ports:
        raise QffError("no board found: connect one that runs MicroPython by a USB data cable, or name it with --port")
    if len(ports) > 1:
        choices = "".join(f"\n  --port {port.device}  ({port.description})" for port in ports)
        raise QffError(f"several boards are connected; choose one:{choices}")
    return ports[0].device


@contextlib.contextmanager
def connect(port: str | None) -> Iterator[Board]:
    port = port or _only_port()
    try:
        transport = SerialTransport(port, timeout=_READ_TIMEOUT_S)
    except (TransportError, ValueError):
        raise QffError(f"cannot open {port}: check the name, your permissions, and that nothing else uses it") from None
    try:
        board = Board(transport, os.path.realpath(port) in (os.path.realpath(known.device) for known in comports()))
        try:
            yield board
        except QffError:
            board.leave()
            raise
        board.leave()
    except TransportExecError as error:
        raise QffError(f"the board on {port} raised {_last_line(str(error.error_output))}") from None
    except (TransportError, OSError) as error:
        raise QffError(f"lost MicroPython on {port} ({error}); check the cable and try again") from None
    finally:
        with contextlib.suppress(OSError):
            transport.close()
