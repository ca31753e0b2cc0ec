"""Sums up the rows for a layer's fit, each weighted by how much it matters, and corrects the bias."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.quantizer.fit.task import Groups

RANGE_SHARE = 0.15  # Of the codes' variance: the part of the fit that looks after rows across the ranges.
APART_SHARE = 0.5  # The weight of the uses of the weights taken one by one, beside their sums.
EVEN_SHARE = 0.3  # Added to each row's importance, whose mean is 1, so that a few rows cannot take over.


class Moments(NamedTuple):
    """The layer should give ``weights @ (codes - mean_code) + mean_value``.

    ``mean_code`` and ``covariance`` have one entry for each neuron, or a single one that they share.
    """

    weights: Floats
    mean_value: Floats
    mean_code: Floats
    covariance: Floats
    missed: Floats  # The covariance of the codes with what the weights leave of each neuron's value.

    def damped(self, damping: float) -> Floats:
        """The covariance, as if each code also had some noise of its own."""
        variance = np.diagonal(self.covariance, axis1=1, axis2=2)
        noise = damping * (variance + variance.mean(axis=1, keepdims=True) / 10 + 1)
        return self.covariance + noise[:, None] * np.eye(variance.shape[1])


def moments(weights: Floats, codes: Floats, values: Floats, importance: Floats, typical: int) -> Moments:
    """``values`` are the float network's. ``importance`` has a row for each neuron, or one for them all."""
    origin = codes[:typical].mean(axis=0)
    codes = codes - origin
    shares = _shares(importance, np.einsum("ij,ij->i", codes, codes) + 1, typical)
    means = shares @ codes
    covariance = np.array([_covariance(codes - mean, share) for share, mean in zip(shares, means, strict=True)])
    left = values.T - weights @ codes.T
    mean_left = (shares * left).sum(axis=1)
    missed = (shares * (left - mean_left[:, None])) @ codes
    return Moments(weights, mean_left + (weights * means).sum(axis=1), origin + means, covariance, missed)


def over_groups(apart: Moments, groups: Groups) -> Moments:
    """Blends in what really reaches the outputs: the sum of a neuron's errors over a group, by its gradient.

    Pooling and recurrence add up an error that all uses share, and average out the rest.
    """
    parts = [_with_sums(apart, neuron, groups) for neuron in range(len(apart.weights))]
    return Moments(apart.weights, *map(np.array, zip(*parts, strict=True)))


def _with_sums(apart: Moments, neuron: int, groups: Groups) -> tuple[Floats, Floats, Floats, Floats]:
    weights, mean_code, mean_value = apart.weights[neuron], apart.mean_code[neuron], apart.mean_value[neuron]
    gradients = groups.gradients[..., neuron].swapaxes(0, 1)
    totals = gradients.sum(axis=2).ravel()
    codes = (gradients @ groups.codes).reshape(len(totals), -1) - totals[:, None] * mean_code
    left = (gradients @ groups.values[..., neuron, None]).ravel() - totals * mean_value - codes @ weights
    # Groups count by the root of their squared gradient, so that a few cannot take over.
    energy = (gradients**2).sum(axis=2).mean(axis=1).repeat(gradients.shape[1])
    shares = 1 / np.sqrt((energy + energy.mean()) * energy.mean() + 1e-300) / len(totals)
    mass = APART_SHARE + shares @ totals**2
    shift, raised = (shares * totals) @ codes / mass, (shares * totals) @ left / mass
    covariance = (APART_SHARE * apart.covariance[neuron] + (codes.T * shares) @ codes) / mass - np.outer(shift, shift)
    missed = (APART_SHARE * apart.missed[neuron] + (shares * left) @ codes) / mass - raised * shift
    return mean_value + raised + weights @ shift, mean_code + shift, covariance, missed


def _shares(importance: Floats, energy: Floats, typical: int) -> Floats:
    def spread_over(part: Floats) -> Floats:
        weight = part / np.maximum(part.mean(axis=1, keepdims=True), 1e-300) + EVEN_SHARE
        return weight / weight.sum(axis=1, keepdims=True)

    across = RANGE_SHARE / (1 + energy[typical:] / energy[:typical].mean())  # Far rows would otherwise dominate.
    shares = np.hstack([spread_over(importance[:, :typical]), across * spread_over(importance[:, typical:])])
    return shares / shares.sum(axis=1, keepdims=True)


def _covariance(centred: Floats, share: Floats) -> Floats:
    centred *= np.sqrt(share)[:, None]
    return centred.T @ centred
