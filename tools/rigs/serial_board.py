"""The Unix port behind a serial port: two pseudo-terminals and a relay, whose cable can be pulled."""

import contextlib
import os
import pty
import select
import subprocess
import threading
import tty
from pathlib import Path

from tools.rigs.install import program


class SerialBoard:
    """Its flash is ``folder``. It loses power once the host has sent ``power_for`` bytes."""

    def __init__(self, folder: Path, power_for: float = float("inf"), setup: str = "") -> None:
        self.received = 0
        self._power_for = power_for
        self._board, console = pty.openpty()
        self._host, self._port = pty.openpty()
        tty.setraw(console)
        tty.setraw(self._port)
        self.port = os.ttyname(self._port)
        self._process = subprocess.Popen(
            [program("micropython"), "-i", "-c", setup],
            cwd=folder,
            env={"MICROPYPATH": ".frozen"},
            stdin=console,
            stdout=console,
            stderr=console,
        )
        os.close(console)
        banner = b""
        while not banner.endswith(b">>> "):
            banner += os.read(self._board, 1)
        self._relay = threading.Thread(target=self._carry)
        self._relay.start()

    def _carry(self) -> None:
        with contextlib.suppress(OSError):
            while self.received < self._power_for:
                for source in select.select([self._host, self._board], [], [])[0]:
                    data = os.read(source, 1024)
                    self.received += len(data) * (source == self._host)
                    os.write(self._board if source == self._host else self._host, data)
        self._process.kill()
        os.close(self._host)

    def __enter__(self) -> "SerialBoard":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._relay.join()
        os.close(self._board)
        os.close(self._port)
