"""MicroPython source: makes the Unix port pass for a chip. chip.py sets EVENTS, PLATFORM and PINS, and keeps state."""

import os
import sys

_events = open(EVENTS, "w")  # noqa: F821, SIM115
_pins = PINS  # noqa: F821

# On a chip, deploy searches the whole file system, which must not be the host's.
_flash = os.VfsPosix(os.getcwd())
os.umount("/")
os.mount(_flash, "/")
os.chdir("/")


def _tell(*event):
    _events.write(repr(event) + "\n")


def _set_pin(number, mode):
    _pins[number] = mode
    _tell("pin", number, mode)


class Pin:
    IN, OUT, PULL_DOWN = "IN", "OUT", "PULL_DOWN"

    def __init__(self, number, mode=None, pull=None, value=None):
        if not 0 <= number < 30:
            raise ValueError("invalid pin")
        self.number = number
        if mode:
            _set_pin(number, mode)

    def __repr__(self):
        return "Pin(GPIO{}, mode={})".format(self.number, _pins.get(self.number, "ALT, pull=PULL_DOWN, alt=31"))


class WDT:
    def __init__(self, timeout=5000):
        if timeout > 8388:
            raise ValueError("timeout exceeds 8388")
        _tell("watchdog", timeout)

    def feed(self):
        _tell("feed")


class machine:
    Pin, WDT = Pin, WDT

    def PWM(pin):
        _set_pin(pin.number, "ALT, alt=PWM")

    def UART(pin):
        _set_pin(pin.number, "ALT, alt=UART")

    def reset():
        os.system("kill -USR1 $PPID")


class fake_sys:
    platform = PLATFORM  # noqa: F821


for _name in dir(sys):
    if not hasattr(fake_sys, _name):
        setattr(fake_sys, _name, getattr(sys, _name))
sys.modules.update(machine=machine, sys=fake_sys)
