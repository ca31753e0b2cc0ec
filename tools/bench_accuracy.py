"""Prints qff's error beside its peers' for a folder of cases: python -m tools.bench_accuracy FOLDER [NAME]..."""

import time
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import click
import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.network.operations import Dense
from qff.program import Program
from qff.program.stages import Curve
from qff.quantizer import Quantizer
from qff.tuning import Bits, Goal, tune
from tools.cases import Case, read_cases

PEERS = {"tflite_int8": "TFLite int8", "tflite_16x8": "TFLite 16x8", "onnxruntime_int16": "ORT int16"}
WIDTHS: tuple[Bits, ...] = (8, 16, "auto")
UNIFORM_ROWS = 5000


class Result(NamedTuple):
    name: str
    widths: str
    rmse: float
    gains: list[float]  # Each peer's RMSE over ours.
    flagged: float
    against_nearest: float  # Across the ranges.
    flagged_across: float
    seconds: float


def rmse(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def rounded_to_nearest(network: Network, program: Program, calibration: Floats, rows: Floats) -> Floats:
    """The baseline's outputs: the program's own steps, weights rounded to nearest, and corrected biases.

    It flatters the baseline, whose activations are exact curves that never saturate.
    """
    inputs = program.inputs
    step = 2.0 ** (inputs.exponent - inputs.boost + inputs.narrow)
    values = np.rint(rows / step) * step
    means = [calibration.mean(axis=0), *(layer.after.mean(axis=0) for layer in network.trace(calibration))]
    for layer, integer, mean in zip(network.layers, program.layers, means, strict=False):
        dense = layer.operation
        assert isinstance(dense, Dense)
        largest = np.abs(dense.weights * step).max(axis=1, keepdims=True)
        unit = np.where(largest > 0, largest, 1) / (2 ** (integer.operation.bits - 1) - 1) / step
        weights = np.rint(dense.weights / unit) * unit
        values = layer.activation(values @ weights.T + dense.bias + (dense.weights - weights) @ mean)
        if isinstance(integer.activation, Curve):
            step, zero = integer.scales.after.step, integer.scales.after.zero
            values = np.rint((values - zero) / step) * step + zero
    return network.output_map(values)


def across_the_ranges(network: Network, program: Program, calibration: Floats | None) -> tuple[float, float]:
    """On rows drawn uniformly: RMSE over that of rounding to nearest, and the share that is flagged."""
    drawn = np.random.default_rng(1).uniform(program.inputs.low, program.inputs.high, (UNIFORM_ROWS, network.inputs))
    rows = drawn.astype(np.float32).astype(np.float64)
    expected, (outputs, status) = network.predict(rows), program.run(rows)
    baseline = rounded_to_nearest(network, program, rows if calibration is None else calibration, rows)
    return rmse(outputs - expected) / max(rmse(baseline - expected), 1e-300), float(np.mean(status != 0))


def measure(case: Case, bits: Bits) -> Result:
    start = time.process_time()
    program = tune(Quantizer(case.network, case.calibration), Goal(bits)).program
    seconds = time.process_time() - start
    outputs, status = program.run(case.test)
    error = rmse(outputs - case.network.predict(case.test))
    gains = [case.peers[peer]["rmse"] / max(error, 1e-300) if peer in case.peers else np.nan for peer in PEERS]
    wide = sum(layer.operation.bits == 16 for layer in program.layers)
    across = across_the_ranges(case.network, program, case.calibration)
    return Result(case.name, f"{wide} of {len(program.layers)}", error, gains, np.mean(status != 0), *across, seconds)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _gain(gain: float) -> str:
    return "" if np.isnan(gain) else f"{gain:.0f}" if gain >= 10 else f"{gain:.2g}"


def table(results: list[Result]) -> str:
    header = ["Case", "16-bit layers", "RMSE", *PEERS.values(), "Flagged", "Ranges: error", "Ranges: flagged", "CPU s"]
    lines = [_row(header), "|---" * len(header) + "|"]
    for r in results:
        across = f"{r.against_nearest:.2f}", f"{r.flagged_across:.1%}"
        gains = map(_gain, r.gains)
        lines.append(_row([r.name, r.widths, f"{r.rmse:.2e}", *gains, f"{r.flagged:.1%}", *across, f"{r.seconds:.1f}"]))
    known = [gains[~np.isnan(gains)] for gains in np.array([r.gains for r in results]).T]
    means = [_gain(geometric_mean(gains)) if len(gains) else "" for gains in known]
    return "\n".join([*lines, _row(["Geometric mean", "", "", *means, "", "", "", ""])])


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
def main(folder: Path, names: tuple[str, ...]) -> None:
    """A peer's column is its RMSE over qff's, on the test rows. docs/accuracy.md explains the others."""
    try:
        cases = list(read_cases(folder, names))
        for bits in WIDTHS:
            click.echo(f"### `--bits {bits}`\n\n{table([measure(case, bits) for case in cases])}\n")
    except QffError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
