"""Runs a script, beside a copy of uqff, on a real MicroPython."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tools.environment import ROOT
from tools.rigs.board import HIGH_HEAP_ADDRESS, Board, BoardError
from tools.rigs.install import program, wasm_module


def copy_uqff(folder: Path) -> None:
    if not (folder / "uqff").exists():
        shutil.copytree(ROOT / "device" / "uqff", folder / "uqff", ignore=shutil.ignore_patterns("__pycache__"))


def boot(firmware: Path, core: str, folder: Path, heap_address: int = 0) -> Board:
    """A firmware image with the folder as its working directory."""
    copy_uqff(folder)
    board = Board(firmware, core, folder, heap_address)
    board.exec("import os; os.chdir('/rom')")
    return board


def install(folder: Path, uqff: Mapping[str, bytes]) -> None:
    """These files, in place of a copy of the sources."""
    (folder / "uqff").mkdir()
    for name, data in uqff.items():
        (folder / "uqff" / name).write_bytes(data)


def run_script(rig: str, folder: Path, script: str, heap: str = "16M") -> str:
    """``rig`` is "unix", "oldest" (the Unix port of the oldest release supported), "wasm", or "CORE=FIRMWARE.elf"."""
    core, _, firmware = rig.partition("=")
    if firmware:
        return boot(Path(firmware), core, folder, HIGH_HEAP_ADDRESS).exec(script, timeout_s=600)
    copy_uqff(folder)
    (folder / "main.py").write_text(script)
    command: list[str | Path]
    if rig == "wasm":
        command = [program("node"), Path(__file__).with_name("wasm.mjs"), wasm_module(), folder]
    else:
        command = [program("micropython", "current" if rig == "unix" else rig), "-X", f"heapsize={heap}", "main.py"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600, check=False)
    if result.returncode:
        raise BoardError(f"exit status {result.returncode}\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout
