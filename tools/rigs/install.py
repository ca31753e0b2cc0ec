"""Installs the rigs from ready-made packages, conda-forge's under .rigs and Debian's on the system, and finds them."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tools.environment import ROOT

RIGS = ROOT / ".rigs"
WASM_PACKAGE = "@micropython/micropython-webassembly-pyscript"
_CONDA_PACKAGES = {
    "current": ["micropython=1.29.0", "nodejs=22"],
    "oldest": ["micropython=1.19.1"],
}
# Debian's is the only ready-made LLVM that has Xtensa.
_DEBIAN_PROGRAMS = {
    "opt": ("llvm-22", "opt-22"),
    "llc": ("llvm-22", "llc-22"),
    "llvm-mc": ("llvm-22", "llvm-mc-22"),
    "qemu-xtensa": ("qemu-user", "qemu-xtensa"),
}


def _found(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run python tools/check.py --install-only")
    return path


def program(name: str, environment: str = "current") -> str:
    if name in _DEBIAN_PROGRAMS:
        command = _DEBIAN_PROGRAMS[name][1]
        return str(_found(Path(shutil.which(command) or f"/usr/bin/{command}")))
    return str(_found(RIGS / environment / "bin" / name))


def wasm_module() -> Path:
    return _found(RIGS / "node_modules" / WASM_PACKAGE / "micropython.mjs")


def _once(name: str, action: Callable[..., None], *arguments: str | Path) -> None:
    receipt, text = RIGS / f"{name}.installed", " ".join(map(str, arguments))
    if not receipt.exists() or receipt.read_text() != text:
        action(*arguments)
        receipt.write_text(text)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def _install_from_conda_forge(prefix: Path, *packages: str) -> None:
    import rattler  # The users of the rigs do without it.

    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())


def _install_from_debian() -> None:
    missing = sorted({package for package, command in _DEBIAN_PROGRAMS.values() if not shutil.which(command)})
    if not missing:
        return
    if not shutil.which("apt-get"):
        commands = ", ".join(command for _, command in _DEBIAN_PROGRAMS.values())
        sys.exit(f"The tests need {commands} on the PATH: install what Debian calls {' and '.join(missing)}.")
    apt = ["sudo"] * (os.geteuid() != 0) + ["apt-get", "-qq"]
    _run(*apt, "update")
    _run(*apt, "install", "-y", "--no-install-recommends", *missing)


def install() -> None:
    _install_from_debian()
    RIGS.mkdir(exist_ok=True)
    for name, packages in _CONDA_PACKAGES.items():
        _once(name, _install_from_conda_forge, RIGS / name, *packages)
    npm = (program("node"), program("npm"))
    _once("wasm", _run, *npm, "install", "--silent", "--no-save", "--prefix", RIGS, f"{WASM_PACKAGE}@1.27.0")
    pip = (sys.executable, "-m", "pip", "install", "-q", "--upgrade")
    _once("stubs", _run, *pip, "--target", RIGS / "stubs", "micropython-rp2-stubs==1.29.0.*")


if __name__ == "__main__":
    install()
