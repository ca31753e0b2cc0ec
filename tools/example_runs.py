"""Trains an example, and runs its main program on a MicroPython against tools/rigs/machine.py."""

import contextlib
import runpy
import shutil
from pathlib import Path
from typing import Any

from tools.environment import ROOT

EXAMPLES = ROOT / "examples"


def train(example: str, folder: Path) -> dict[str, Any]:
    """Leaves the model, the main program and the stand-in there. Returns the training script's variables."""
    shutil.copy(EXAMPLES / example / "main.py", folder / "example.py")
    shutil.copy(ROOT / "tools" / "rigs" / "machine.py", folder / "stand_in.py")
    with contextlib.chdir(folder):
        return runpy.run_path(str(EXAMPLES / example / "train.py"))


def main_script(samples: str, before: str = "") -> str:
    """Runs until the samples, which are an expression, end. The program's variables are then in ``scope``."""
    return f"""
import micropython, sys, stand_in as machine
sys.modules["machine"], machine.samples, scope = machine, iter({samples}), {{}}
{before}
try:
    exec(open("example.py").read(), scope)
except KeyboardInterrupt:
    assert not machine.pulses_ns and not machine.timers
"""
