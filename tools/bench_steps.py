"""Prints what each step of the quantizer gains at 8 bits: python -m tools.bench_steps FOLDER [NAME]..."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import click
import numpy as np

from qff.quantizer import Quantizer
from tools.bench_accuracy import PAGE, rmse
from tools.board_figures import show
from tools.cases import Case, read_cases

# A constant in qff.quantizer, and the value that turns its step off.
STEPS = {
    "Rows near the calibration rows": ("calibrate.samples.JITTER", 0),
    "Equalising": ("encode.equalise.ROUNDS", 0),
    "Rows weighted by their gradient": ("fit.moments.EVEN_SHARE", 1e9),
    "Row weights for each neuron": ("assemble.WORK", 0),
    "Rows across the ranges in the fit": ("fit.moments.RANGE_SHARE", 0),
    "Refitting": ("fit.refit.DAMPING", 1e9),
    "Error feedback": ("fit.rounding.DAMPING", 1e9),
    "32 scales for each neuron": ("fit.rounding.SCALES", 1),
}


def _error(case: Case) -> float:
    quantizer = Quantizer(case.network, case.calibration)
    program = quantizer.build([8] * len(quantizer.network.layers))
    return rmse(program.run(case.test).outputs - case.network.predict(case.test))


def _rows(cases: list[Case]) -> Iterator[list[str]]:
    usual = np.array([_error(case) for case in cases])
    for step, (constant, off) in STEPS.items():
        module, _, name = f"qff.quantizer.{constant}".rpartition(".")
        with patch.object(import_module(module), name, off):
            gains = np.array([_error(case) for case in cases]) / usual
        most = f"{gains.max():.2f} on {cases[gains.argmax()].name}"
        yield [step, f"{geometric_mean(gains):.2f}", most, f"`{constant} = {off:g}`"]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--write", is_flag=True, help=f"Also put the table into docs/{PAGE.name}.")
def main(folder: Path, names: tuple[str, ...], write: bool) -> None:
    """A gain is the RMSE with the step turned off over the RMSE with it, on the cases that have peers."""
    cases = [case for case in read_cases(folder, names) if case.peers]
    show("What each step gains", ["Step", "Gain", "Most", "Turned off by"], _rows(cases), write, PAGE)


if __name__ == "__main__":
    main()
