"""Installs the rigs under .rigs, from ready-made packages, and finds them there."""

import shutil
import subprocess
import sys
from pathlib import Path

from tools.environment import ROOT

RIGS = ROOT / ".rigs"
WASM_PACKAGE = "@micropython/micropython-webassembly-pyscript"
_CONDA_PACKAGES = {
    "current": ["micropython=1.29.0", "llvm-tools=22", "nodejs=22"],
    "oldest": ["micropython=1.19.1"],
}


def _found(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run python tools/check.py --install-only")
    return path


def program(name: str, environment: str = "current") -> str:
    return str(_found(RIGS / environment / "bin" / name))


def wasm_module() -> Path:
    return _found(RIGS / "node_modules" / WASM_PACKAGE / "micropython.mjs")


def _once(name: str, *command: str | Path) -> None:
    receipt, text = RIGS / f"{name}.installed", " ".join(map(str, command))
    if not receipt.exists() or receipt.read_text() != text:
        subprocess.run(command, check=True)
        receipt.write_text(text)


def install() -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        sys.exit("The rigs come from conda-forge: install micromamba, mamba or conda, and run this again.")
    RIGS.mkdir(exist_ok=True)
    for name, packages in _CONDA_PACKAGES.items():
        _once(name, conda, "create", "-qy", "-p", RIGS / name, "--override-channels", "-c", "conda-forge", *packages)
    npm = (program("node"), program("npm"))
    _once("wasm", *npm, "install", "--silent", "--no-save", "--prefix", RIGS, f"{WASM_PACKAGE}@1.27.0")
    pip = (sys.executable, "-m", "pip", "install", "-q", "--upgrade")
    _once("stubs", *pip, "--target", RIGS / "stubs", "micropython-rp2-stubs==1.29.0.*")


if __name__ == "__main__":
    install()
