"""The main job: import, quantize, prove, encode."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from qff import per_value, recipe
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.fingerprint import fingerprint
from qff.float_model import channel_of, load_window_network
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.importers import ImportOptions, load_network
from qff.importers.options import listed
from qff.model import Model
from qff.network import Network
from qff.option_file import with_option_file
from qff.origin import Origin
from qff.program import Program
from qff.program.formats import ByteFormat
from qff.program.overflow import output_bounds
from qff.program.streams import Stream
from qff.program.units import Counts
from qff.proof.sound.stream import answers_alike
from qff.quantizer import Quantizer
from qff.quantizer.streaming import streamed
from qff.rows import read_rows
from qff.stream_rows import Names, StreamRows, channel_names, default_names, run_names, window_names
from qff.tuning import Bits, Goal, tune

_DIGITS_OF_A_DIGEST = 8


class _Source(NamedTuple):
    """The float model, and what users call its inputs: each one, or each channel of a stream."""

    network: Network
    rows: Floats | None
    names: Names
    name_of_input: Ints
    board_names: Names  # Of ``net.input``.
    digest: str  # Of the calibration rows, or empty.


@with_option_file
def quantize(
    model: Any,
    calibration: Any = None,
    *,
    ranges: Any = None,
    columns: Sequence[str | int] | None = None,
    sequence_column: str | int | None = None,
    stream: int | None = None,
    bits: Bits = "auto",
    max_error: float | None = None,
    max_proven_error: float | None = None,
    proof_effort: float = 1.0,
    input_counts: Any = None,
    output_counts: Any = None,
    input_format: str | None = None,
    output_format: str | None = None,
    progress: Callable[[float], None] | None = None,
    **import_options: Any,
) -> Model:
    """Quantize a model file, or a live scikit-learn, PyTorch or Keras model, as ``qff quantize`` does.

    ``calibration`` is a path, an array or a DataFrame. ``ranges`` is one ``(low, high)``, a list of them, or a dict by
    name; the counts take ``(gain, offset)`` likewise. ``import_options`` are the fields of ``ImportOptions``.
    ``options`` is the path of a TOML file that holds any of these.
    """
    goal = Goal(bits, max_error, max_proven_error, proof_effort)
    if (columns or sequence_column) and calibration is None:
        raise QffError(
            f"{'--columns' if columns else '--sequence-column'} picks from the calibration rows, and there are none"
        )
    given = (model, ImportOptions(**import_options), calibration, columns, sequence_column)
    source = _whole(*given) if stream is None else _stream(*given, stream)
    network, rows, names, name_of_input, board_names, digest = source
    output_names = network.output_names or tuple(f"y{i}" for i in range(network.outputs))
    own_ranges = _own_ranges(network, name_of_input)
    limits = per_value.input_ranges(ranges, names, own_ranges, network.was_quantized)
    network = replace(network, output_names=output_names, input_ranges=None)
    counts_in = per_value.counts("--input-counts", input_counts, names)
    counts_out = per_value.counts("--output-counts", output_counts, output_names)
    format_in = _format("input", input_format, counts_in, stream or 1)
    format_out = _format("output", output_format, counts_out)

    # One thread makes the file independent of the number of cores, and on matrices this small is no slower.
    with threadpool_limits(1):
        quantizer = Quantizer(
            network,
            rows,
            [limits[name] for name in name_of_input],
            counts_in and counts_in[name_of_input],
            counts_out,
            fields=format_in.limits[:, name_of_input] if format_in else None,
            stream=bool(stream),
        )
        program, measured, proof, verdict = tune(quantizer, goal, progress or (lambda _: None))
    if format_out and not _outputs_fit(program, format_out):
        proof = proof and replace(proof, never_clips=False)
        _check_saturation(quantizer, format_out)
    if stream:
        assert network.window is not None
        whole, program = program, streamed(quantizer.network, program, int(stream))
        if not answers_alike(program, whole, network.window):
            raise QffError("the stream could not be shown to answer as the whole window does; leave out --stream")
        if verdict.excess:  # The file does not hold the float model's order.
            worst = np.array(verdict.excess.inputs)[network.window.ravel()]
            verdict = replace(verdict, excess=replace(verdict.excess, inputs=tuple(worst.tolist())))
    program = replace(program, input_format=format_in, output_format=format_out)
    ends = (board_names, output_names, network.decision)
    contents = Contents(program, *ends, tuple(measured.tolist()), proof, verdict)

    picks = {"columns": columns, "sequence_column": sequence_column or None}
    formats = {"input_format": input_format, "output_format": output_format}
    stated = [None if limit == own else limit for limit, own in zip(limits, own_ranges, strict=True)]
    options = recipe.abridged(import_options | asdict(goal) | picks | formats, stated, contents)
    row_shape = () if isinstance(model, str | os.PathLike) else tuple(getattr(calibration, "shape", ())[1:])
    with threadpool_limits(1):
        mark = fingerprint(network, program, verdict.budget)
    origin = Origin(recipe.qff_version(), mark, digest[:_DIGITS_OF_A_DIGEST], options, row_shape * (len(row_shape) > 1))
    quantized = Model(encode(replace(contents, origin=origin)))
    stored = quantized.verdict
    if stored and stored.excess and verdict.excess and not stored.excess.inputs:  # The file has no room for a long row.
        quantized.verdict = replace(stored, excess=replace(stored.excess, inputs=verdict.excess.inputs))
    return quantized


def _whole(model: Any, options: ImportOptions, calibration: Any, columns: Any, sequence_column: Any) -> _Source:
    def sample(names: Sequence[str] | None, count: int) -> Any:
        return read_rows(calibration, count, names, columns, True, bool(options.state), sequence_column).values

    row_shape = () if options.state else getattr(calibration, "shape", ())[1:]
    network = load_network(
        model, options, None if calibration is None else sample, calibrating=True, row_shape=row_shape
    )
    names, rows, digest = network.input_names, None, ""
    if calibration is not None:
        read = read_rows(calibration, network.inputs, names, columns, True, bool(network.next_state), sequence_column)
        names, rows = read.names, read.in_sequences()[0] if network.next_state else read.values
        digest = read.digest()
    names = names or default_names(network.inputs)
    return _Source(replace(network, input_names=names), rows, names, np.arange(network.inputs), names, digest)


def _stream(
    model: Any, options: ImportOptions, calibration: Any, columns: Any, sequence_column: Any, steps: int
) -> _Source:
    if isinstance(steps, bool) or not (isinstance(steps, Integral) and steps > 0):
        raise QffError(f"--stream takes the number of steps in each run, from 1, not {steps!r}")
    network = load_window_network(model, options, getattr(calibration, "shape", ())[1:])
    window, rows, digest = network.window, None, ""
    assert window is not None
    length, channels = window.shape
    if steps > length:
        raise QffError(f"--stream {steps} is more than the {length} steps of the model's window")
    if (names := listed(options.input_names)) and not len(names) == len(set(names)) == channels:
        raise QffError(f"with --stream, --input-names takes a different name for each of the {channels} channels")
    board_names = names and run_names(names, steps)
    if calibration is not None:
        reader = StreamRows(Stream(length, steps), channels, board_names, window)
        runs = reader.runs(calibration, columns, sequence_column)
        rows, board_names, digest = reader.windows(runs), runs.names, runs.digest()
    board_names = board_names or default_names(steps * channels)
    names = channel_names(board_names, steps)
    network = replace(network, input_names=window_names(names, window))
    return _Source(network, rows, names, channel_of(window), board_names, digest)


def _own_ranges(network: Network, name_of_input: Ints) -> list[per_value.Pair | None]:
    """For each name, the widest that the model states."""
    ranges: list[per_value.Pair | None] = [None] * (name_of_input.max() + 1)
    for name, pair in zip(name_of_input, network.input_ranges or (), strict=False):
        if pair:
            low, high = ranges[name] or pair
            ranges[name] = min(low, pair[0]), max(high, pair[1])
    return ranges


def _format(side: str, text: str | None, counts: Counts | None, steps: int = 1) -> ByteFormat | None:
    if text is None:
        return None
    option = f"--{side}-format"
    given = ByteFormat.parsed(option, text, steps)
    if not counts:
        raise QffError(f"{option} is for counts, so give --{side}-counts too: what one count stands for")
    if len(given) != steps * len(counts.gain):
        whose = "a step of the model" if steps > 1 else "the model"
        raise QffError(f"{option} has {len(given) // steps} fields, and {whose} has {len(counts.gain)} {side}s")
    return given


def _outputs_fit(program: Program, given: ByteFormat) -> bool:
    bounds = output_bounds(program)
    return np.array_equal(np.clip(bounds, *given.limits), bounds)


def _check_saturation(quantizer: Quantizer, given: ByteFormat) -> None:
    assert quantizer.output_counts
    counts = quantizer.output_counts.nearest(quantizer.network.answers(quantizer.box.physical(quantizer.samples.seen)))
    outside = (np.clip(counts, *given.limits) != counts).mean(axis=0)
    if outside.any():
        worst = int(outside.argmax())
        logging.getLogger(__name__).warning(
            "%s does not fit its field of --output-format on %.3g%% of the rows. Such answers are flagged CLIPPED; "
            "give --output-clip if the limit is meant.",
            quantizer.network.output_name(worst),
            100 * outside[worst],
        )
