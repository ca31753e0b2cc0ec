"""Rounds a layer's weights, feeding each column's error into the columns that are still to be rounded (GPTQ)."""

import numpy as np

from qff.arrays import Floats
from qff.quantizer.refit import Moments
from qff.quantizer.rescale import MAX_MULTIPLIER, exact_rescale
from qff.stages import Dense

_LARGEST_WEIGHT = {8: 127, 16: 32639}
_MULTIPLIER_BITS = {8: 8, 16: 4}  # Short, because the total gives up as many bits to keep the product in 31.
SCALES = 32
_WORK = 1 << 30  # Multiply-adds that a layer may spend on trying scales.
_BLOCK = 32


def round_layer(moments: Moments, bits: int, largest_code: int) -> Dense:
    """Chooses each neuron's multiplier first and rounds its weights to suit, so that the multiplier is exact."""
    neurons, inputs = moments.weights.shape
    dropped, limit = bits - 8, _LARGEST_WEIGHT[bits]
    weights = moments.weights * 2**dropped
    least_gain = np.maximum(np.abs(weights).max(axis=1) / limit, 2.0**-50)
    shift = np.maximum(_MULTIPLIER_BITS[bits] - np.frexp(least_gain)[1], 0).astype(np.float64)
    tries = int(np.clip(_WORK // (neurons * inputs**2), 1, SCALES)) if bits == 8 else 1
    multipliers = np.minimum(np.ceil(least_gain * 2**shift) + np.arange(tries)[:, None], MAX_MULTIPLIER)
    gains = multipliers / 2**shift
    rounded, cost = _with_feedback((weights / gains[..., None]).reshape(-1, inputs), moments.covariance, limit)
    best = (cost.reshape(gains.shape) * gains**2).argmin(axis=0), np.arange(neurons)
    chosen = rounded.reshape(tries, neurons, inputs)[best]
    offset = moments.mean_value - gains[best] * (chosen @ moments.mean_code) / 2**dropped
    largest = np.abs(chosen).sum(axis=1) * largest_code / 2**dropped
    return Dense(chosen.astype(np.int64), bits, exact_rescale(multipliers[best], shift, offset, largest, dropped))


def _with_feedback(rows: Floats, covariance: Floats, limit: int) -> tuple[Floats, Floats]:
    """Whole numbers near ``rows``, and the variance of the error that each row is left with."""
    order = np.argsort(np.diag(covariance), kind="stable")
    factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
    pivots = np.diag(factor)
    feedback = (factor / pivots).T.copy()
    exact = rows.T[order]
    errors, cost = np.zeros_like(exact), np.zeros(len(rows))
    for end in range(len(order), 0, -_BLOCK):  # The liveliest columns go first, while most others can make up for them.
        start = max(end - _BLOCK, 0)
        wanted = exact[start:end] + feedback[start:end, end:] @ errors[end:]
        for column in reversed(range(start, end)):
            target = wanted[column - start] + feedback[column, column + 1 : end] @ errors[column + 1 : end]
            whole = np.rint(target).clip(-limit, limit)
            errors[column] = exact[column] - whole
            cost += (pivots[column] * (target - whole)) ** 2
    return np.rint(exact - errors)[np.argsort(order)].T, cost
