"""Refits a layer to the codes that it will really be given, so that it makes up for the layers before it."""

import numpy as np

from qff.quantizer.fit.moments import Moments

DAMPING = 0.003  # Pulls towards the float weights. Less fits the rows, and hurts everywhere else.


def refit(moments: Moments) -> Moments:
    missed = moments.missed.reshape(len(moments.covariance), -1, moments.weights.shape[1])
    correction = np.linalg.solve(moments.damped(DAMPING), missed.mT).mT
    return moments._replace(weights=moments.weights + correction.reshape(moments.weights.shape))
