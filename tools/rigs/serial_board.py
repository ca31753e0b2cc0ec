"""The Unix port behind a serial port: two pseudo-terminals and a relay, whose cable can be pulled."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import threading
import tty
from pathlib import Path
from typing import Self

from tools.rigs.install import program

_RUNNING = b"(running)"


class SerialBoard:
    """Its flash is ``folder``. It loses power once the host has sent ``power_for`` bytes.

    ``setup`` has run when this returns, and ``main``, which need not end, has been started.
    """

    def __init__(
        self, folder: Path, power_for: float = float("inf"), setup: str = "", main: str = "", release: str = "current"
    ) -> None:
        self.received = 0
        self._folder, self._power_for, self._release = folder, power_for, release
        self._is_on, self._queued = True, b""
        self._board, self._console = pty.openpty()
        tty.setraw(self._console)
        self._plug_in()
        self._start(f"{setup}\nprint({_RUNNING.decode()!r})\n{main}")
        banner = b""
        while not banner.endswith(_RUNNING if main else b">>> "):
            if not select.select([self._board], [], [], 60)[0]:
                self._process.kill()
                raise TimeoutError(f"the board did not start: {banner!r}")
            banner += os.read(self._board, 1)
        os.set_blocking(self._board, False)
        self._relay = threading.Thread(target=self._carry)
        self._relay.start()

    def _plug_in(self) -> None:
        self._host, self._port = pty.openpty()
        tty.setraw(self._port)
        os.set_blocking(self._host, False)
        self.port = os.ttyname(self._port)

    def _start(self, script: str, pass_fds: tuple[int, ...] = ()) -> None:
        self._process = subprocess.Popen(
            [program("micropython", self._release), "-i", "-c", script],
            cwd=self._folder,
            env={"MICROPYPATH": ".frozen"},
            stdin=self._console,
            stdout=self._console,
            stderr=self._console,
            pass_fds=pass_fds,
        )

    def _is_interruptible(self) -> bool:
        """MicroPython catches SIGINT only while it runs code, and would otherwise die of it."""
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return bool(caught and int(caught[1], 16) >> (signal.SIGINT - 1) & 1)

    def _to_board(self, data: bytes) -> None:
        if b"\3" in data and self._is_interruptible():
            self._process.send_signal(signal.SIGINT)
            data = data.replace(b"\3", b"")
        self._queued += data

    def _to_host(self, data: bytes) -> None:
        with contextlib.suppress(BlockingIOError):  # As on a real port, what nobody reads is lost.
            os.write(self._host, data)

    def _is_alive(self) -> bool:
        return self._is_on and self.received < self._power_for and self._process.poll() is None

    def _carry(self) -> None:
        while self._is_alive():
            ready, writable, _ = select.select([self._host, self._board], [self._board] * bool(self._queued), [], 0.01)
            if writable:
                with contextlib.suppress(BlockingIOError):
                    self._queued = self._queued[os.write(self._board, self._queued) :]
            if self._board in ready:
                self._to_host(os.read(self._board, 4096))
            if self._host in ready:
                data = os.read(self._host, 1024)
                self.received += len(data)
                self._to_board(data)
        self._process.kill()
        os.close(self._host)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_on = False
        self._relay.join()
        self._process.wait()
        for descriptor in (self._board, self._console, self._port):
            os.close(descriptor)
