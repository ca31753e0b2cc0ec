"""Rounds a layer's weights, feeding each column's error into the columns that are still to be rounded (GPTQ)."""

import numpy as np

from qff.arrays import Floats, Ints
from qff.program.stages import Rescale
from qff.quantizer.fit.moments import Moments
from qff.quantizer.fit.rescale import MAX_MULTIPLIER, exact_rescale

_LARGEST_WEIGHT = {8: 127, 16: 32639}
_MULTIPLIER_BITS = {8: 8, 16: 4}  # Short, because the total gives up as many bits to keep the product in 31.
SCALES = 32
DAMPING = 0.001
_WORK = 1 << 30  # Multiply-adds that a layer may spend on trying scales.
_BLOCK = 32


def round_layer(moments: Moments, bits: int, largest_code: int) -> tuple[Ints, Rescale]:
    """Chooses each neuron's multiplier first and rounds its weights to suit, so that the multiplier is exact."""
    neurons, inputs = moments.weights.shape
    dropped, limit = bits - 8, _LARGEST_WEIGHT[bits]
    weights = moments.weights * 2**dropped
    least_gain = np.maximum(np.abs(weights).max(axis=1) / limit, 2.0**-50)
    shift = np.maximum(_MULTIPLIER_BITS[bits] - np.frexp(least_gain)[1], 0).astype(np.float64)
    tries = int(np.clip(_WORK // (neurons * inputs**2), 1, SCALES)) if bits == 8 else 1
    multipliers = np.minimum(np.ceil(least_gain * 2**shift) + np.arange(tries)[:, None], MAX_MULTIPLIER)
    gains = multipliers / 2**shift
    candidates = (weights[:, None] / gains.T[..., None]).reshape(len(moments.covariance), -1, inputs)
    rounded, cost = _with_feedback(candidates, moments.damped(DAMPING), limit)
    best = (cost.reshape(neurons, tries).T * gains**2).argmin(axis=0), np.arange(neurons)
    chosen = rounded.reshape(neurons, tries, inputs)[best[::-1]]
    offset = moments.mean_value - gains[best] * (chosen * moments.mean_code).sum(axis=1) / 2**dropped
    largest = np.abs(chosen).sum(axis=1) * largest_code / 2**dropped
    return chosen.astype(np.int64), exact_rescale(multipliers[best], shift, offset, largest, dropped)


def _with_feedback(rows: Floats, covariance: Floats, limit: int) -> tuple[Floats, Floats]:
    """Whole numbers near ``rows``, which are grouped by covariance, and the variance of each row's error."""
    order = np.argsort(np.diagonal(covariance, axis1=1, axis2=2), kind="stable")
    group = np.arange(len(order))[:, None]
    factor = np.linalg.cholesky(covariance[group[..., None], order[..., None], order[:, None]])
    pivots = np.diagonal(factor, axis1=1, axis2=2)[..., None]
    feedback = np.ascontiguousarray(factor.mT / pivots)
    exact = rows.mT[group, order]
    errors, left = np.zeros_like(exact), np.zeros_like(exact)
    # The liveliest columns go first, while most others can still make up for them.
    for end in range(order.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        wanted = exact[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        for column in reversed(range(start, end)):
            recent = feedback[:, column, None, column + 1 : end] @ errors[:, column + 1 : end]
            target = wanted[:, column - start] + recent[:, 0]
            whole = np.rint(target).clip(-limit, limit)
            errors[:, column], left[:, column] = exact[:, column] - whole, target - whole
    return np.rint(exact - errors)[group, np.argsort(order)].mT, ((pivots * left) ** 2).sum(axis=1)
