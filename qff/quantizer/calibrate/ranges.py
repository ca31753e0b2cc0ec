"""Gives each input its range: the user's own, or one derived from the calibration rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Flags, Floats, Interval, Ints
from qff.errors import QffError
from qff.network import Network
from qff.program.typed_ranges import widened
from qff.program.units import Counts, in_physical_units
from qff.quantizer.calibrate.tails import derive_ranges
from qff.quantizer.sharing import Ties

Range = tuple[float, float]

OVERSHOOT = 0.02  # Of its width: a value this far past a range is flagged, but still answered well.
MAX_FLOAT = 1e30
MAX_COUNT = (1 << 30) - 1
MAX_COUNTS_WIDE = 1 << 28
_WIDEST_COVERED_FIELD = 1 << 16
_OUTWARD = np.array([[-1], [1]])


@dataclass(frozen=True, eq=False)
class Box:
    """The ranges as the board holds them: exact float32 values, or whole counts."""

    low: Floats
    high: Floats
    cover: tuple[Floats, Floats]  # A little wider: what the codes should hold.
    stated: NDArray[np.bool_]  # Whether the user gave the range.
    counts: Counts | None
    field: Floats  # The least and the greatest count that each input's bytes can hold. Infinite without a format.

    @property
    def may_fill_field(self) -> Flags:
        return ~self.stated & _is_narrow(self.field)

    def physical(self, given: Floats) -> Floats:
        return in_physical_units(given, self.counts)

    def given(self, physical: Floats) -> Floats:
        """Whole counts, or floats as the user gave them: their rounding to float32 is part of the error."""
        return self.counts.nearest(physical) if self.counts else physical

    def inside(self, physical: Floats) -> Floats:
        """The nearest given values inside the ranges."""
        return _clipped(self.given(physical), self.low, self.high)

    def within_reach(self, given: Floats) -> Floats:
        """The nearest values that codes can be made to cover."""
        return _clipped(_within_reach(given, self.low, self.high), *self.field) if self.counts else given

    def holding(self, ties: Ties) -> "Box":
        """With one cover for inputs that share a scale, which holds their padding and first state too."""
        needed = np.array(ties.needed)
        needed = np.where(
            np.isfinite(needed), self.within_reach(self.given(np.nan_to_num(needed, posinf=0, neginf=0))), self.cover
        )
        return replace(self, cover=ties.hull(Interval.spanning(np.vstack([self.cover, needed]))))

    def physical_ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Low and high change places where a gain is negative."""
        ends = self.physical(low), self.physical(high)
        return np.minimum(*ends), np.maximum(*ends)


def checked_calibration(network: Network, calibration: Floats | None) -> Floats:
    """The rows as (sequences, steps, inputs), which is empty if there are none. A table is one sequence."""
    if calibration is None:
        return np.empty((1, 0, network.inputs))
    sequences = np.asarray(calibration, dtype=np.float64)
    if sequences.ndim not in (2, 3) or sequences.shape[-1] != network.inputs or not sequences.size:
        raise QffError(f"calibration needs rows of {network.inputs} values, not an array of shape {sequences.shape}")
    rows = sequences.reshape(-1, network.inputs)
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise QffError(
            f"calibration row {row + 1}, column {column + 1} ({network.input_name(column)}) is {rows[row, column]}; "
            "mend or remove that row"
        )
    return sequences.reshape(-1, *sequences.shape[-2:])


def input_box(
    network: Network,
    rows: Floats,
    ranges: Sequence[Range | None] | None,
    counts: Counts | None,
    ties: Ties,
    fields: Ints | None = None,
) -> Box:
    unset = [None] * network.inputs
    if ranges is not None and len(ranges) != network.inputs:
        raise QffError(f"the model has {network.inputs} inputs, but {len(ranges)} ranges were given")
    pairs = zip(unset if ranges is None else ranges, network.input_ranges or unset, strict=True)
    stated = [own if override is None else override for override, own in pairs]
    field = _OUTWARD * np.full(network.inputs, np.inf) if fields is None else fields.astype(np.float64)
    if counts and not len(rows):
        whole = zip(stated, _is_narrow(field), np.sort(counts.physical(field), axis=0).T, strict=True)
        stated = [tuple(ends) if pair is None and is_narrow else pair for pair, is_narrow, ends in whole]
    derived = np.array([pair is None for pair in stated])
    if derived.any() and not len(rows):
        names = [network.input_name(index) for index, pair in enumerate(stated) if pair is None]
        listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        raise QffError(f"no range for {listed}; give --calibration ROWS or --range NAME=LO:HI")
    ends = np.array([(0.0, 0.0) if pair is None else pair for pair in stated], dtype=np.float64).T
    _check_ends(network, ends, MAX_FLOAT)
    beyond = np.zeros_like(ends)
    if derived.any():
        _check_ends(network, np.array([rows.min(axis=0), rows.max(axis=0)]) * derived, MAX_FLOAT / 100)
        inside = np.where(derived, rows, np.clip(rows, *ends))
        found, past = _derived(network, inside, ties)
        ends[:, derived], beyond[:, derived] = found[:, derived], past[:, derived]
    beyond = np.maximum(beyond, OVERSHOOT * (ends[1] - ends[0]))
    ends, cover = (np.sort(_board_units(pair, counts), axis=0) for pair in (ends, ends + _OUTWARD * beyond))
    ends = board_limits(np.where(derived & bool(counts), _OUTWARD * np.ceil(_OUTWARD * ends), ends), counts)
    if counts:
        _check_fields(network, counts.nearest(rows), ends, field)
        ends = np.clip(ends, *field)
        _check_counts(network, ends, from_bytes=fields is not None)
        _check_shared_counts(network, counts, ties)
        cover = np.clip(_within_reach(cover, *ends), *field)
    outer = np.minimum(cover[0], ends[0]), np.maximum(cover[1], ends[1])
    return Box(ends[0], ends[1], outer, ~derived, counts, field)


