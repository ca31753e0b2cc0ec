"""Short decimals: ranges are read by people, and scales are stored as text."""

import numpy as np

from qff.arrays import Floats


def round_down(values: Floats, tolerance: Floats) -> Floats:
    """Down to a multiple of the largest power of ten within ``tolerance``."""
    unit = 10.0 ** np.floor(np.log10(np.maximum(tolerance, 1e-200)))
    return np.floor(values / unit) * unit


def round_up(values: Floats, tolerance: Floats) -> Floats:
    return 0.0 - round_down(-values, tolerance)


def preferred(steps: Floats, in_an_octave: int) -> Floats:
    """Up to one of a few short values, so that a layer's steps repeat and compress."""
    lattice = 2.0 ** (np.ceil(in_an_octave * np.log2(steps)) / in_an_octave)
    return round_up(lattice, lattice / (5 * in_an_octave))
