"""Boards that do not answer as they should: success where it can be had, and otherwise the cause."""

import random

import pytest

from qff.board import console, link
from qff.board.console import Console
from tests.commands import fails, succeeds
from tools.rigs.serial_board import SerialBoard

CHATTER = """
import _thread, time
def chatter():
    while True:
        print('tick', 1, '\\x04>OK', end='')
        time.sleep(0.001)
_thread.start_new_thread(chatter, ())"""


class NoisyLine(SerialBoard):
    """Changes or drops a byte in one of every so many pieces of data, in one direction."""

    def __init__(self, folder, direction, one_in):
        self._direction, self._one_in, self._random, self.faults = direction, one_in, random.Random(0), 0
        super().__init__(folder)

    def _damaged(self, direction, data):
        if direction != self._direction or len(data) < 40 or self._random.randrange(self._one_in):
            return data
        self.faults += 1
        at = self._random.randrange(len(data))
        return data[:at] + self._random.choice([b"", b"7", b"\xff"]) + data[at + 1 :]

    def _to_board(self, data):
        super()._to_board(self._damaged("requests", data) if b"exec(" not in data and self.received > 2000 else data)

    def _to_host(self, data):
        super()._to_host(self._damaged("replies", data) if b"<qff" in data else data)


@pytest.fixture
def impatient(monkeypatch):
    """Only for waits that are meant to run out."""
    monkeypatch.setattr(console, "STOP_LIMIT_S", 2)


def deploy_and_verify(model, board):
    assert "passed its self-test" in succeeds("deploy", model, "--port", board.port)
    assert "bit for bit" in succeeds("verify", model, "--port", board.port)


@pytest.mark.parametrize(
    "options",
    [
        {"setup": CHATTER},
        {"main": "import time\nwhile True: print('>'); time.sleep(0.001)"},
        {"main": "import time\nfor _ in range(3):\n try: time.sleep(99)\n except KeyboardInterrupt: pass"},
        {"release": "oldest"},
    ],
    ids=["a thread prints", "a loop prints", "three Ctrl-C are swallowed", "no raw prompt"],
)
def test_an_awkward_board_is_deployed_to(options, model, tmp_path):
    with SerialBoard(tmp_path, **options) as board:
        deploy_and_verify(model, board)


@pytest.mark.parametrize("direction", ["requests", "replies"])
def test_damaged_messages_are_sent_again(direction, model, tmp_path):
    with NoisyLine(tmp_path, direction, one_in=50) as board:
        deploy_and_verify(model, board)
    assert board.faults
    assert (tmp_path / model.name).read_bytes() == model.read_bytes()


def test_a_line_that_damages_everything_is_named(model, tmp_path):
    with NoisyLine(tmp_path, "replies", one_in=1) as board:
        assert "keep arriving garbled" in fails("deploy", model, "--port", board.port)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("pass", "it is silent"),
        ("print('roll 3')", "it goes on printing, last 'roll 3'"),
        ("print('ll 3\\nro', end='')", "it goes on printing, last 'roll 3'"),  # Always heard in the middle of a line.
        ("__import__('sys').stdout.buffer.write(b'\\xf0\\x80\\xfe')", "garbled"),
    ],
)
def test_a_loop_that_swallows_ctrl_c_is_named(body, cause, model, tmp_path, impatient):
    deaf = "import ffi; ffi.open('libc.so.6').func('i', 'sigblock', 'i')(2)"
    main = f"import time\nwhile True:\n {body}\n time.sleep(0.05)"
    with SerialBoard(tmp_path, setup=deaf, main=main) as board:
        message = fails("deploy", model, "--port", board.port)
    assert cause in message
    assert "ignores Ctrl-C" in message


def test_a_board_that_hangs_is_given_up(model, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "REPLY_LIMIT_S", 4)
    hanging = """
import os, sys, time
class fake:
    statvfs = lambda _: time.sleep(999)
for name in dir(os):
    if not hasattr(fake, name): setattr(fake, name, getattr(os, name))
sys.modules['os'] = fake"""
    with SerialBoard(tmp_path, setup=hanging) as board:
        assert "no answer for 4 s" in fails("deploy", model, "--port", board.port)


def test_a_long_request_is_carried_out_once(tmp_path):
    with SerialBoard(tmp_path) as board:
        terminal = Console(board.port)
        assert terminal.is_at_prompt(60)
        server = link.Link(terminal)
        server.start()
        server.call(
            "define", "import time\nseen = []\ndef slow(data):\n seen.append(data); time.sleep(1.5); return seen"
        )
        data = bytes(range(256)) * 20
        assert server.call("slow", data) == [data]
        assert server.call("slow", b"") == [data, b""]
        terminal.close()


@pytest.mark.parametrize("command", ["deploy", "verify"])
def test_circuitpython_is_refused_by_name(command, model, tmp_path):
    circuitpython = """
import sys
class fake:
    stdin, stdout, platform, modules = sys.stdin, sys.stdout, 'RP2040', sys.modules
    class implementation:
        name = 'circuitpython'
sys.modules['sys'] = fake"""
    with SerialBoard(tmp_path, setup=circuitpython) as board:
        assert "CircuitPython, which lacks" in fails(command, model, "--port", board.port)
    assert not list(tmp_path.iterdir())
