"""What the records of all stages share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Ints
from qff.program.stages import Rescale, Stage
from qff.program.windows import Windows

LONGEST_SHIFT = 31
RESCALE = np.dtype([("first_shift", "u1"), ("last_shift", "u1"), ("multiplier", "<i2"), ("bias", "<i4")])


class Record(NamedTuple):
    """A stage's header and payload. Its target and its windows are not part of it."""

    op: int
    shift: int = 0
    below: int = 0
    above: int = 0
    width: int = 0  # The header's count.
    size: int = 0
    top: int = 0
    centre: int = 0
    table: bytes | memoryview = b""  # When read, these two go on to the end of the file.
    payload: bytes | memoryview = b""


class Shape(NamedTuple):
    """Of the layer that a stage is part of."""

    neurons: int
    lanes: int  # The neurons, and the zeros that pad them.
    columns: int  # Of a window, and the zeros that pad it.
    windows: Windows


class Kind(NamedTuple):
    stage: type[Stage]
    ops: tuple[int, ...]
    pack: Callable[[Any, Shape], Record]
    unpack: Callable[[Record, Shape], Stage]


def table_of(kind: np.dtype[np.void], count: int, **fields: Ints) -> NDArray[np.void]:
    """``count`` rows, of which the fields may fill fewer."""
    rows = np.zeros(count, kind)
    for name, values in fields.items():
        rows[name][: len(values)] = values
        if (rows[name][: len(values)] != values).any():
            raise OverflowError(f"{name} does not fit its field")
    return rows


def at_most(values: NDArray[Any], limit: int, what: str) -> Ints:
    """For a field that can hold more than a board computes with as the simulator does."""
    if values.max(initial=0) > limit:
        raise ValueError(f"{what} is too large")
    return values.astype(np.int64)


def rescale_in(rows: NDArray[np.void]) -> Rescale:
    at_most(rows["first_shift"] | rows["last_shift"], LONGEST_SHIFT, "a shift")
    return Rescale(**{name: rows[name].astype(np.int64) for name in RESCALE.names or ()})
