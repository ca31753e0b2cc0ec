import subprocess
import sys

import numpy as np
import pytest

from tests.examples import EXAMPLES
from tools.rigs.interpreters import run_script

PINS = """
import sys
class machine:
    Pin = int
    class ADC:
        def __init__(self, pin): self.reading = 32768
        def read_u16(self): return self.reading
    class PWM:
        def __init__(self, pin, freq): self.ns = 0
        def duty_ns(self, ns): self.ns = ns
    class Timer:
        PERIODIC = 1
        def __init__(self, freq, mode, callback, hard): self.callback = callback
sys.modules["machine"] = machine
"""
TICKS = """
import micropython
for angle.reading, rate.reading in {readings}:
    micropython.heap_lock()
    timer.callback(timer)
    micropython.heap_unlock()
    print(left.ns // 1000, right.ns // 1000)
"""


def run_python(script, folder):
    return subprocess.run([sys.executable, script], cwd=folder, check=True, capture_output=True, text=True).stdout


def test_quickstart_prints_both_answers(tmp_path):
    *_, float_answer, integer_answer = run_python(EXAMPLES / "quickstart.py", tmp_path).splitlines()[1].split()
    assert float(float_answer) == 1.77
    assert float(integer_answer) == pytest.approx(1.77, abs=0.005)


def test_control_loop_follows_its_teacher_then_fails_safe(tmp_path):
    run_python(EXAMPLES / "control_loop" / "train.py", tmp_path)
    level, tilted, fallen = (32768, 32768), (32768 + 7282, 32768), (65535, 32768)  # 0, 20 and 90 degrees.
    readings = [level, tilted, fallen, level, *[fallen] * 5, level]
    script = PINS + (EXAMPLES / "control_loop" / "main.py").read_text() + TICKS.format(readings=readings)
    push = 400 * np.tanh(0.6)
    expected = [(1500, 1500), *[(1500 - push, 1500 + push)] * 2, *[(1500, 1500)] * 5, *[(1000, 1000)] * 2]
    for rig in ("unix", "wasm"):
        pulses = np.loadtxt(run_script(rig, tmp_path, script).splitlines())
        assert pulses == pytest.approx(np.array(expected), abs=8)


def test_fault_detector_names_each_condition(tmp_path):
    run_python(EXAMPLES / "fault_detector" / "train.py", tmp_path)
    readings = "(.8, 12.8, 9600), (.8, 3.8, 13000), (.8, 19, 8700), (.8, float('nan'), 9600), (.8, 200, 9600)"
    script = (EXAMPLES / "fault_detector" / "monitor.py").read_text() + f"for r in {readings}: print(check(*r))"
    expected = ["healthy", "lost_propeller", "worn_bearing", "dead_sensor", "unknown"]
    assert run_script("unix", tmp_path, script).split() == expected
