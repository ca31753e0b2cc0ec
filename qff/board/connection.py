"""Finds a board and lends it out. However that ends, the board is given its restart."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from serial.tools.list_ports import comports

from qff.board.board import Board
from qff.board.console import Console, NoPrompt
from qff.board.link import BoardRaised, Dropped, Garbled
from qff.errors import QffError

RETURN_LIMIT_S = 10.0

T = TypeVar("T")


def _only_port() -> str:
    ports = [port for port in comports() if port.vid is not None]
    if not ports:
        raise QffError("no board found: connect one that runs MicroPython by a USB data cable, or name it with --port")
    if len(ports) > 1:
        choices = "".join(f"\n  --port {port.device}  ({port.description})" for port in ports)
        raise QffError(f"several boards are connected; choose one:{choices}")
    return ports[0].device


def _listed(port: str) -> Any:
    return next((known for known in comports() if os.path.realpath(known.device) == os.path.realpath(port)), None)


def _await_return(listed: Any) -> str | None:
    """The port at which the same USB device is back after a restart."""
    deadline = time.monotonic() + RETURN_LIMIT_S
    while listed and listed.vid is not None and time.monotonic() < deadline:
        for known in comports():
            same = all(getattr(known, key) == getattr(listed, key) for key in ("vid", "serial_number", "location"))
            if same and (os.name == "nt" or os.access(known.device, os.R_OK | os.W_OK)):
                return known.device
        time.sleep(0.1)
    return None


@contextlib.contextmanager
def _ending_signals(handler: Any) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)


class _Visits:
    def __init__(self, port: str, ask: Callable[[], None]) -> None:
        self.port, self.state = port, ""
        self.can_reconnect = True
        self._listed, self._ask = _listed(port), functools.cache(ask)

    def visit(self, work: Callable[[Board], T], suspect_watchdog: bool) -> T:
        terminal = Console(self.port)
        board = Board(terminal, self._ask)
        try:
            with _ending_signals(signal.default_int_handler):
                board.take_over(self._listed, suspect_watchdog)
                return work(board)
        except BoardRaised as error:
            raise QffError(f"the board on {self.port} raised {error}") from None
        except OSError:
            self.can_reconnect = False
            raise Dropped(f"lost {self.port}; check the cable and the power, and restart the board") from None
        finally:
            # Closed at once: a USB port that is held open comes back by another name.
            with _ending_signals(signal.SIG_IGN), contextlib.closing(terminal):
                self.state = ""
                with contextlib.suppress(OSError):
                    self.state = board.leave()
            if port := _await_return(self._listed):  # Also for the user's next command.
                self.port, self.can_reconnect = port, True


def on_board(port: str | None, work: Callable[[Board], T], ask: Callable[[], None], tell: Callable[[str], None]) -> T:
    """Runs ``work``, which must bear repeating: a watchdog may only show itself by restarting the board.

    ``ask`` is as for ``Board``. ``tell`` is given the state in which the board is left.
    """
    visits = _Visits(port or _only_port(), ask)
    try:
        try:
            return visits.visit(work, suspect_watchdog=False)
        except Dropped as error:
            if not visits.can_reconnect:
                raise
            first = error
        try:
            return visits.visit(work, suspect_watchdog=True)
        except (Dropped, Garbled) as error:
            raise QffError(
                f"{first}. On a second try, with machine.WDT fed: {error}. A watchdog that is very short or outside "
                "the chip does this, and so does a weak supply; start the board without its program"
            ) from None
        except NoPrompt as error:
            raise QffError(f"{first}. After that, {error}") from None
    finally:
        if visits.state:
            tell(visits.state)
