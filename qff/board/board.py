"""Takes a board over from its program, and restarts it afterwards.

Neither Ctrl-C nor a soft reset releases pins, on any port. On the RP2 a soft reset even halts PWM at whichever level it
has. Only ``machine.reset()`` is like power-on, so it comes last. Until then an RP2's pins are released one by one.
Other ports cannot tell a program's pins from those of their flash or radio, so there the user is asked first.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import uqff
from qff.board import console
from qff.board.console import CTRL_B, CTRL_C, CTRL_D, Console, NoPrompt
from qff.board.link import Link
from qff.errors import QffError

SLOW_CALL_LIMIT_S = 60.0
_SLOW_CALLS = ("identical", "load", "models", "run_rows")
_RP2_MICROPYTHON_USB_ID = (0x2E8A, 0x0005)
_RESTART = (
    "import machine, time; print('<qff', 'restarts', hasattr(machine, 'reset')); "
    "hasattr(machine, 'reset') and (time.sleep(0.1), machine.reset())"
)
_RESTARTED = "The board has restarted, as at power-on."


class Board:
    """``ask`` returns if the user agrees to stop a program whose pins cannot be released, and raises if not."""

    def __init__(self, terminal: Console, ask: Callable[[], None]) -> None:
        self._console, self._link, self._ask = terminal, Link(terminal), ask
        self._is_disturbed = self._is_circuitpython = self._has_watchdog = self._can_release_pins = False
        self.is_microcontroller = False
        self.backends: tuple[str, ...] = ()
        self.machine, self.mpy = "", 0

    def call(self, function: str, *arguments: Any) -> Any:
        """A function of ``micropython/agent.py``."""
        return self._link.call(function, *arguments, seconds=SLOW_CALL_LIMIT_S if function in _SLOW_CALLS else None)

    def take_over(self, listed: Any, suspect_watchdog: bool) -> None:
        """``listed`` is the port's entry in ``comports``, if it has one."""
        terminal = self._console
        terminal.clear()
        was_busy = not terminal.is_at_prompt(console.MOMENT_S)
        if was_busy:
            if listed and (listed.vid, listed.pid) != _RP2_MICROPYTHON_USB_ID:
                self._ask()  # Before stopping it, as the chip cannot be asked what it is until then.
            terminal.interrupt(console.STOP_LIMIT_S)
        if suspect_watchdog:  # It may bite before anything longer has arrived.
            self._is_disturbed = True
            terminal.enter("import machine; machine.WDT()")
            terminal.wait_for(rb"\x04>|>>> ", console.MOMENT_S)
        self._start()
        interpreter, platform, self.mpy, self.machine, pins_in_use = self.call("identify")
        if interpreter == "circuitpython":
            self._is_circuitpython = True
            raise QffError(
                "this board runs CircuitPython, which lacks the file, timing and reset functions that deploy and "
                "verify call; copy the uqff folder and the model to its CIRCUITPY drive instead"
            )
        if pins_in_use and platform != "rp2":
            self._ask()
        self.is_microcontroller = platform not in ("linux", "darwin", "win32")
        self.backends = uqff.backends(platform, self.mpy, self.machine)
        self._is_disturbed = True
        self._has_watchdog = self.call("adopt_watchdog", suspect_watchdog)
        self._can_release_pins = platform == "rp2"
        self._stop_timers_and_threads()
        self._link.define("agent")
        self.call("forget")

    def remount(self) -> None:
        """After a failed write, what littlefs remembers differs from the flash, and writing on can damage that."""
        if self.is_microcontroller and self._console.is_raw:
            self._stop_timers_and_threads()
            self._link.define("agent")

    def _start(self) -> None:
        self._link.start()
        self._link.define("hardware")

    def _stop_timers_and_threads(self) -> None:
        """Pins are released before the soft reset, so that boot.py can then set its own."""
        for _ in range(2):  # A timer may take a pin back just before the first soft reset.
            released = self._can_release_pins and self.call("release_rp2_pins")
            # A soft reset would end the Unix port, and from the ordinary prompt it would run main.py.
            if not self.is_microcontroller or not self._console.is_raw:
                return
            boot_was_stopped = self._soft_reset()
            if boot_was_stopped and self._can_release_pins:
                self.call("release_rp2_pins")
            if boot_was_stopped or not released:
                return

    def _soft_reset(self) -> bool:
        """Returns whether boot.py had to be stopped."""
        terminal = self._console
        self._link.stop()
        terminal.enter("")
        if match := terminal.wait_for(rb"soft reboot", 3 * console.MOMENT_S):
            terminal.heard = terminal.heard[match.end() :]
        is_stuck = not terminal.is_at_prompt(console.STOP_LIMIT_S / (3 if self._has_watchdog else 1))
        if is_stuck:
            terminal.interrupt(console.STOP_LIMIT_S)
        self._start()
        self._has_watchdog = self.call("adopt_watchdog", self._has_watchdog)
        return is_stuck

    def leave(self) -> str:
        """Restarts the board, unless it was left alone. Returns what the user should know of its state."""
        terminal = self._console
        must_restart = self._is_disturbed or terminal.has_interrupted
        if not must_restart and not terminal.is_raw:
            return ""
        try:
            self._link.stop()
        except NoPrompt:
            terminal.send(CTRL_B + CTRL_C + _RESTART.encode() + b"\r")  # It may hear us, though we cannot hear it.
            return "If its program has stopped, pins may still be driven: switch the board off and on."
        self._leave_raw_prompt()
        if self._is_circuitpython:
            terminal.send(CTRL_D)  # Reloads code.py, which also releases the pins.
            terminal.wait_for(rb"soft reboot", console.MOMENT_S)
            return ""
        return self._restart() if must_restart else ""

    def _leave_raw_prompt(self) -> None:
        if self._console.is_raw:
            self._console.clear()
            self._console.send(CTRL_B)
            self._console.wait_for(rb">>> ", console.MOMENT_S)
            self._console.is_raw = False

    def _restart(self) -> str:
        terminal = self._console
        for _ in range(3):
            terminal.enter(_RESTART)
            try:
                if match := terminal.wait_for(rb"<qff restarts (True|False)", 3 * console.MOMENT_S):
                    if match[1] == b"False":  # The Unix port.
                        return ""
                    terminal.heard = terminal.heard[match.end() :]
                    terminal.wait_for(rb'Type "help', console.MOMENT_S)
                    return _RESTARTED
            except OSError:  # A USB port vanishes for a while.
                return _RESTARTED
            with contextlib.suppress(NoPrompt):
                terminal.interrupt(console.MOMENT_S)
            self._leave_raw_prompt()
        return "The board could not be restarted, and pins may still be driven: switch it off and on."
