"""The command line parses and prints; the library does the work. Commands import it late, so that --help is quick."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from qff.cli import boards, options
from qff.cli.guards import Commands
from qff.cli.options import FILE, spelled
from qff.errors import QffError


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="qff")
def main() -> None:
    """Fixed-point neural networks for MicroPython boards: quantize, then deploy, then verify."""


@main.command()
@click.argument("model", type=FILE)
@click.option("-o", "target", type=FILE, required=True, metavar="OUT.qff", help="The file to write.")
@options.option_file
@click.option("--calibration", type=FILE, metavar="ROWS", help="Typical inputs, as CSV or .npy, in physical units.")
@options.columns
@options.sequence_column
@spelled("ranges", "An input's range. A name may hold *; without one, it is that of all that have none.")
@spelled("bits", "Width of the weights. [default: auto]")
@spelled("max_error", "The budget of error. [default: 1% of the spread]")
@spelled("max_proven_error", "Widen layers until this bound is proven.")
@spelled("proof_effort", "Work for the proof; 0 skips it. [default: 1]")
@spelled("stream", "The board keeps the model's window, and each run takes the N newest steps.")
@spelled("input_counts", "Take integers: GAIN * count + OFFSET.")
@spelled("output_counts", "Answer in integers, likewise.")
@spelled("input_format", "Take those counts as bytes in this struct format, such as '>3h2x3h'.")
@spelled("output_format", "Answer in bytes, likewise.")
@options.import_options
def quantize(model: Path, target: Path, option_file: Path | None, **typed: Any) -> None:
    """Turn a float model into a .qff file, and prove its error."""
    from qff import pipeline
    from qff.cli.progress import progress_bar
    from qff.option_file import merged
    from qff.report.summary import summarize
    from qff.report.wording import as_text

    settings = merged(option_file, typed)
    options.keep_sources(target, model, settings.get("calibration"), option_file)
    with progress_bar("Quantizing and proving") as progress:
        quantized = pipeline.quantize(model, progress=progress, **settings)
    quantized.save(target)
    click.echo(f"{as_text(summarize(quantized))}\n\nWrote {target}.")


@main.command()
@click.argument("model", type=FILE)
@click.argument("rows", type=FILE)
@click.option("-o", "target", type=FILE, metavar="RESULT.csv", help="The file to write. [default: standard output]")
@options.columns
@options.sequence_column
def run(model: Path, rows: Path, target: Path | None, columns: list[str] | None, sequence_column: str | None) -> None:
    """Compute what the board will answer, bit for bit."""
    from qff.atomic import replacing
    from qff.cli.results import write_csv
    from qff.model import load

    options.keep_sources(target, model, rows)
    quantized = load(model)
    answers = quantized.run(rows, columns, sequence_column).in_lines()
    if target:
        with replacing(target) as file:
            write_csv(file, quantized.output_names, answers)
    else:
        write_csv(sys.stdout.buffer, quantized.output_names, answers)
        sys.stdout.buffer.flush()
    if flagged := (answers.status != 0).sum():
        click.echo(f"{flagged:,} of {len(answers.status):,} rows have a status other than 0.", err=True)


@main.command()
@click.argument("model", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(model: Path, as_json: bool) -> None:
    """Show a model's ranges, layers, error, size and speed."""
    import json

    from qff.model import load
    from qff.report.summary import summarize
    from qff.report.wording import as_text

    summary = summarize(load(model))
    click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))


@main.command()
@click.argument("model", type=FILE)
@click.option("--against", type=FILE, required=True, metavar="FLOAT_MODEL", help="The model that was quantized.")
@click.option("--rows", type=FILE, required=True, metavar="ROWS", help="Inputs, as CSV or .npy, in physical units.")
@click.option("-o", "target", type=FILE, required=True, metavar="REPORT.html", help="The file to write.")
@click.option("--labels", metavar="FILE|COLUMN,...", help="The right class or targets for each row.")
@options.option_file
@options.columns
@options.sequence_column
@options.import_options
def report(
    model: Path, against: Path, rows: Path, target: Path, labels: str | None, option_file: Path | None, **typed: Any
) -> None:
    """Write the page for a sign-off. The file remembers its import options."""
    from qff.atomic import replacing
    from qff.option_file import merged
    from qff.report.sign_off import make_report

    options.keep_sources(
        target, model, against, rows, option_file, Path(labels) if labels and os.path.exists(labels) else None
    )
    settings = {key: value for key, value in merged(option_file, typed).items() if key in typed}
    page, alarm = make_report(model, against, rows, labels, settings)
    with replacing(target) as file:
        file.write(page.encode())
    click.echo(f"Wrote {target}.")
    if alarm:
        raise QffError(f"{alarm}; give the float model, and the import options, that were quantized")


@main.command()
@click.argument("model", type=FILE)
@options.port
@click.option("--whole", is_flag=True, help="Copy the sources of all of uqff, not only what the board's models need.")
@boards.yes
def deploy(model: Path, port: str | None, whole: bool, yes: bool) -> None:
    """Copy uqff and a model to a board, load it there, and restart the board."""
    from qff.board.deploy import STAGING, check_name, deploy_model
    from qff.model import load

    quantized = load(model)
    check_name(model.name)
    deployed = boards.run(
        port, yes, "Copying", lambda board, bar: deploy_model(board, quantized, model.name, bar, whole)
    )
    if deployed.untidy:
        click.echo(f"The next deploy will clear {STAGING} away; this one could not: {deployed.untidy}", err=True)
    if deployed.lean:
        click.echo("Flash is short, so uqff is there as one file, with no other back end to fall back on.")
    click.echo(f"{model.name} is on the board, and passed its self-test on the {deployed.backend} back end.")
    click.echo(f"There: import uqff; net = uqff.load({model.name!r})")


@main.command()
@click.argument("model", type=FILE)
@options.port
@click.option("--rows", type=FILE, metavar="ROWS", help="Inputs, physical or counts. [default: drawn from the ranges]")
@options.columns
@options.sequence_column
@click.option("--rate", type=float, metavar="HZ", help="Fail if too slow for this rate.")
@boards.yes
def verify(
    model: Path,
    port: str | None,
    rows: Path | None,
    columns: list[str] | None,
    sequence_column: str | None,
    rate: float | None,
    yes: bool,
) -> None:
    """Run a deployed model on the board, compare every bit, and restart the board."""
    from qff.board.verify import probing_sequences, readings, row_count, verify_model
    from qff.model import load

    if rate is not None and not rate > 0:
        raise QffError(f"--rate must be above 0, not {rate}")
    if (columns or sequence_column) and not rows:
        raise QffError(f"{'--columns' if columns else '--sequence-column'} picks from --rows, and there are none")
    quantized = load(model)
    inputs = readings(quantized, rows, columns, sequence_column) if rows else {"": probing_sequences(quantized)}
    result = boards.run(
        port, yes, "Running", lambda board, bar: verify_model(board, quantized, model.name, inputs, bar)
    )
    click.echo(f"All {row_count(inputs):,} rows match the host bit for bit.")
    if any(inputs):
        click.echo(f"They were read {', and again '.join(inputs)}.")
    click.echo(
        f"Back end: {result.backend}\n"
        f"Slowest inference: {result.slowest_us:,} us\n"
        f"Heap used: {result.heap_bytes:,} bytes by uqff and the model, {result.allocated_bytes:,} by the runs"
    )
    if rate:
        result.require_rate(rate)
        click.echo(f"That is {result.slowest_us * rate / 1e6:.1%} of a period at {rate:g} Hz.")
