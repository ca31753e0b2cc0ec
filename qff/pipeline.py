"""The main job: import, quantize, prove, encode."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from qff import per_value, recipe
from qff.byte_fields import outputs_always_fit, parsed_format, warn_of_saturation
from qff.errors import QffError
from qff.fingerprint import fingerprint
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.importers import ImportOptions
from qff.model import Model
from qff.names import default_output_names
from qff.network import Network
from qff.option_file import with_option_file
from qff.origin import Origin
from qff.proof.sound.stream import answers_alike
from qff.quantizer import Quantizer
from qff.quantizer.streaming import streamed
from qff.source import read_source
from qff.tuning import Bits, Goal, Tuned, tune

_DIGITS_OF_A_DIGEST = 8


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
    source = read_source(model, ImportOptions(**import_options), calibration, columns, sequence_column, stream)
    network, rows, names, name_of_input, board_names, digest = source
    output_names = network.output_names or default_output_names(network.outputs)
    limits = per_value.input_ranges(ranges, names, source.own_ranges(), network.was_quantized)
    network = replace(network, output_names=output_names, input_ranges=None)
    counts_in = per_value.counts("--input-counts", input_counts, names)
    counts_out = per_value.counts("--output-counts", output_counts, output_names)
    format_in = parsed_format("input", input_format, counts_in, stream or 1)
    format_out = parsed_format("output", output_format, counts_out)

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
        tuned = tune(quantizer, goal, progress or (lambda _: None))
        program, measured, proof, verdict = _as_stream(tuned, quantizer.network, int(stream)) if stream else tuned
        program = replace(program, input_format=format_in, output_format=format_out)
        mark = fingerprint(network, program, verdict.budget)
    if format_out and not outputs_always_fit(program, format_out):
        proof = proof and replace(proof, never_clips=False)
        warn_of_saturation(quantizer, format_out)
    contents = Contents(program, board_names, output_names, network.decision, tuple(measured.tolist()), proof, verdict)

    picks = {"columns": columns, "sequence_column": sequence_column or None}
    formats = {"input_format": input_format, "output_format": output_format}
    stated = [None if limit == own else limit for limit, own in zip(limits, source.own_ranges(), strict=True)]
    options = recipe.abridged(import_options | asdict(goal) | picks | formats, stated, contents)
    row_shape = () if isinstance(model, str | os.PathLike) else tuple(getattr(calibration, "shape", ())[1:])
    origin = Origin(recipe.qff_version(), mark, digest[:_DIGITS_OF_A_DIGEST], options, row_shape * (len(row_shape) > 1))
    return _encoded(replace(contents, origin=origin))


def _as_stream(whole: Tuned, network: Network, steps: int) -> Tuned:
    """What was measured and proven of the whole window holds for the stream, since they answer alike."""
    assert network.window is not None
    program, verdict = streamed(network, whole.program, steps), whole.verdict
    if not answers_alike(program, whole.program, network.window):
        raise QffError("the stream could not be shown to answer as the whole window does; leave out --stream")
    if verdict.excess:  # The file does not hold the float model's order.
        worst = np.array(verdict.excess.inputs)[network.window.ravel()]
        verdict = replace(verdict, excess=replace(verdict.excess, inputs=tuple(worst.tolist())))
    return whole._replace(program=program, verdict=verdict)


def _encoded(contents: Contents) -> Model:
    """The file has no room for a long worst row, but the model that is returned keeps it."""
    model, whole = Model(encode(contents)), contents.verdict and contents.verdict.excess
    if whole and (stored := model.verdict) and stored.excess and not stored.excess.inputs:
        model.verdict = replace(stored, excess=replace(stored.excess, inputs=whole.inputs))
    return model
