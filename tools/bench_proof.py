"""Prints the proof's tightness and time for a folder of cases: python -m tools.bench_proof FOLDER [NAME]..."""

import time
from pathlib import Path

import click
import numpy as np

from qff.errors import QffError
from qff.quantizer import Quantizer
from qff.tuning import Bits, Goal, tune
from tools.bench_accuracy import WIDTHS
from tools.board_figures import show
from tools.cases import Case, read_cases
from tools.environment import ROOT

PAGE = ROOT / "docs" / "proof-figures.md"
SECTIONS = ("Chains", "Graphs")
COLUMNS = ("Case", "Bits", "Found", "Proven", "Ratio", "Too loose", "Nothing clips", "Within budget", "CPU seconds")


def measure(case: Case, bits: Bits, effort: float) -> list[str]:
    """The figures of the output whose bound is furthest from the error found."""
    start = time.process_time()
    try:
        _, _, proof, verdict = tune(Quantizer(case.network, case.calibration), Goal(bits, proof_effort=effort))
    except QffError as refusal:
        return [f"refused: {refusal}"]
    seconds = time.process_time() - start
    assert proof
    bounds = np.array([np.inf if bound is None else bound for bound in proof.step_bound or proof.bound])
    ratios = bounds / np.maximum(proof.found, np.finfo(float).tiny)
    found, bound, ratio = (f"{figure[ratios.argmax()]:.3g}" for figure in (proof.found, bounds, ratios))
    loose = f"{sum(proof.loose)} of {len(bounds)}" if any(proof.loose) else "no"
    if proof.step_bound:
        bound, loose = f"{bound} for one step", "-"
    claims = ("proven" if claim else "-" for claim in (proof.never_clips, verdict.proven))
    return [found, bound, ratio, loose, *claims, f"{seconds:.1f}"]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--bits", "widths", type=click.Choice(list(WIDTHS)), multiple=True, default=list(WIDTHS))
@click.option("--effort", default=1.0, show_default=True)
@click.option("--write", "section", type=click.Choice(SECTIONS), help=f"Put the table there in docs/{PAGE.name} too.")
def main(folder: Path, names: tuple[str, ...], widths: tuple[str, ...], effort: float, section: str | None) -> None:
    """Print the proven error over the largest error found, as a Markdown table."""
    try:
        cases = read_cases(folder, names)
        rows = ([case.name, width, *measure(case, WIDTHS[width], effort)] for case in cases for width in widths)
        show(section or "", COLUMNS, rows, bool(section), PAGE)
    except QffError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
