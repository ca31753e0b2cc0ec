"""Gives each input its range: the user's own, or one derived from the calibration rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.quantizer.decimals import round_down, round_up
from qff.units import Counts

Range = tuple[float, float]

MARGIN = 0.25  # Of the seen width, on each side.
MAX_MARGIN = 2.0
FLAGGED_SHARE = 0.01
NARROW = 1 / 16  # Of the median input's effect on the first layer.
MAX_FLOAT = 1e30
MAX_COUNT = 1 << 28


@dataclass(frozen=True, eq=False)
class Box:
    """The ranges as the board holds them: exact float32 values, or whole counts."""

    low: Floats
    high: Floats
    counts: Counts | None

    def physical(self, given: Floats) -> Floats:
        return self.counts.physical(given) if self.counts else given

    def given(self, physical: Floats) -> Floats:
        """The nearest values inside the ranges that a board can be given."""
        return _representable(np.clip(_board_units(physical, self.counts), self.low, self.high), self.counts)

    def physical_ends(self) -> tuple[Floats, Floats]:
        ends = self.physical(self.low), self.physical(self.high)
        return np.minimum(*ends), np.maximum(*ends)


def checked_calibration(network: Network, calibration: Floats | None) -> Floats:
    """The rows as a float64 table, which is empty if there are none."""
    if calibration is None:
        return np.empty((0, network.inputs))
    rows = np.asarray(calibration, dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != network.inputs or not len(rows):
        raise QffError(f"calibration needs rows of {network.inputs} values, not an array of shape {rows.shape}")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise QffError(
            f"calibration row {row + 1}, column {column + 1} ({_name(network, column)}) is {rows[row, column]}; "
            "mend or remove that row"
        )
    return rows


def input_box(network: Network, rows: Floats, ranges: Sequence[Range | None] | None, counts: Counts | None) -> Box:
    unset = [None] * network.inputs
    if ranges is not None and len(ranges) != network.inputs:
        raise QffError(f"the model has {network.inputs} inputs, but {len(ranges)} ranges were given")
    pairs = zip(unset if ranges is None else ranges, network.input_ranges or unset, strict=True)
    stated = [own if override is None else override for override, own in pairs]
    derived = np.array([pair is None for pair in stated])
    if derived.any() and not len(rows):
        names = [_name(network, index) for index in np.flatnonzero(derived)]
        listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        raise QffError(f"no range for {listed}; give --calibration ROWS or --range NAME=LO:HI")
    ends = np.array([(0.0, 0.0) if pair is None else pair for pair in stated], dtype=np.float64).T
    _check_ends(network, ends, MAX_FLOAT, "")
    if derived.any():
        _check_ends(network, np.array([rows.min(axis=0), rows.max(axis=0)]) * derived, MAX_FLOAT / 8, "")
        ends[:, derived] = np.array(_derive(rows, derived, network.layers[0].weights))[:, derived]
    low, high = np.sort(_board_units(ends, counts), axis=0)
    if counts:
        low, high = np.where(derived, np.floor(low), low), np.where(derived, np.ceil(high), high)
        _check_ends(network, np.array([low, high]), MAX_COUNT, " counts")
    return Box(_representable(low, counts), _representable(high, counts), counts)


def _derive(rows: Floats, derived: Floats, weights: Floats) -> tuple[Floats, Floats]:
    ordered = np.sort(rows, axis=0)
    low, high = ordered[0], ordered[-1]
    least = _least_width(low, high, weights)
    width = np.maximum(high - low, least)
    reach = (width - (high - low)) / 2 + _margin(rows, ordered, least, derived) * width
    return round_down(low - reach, width / 50), round_up(high + reach, width / 50)


def _least_width(low: Floats, high: Floats, weights: Floats) -> Floats:
    """A constant or narrow input may move the first layer as far as the median input does."""
    width, leverage = high - low, np.maximum(np.abs(weights).max(axis=0), 1e-200)
    effect = width * leverage
    median_effect, median_width = (np.median(v[width > 0]) if width.any() else 1.0 for v in (effect, width))
    plausible = np.maximum(np.abs(high), median_width)  # Keeps the range of an unused input readable.
    return np.where(effect < NARROW * median_effect, np.minimum(median_effect / leverage, plausible), 0)


def _margin(rows: Floats, ordered: Floats, least: Floats, derived: Floats) -> Floats:
    """Leaves each row out in turn, and widens the inputs that it would be flagged on until few rows are."""
    if len(rows) < 3:
        return np.full(rows.shape[1], MAX_MARGIN)
    gaps = np.array([ordered[1] - ordered[0], ordered[-1] - ordered[-2]])
    rest = ordered[-1] - ordered[0] - gaps
    width = np.maximum(np.maximum(rest, least), 1e-200)
    needs = np.maximum(gaps - (width - rest) / 2, 0) / width * derived
    of_rows = np.zeros(len(rows))
    np.maximum.at(of_rows, np.array([rows.argmin(axis=0), rows.argmax(axis=0)]), needs)
    enough = np.sort(of_rows)[-1 - int(FLAGGED_SHARE * len(rows))]
    return np.clip(np.minimum(enough, 4 * needs.max(axis=0)), MARGIN, MAX_MARGIN)


def _check_ends(network: Network, ends: Floats, limit: float, unit: str) -> None:
    for index, (low, high) in enumerate(ends.T):
        if not -limit <= low <= high <= limit:
            raise QffError(
                f"the range of {_name(network, index)} is {low:g} to {high:g}{unit}; "
                f"it must run from low to high, within ±{limit:.3g}"
            )


def _board_units(physical: Floats, counts: Counts | None) -> Floats:
    return counts.unrounded(physical) if counts else physical


def _representable(values: Floats, counts: Counts | None) -> Floats:
    return np.rint(values) if counts else values.astype(np.float32).astype(np.float64)


def _name(network: Network, index: int) -> str:
    return network.input_names[index] if network.input_names else f"input {index + 1}"
