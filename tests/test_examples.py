import importlib.util
import runpy
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import uqff
from tests.examples import EXAMPLES
from tools.example_runs import main_script, train
from tools.rigs.interpreters import run_script

TICKS = 500  # Two seconds.
IN_A_HARD_INTERRUPT = """
def interrupt(tick=machine.interrupt):
    micropython.heap_lock()
    tick()
    micropython.heap_unlock()
    print(machine.pulses_ns[0], machine.pulses_ns[1])
machine.interrupt = interrupt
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
    return SimpleNamespace(folder=folder, policy=train("control_loop", folder)["policy"])


def fresh_machine(monkeypatch, folder):
    spec = importlib.util.find_spec("tools.rigs.machine")
    spec.loader.exec_module(machine := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "machine", machine)
    monkeypatch.chdir(folder)
    return machine


@pytest.fixture
def machine(trained, monkeypatch):
    return fresh_machine(monkeypatch, trained.folder)


def run_main(machine, samples):
    machine.samples = iter(samples)
    with pytest.raises(KeyboardInterrupt):
        runpy.run_path("example.py")


def counts_of(angle, rate):
    return np.clip([16384 * np.sin(np.radians(angle)), 32.8 * rate], -32768, 32767).astype(int)


def sample_of(angle, rate):
    sideways, turning = counts_of(angle, rate)
    return struct.pack(">7h", 111, sideways, int(16384 * np.cos(np.radians(angle))), -2000, turning, 222, 333)


class Seesaw:
    """Top-heavy, with motors that lag. It starts level, with a kick; an array of kicks flies as many seesaws."""

    def __init__(self, kick_deg_s):
        self.angle, self.rate, self.torque, self.angles = 0 * kick_deg_s, kick_deg_s, 0, []

    def step(self, left_us, right_us):
        self.torque = 0.8 * self.torque + 0.2 * (left_us - right_us) / 800
        self.rate = self.rate + (4000 * self.torque + 500 * np.sin(np.radians(self.angle))) / 250
        self.angle = self.angle + self.rate / 250
        self.angles.append(self.angle)

    def flight(self, machine):
        for _ in range(TICKS):
            yield sample_of(self.angle, self.rate)
            self.step(machine.pulses_ns[0] / 1000, machine.pulses_ns[1] / 1000)


def test_control_loop_rides_out_every_kick_beside_the_float_policy(trained, machine):
    random = np.random.default_rng(0)
    kicks = random.uniform(300, 700, 40) * random.choice([-1, 1], 40)  # It was trained up to 250 degrees a second.
    reference = Seesaw(kicks)
    for _ in range(TICKS):
        commands = trained.policy.predict(counts_of(reference.angle, reference.rate).T / [16384, 32.8])
        reference.step(*np.clip(1500 + 400 * commands.T, 1100, 1900))
    expected = np.transpose(reference.angles)
    assert 60 < np.abs(expected).max() < 90  # Past the range of 45 degrees, but not on the ground.
    assert np.abs(expected[:, -1]).max() < 1

    for kick, angles in zip(kicks, expected, strict=True):
        seesaw = Seesaw(kick)
        run_main(machine, seesaw.flight(machine))
        assert seesaw.angles == pytest.approx(angles, abs=1), kick
    assert (machine.registers[0x1B], machine.registers[0x1C]) == (0x10, 0)  # The scales that it was quantized for.


@pytest.mark.parametrize("doubt", ["clipped", "no answer"])
def test_control_loop_idles_after_a_second_of_doubt_and_then_resumes(machine, monkeypatch, doubt):
    statuses = iter([uqff.OUT_OF_RANGE] * 300 + [uqff.CLIPPED] * 260 * (doubt == "clipped") + [uqff.OUT_OF_RANGE])
    net = SimpleNamespace(input=bytearray(8), output=[1_200_000, 1_800_000], run=statuses.__next__)
    monkeypatch.setattr(uqff, "load", lambda *_, **__: net)
    pulses = []

    def samples():
        for tick in range(561):
            yield None if doubt == "no answer" and 300 <= tick < 560 else sample_of(0, 0)
            pulses.append(machine.pulses_ns[0] // 1000)

    run_main(machine, samples())
    assert pulses == [1200] * 549 + [1000] * 11 + [1200]


@pytest.mark.parametrize("rig", ["unix", "wasm"])
def test_control_loop_allocates_nothing_and_lets_go_of_the_pins(trained, rig):
    samples = [None, sample_of(0, 0), sample_of(20, 0), sample_of(0, -260), None]
    printed = run_script(rig, trained.folder, main_script(repr(samples), IN_A_HARD_INTERRUPT))
    idle, *pulses = np.loadtxt(printed.splitlines()) / 1000
    assert idle.tolist() == [1000, 1000]
    assert pulses == pytest.approx(1500 + np.outer(400 * np.tanh([0, 0.6, -1.04, -1.04]), [-1, 1]), abs=8)


def test_fault_detector_names_each_condition_and_survives_a_full_fifo(tmp_path, monkeypatch, capsys):
    vibration = train("fault_detector", tmp_path)["vibration"]
    healthy, unbalanced, worn = (8192 * vibration(torch.arange(3), 200)).mT.int().tolist()
    steps = [*healthy, *unbalanced, *worn, (32767, 0, 0), *healthy]
    samples = [struct.pack(">3h8x", *step) for step in steps]
    printed = run_script("unix", tmp_path, main_script(repr(samples))).split()
    # A window that holds two conditions may look like either.
    assert list(dict.fromkeys(printed)) == ["healthy", "unbalanced", "worn_bearing", "unknown"]
    assert printed[-3:] == ["worn_bearing", "unknown", "healthy"]

    def with_a_pause():
        yield from samples[:100]
        for sample in samples[:200]:
            machine.measure(sample)
        yield from samples[200:300]

    machine = fresh_machine(monkeypatch, tmp_path)
    capsys.readouterr()
    run_main(machine, with_a_pause())
    assert capsys.readouterr().out.split() == ["healthy", "unbalanced"]
