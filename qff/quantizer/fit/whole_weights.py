"""Keeps the very weights of a model that is already quantized, since rounding them again would only add error."""

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.program.stages import Rescale
from qff.quantizer.fit.rescale import exact_rescale

_LARGEST = 127
_MULTIPLIER_BITS = 13  # Here the multiplier is what is rounded. Each further bit would cost the total one.
_TELLING_COLUMNS = 64
_NOISE = 1e-6


def kept_whole(weights: Floats, codes: Floats, values: Floats, largest_code: int) -> tuple[Ints, Rescale] | None:
    """If each neuron's weights are whole multiples of one gain, in 8 bits."""
    most = np.maximum(np.abs(weights).max(axis=1), 2.0**-40)
    telling = np.sort(np.abs(weights), axis=1)[:, -_TELLING_COLUMNS:] / most[:, None]
    gains = most / (1 + np.argmax([_is_whole(telling * top) for top in range(1, _LARGEST + 1)], axis=0))
    if not _is_whole(weights / gains[:, None]).all():
        return None
    whole = np.rint(weights / gains[:, None])
    shift = _MULTIPLIER_BITS - np.frexp(gains)[1].astype(np.float64)
    if (shift < 0).any():
        return None
    multipliers = np.rint(gains * 2**shift)
    offset = values.mean(axis=0) - multipliers / 2**shift * (whole @ codes.mean(axis=0))
    largest = np.abs(whole).sum(axis=1) * largest_code
    return whole.astype(np.int64), exact_rescale(multipliers, shift, offset, largest, 0)


def _is_whole(rows: Floats) -> Flags:
    return np.abs(rows - np.rint(rows)).max(axis=1) < _NOISE
