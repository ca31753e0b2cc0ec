"""A board's serial port, and the way to its prompt. Every wait has a limit, whatever the board prints meanwhile."""

import contextlib
import re
import time

from mpremote.transport import TransportError
from mpremote.transport_serial import SerialTransport
from serial import SerialTimeoutException

from qff.errors import QffError

CTRL_A, CTRL_B, CTRL_C, CTRL_D = b"\1", b"\2", b"\3", b"\4"
MOMENT_S = 1.0  # For what an idle board does at once.
STOP_LIMIT_S = 10.0
_POLL_S = 0.2
_PIECE_BYTES, _PAUSE_S = 256, 0.01  # The pace that MicroPython asks for where nothing controls the flow.
_KEPT_BYTES = 1 << 20
_RAW_PROMPT = rb"raw REPL; CTRL-B to exit\r*\n"


class NoPrompt(QffError):
    """The board cannot be brought to take commands."""


def _last_line(printed: bytes) -> str:
    lines = printed.decode(errors="replace").strip("\0\4\r\n >").splitlines()
    return ascii(lines[-1][-100:]) if lines else ""


class Console:
    """Raises ``OSError`` once the port is gone."""

    def __init__(self, port: str) -> None:
        try:
            self._transport = SerialTransport(port, timeout=_PAUSE_S)
        except (TransportError, ValueError):
            raise QffError(
                f"cannot open {port}: check the name, your permissions, and that nothing else uses it"
            ) from None
        self._serial = self._transport.serial
        self._serial.write_timeout = MOMENT_S
        self.port = port
        self.heard = b""
        self.is_raw = False
        self.has_interrupted = False

    def close(self) -> None:
        with contextlib.suppress(Exception):  # A port that has gone raises errors of several kinds.
            self._serial.reset_output_buffer()  # Or closing would wait for a board that does not read.
        with contextlib.suppress(OSError):
            self._transport.close()
        with contextlib.suppress(OSError):
            self._serial.close()  # mpremote skips this where the port has gone.

    def _listen(self, at_least: int) -> None:
        self.heard = (self.heard + self._serial.read(max(at_least, self._serial.in_waiting)))[-_KEPT_BYTES:]

    def clear(self) -> None:
        self._listen(0)
        self.heard = b""

    def send(self, data: bytes, paced: bool = True) -> None:
        """What a board does not take in time is lost, and shows as a missing reply."""
        with contextlib.suppress(SerialTimeoutException):
            for start in range(0, len(data), _PIECE_BYTES):
                if start and paced:
                    time.sleep(_PAUSE_S)
                self._listen(0)  # A board that cannot print does not read either.
                self._serial.write(data[start : start + _PIECE_BYTES])

    def wait_for(self, pattern: bytes, seconds: float) -> re.Match[bytes] | None:
        """Searches all that was heard since ``clear``."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self.heard)) and time.monotonic() < deadline:
            self._listen(1)
        return match

    def enter(self, statement: str) -> None:
        """Types one line at the prompt."""
        self.clear()
        self.send(statement.encode() + (CTRL_D if self.is_raw else b"\r"))

    def is_at_prompt(self, seconds: float) -> bool:
        """Asks for the raw prompt, and stops nothing."""
        deadline = time.monotonic() + seconds
        self.is_raw = False
        while not self.is_raw and time.monotonic() < deadline:
            self.send(CTRL_A)
            self.is_raw = bool(self.wait_for(_RAW_PROMPT, _POLL_S))
        return self.is_raw

    def interrupt(self, seconds: float) -> None:
        """Stops what runs in the foreground. Firmware without a raw prompt is left at its ordinary one."""
        self.has_interrupted = True
        self.clear()
        deadline, presses = time.monotonic() + seconds, 1
        while time.monotonic() < deadline:
            self.send(CTRL_C * presses + b"\n")
            if self.is_at_prompt(_POLL_S):
                return
            if b">>> " in self.heard:
                self.is_at_prompt(MOMENT_S)
                return
            presses = min(presses + 1, 8)  # A loop that catches one Ctrl-C may meet the next outside its try.
        raise NoPrompt(f"no MicroPython prompt on {self.port} after {seconds:g} s of Ctrl-C: {self._why_no_prompt()}")

    def last_words(self) -> str:
        return _last_line(self.heard)

    def _why_no_prompt(self) -> str:
        ignoring = (
            "ignores Ctrl-C, as a bare `except:` or `micropython.kbd_intr(-1)` makes it. Let KeyboardInterrupt end "
            "it, or start the board without it"
        )
        if len(re.findall(rb"[^\0-\4\t\r\n -~]", self.heard)) > len(self.heard) / 4:
            return (
                "what it sends is garbled, or is not text. Check that it runs MicroPython, with its prompt on this "
                f"port at 115200 baud. If that is a program's data, the program {ignoring}"
            )
        whole_lines = self.heard.rpartition(b"\n")[0]  # The time may have run out in the middle of one.
        if words := _last_line(whole_lines) or self.last_words():
            return f"it goes on printing, last {words}. Its program {ignoring}"
        return f"it is silent. Either it does not run MicroPython, or its program {ignoring}"
