"""Keeps the ends of a range inside it when a user types them on a board.

MicroPython's parser misses the nearest float32 by a few steps, and some firmware then drops two more bits.
"""

import numpy as np

from qff.arrays import Floats

_STEPS = 8
_EXACT_DIGITS = 7
_OUTWARD = np.array([[-np.inf], [np.inf]])


def widened(ends: Floats) -> Floats:
    """From float32 low and high ends to the limits that the board tests."""
    return _moved(ends, _OUTWARD)


def as_typed(limits: Floats) -> Floats:
    return _moved(limits, -_OUTWARD)


def shortest_decimals(values: Floats) -> Floats:
    """So that a float32 which was typed as 0.1 reads back as 0.1."""
    return values.astype(np.float32).astype(str).astype(np.float64)


def _moved(ends: Floats, towards: Floats) -> Floats:
    moved = start = np.ascontiguousarray(ends, np.float32)
    for _ in range(_STEPS):
        moved = np.nextafter(moved, towards.astype(np.float32))
    # A short decimal that fills few bits is parsed exactly.
    short = np.char.mod(f"%.{_EXACT_DIGITS}g", ends).astype(np.float64) == ends
    return np.where(short & (start.view(np.int32) % (2 * _STEPS) == 0), start, moved).astype(np.float64)
