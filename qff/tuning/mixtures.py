"""Searches the lines between calibration rows for the largest error. They cross the boundaries between classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import Network
from qff.quantizer import Quantizer
from qff.tuning.budget import Budget

_FEWEST_LINES, _MOST_LINES = 1 << 7, 1 << 15
_WORK = 1 << 30  # Multiply-adds for the first draw.
_MOST_VALUES = 1 << 22  # In its rows, which are all held at once.
_COST_OF_A_CELL = 30  # In multiply-adds, where a window has to be gathered.
_HALVINGS = 16
_ROUNDS = 4  # Each keeps the worst quarter of the places, and draws again round them.


class Places(NamedTuple):
    """Each is some ``share`` of the way from one row to another."""

    first: Ints
    second: Ints
    share: Floats

    def picked(self, which: Ints) -> "Places":
        return Places(self.first[which], self.second[which], self.share[which])


class Mixtures:
    def __init__(self, quantizer: Quantizer, budget: Budget) -> None:
        self._network, self._box = quantizer.network, quantizer.box
        self._ends = self._box.physical(quantizer.samples.seen)
        random = np.random.default_rng(0)
        affordable = min(_WORK // _work_for_a_row(self._network), _MOST_VALUES // self._ends.shape[1])
        count = int(np.clip(affordable, _FEWEST_LINES, _MOST_LINES))
        # The network is least tame on the way to an outlier, and one line in a thousand would have one.
        outliers = np.concatenate([self._ends.argmin(axis=0), self._ends.argmax(axis=0)])
        first, second = random.integers(len(self._ends), size=(2, count))
        first[: count // 4] = random.choice(outliers, count // 4)
        self._starts = Places(first, second, random.random(count))
        self._by_chance = self._starts._replace(share=self._starts.share.copy())
        if budget.probabilities:
            self._move_to_boundaries(lambda places: budget.classes(self._network.answers(self._physical(places))))

    def sample(self, count: int) -> Floats:
        """Rows to start another search from, as the board is given them."""
        return self._given(
            self._starts.picked(np.arange(0, len(self._starts.share), max(len(self._starts.share) // count, 1)))
        )

    def worst_by_chance(self, score: Callable[[Floats], Floats]) -> Floats:
        """Of the first draw alone, before any place was moved."""
        rows = self._given(self._by_chance)
        return rows[score(rows).argmax()]

    def search(self, score: Callable[[Floats], Floats]) -> Floats:
        """The row with the highest ``score``, after drawing more and more rows round the highest so far."""
        places, random = self._starts, np.random.default_rng(0)
        scores = score(self._given(places))
        count = len(scores) // 4
        for round_number in range(1, _ROUNDS + 1):
            worst = np.argsort(-scores, kind="stable")[: max(count >> 2 * round_number, 1)]
            places = places.picked(np.resize(worst, count))
            moves = random.normal(size=count) * 10 ** random.uniform(-4, -1, count)
            moves[0] = 0  # The worst place so far stays in the running.
            places = places._replace(share=np.clip(places.share + moves, 0, 1))
            scores = score(self._given(places))
        return self._given(places)[scores.argmax()]

    def _move_to_boundaries(self, classes: Callable[[Places], Ints]) -> None:
        """A probability errs most where it is steepest, and a steep boundary is too thin to meet by chance."""
        starts = self._starts
        at_first = classes(starts._replace(share=0 * starts.share))
        crossing = np.flatnonzero(at_first != classes(starts._replace(share=0 * starts.share + 1)))
        crossing = crossing[: len(starts.share) // 2]
        lines = starts.picked(crossing)._replace(share=np.full(len(crossing), 0.5))
        for halving in range(2, _HALVINGS + 2):
            lines.share[:] += np.where(classes(lines) == at_first[crossing], 1, -1) * 2.0**-halving
        starts.share[crossing] = lines.share

    def _physical(self, places: Places) -> Floats:
        first = self._ends[places.first]
        return first + places.share[:, None] * (self._ends[places.second] - first)

    def _given(self, places: Places) -> Floats:
        return self._box.inside(self._physical(places))


def _work_for_a_row(network: Network) -> int:
    gathered = sum(layer.view.element.size for layer in network.layers if layer.view.positions > 1)
    return network.multiply_adds + _COST_OF_A_CELL * gathered
