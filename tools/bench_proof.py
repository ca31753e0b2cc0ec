"""Prints the proof's tightness and time for a folder of cases: python -m tools.bench_proof FOLDER [NAME]..."""

import time
from pathlib import Path

import click
import numpy as np

from qff.errors import QffError
from qff.quantizer import Quantizer
from qff.tuning import Bits, Goal, tune
from tools.cases import Case, read_cases

WIDTHS: dict[str, Bits] = {"8": 8, "16": 16, "auto": "auto"}
COLUMNS = ("case", "bits", "found", "proven", "ratio", "loose", "never clips", "within budget", "CPU s")


def measure(case: Case, bits: Bits, effort: float) -> list[str]:
    """The figures of the output whose bound is furthest from the error found."""
    start = time.process_time()
    _, _, proof, verdict = tune(Quantizer(case.network, case.calibration), Goal(bits, proof_effort=effort))
    seconds = time.process_time() - start
    assert proof
    bounds = np.array([np.inf if bound is None else bound for bound in proof.bound])
    ratios = bounds / np.maximum(proof.found, 1e-300)
    worst = ratios.argmax()
    figures = (f"{figure[worst]:.3g}" for figure in (proof.found, bounds, ratios))
    loose = f"{sum(proof.loose)} of {len(bounds)}" if any(proof.loose) else "no"
    claims = ("proven" if claim else "-" for claim in (proof.never_clips, verdict.proven))
    return [*figures, loose, *claims, f"{seconds:.1f}"]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--bits", "widths", type=click.Choice(list(WIDTHS)), multiple=True, default=list(WIDTHS))
@click.option("--effort", default=1.0, show_default=True)
def main(folder: Path, names: tuple[str, ...], widths: tuple[str, ...], effort: float) -> None:
    """Print the proven error over the largest error found, as a Markdown table."""
    try:
        cases = read_cases(folder, names)
        click.echo(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for case in cases:
            for width in widths:
                try:
                    cells = measure(case, WIDTHS[width], effort)
                except QffError as refusal:
                    cells = [f"refused: {refusal}"]
                click.echo(f"| {' | '.join([case.name, width, *cells])} |")
    except QffError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
