"""Proposes a certificate's multipliers: those of the semidefinite relaxation, by a few sweeps of a low-rank ascent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.proof.heuristics.work import CERTIFYING_A_BATCH, RANK, SWEEPS, certificate_work
from qff.proof.sound.certificate import Constraints, Multipliers

Rough = NDArray[np.floating[Any]]  # The ascent only proposes, so it works in float32.

_BLUR = 0.05  # Keeps the ascent from resting on a cancellation that the certificate would not survive.
_MARGINS = (1.06, 1.2, 1.6)  # Each layer's weights over the next one's, tried until one certifies.
_LEAST_SQUARE = 1e-14


class Ascent:
    def __init__(self) -> None:
        self.work = 0.0

    def __call__(self, constraints: Constraints, targets: Floats) -> Multipliers:
        (boxes, count, symbols), links = targets.shape, constraints.links
        linked = sum(link.gains.shape[2] for link in links)
        self.work += CERTIFYING_A_BATCH + boxes * count * certificate_work(symbols, constraints.coupled, linked)
        weights, lengths = _ascend(constraints, targets)
        starts = np.unique([link.gains.shape[1] for link in links])  # Of the symbols of each layer that has links.
        later_layers = (np.arange(symbols)[:, None] < starts).sum(axis=1)
        return Multipliers([weights * margin**later_layers for margin in _MARGINS], lengths)


def _ascend(constraints: Constraints, targets: Floats) -> tuple[Floats, list[Floats]]:
    """Each symbol is a short vector that turns to its gradient."""
    floors = constraints.floors[:, None].astype(np.float32)
    links = [(own, link.astype(np.float32), (_BLUR * link**2).astype(np.float32)) for own, link in constraints.links]
    pull: Rough = np.random.default_rng(0).standard_normal((RANK, 1, 1, targets.shape[2]), np.float32)
    pull = np.broadcast_to(pull / _norm(pull), (RANK, *targets.shape))
    for _ in range(SWEEPS):
        vectors, reach, sums, lengths = pull * floors, np.broadcast_to(floors, targets.shape).copy(), [], []
        for own, link, blur in links:
            earlier = link.shape[1]
            sums.append(_times(vectors[..., :earlier], link))
            lengths.append(_norm(sums[-1], reach[..., :earlier] ** 2 @ blur))
            reach[..., own] += lengths[-1]
            vectors[..., own] += pull[..., own] * lengths[-1]
        pull, noise = np.zeros_like(vectors), (_BLUR * targets**2).astype(np.float32)
        pull[0] = targets
        for (own, link, blur), total, length in zip(links[::-1], sums[::-1], lengths[::-1], strict=True):
            earlier, weight = link.shape[1], _norm(pull[..., own], noise[..., own])
            pull[..., :earlier] += _times(total * (weight / length), link.swapaxes(1, 2))
            noise[..., :earlier] += weight**2 @ blur.swapaxes(1, 2)
        weights = _norm(pull, noise)
        pull /= weights
    return weights.astype(float), [length.astype(float) for length in lengths]


def _norm(vectors: Rough, noise: Rough | float = 0.0) -> Rough:
    return np.sqrt(np.square(vectors).sum(axis=0) + noise + _LEAST_SQUARE)


def _times(vectors: Rough, matrices: Rough) -> Rough:
    """(rank, box, target, row) times (box, row, column), as one product for each box."""
    rank, boxes, targets, rows = vectors.shape
    product = vectors.swapaxes(0, 1).reshape(boxes, rank * targets, rows) @ matrices
    return product.reshape(boxes, rank, targets, matrices.shape[2]).swapaxes(0, 1)
