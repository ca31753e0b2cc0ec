"""The checkout's own virtual environment. Needs only the standard library."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_FOLDER = ROOT / ".venv"
PYTHON = _FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str | Path) -> None:
    """Runs the environment's Python at the top of the checkout, and exits if it fails."""
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def install(extras: str = "") -> None:
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", _FOLDER], check=True)
    receipt, project = _FOLDER / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if not any(path.exists() and path.read_bytes() == project for path in (receipt, _FOLDER / "installed[dev]")):
        run("-m", "pip", "install", "--quiet", "--editable", f".{extras}")
        receipt.write_bytes(project)
