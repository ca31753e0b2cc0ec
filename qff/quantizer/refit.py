"""Refits a layer to the codes that it will really be given, so that it makes up for the layers before it."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats

RANGE_SHARE = 0.03  # The part of the fit that looks after rows across the ranges.
DAMPING = 0.001
REFIT_DAMPING = 0.001
REFIT = 1


class Moments(NamedTuple):
    """What rounding needs to know of a layer: it should give ``weights @ (codes - mean_code) + mean_value``."""

    weights: Floats
    covariance: Floats  # Of the codes, damped.
    mean_code: Floats
    mean_value: Floats


def refit(weights: Floats, codes: Floats, values: Floats, typical: int) -> Moments:
    """``values`` are the float network's. The first ``typical`` rows are typical, and the rest span the ranges."""
    centred = codes - codes[:typical].mean(axis=0)
    energy = np.einsum("ij,ij->i", centred, centred) + 1
    share = np.full(len(codes), 1 / typical)
    share[typical:] = RANGE_SHARE * energy[:typical].mean() / energy[typical:].sum()
    share /= share.sum()
    mean_code, mean_value = share @ codes, share @ values
    root = np.sqrt(share)[:, None]
    centred = (codes - mean_code) * root
    covariance = centred.T @ centred
    variance = np.diag(covariance)
    floor = np.diag(variance + variance.mean() / 10 + 1)
    missed = (values - mean_value) * root - centred @ weights.T
    correction = np.linalg.solve(covariance + REFIT_DAMPING * floor, centred.T @ missed).T
    return Moments(weights + REFIT * correction, covariance + DAMPING * floor, mean_code, mean_value)
