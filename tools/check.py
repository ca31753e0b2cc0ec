"""Installs all that the tests need, then lints, checks types and tests. Other arguments go to pytest."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from tools.environment import install, run

    install("[dev]")
    run("-m", "tools.rigs.install")
    if sys.argv[1:] != ["--install-only"]:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests already run on every core.
        run("-m", "ruff", "check")
        run("-m", "ruff", "format", "--check")
        run("-m", "mypy")
        run("-m", "mypy", "--config-file", "tools/typings/device.ini")
        run("-m", "pytest", "-q", "--numprocesses=auto", *sys.argv[1:])
