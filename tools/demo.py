"""Installs qff into .venv, and runs examples/quickstart.py."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from tools import environment

    environment.install()
    environment.run("examples/quickstart.py")
