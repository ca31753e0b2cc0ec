"""Finds calibration cells far from all the others, such as the -9999 that a logger writes for a dropout."""

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats

FAR = 100  # Times the width of a column's middle 80%.


def stray_cells(rows: Floats) -> NDArray[np.bool_]:
    """Never all of a column, and none of one that is mostly constant."""
    if not len(rows):
        return np.zeros(rows.shape, bool)
    low, high = np.quantile(rows, 0.1, axis=0, method="higher"), np.quantile(rows, 0.9, axis=0, method="lower")
    return (np.maximum(low - rows, rows - high) > FAR * (high - low)) & (high > low)


def without_strays(seen: Floats, uniform: Floats) -> tuple[Floats, Floats]:
    """Both kinds of row, held to the ordinary values if there are strays: those stretch the other ranges too."""
    stray = stray_cells(seen)
    ordinary = np.where(stray, np.median(seen, axis=0), seen)
    return ordinary, np.clip(uniform, ordinary.min(axis=0), ordinary.max(axis=0)) if stray.any() else uniform
