"""The main job: import, quantize, prove, encode."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from qff import per_value
from qff.errors import QffError
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.importers import ImportOptions, load_network
from qff.model import Model
from qff.quantizer import Quantizer
from qff.rows import read_rows
from qff.tuning import Bits, Goal, tune


def quantize(
    model: Any,
    calibration: Any = None,
    *,
    ranges: Any = None,
    columns: Sequence[str | int] | None = None,
    sequence_column: str | int | None = None,
    bits: Bits = "auto",
    max_error: float | None = None,
    max_proven_error: float | None = None,
    proof_effort: float = 1.0,
    input_counts: Any = None,
    output_counts: Any = None,
    progress: Callable[[float], None] | None = None,
    **import_options: Any,
) -> Model:
    """Quantize a model file, or a live scikit-learn, PyTorch or Keras model, as ``qff quantize`` does.

    ``calibration`` is a path, an array or a DataFrame. ``ranges`` is one ``(low, high)``, a list of them, or a dict by
    name; the counts take ``(gain, offset)`` likewise. ``import_options`` are the fields of ``ImportOptions``.
    """
    goal = Goal(bits, max_error, max_proven_error, proof_effort)
    if (columns or sequence_column) and calibration is None:
        raise QffError(
            f"{'--columns' if columns else '--sequence-column'} picks from the calibration rows, and there are none"
        )

    def sample(names: Sequence[str] | None, count: int) -> Any:
        return read_rows(
            calibration, count, names, columns, True, bool(import_options.get("state")), sequence_column
        ).values

    options = ImportOptions(**import_options)
    row_shape = () if options.state else getattr(calibration, "shape", ())[1:]
    network = load_network(
        model, options, None if calibration is None else sample, calibrating=True, row_shape=row_shape
    )
    names, rows = network.input_names, None
    if calibration is not None:
        read = read_rows(calibration, network.inputs, names, columns, True, bool(network.next_state), sequence_column)
        names, rows = read.names, read.in_sequences()[0] if network.next_state else read.values
    input_names = names or tuple(f"x{i}" for i in range(network.inputs))
    output_names = network.output_names or tuple(f"y{i}" for i in range(network.outputs))
    network = replace(network, input_names=input_names, output_names=output_names)

    # One thread makes the file independent of the number of cores, and on matrices this small is no slower.
    with threadpool_limits(1):
        quantizer = Quantizer(
            network,
            rows,
            per_value.input_ranges(ranges, input_names, network.input_ranges),
            per_value.counts("--input-counts", input_counts, input_names),
            per_value.counts("--output-counts", output_counts, output_names),
        )
        program, measured, proof, verdict = tune(quantizer, goal, progress or (lambda _: None))
    ends = (input_names, output_names, network.decision)
    return Model(encode(Contents(program, *ends, tuple(measured.tolist()), proof, verdict)))
