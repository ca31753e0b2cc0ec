"""What a stopped program leaves running: pins and a watchdog. MicroPython source, sent to ``server.py``."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

machine: "Any" = None if sys.implementation.name == "circuitpython" else __import__("machine")
_watchdogs: "list[Any]" = []


def identify() -> tuple[str, str, int, str, bool]:
    """The interpreter, its platform, ``_mpy`` and ``_machine``, and whether a program may be driving pins."""
    pins_in_use = hasattr(machine, "Pin") and _has_run_a_program()
    own = sys.implementation
    return own.name, sys.platform, getattr(own, "_mpy", 0), getattr(own, "_machine", ""), pins_in_use


def _has_run_a_program() -> bool:
    from_stock_boot_files = ("bdev", "gc", "machine", "os", "pyb", "uos", "vfs")
    if any(name[:2] != "__" and name not in from_stock_boot_files for name in dir(__import__("__main__"))):
        return True
    try:
        with open("main.py", "rb") as file:
            return any(line.split(b"#")[0].strip() for line in file)
    except OSError:
        return False


def _holds_watchdog(module: "Any") -> bool:
    return any(type(getattr(module, name)) is machine.WDT for name in dir(module))


def adopt_watchdog(suspected: bool) -> bool:
    """Slows a watchdog down, for ``feed_watchdog``. No port tells whether one runs, and asking for it starts it."""
    modules = list(sys.modules.values())
    modules.append(__import__("__main__"))
    if hasattr(machine, "WDT") and (suspected or any(map(_holds_watchdog, modules))):
        for options in ({"timeout": 30000}, {"timeout": 8000}, {}):  # An RP2040 allows 8.3 s, an ESP8266 no choice.
            try:
                _watchdogs.append(machine.WDT(**options))
                return True
            except (TypeError, ValueError):
                pass
    return False


def _is_driven(pin: "Any") -> bool:
    """By the program itself, PWM or PIO. Buses are left alone, as one of them may carry the prompt or the files."""
    text = repr(pin)  # The only way to read a pin's function. Older firmware gives its number.
    return any(sign in text for sign in ("=OUT", "=OPEN_DRAIN", "=PWM", "=PIO", "alt=4)", "alt=6)", "alt=7)"))


def release_rp2_pins() -> int:
    """Makes each driven pin an input with a pull-down, as at power-on. Returns how many there were."""
    Pin = machine.Pin
    radio = (23, 24, 25, 29) if hasattr(getattr(Pin, "board", None), "WL_GPIO0") else ()
    released = 0
    for number in range(48):
        try:
            pin = Pin(number)
        except ValueError:
            break
        if number not in radio and _is_driven(pin):
            Pin(number, Pin.OUT, value=0)  # An RP2350's pull-down is too weak to bring a high pin down.
            Pin(number, Pin.IN, Pin.PULL_DOWN)
            released += 1
    return released


def feed_watchdog() -> None:
    for watchdog in _watchdogs:
        watchdog.feed()
