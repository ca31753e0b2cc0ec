"""The rows of a stream. Users hold them as runs, as single steps, or as whole windows."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.names import default_names
from qff.program.streams import Stream
from qff.rows import Rows, read_rows
from qff.rows.columns import OtherColumns, check_size

Names = tuple[str, ...]

_MOST_WINDOWS = 4096  # For calibration. They overlap less where a log is long.


def run_names(channels: Names, steps: int) -> Names:
    """Those of ``net.input``: ax_0, ay_0, ax_1, ay_1."""
    if channels == default_names(len(channels)):
        return default_names(steps * len(channels))
    return channels if steps == 1 else tuple(f"{name}_{step}" for step in range(steps) for name in channels)


def channel_names(names: Names, steps: int) -> Names:
    first = names[: len(names) // steps]
    bare = tuple(name.removesuffix("_0") for name in first)
    return bare if run_names(bare, steps) == names and steps > 1 else first


def window_names(channels: Names, window: Ints) -> Names:
    """Those of the float model's inputs: ax[0] is the oldest."""
    names = np.empty(window.size, object)
    names[window] = [[f"{name}[{step}]" for name in channels] for step in range(len(window))]
    return tuple(names)


class StreamRows(NamedTuple):
    """``window`` is the float network's. Without it, whole windows are not taken."""

    stream: Stream
    channels: int
    names: Names | None = None  # Of a run.
    window: Ints | None = None
    label_columns: Sequence[str] = ()

    def runs(self, source: Any, columns: Any, sequence_column: Any, finite: bool = True) -> Rows:
        """A whole window becomes the sequence of runs that brings it."""
        steps, channels, names = self.stream.steps, self.channels, self.names

        def read(count: int, names: Names | None) -> Rows:
            return read_rows(source, count, names, columns, finite, True, sequence_column, self.label_columns)

        def whole(window: Ints) -> Rows:
            given = read_rows(source, window.size, None, columns, finite, False, sequence_column, self.label_columns)
            values = self.stream.sequences(given.values[:, window]).reshape(-1, steps * channels)
            lengths = np.full(len(given.values), self.stream.runs)
            return Rows(names, values, lengths, given.labels, np.arange(len(lengths)).repeat(lengths), len(lengths))

        readings: list[Callable[[], Rows]] = [lambda: read(steps * channels, names)]
        widths = [f"a run ({steps * channels} values)"]
        if steps > 1:
            readings.append(lambda: _grouped(read(channels, names and channel_names(names, steps)), steps, names))
            widths.append(f"a step ({channels})")
        by_name = len(readings)
        window = self.window if sequence_column is None else None
        if window is not None:
            readings.append(lambda: whole(window))
            widths.append(f"a whole window ({window.size}, in {len(window)} steps)")
        refusals = []
        for reading in readings:
            try:
                rows = reading()
            except OtherColumns as refusal:
                refusals.append(str(refusal))
                continue
            return whole(window) if window is not None and self._are_channels_first(rows, window) else rows
        nearest = min(refusals[:by_name], key=len)  # It misses the fewest names.
        raise QffError(f"{nearest}. A row of this stream holds {', or '.join(widths)}")

    def _are_channels_first(self, rows: Rows, window: Ints) -> bool:
        """Windows of (channels, steps) can also be read as sequences, if their length is that of a run or a step."""
        (length, channels), steps = window.shape, self.stream.steps
        if rows.lengths is None or length not in (steps * channels, channels) or channels == 1:
            return False
        return bool((rows.lengths == length // steps).all() and (window.T.ravel() == np.arange(window.size)).all())

    def windows(self, runs: Rows) -> Floats:
        """Full ones, as the float model's rows. Between them they hold nearly every step."""
        assert self.window is not None
        stream, lengths = self.stream, [len(runs.values)] if runs.lengths is None else runs.lengths
        full = int(np.maximum(np.array(lengths) - stream.runs + 1, 0).sum())
        if not full:
            raise QffError(
                f"the model's window has {stream.window} steps, but the longest sequence of the rows has only "
                f"{max(lengths) * stream.steps}"
            )
        stride = min(-(-full // _MOST_WINDOWS), stream.runs)
        check_size(full // stride, self.window.size)
        sequences = np.split(runs.values, np.cumsum(lengths)[:-1])
        chosen = slice(stream.runs - 1, None, stride)
        return as_rows(np.concatenate([stream.windows(each, chosen) for each in sequences]), self.window)


def as_rows(windows: Floats, window: Ints) -> Floats:
    """From (windows, steps, channels) to the float model's rows."""
    return windows.reshape(len(windows), window.size)[:, np.argsort(window.ravel())]


def _grouped(single: Rows, steps: int, names: Sequence[str] | None) -> Rows:
    lengths = np.array([len(single.values)]) if single.lengths is None else single.lengths
    runs, spare = np.divmod(lengths, steps)
    if not runs.all():
        raise QffError(f"a run takes {steps} steps, but a sequence of the rows has only {lengths.min()}")
    if spare.any():
        logging.getLogger(__name__).warning(
            "Left out at the end of a sequence, as a run takes %d steps: %d rows.", steps, spare.sum()
        )
    index = np.arange(len(single.values)) - (np.cumsum(lengths) - lengths).repeat(lengths)
    kept = np.flatnonzero(index < (runs * steps).repeat(lengths))
    values = single.values[kept].reshape(runs.sum(), -1)
    own = tuple(names) if names else single.names and run_names(single.names, steps)
    ends = kept[steps - 1 :: steps]
    return Rows(own, values, None if single.lengths is None else runs, single.labels, ends, len(single.values))
