"""What the benchmarks of the board share: their firmware, and the page that they write."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from qff.model import Model
from tools.environment import ROOT
from tools.kernels.targets import CORES, SANDBOX_OF, TARGETS
from tools.rigs.board import Board
from tools.rigs.interpreters import boot

PAGE = ROOT / "docs" / "board-figures.md"
TIMED_CORES = list(CORES)


def firmware_options(command: Callable[..., None]) -> Callable[..., None]:
    """``--m4 m4.elf`` and so on, and ``--write``."""
    for core in reversed(TIMED_CORES):
        image = click.Path(exists=True, path_type=Path)
        command = click.option(f"--{core}", type=image, help=f"Firmware for the {CORES[core].title}.")(command)
    return click.option("--write", is_flag=True, help=f"Also put the table into docs/{PAGE.name}.")(command)


def require_firmware(firmware: dict[str, Any]) -> None:
    if missing := [f"--{core}" for core, image in firmware.items() if not image]:
        raise click.UsageError(f"this needs {' and '.join(missing)}")


def backends_to_time(core: str) -> list[str]:
    """The core's own, and those for any core."""
    return [target.backend for target in TARGETS if not target.archs or SANDBOX_OF[target.backend] == core]


def boot_with(firmware: Path, core: str, model: Model) -> Board:
    """The model lies there as model.qff."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.qff"))
        return boot(firmware, core, Path(folder))


def show(
    section: str, columns: Sequence[str], rows: Iterable[Iterable[str]], write: bool, page: Path = PAGE, keys: int = 0
) -> None:
    """Prints a table as its rows come. With ``write``, it replaces the one in that section of the page.

    With ``keys``, it replaces only the rows that start with the same so many cells.
    """
    lines = []

    def add(cells: Iterable[str]) -> None:
        lines.append(f"| {' | '.join(cells)} |\n")
        print(lines[-1], end="", flush=True)

    def table(old: re.Match[str]) -> str:
        both = [*old[0].splitlines(keepends=True), *lines]
        return "".join({tuple(line.split("|")[: keys + 1]): line for line in both}.values() if keys else lines)

    add(columns)
    add(["---"] * len(columns))
    for row in rows:
        add(row)
    if write:
        before, heading, after = page.read_text().partition(f"## {section}\n")
        page.write_text(before + heading + re.sub(r"(?m)(^\|.*\n)+", table, after, count=1))
