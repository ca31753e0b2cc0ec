"""A mock of a microcontroller around the Unix port. As in the ports' source, pins and watchdog outlive a soft reset."""

import ast
import contextlib
import os
import time
from pathlib import Path
from types import SimpleNamespace

from tools.rigs.serial_board import SerialBoard

FIRMWARE = Path(__file__).with_name("fake_firmware.py").read_text()
PICO_ID, OTHER_ID = (0x2E8A, 0x0005), (0x303A, 0x4001)


class Chip(SerialBoard):
    """Runs boot.py and main.py. With a ``usb_id``, its port is lost at each reset, and comes back as another.

    Its watchdog counts bytes from the host for milliseconds, so that a busy machine does not matter.
    """

    def __init__(self, folder, platform="rp2", usb_id=None):
        self.pins, self.power_ons, self.soft_resets, self.bites = {}, 1, 0, 0
        self.driven_while_working = set()
        self.on_request = lambda data: None
        self._platform, self._usb_id, self._watchdog, self._fed_at = platform, usb_id, None, 0
        self._events, self._events_in = os.pipe()
        os.set_blocking(self._events, False)
        self._unread, self._has_booted = b"", False
        super().__init__(folder, main="pass")
        self.wait_until_booted()

    def comports(self):
        vid, pid = self._usb_id
        return [SimpleNamespace(device=self.port, vid=vid, pid=pid, serial_number="1", location="1-1")]

    def wait_until_booted(self, power_ons=1):
        """A program that never ends calls ``booted()`` itself."""
        deadline = time.monotonic() + 60
        while self.power_ons < power_ons or not self._has_booted:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def _start(self, script, files=("boot.py", "main.py")):
        self._has_booted = False
        scope = {"EVENTS": self._events_in, "PLATFORM": self._platform, "PINS": self.pins}
        firmware = FIRMWARE + "import builtins; builtins.booted = lambda: _tell('booted')"
        programs = [(self._folder / name).read_text() for name in files if (self._folder / name).exists()]
        super()._start("\n".join([f"exec({firmware!r}, {scope})", script, *programs, "booted()"]), (self._events_in,))

    def _take_events(self):
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._events, 1 << 16)
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            match ast.literal_eval(line.decode()):
                case ("pin", number, mode):
                    self.pins[number] = mode
                case ("watchdog", timeout):
                    self._watchdog, self._fed_at = timeout, self.received
                case ("feed",):
                    self._fed_at = self.received
                case ("booted",):
                    self._has_booted = True

    def driven(self):
        return {number for number, mode in self.pins.items() if mode != "IN"}

    def _to_board(self, data):
        if b"'append'" in data or b"'run_rows'" in data:
            self.driven_while_working |= self.driven()
        self.on_request(data)
        super()._to_board(data)

    def _is_alive(self):
        status = self._process.poll()
        self._take_events()
        if self._watchdog and self.received - self._fed_at > self._watchdog:
            self.bites += 1
            self._process.kill()
            status = self._process.wait()
            self._take_events()
        if status == 0:
            self.soft_resets += 1
            self._to_host(b"MPY: soft reboot\r\n")
            self._start("", files=("boot.py",))
        elif status:
            self.pins, self._watchdog = {}, None
            if self._usb_id:
                unplugged = (self._host, self._port)
                self._plug_in()
                for descriptor in unplugged:
                    os.close(descriptor)
            self._start("")
            self.power_ons += 1
        return self._is_on

    def __exit__(self, *details):
        super().__exit__(*details)
        os.close(self._events)
        os.close(self._events_in)
