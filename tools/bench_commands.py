"""Times each command as a user types it, for a folder of cases: python -m tools.bench_commands FOLDER [NAME]..."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from qff.errors import QffError
from tools.board_figures import show
from tools.cases import case_folders, command_lines, rows_to_test
from tools.environment import ROOT
from tools.rigs.serial_board import SerialBoard

PAGE = ROOT / "docs" / "performance.md"
COLUMNS = ("Case", "Rows", "`quantize`", "`run`", "`report`", "`inspect`", "`deploy`", "`verify`")
TIMES = 10


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: int

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} s, {self.megabytes:,} MB"


def _qff(*arguments: str | Path) -> Cost:
    start = time.monotonic()
    command = [sys.executable, "-m", "qff", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise QffError(f"qff {arguments[0]} failed: {message}")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - start, usage.ru_maxrss >> 10)


def _repeated(rows: Path, times: int, folder: Path) -> Path:
    target = folder / rows.name
    if rows.suffix == ".npy":
        np.save(target, np.concatenate([np.load(rows)] * times))
    else:
        header, *lines = rows.read_text().splitlines()
        target.write_text("\n".join([header, *lines * times]))
    return target


def measure(case: Path, folder: Path) -> Iterator[list[str]]:
    file, given = folder / "model.qff", next(iter(command_lines(case).values()))
    for times in (1, TIMES):
        arguments = [
            _repeated(Path(argument), times, folder) if option == "--calibration" else argument
            for option, argument in zip(["", *given], given, strict=False)
        ]
        rows = _repeated(rows_to_test(case), times, folder)
        cells = [
            str(_qff("quantize", *arguments, "-o", file)),
            str(_qff("run", file, rows, "-o", folder / "answers.csv")),
            str(_qff("report", file, "--against", given[0], "--rows", rows, "-o", folder / "report.html")),
        ]
        yield [case.name, f"{times}x", *cells, *(_without_rows(file) if times == 1 else [""] * 3)]


def _without_rows(file: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as flash, SerialBoard(Path(flash)) as board:
        waits = [_qff(command, file, "--port", board.port).wall_seconds for command in ("deploy", "verify")]
    return [f"{seconds:.1f} s" for seconds in (_qff("inspect", file).cpu_seconds, *waits)]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--write", is_flag=True, help=f"Put these cases' rows in docs/{PAGE.name} too.")
def main(folder: Path, names: tuple[str, ...], write: bool) -> None:
    """Prints CPU seconds and peak memory, on a case's rows and on ten times as many."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            rows = (row for case in case_folders(folder, names) for row in measure(case, Path(scratch)))
            show("On the host", COLUMNS, rows, write, PAGE, keys=2)
    except QffError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
