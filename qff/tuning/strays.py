"""Finds calibration cells far from all the others, such as the -9999 that a logger writes for a dropout."""

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.network import Network

FAR = 100  # Times the width of a column's middle 80%.


def stray_cells(rows: Floats) -> NDArray[np.bool_]:
    """Never all of a column, and none of one that is mostly constant."""
    if not len(rows):
        return np.zeros(rows.shape, bool)
    low, high = np.quantile(rows, 0.1, axis=0, method="higher"), np.quantile(rows, 0.9, axis=0, method="lower")
    return (np.maximum(low - rows, rows - high) > FAR * (high - low)) & (high > low)


def without_strays(rows: Floats) -> Floats:
    return np.where(stray_cells(rows), np.median(rows, axis=0), rows)


def stray_hint(network: Network, rows: Floats, stated: NDArray[np.bool_]) -> str:
    """A sentence to end a refusal with, if a stray stretches a range that the user has not ``stated``."""
    for row, column in np.argwhere(stray_cells(rows) & ~stated)[:1]:
        name = network.input_name(column)
        return (
            f". In calibration row {row + 1}, {name} is {rows[row, column]:g}, which is far from its other values and "
            f"stretches its range; remove such rows, or give --range for {name}"
        )
    return ""
