"""A quadratic certificate that knows the errors of a layer cannot all be at their largest at once.

Forms let every symbol be anywhere in -1..1. But an error's new symbol ``x`` stands mostly for a doubtful slope times
the error before it, so ``|x| <= t + |a @ symbols|``. For any ``y > 0``, Cauchy-Schwarz turns that into

    x**2 / (t + y) - (a @ symbols)**2 / y <= t

A sum of these with weights ``g > 0`` reads ``symbols @ H @ symbols <= g @ t``. If ``H`` has a Cholesky factor ``L``,
then ``|c @ symbols| <= norm(solve(L, c)) * sqrt(g @ t)``. Any such ``g`` and ``y`` are sound, so a heuristic proposes
them. A symbol of a product has several such doubts, each with its own ``a`` and ``y``.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.proof.sound.forms import Forms, Name, Paired
from qff.proof.sound.span import UNDERFLOW, Span, slack

_CORNER = 1e100  # Keeps the border of the matrix from stopping its factorisation.


class Link(NamedTuple):
    own: slice  # A result's symbols for its errors.
    gains: Floats  # ``a``, as (box, earlier symbol, one of those).


class Constraints(NamedTuple):
    floors: Floats  # ``t``, as (box, symbol). The first symbol is always 1, and carries the centres.
    links: list[Link]

    @property
    def coupled(self) -> int:
        """No link depends on the symbols from here on."""
        return self.links[-1].gains.shape[1] if self.links else 1


class Multipliers(NamedTuple):
    """Each array is (box, target, symbol)."""

    weights: list[Floats]  # Choices of ``g``, the best first.
    lengths: list[Floats]  # ``y``, for the own symbols of each link.


Proposer = Callable[[Constraints, Floats], Multipliers]


class Certifier:
    """``results`` are all that have symbols so far, in their order."""

    def __init__(self, results: Sequence[Paired], proposer: Proposer) -> None:
        self._proposer, self._places = proposer, dict[Name, slice]()
        boxes, count = np.arange(len(results[0].error.centre)), 1
        floors, links = [np.ones((1, len(boxes)))], []
        for value, error in results:
            assert value.new and error.new
            earlier = count
            for new in (value.new, error.new):
                self._places[new.name] = slice(count, count + len(new.radii))
                floors.append(np.ones_like(new.radii))
                count += len(new.radii)
            name, neurons, radii, _ = error.new
            for forms, gain, excess in error.doubts:
                size = gain * (forms.size + forms.span.size)
                floors[-1] += (slack(error.radius + size) - excess)[boxes, neurons] / radii
                terms = np.take_along_axis(self._terms(forms, earlier), neurons.T[:, None], 2)
                links.append(Link(self._places[name], terms * (gain[boxes, neurons] / radii).T[:, None]))
        self._constraints = Constraints(np.ascontiguousarray(np.concatenate(floors).T), links)

    def narrowed(self, forms: Forms) -> Forms:
        terms = self._terms(forms, self._constraints.floors.shape[1]).swapaxes(1, 2)
        unit = np.abs(terms).max(axis=2, keepdims=True) + UNDERFLOW
        targets = terms / unit
        weights, lengths = self._proposer(self._constraints, targets)
        reach = np.full(forms.centre.shape, np.inf)
        for at in np.ndindex(reach.shape):
            for choice in weights:
                reach[at] = self._reach(at[0], targets[at], choice[at], [own[at] for own in lengths])
                if reach[at] < np.inf:
                    break
        reach = reach * unit[..., 0] + forms.radius + slack(forms.size)
        return forms.within(Span(-reach, reach))

    def _terms(self, forms: Forms, symbols: int) -> Floats:
        """(box, symbol, neuron)"""
        terms = np.zeros((symbols, *forms.centre.shape))
        terms[0] = forms.centre
        for name, own in forms.terms.items():
            terms[self._places[name]] = own
        return terms.swapaxes(0, 1)

    def _reach(self, box: int, target: Floats, weights: Floats, lengths: list[Floats]) -> float:
        """A bound on ``abs(target @ symbols)``, which is infinite unless these multipliers certify one."""
        floors, links, coupled = self._constraints.floors[box], self._constraints.links, self._constraints.coupled
        if not all((each > 0).all() for each in (floors, weights, *lengths)):
            return np.inf
        totals = floors.copy()
        for link, length in zip(links, lengths, strict=True):
            totals[link.own] += length
        diagonal = weights / totals

        # With the target as a border, the last row of the factor is solve(L, target).
        matrix, size = np.diag(np.append(diagonal[:coupled], _CORNER)), diagonal.sum()
        matrix[-1, :-1] = matrix[:-1, -1] = target[:coupled]
        for (own, gains), length in zip(links, lengths, strict=True):
            scaled = gains[box] * np.sqrt(weights[own] / length)
            matrix[: len(scaled), : len(scaled)] -= scaled @ scaled.T
            size += np.square(np.abs(scaled).sum(axis=0)).sum()
        try:
            factor = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return np.inf

        # Cholesky's rounding changes H by a share of |L| @ |L|.T, and no symbol passes 1.
        solved, sums = factor[-1, :-1], np.abs(factor[:-1, :-1]).sum(axis=0)
        level = weights @ floors + slack(weights @ floors + size + sums @ sums)
        reach = np.sqrt(level * (solved @ solved + (target**2 / diagonal)[coupled:].sum()))
        reach += slack(reach + sums @ np.abs(solved))
        return float(reach) if np.isfinite(reach) else np.inf
