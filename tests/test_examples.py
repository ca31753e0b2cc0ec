import contextlib
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import uqff
from tests.examples import EXAMPLES
from tools.rigs.interpreters import run_script

MAIN = EXAMPLES / "control_loop" / "main.py"
TICKS = 500  # Two seconds.
# Stands in for the module. While main.py idles, the timer ticks once for each of ``readings``; then comes Ctrl-C.
MACHINE = """
class machine:
    inputs, pulses_us, driven, timers, readings = {}, {}, set(), [], None
    class Pin:
        IN, PULL_DOWN = 0, 2
        def __init__(self, number, mode=None, pull=None):
            self.number = number
            if mode == self.IN: machine.driven.discard(number)
    class ADC:
        def __init__(self, pin): self.number = pin.number
        def read_u16(self): return machine.inputs[self.number]
    class PWM:
        def __init__(self, pin, freq):
            self.number = pin.number
            machine.driven.add(pin.number)
        def duty_ns(self, ns): machine.pulses_us[self.number] = ns // 1000
    class Timer:
        PERIODIC = 1
        def init(self, freq, mode, callback, hard): machine.timers.append(callback)
        def deinit(self): machine.timers.pop()
    @staticmethod
    def idle():
        for machine.inputs[26], machine.inputs[27] in machine.readings:
            machine.tick()
        raise KeyboardInterrupt
    @staticmethod
    def tick(): machine.timers[0](None)
"""
ON_BOARD = """
import micropython, sys
def tick():
    micropython.heap_lock()
    machine.timers[0](None)
    micropython.heap_unlock()
    print(machine.pulses_us[0], machine.pulses_us[1])
sys.modules["machine"], machine.tick, machine.readings = machine, tick, {readings}
try:
    exec({main!r}, {{}})
except KeyboardInterrupt:
    assert not machine.driven and not machine.timers
"""


def run_python(script, folder):
    return subprocess.run([sys.executable, script], cwd=folder, check=True, capture_output=True, text=True).stdout


def test_quickstart_prints_both_answers(tmp_path):
    *_, float_answer, integer_answer = run_python(EXAMPLES / "quickstart.py", tmp_path).splitlines()[1].split()
    assert float(float_answer) == 1.77
    assert float(integer_answer) == pytest.approx(1.77, abs=0.005)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control_loop")
    with contextlib.chdir(folder):
        return SimpleNamespace(folder=folder, policy=runpy.run_path(MAIN.with_name("train.py"))["policy"])


@pytest.fixture
def machine(trained, monkeypatch):
    scope = {}
    exec(MACHINE, scope)
    monkeypatch.setitem(sys.modules, "machine", scope["machine"])
    monkeypatch.chdir(trained.folder)
    return scope["machine"]


def run_main(machine, readings):
    machine.readings = readings
    with pytest.raises(KeyboardInterrupt):
        runpy.run_path(MAIN)


class Seesaw:
    """Top-heavy, with motors that lag. It starts level, with a kick; an array of kicks flies as many seesaws."""

    def __init__(self, kick_deg_s):
        self.angle, self.rate, self.torque, self.angles = 0 * kick_deg_s, kick_deg_s, 0, []

    def counts(self):
        return np.clip(32768 + 65536 * np.array([self.angle / 180, self.rate / 1000]), 0, 65535).astype(int)

    def step(self, left_us, right_us):
        self.torque = 0.8 * self.torque + 0.2 * (left_us - right_us) / 800
        self.rate = self.rate + (4000 * self.torque + 500 * np.sin(np.radians(self.angle))) / 250
        self.angle = self.angle + self.rate / 250
        self.angles.append(self.angle)

    def flight(self, machine):
        for _ in range(TICKS):
            yield self.counts().tolist()
            self.step(machine.pulses_us[0], machine.pulses_us[1])


def test_control_loop_rides_out_every_kick_beside_the_float_policy(trained, machine):
    random = np.random.default_rng(0)
    kicks = random.uniform(300, 700, 40) * random.choice([-1, 1], 40)  # It was trained up to 250 degrees a second.
    reference = Seesaw(kicks)
    for _ in range(TICKS):
        commands = trained.policy.predict((reference.counts().T - 32768) * [180, 1000] / 65536)
        reference.step(*np.clip(1500 + 400 * commands.T, 1100, 1900))
    expected = np.transpose(reference.angles)
    assert 60 < np.abs(expected).max() < 90  # Past the range of 45 degrees, but not on the ground.
    assert np.abs(expected[:, -1]).max() < 1

    for kick, angles in zip(kicks, expected, strict=True):
        seesaw = Seesaw(kick)
        run_main(machine, seesaw.flight(machine))
        assert seesaw.angles == pytest.approx(angles, abs=1), kick


@pytest.mark.parametrize("flag", [uqff.CLIPPED, uqff.NOT_FINITE])
def test_control_loop_idles_after_a_second_of_doubt_and_then_resumes(machine, monkeypatch, flag):
    statuses = iter([uqff.OUT_OF_RANGE] * 300 + [flag] * 260 + [uqff.OUT_OF_RANGE])
    net = SimpleNamespace(input=[0, 0], output=[1200, 1800], run=statuses.__next__)
    monkeypatch.setattr(uqff, "load", lambda *_, **__: net)
    pulses = []

    def readings():
        for _ in range(561):
            yield 0, 0
            pulses.append(machine.pulses_us[0])

    run_main(machine, readings())
    assert pulses == [1200] * 549 + [1000] * 11 + [1200]


@pytest.mark.parametrize("rig", ["unix", "wasm"])
def test_control_loop_allocates_nothing_and_lets_go_of_the_pins(trained, rig):
    readings = [(32768, 32768), (32768 + 7282, 32768), (32768, 32768 - 17039)]  # Level, 20 degrees, -260 a second.
    script = MACHINE + ON_BOARD.format(readings=readings, main=MAIN.read_text())
    pushes = 400 * np.tanh([0, 0.6, -1.04])
    pulses = np.loadtxt(run_script(rig, trained.folder, script).splitlines())
    assert pulses == pytest.approx(1500 + np.outer(pushes, [-1, 1]), abs=8)


def test_fault_detector_names_each_condition(tmp_path):
    run_python(EXAMPLES / "fault_detector" / "train.py", tmp_path)
    readings = "(.8, 12.8, 9600), (.8, 3.8, 13000), (.8, 19, 8700), (.8, float('nan'), 9600), (.8, 200, 9600)"
    script = (EXAMPLES / "fault_detector" / "monitor.py").read_text() + f"for r in {readings}: print(check(*r))"
    expected = ["healthy", "lost_propeller", "worn_bearing", "dead_sensor", "unknown"]
    assert run_script("unix", tmp_path, script).split() == expected
