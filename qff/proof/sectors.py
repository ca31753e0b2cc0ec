"""A quadratic certificate that knows the errors of a layer cannot all be at their largest at once.

Forms let every symbol be anywhere in -1..1. But an error's new symbol ``x`` stands mostly for a doubtful slope times
the error before it, so ``|x| <= t + |a @ symbols|``. For any ``y > 0``, Cauchy-Schwarz turns that into

    x**2 / (t + y) - (a @ symbols)**2 / y <= t

A sum of these with weights ``g > 0`` reads ``symbols @ H @ symbols <= g @ t``. If ``H`` has a Cholesky factor ``L``,
then ``|c @ symbols| <= norm(solve(L, c)) * sqrt(g @ t)``. Any ``g`` and ``y`` are sound. Good ones are the multipliers
of the semidefinite relaxation, which a few sweeps of a low-rank ascent find.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.proof.forms import Forms, Span, slack
from qff.proof.steps import Visit

Rough = NDArray[np.floating[Any]]  # The ascent only proposes, so it works in float32.

_RANK, _SWEEPS = 8, 8
_BLUR = 0.05  # Keeps the ascent from resting on a cancellation that H would not survive.
_MARGINS = (1.06, 1.2, 1.6)  # Each layer's weights over the next one's, tried until H is positive definite.


def certificate_work(groups: Sequence[int], rows: int) -> float:
    """For one value in one box, where each layer brings one of the ``groups`` of symbols."""
    coupled = sum(groups[:-1])
    ascent = _SWEEPS * _RANK * (5 * sum(groups) + rows * coupled / 40)
    return 3e4 + ascent + coupled**2 * (3 + rows / 80 + coupled / 100)


class Sectors:
    """Symbols are in the order of their layers, after one that is always 1 and carries the centres."""

    def __init__(self, trail: Sequence[Visit]) -> None:
        self.work = 0.0
        self._counts = [(len(visit.error.shared), len(visit.error.private)) for visit in trail]
        self._groups = [0, *(1 + sum(counts) for counts in self._counts)]  # Where each layer's symbols start.
        self._floors = np.ones((len(trail[0].error.centre), 1, self._groups[-1]))  # t
        self._links: list[tuple[slice, Floats]] = []  # A layer's error symbols, and a as (box, symbol, one of those).
        boxes = np.arange(len(self._floors))
        for (before, after), end in zip(pairwise(trail), self._groups[2:], strict=True):
            neurons, radii, _ = after.fresh_errors
            gain, error = after.slopes.half[boxes, neurons] / radii, before.error
            size, radius, whole = (gain * part[boxes, neurons] for part in (error.span.size, error.radius, error.size))
            own = slice(end - len(radii), end)
            self._floors[:, 0, own] = (np.maximum(1 - size, 0) + radius + slack(1 + whole)).T
            self._links.append((own, np.take_along_axis(self._terms(error), neurons.T[:, None], 2) * gain.T[:, None]))

    def narrowed(self, forms: Forms) -> Forms:
        """``forms`` are over the symbols of the last layer."""
        terms = self._terms(forms).swapaxes(1, 2)
        unit = np.abs(terms).max(axis=2, keepdims=True) + 1e-150
        weights, lengths = self._multipliers(terms / unit)
        reach = np.empty(forms.centre.shape)
        for at in np.ndindex(reach.shape):
            reach[at] = self._certify(at[0], terms[at] / unit[at], weights[at], lengths[at])
        reach = reach * unit[..., 0] + forms.radius + slack(forms.size)
        rows = sum(link.shape[2] for _, link in self._links)
        self.work += 1e6 + reach.size * certificate_work(list(np.diff(self._groups)), rows)
        return forms.within(Span(-reach, reach))

    def _terms(self, forms: Forms) -> Floats:
        """(box, symbol, neuron)"""
        parts = [forms.centre[None]]
        for (shared, private), (shared_end, private_end) in pairwise([(0, 0), *self._counts]):
            parts += [forms.shared[shared:shared_end], forms.private[private:private_end]]
        return np.concatenate(parts).swapaxes(0, 1)

    def _multipliers(self, targets: Floats) -> tuple[Floats, Floats]:
        """``g`` and ``y`` for each (box, target, symbol). Each symbol is a short vector that turns to its gradient."""
        floors = self._floors.astype(np.float32)
        links = [(own, link.astype(np.float32), (_BLUR * link**2).astype(np.float32)) for own, link in self._links]
        pull: Rough = np.random.default_rng(0).standard_normal((_RANK, 1, 1, targets.shape[2]), np.float32)
        pull = np.broadcast_to(pull / _norm(pull), (_RANK, *targets.shape))
        lengths, weights = np.zeros((2, *targets.shape), np.float32)
        for _ in range(_SWEEPS):
            vectors, sums = pull * floors, []
            for own, link, blur in links:
                earlier = link.shape[1]
                sums.append(_times(vectors[..., :earlier], link))
                lengths[..., own] = _norm(sums[-1], (floors + lengths)[..., :earlier] ** 2 @ blur)
                vectors[..., own] += pull[..., own] * lengths[..., own]
            pull, noise = np.zeros_like(vectors), (_BLUR * targets**2).astype(np.float32)
            pull[0] = targets
            for (own, link, blur), total in zip(links[::-1], sums[::-1], strict=True):
                earlier, weight = link.shape[1], _norm(pull[..., own], noise[..., own])
                pull[..., :earlier] += _times(total * (weight / lengths[..., own]), link.swapaxes(1, 2))
                noise[..., :earlier] += weight**2 @ blur.swapaxes(1, 2)
            weights = _norm(pull, noise)
            pull /= weights
        return weights.astype(float), lengths.astype(float)

    def _certify(self, box: int, target: Floats, weights: Floats, lengths: Floats) -> float:
        """A bound on ``abs(target @ symbols)``."""
        floors, coupled = self._floors[box, 0], self._groups[-2]  # Nothing depends on the last layer's symbols.
        for margin in _MARGINS:
            g = weights * np.repeat(margin ** np.arange(len(self._counts))[::-1], np.diff(self._groups))
            diagonal = g / (floors + lengths)

            # With the target as a border, the last row of the factor is solve(L, target).
            matrix, size = np.diag(np.append(diagonal[:coupled], 1e100)), diagonal.sum()
            matrix[-1, :-1] = matrix[:-1, -1] = target[:coupled]
            for own, link in self._links:
                scaled = link[box] * np.sqrt(g[own] / lengths[own])
                matrix[: len(scaled), : len(scaled)] -= scaled @ scaled.T
                size += np.square(np.abs(scaled).sum(axis=0)).sum()
            try:
                factor = np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                continue

            # Cholesky's rounding changes H by a share of |L| @ |L|.T, and no symbol passes 1.
            solved, sums = factor[-1, :-1], np.abs(factor[:-1, :-1]).sum(axis=0)
            level = g @ floors + slack(g @ floors + size + sums @ sums)
            reach = np.sqrt(level * (solved @ solved + (target**2 / diagonal)[coupled:].sum()))
            reach += slack(reach + sums @ np.abs(solved))
            return float(reach) if np.isfinite(reach) else np.inf
        return np.inf


def _norm(vectors: Rough, noise: Rough | float = 0.0) -> Rough:
    return np.sqrt(np.square(vectors).sum(axis=0) + noise + 1e-14)


def _times(vectors: Rough, matrices: Rough) -> Rough:
    """(rank, box, target, row) times (box, row, column), as one product for each box."""
    rank, boxes, targets, rows = vectors.shape
    product = vectors.swapaxes(0, 1).reshape(boxes, rank * targets, rows) @ matrices
    return product.reshape(boxes, rank, targets, matrices.shape[2]).swapaxes(0, 1)
