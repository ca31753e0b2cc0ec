"""Reads what is to be quantized: the float model, its calibration rows, and the names that join them."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.float_model import channel_of, load_window_network
from qff.importers import ImportOptions, load_network
from qff.importers.options import listed
from qff.names import default_names
from qff.network import Network
from qff.per_value import Pair
from qff.program.streams import Stream
from qff.rows import read_rows
from qff.stream_rows import Names, StreamRows, channel_names, run_names, window_names


class Source(NamedTuple):
    """The float model, and what users call its inputs: each one, or each channel of a stream."""

    network: Network
    rows: Floats | None
    names: Names
    name_of_input: Ints
    board_names: Names  # Of ``net.input``.
    digest: str  # Of the calibration rows, or empty.

    def own_ranges(self) -> list[Pair | None]:
        """For each name, the widest that the model states."""
        ranges: list[Pair | None] = [None] * len(self.names)
        for name, pair in zip(self.name_of_input, self.network.input_ranges or (), strict=False):
            if pair:
                low, high = ranges[name] or pair
                ranges[name] = min(low, pair[0]), max(high, pair[1])
        return ranges


def read_source(
    model: Any, options: ImportOptions, calibration: Any, columns: Any, sequence_column: Any, stream: int | None
) -> Source:
    if (columns or sequence_column) and calibration is None:
        raise QffError(
            f"{'--columns' if columns else '--sequence-column'} picks from the calibration rows, and there are none"
        )
    given = (model, options, calibration, columns, sequence_column)
    return _whole(*given) if stream is None else _stream(*given, stream)


def _whole(model: Any, options: ImportOptions, calibration: Any, columns: Any, sequence_column: Any) -> Source:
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
    return Source(replace(network, input_names=names), rows, names, np.arange(network.inputs), names, digest)


def _stream(
    model: Any, options: ImportOptions, calibration: Any, columns: Any, sequence_column: Any, steps: int
) -> Source:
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
    return Source(network, rows, names, channel_of(window), board_names, digest)
