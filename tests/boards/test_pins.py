"""What deploy and verify do to a program that drives motors, on a mock of a chip."""

import os
import signal

import pytest
from click.testing import CliRunner

from qff.board import connection, console
from qff.cli import boards, main
from tests.boards.chip import OTHER_ID, PICO_ID, Chip
from tests.commands import fails, succeeds

MOTORS = "import machine, time\nleft = machine.PWM(machine.Pin(0))\narmed = machine.Pin(5, machine.Pin.OUT)\n"
LOOP = "booted()\nwhile True: time.sleep(0.01)\n"


@pytest.fixture
def flash(tmp_path):
    (tmp_path / "main.py").write_text(MOTORS)
    return tmp_path


def files(folder):
    return {path.name for path in folder.iterdir()}


def assert_restarted(chip, power_ons=2):
    chip.wait_until_booted(power_ons)
    assert (chip.power_ons, chip.driven() >= {0, 5}) == (power_ons, True)


@pytest.mark.parametrize("program", [MOTORS, MOTORS + LOOP], ids=["timer", "loop"])
def test_a_pico_has_its_pins_released_and_is_then_restarted(program, model, flash, monkeypatch):
    (flash / "main.py").write_text(program)
    with Chip(flash, usb_id=PICO_ID) as chip:
        monkeypatch.setattr(connection, "comports", chip.comports)
        for power_ons, command in enumerate(("deploy", "verify"), 2):
            assert chip.driven() == {0, 5}
            result = CliRunner().invoke(main, [command, str(model)])
            assert (result.exit_code, result.stderr) == (0, "The board has restarted, as at power-on.\n")
            assert_restarted(chip, power_ons)
        assert chip.driven_while_working == set()


def test_buses_and_the_pins_of_boot_py_are_kept(model, flash):
    (flash / "boot.py").write_text("import machine\nmachine.Pin(17, machine.Pin.OUT)\n")
    (flash / "main.py").write_text(MOTORS + "machine.UART(machine.Pin(12))\n")
    with Chip(flash) as chip:
        succeeds("deploy", model, "--port", chip.port)
        assert chip.driven_while_working == {12, 17}


def test_a_program_in_boot_py_is_stopped_and_released(model, flash, monkeypatch):
    monkeypatch.setattr(console, "STOP_LIMIT_S", 4)
    (flash / "boot.py").write_text(MOTORS + LOOP)
    with Chip(flash) as chip:
        succeeds("deploy", model, "--port", chip.port)
        assert chip.driven_while_working == set()
        assert_restarted(chip)


def test_a_failed_write_is_cleared_up_after_a_soft_reset(model, flash):
    full = "import os, builtins\ndef full(path, mode): raise OSError(28)\n"
    (flash / "boot.py").write_text(
        f"{full}builtins.open = (lambda real: lambda path, mode='r': (full if 'w' in mode else real)(path, mode))(open)"
    )
    with Chip(flash) as chip:
        message = fails("deploy", model, "--port", chip.port)
        assert "nothing was changed, because the board raised OSError: No space left" in message
        assert chip.soft_resets == 3  # Two stop the program.
        assert_restarted(chip)
    assert files(flash) == {"boot.py", "main.py"}


def test_a_refusal_restarts_the_board_too(model, flash):
    with Chip(flash) as chip:
        assert "run qff deploy first" in fails("verify", model, "--port", chip.port)
        assert_restarted(chip)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_at_the_host_changes_nothing_and_restarts_the_board(number, model, flash):
    def interrupt(data):
        if b"'append'" in data:
            chip.on_request = lambda data: None
            os.kill(os.getpid(), number)

    with Chip(flash) as chip:
        chip.on_request = interrupt
        result = CliRunner().invoke(main, ["deploy", str(model), "--port", chip.port])
        assert (result.exit_code, "Aborted" in result.stderr) == (1, True)
        assert_restarted(chip)
    assert files(flash) == {"main.py"}


@pytest.mark.parametrize("program", [MOTORS, MOTORS + LOOP], ids=["timer", "loop"])
def test_another_chip_is_left_running_until_the_user_agrees(program, model, flash, monkeypatch):
    (flash / "main.py").write_text(program)
    with Chip(flash, "esp32", OTHER_ID) as chip:
        monkeypatch.setattr(connection, "comports", chip.comports)
        heard = []
        chip.on_request = heard.append
        assert "Make the motors safe, and pass --yes" in fails("deploy", model)
        assert (chip.power_ons, chip.soft_resets, files(flash)) == (1, 0, {"main.py"})
        assert LOOP not in program or b"\3" not in b"".join(heard)
        succeeds("deploy", model, "--yes")
        assert_restarted(chip)


@pytest.mark.parametrize(("answer", "status", "power_ons"), [("y", 0, 2), ("", 1, 1)])
def test_a_user_at_a_terminal_is_asked(answer, status, power_ons, model, flash, monkeypatch):
    monkeypatch.setattr(boards, "_is_at_terminal", lambda: True)
    with Chip(flash, "pyboard") as chip:
        result = CliRunner().invoke(main, ["deploy", str(model), "--port", chip.port], input=f"{answer}\n")
        assert (result.exit_code, result.output.count("Are the motors safe?")) == (status, 1)
        assert_restarted(chip, power_ons)


def test_a_new_board_needs_no_question(model, flash):
    (flash / "boot.py").write_text("import machine\n")
    (flash / "main.py").write_text("# main.py -- put your code here!\n")
    with Chip(flash, "pyboard") as chip:
        succeeds("deploy", model, "--port", chip.port)


def test_a_watchdog_is_fed(model, flash):
    (flash / "main.py").write_text(MOTORS + "dog = machine.WDT(timeout=6000)\n" + LOOP)
    with Chip(flash) as chip:
        succeeds("deploy", model, "--port", chip.port)
        assert chip.bites == 0
        assert_restarted(chip)


@pytest.mark.parametrize("timeout", [600, 8000])
@pytest.mark.parametrize("usb_id", [None, PICO_ID])
def test_a_watchdog_that_shows_only_by_biting_is_fed_on_a_second_try(timeout, usb_id, model, flash, monkeypatch):
    (flash / "main.py").write_text(f"{MOTORS}machine.WDT(timeout={timeout})\n")
    with Chip(flash, usb_id=usb_id) as chip:
        monkeypatch.setattr(connection, "comports", chip.comports if usb_id else list)
        succeeds("deploy", model, "--port", chip.port)
        assert chip.bites >= 1
    assert files(flash) == {"main.py", "thrust.qff", "uqff"}
    assert files(flash / "uqff") == {"__init__.mpy", "viper.py", "python.mpy", "decide.mpy"}


def test_a_watchdog_that_cannot_be_fed_is_named(model, flash):
    (flash / "boot.py").write_text("import machine\nmachine.WDT(timeout=8000)\nmachine.WDT.feed = lambda _: None\n")
    with Chip(flash) as chip:
        message = fails("deploy", model, "--port", chip.port)
    assert "the board restarted" in message
    assert "A watchdog that is very short or outside the chip" in message
