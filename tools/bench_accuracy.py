"""Prints qff's error beside its peers' for a folder of cases: python -m tools.bench_accuracy FOLDER [NAME]..."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.network.operations import Dense
from qff.program import Program, stages
from qff.program.stages import Curve
from qff.quantizer import Quantizer
from qff.tuning import Bits, Goal, tune
from tools.board_figures import show
from tools.cases import Case, read_cases
from tools.environment import ROOT

PAGE = ROOT / "docs" / "accuracy-figures.md"
PEERS = {"tflite_int8": "TFLite int8", "tflite_16x8": "TFLite 16x8", "onnxruntime_int16": "ORT int16"}
WIDTHS: dict[str, Bits] = {"8": 8, "16": 16, "auto": "auto"}
COLUMNS = (
    *("Case", "16-bit layers", "RMSE", *PEERS.values(), "Flagged", "Verdict", "Found", "Kicks"),
    *("Ranges: flagged", "Ranges: error", "CPU seconds"),
)
UNIFORM_ROWS = 5000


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
    """On rows drawn uniformly: RMSE over that of rounding to nearest, for a chain, and the share that is flagged."""
    drawn = np.random.default_rng(1).uniform(program.inputs.low, program.inputs.high, (UNIFORM_ROWS, network.inputs))
    rows = drawn.astype(np.float32).astype(np.float64)
    outputs, status = program.run(rows)
    if not network.chain_weights:
        return np.nan, float(np.mean(status != 0))
    expected = network.predict(rows)
    baseline = rounded_to_nearest(network, program, rows if calibration is None else calibration, rows)
    return rmse(outputs - expected) / max(rmse(baseline - expected), 1e-300), float(np.mean(status != 0))


def _figure(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def _rows(cases: Iterable[Case], bits: Bits) -> Iterator[list[str]]:
    all_gains = []
    for case in cases:
        start, quantizer = time.process_time(), Quantizer(case.network, case.calibration)
        program, _, _, verdict = tune(quantizer, Goal(bits))
        seconds, kicked = time.process_time() - start, quantizer.samples.kicked
        outputs, status = program.run(case.test)
        error = rmse(outputs - case.network.predict(case.test))
        all_gains.append([case.peers.get(peer, {}).get("rmse", np.nan) / max(error, 1e-300) for peer in PEERS])
        widths = [stage.bits for stage in program.stages if isinstance(stage, stages.Dense)]
        kicks = np.abs(program.answers(kicked).outputs - case.network.answers(kicked)) / verdict.budget
        against_nearest, flagged = across_the_ranges(case.network, program, case.calibration)
        yield [
            *(case.name, f"{widths.count(16)} of {len(widths)}", f"{error:.2e}", *map(_figure, all_gains[-1])),
            *(
                f"{np.mean(status != 0):.1%}",
                "proven" if verdict.proven else "over" if verdict.excess else "not proven",
            ),
            *(_figure(verdict.share_found), _figure(kicks.max()) if verdict.answers_kicks else ""),
            *(f"{flagged:.1%}", _figure(against_nearest), f"{seconds:.1f}"),
        ]
    known = [gains[~np.isnan(gains)] for gains in np.array(all_gains).T]
    means = ["Geometric mean", "", "", *(_figure(geometric_mean(gains)) if len(gains) else "" for gains in known)]
    yield means + [""] * (len(COLUMNS) - len(means))


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--bits", "widths", type=click.Choice(list(WIDTHS)), multiple=True, default=list(WIDTHS))
@click.option("--write", "kind", type=click.Choice(["Chains", "Graphs"]), help=f"Put it in docs/{PAGE.name} too.")
def main(folder: Path, names: tuple[str, ...], widths: tuple[str, ...], kind: str | None) -> None:
    """A peer's column is its RMSE over qff's, on the test rows. docs/accuracy-figures.md explains the others."""
    try:
        cases = list(read_cases(folder, names))
        for width in widths:
            click.echo(f"--bits {width}")
            show(f"{kind}, `--bits {width}`", COLUMNS, _rows(cases, WIDTHS[width]), bool(kind), PAGE)
    except QffError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