def _is_narrow(field: Floats) -> Flags:
    return field[1] - field[0] < _WIDEST_COVERED_FIELD


def _check_fields(network: Network, rows: Floats, ends: Floats, field: Floats) -> None:
    """A range may reach past its field, but no sensor of that format gave a row that does."""
    beyond = np.vstack([rows, np.clip(field[0], *ends)])
    for row, index in np.argwhere((beyond < field[0] - 1) | (beyond > field[1] + 1))[:1]:
        what = "a calibration row" if row < len(rows) else "the nearest end of its range"
        raise QffError(
            f"{network.input_name(index)} is {beyond[row, index]:.10g} counts in {what}, but its field in "
            f"--input-format holds {field[0, index]:.0f} to {field[1, index]:.0f}; check that, and --input-counts"
        )


def _within_reach(counts: Floats, low: Floats, high: Floats) -> Floats:
    return _clipped(counts, *np.clip([low - MAX_COUNTS_WIDE / 4, high + MAX_COUNTS_WIDE / 4], -MAX_COUNT, MAX_COUNT))


def _clipped(rows: Floats, low: Floats, high: Floats) -> Floats:
    """Any state after the inputs is left alone."""
    return np.concatenate([np.clip(rows[..., : len(low)], low, high), rows[..., len(low) :]], axis=-1)


def _derived(network: Network, rows: Floats, ties: Ties) -> tuple[Floats, Floats]:
    """Inputs that share a scale or a signal share a range, from each row's least and greatest of them."""
    ties = ties.joined(network.series)
    if ties.groups.max() + 1 == network.inputs:
        return derive_ranges(rows, network.chain_weights)
    extremes = np.vstack([ties.of_groups(which, rows) for which in (np.minimum, np.maximum)])
    ends, past = derive_ranges(extremes, [])
    return ends[:, ties.groups], past[:, ties.groups]


def _check_shared_counts(network: Network, counts: Counts, ties: Ties) -> None:
    units = np.array([counts.gain, counts.offset])
    for index in np.flatnonzero((ties.extreme(np.maximum, units) != units).any(axis=0))[:1]:
        raise QffError(
            f"{network.input_name(index)} meets the same weights as other inputs, as the steps of a window do; "
            "give them all the same --input-counts"
        )


def _check_ends(network: Network, ends: Floats, limit: float) -> None:
    for index, (low, high) in enumerate(ends.T):
        if not -limit <= low <= high <= limit:
            raise QffError(
                f"the range of {network.input_name(index)} is {low:g} to {high:g}; "
                f"it must run from low to high, within ±{limit:g}"
            )


def _check_counts(network: Network, ends: Floats, from_bytes: bool) -> None:
    cure = "read only the upper half of its field, as >h2x or <2xh does, and " * from_bytes
    for index, (low, high) in enumerate(ends.T):
        if not (max(-low, high) <= MAX_COUNT and high - low <= MAX_COUNTS_WIDE):
            raise QffError(
                f"the range of {network.input_name(index)} is {low:.10g} to {high:.10g} counts, but counts stay "
                f"within ±2**30 and span at most 2**28; {cure}give --input-counts a larger gain"
            )


def _board_units(physical: Floats, counts: Counts | None) -> Floats:
    return counts.unrounded(physical) if counts else physical


def board_limits(ends: Floats, counts: Counts | None) -> Floats:
    return np.rint(ends) if counts else widened(ends.astype(np.float32).astype(np.float64))
