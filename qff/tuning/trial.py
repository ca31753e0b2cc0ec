"""One choice of widths and headroom, and what is known of its error. Each figure is worked out when first needed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.program.units import in_physical_units
from qff.proof import Proof
from qff.proof.prover import Search, explore, prove
from qff.quantizer import Headroom, Quantizer
from qff.tuning.blame import layer_blame
from qff.tuning.budget import Budget
from qff.tuning.mixtures import Mixtures

KICK_SHARE = 1.5  # Of the budget. Three times is promised, and the kicks that are tried are only a sample.
_ROWS_AT_ONCE = 1 << 14
_BLAMED_ROWS = 64
_SEEDS = 1024


class Miss(NamedTuple):
    """The largest error that some check met."""

    share: float  # Of the budget.
    judged: int
    row: Floats


class Trial:
    def __init__(
        self, quantizer: Quantizer, widths: tuple[int, ...], headroom: Headroom, budget: Budget, mixtures: Mixtures
    ) -> None:
        self.quantizer, self.widths, self.headroom = quantizer, widths, headroom
        self.program = quantizer.build(widths, headroom)
        self.budget = budget.for_program(self.program, quantizer.network)
        self.search = Search(quantizer.network, self.program, self.budget.judged)
        self._mixtures = mixtures
        self.proofs: dict[float, Proof] = {}  # By their effort.

    def errors(self, rows: Floats) -> Floats:
        """Of all that is judged, whatever the status."""
        return self._errors_of(self.program.answers(rows).outputs, rows)

    def _errors_of(self, outputs: NDArray[Any], rows: Floats) -> Floats:
        board = in_physical_units(outputs, self.program.output_counts)
        exact = self.quantizer.network.answers(self.quantizer.box.physical(rows))
        return np.abs(self.budget.judged(board) - self.budget.judged(exact))

    def shares(self, rows: Floats) -> Floats:
        """Each row's largest error as a share of its budget, or 0 if it is flagged. The search remembers them."""
        return (np.abs(self.search.errors(rows)) / self.budget.of_judged).max(axis=1)

    @cached_property
    def measured(self) -> Floats:
        """The largest errors on the rows that the weights were not fitted to."""
        samples = self.quantizer.samples
        if samples.sequences:
            return self._in_calibration_runs[0][samples.sequences.held_out.ravel()].max(axis=0, initial=0)
        return self.errors(samples.held_out).max(axis=0)

    def _in_runs(self, sequences: Floats) -> tuple[Floats, Miss]:
        """The board keeps its own state here, so its errors can add up."""
        outputs, status = self.program.run(sequences[..., : self.quantizer.network.inputs])
        rows = sequences.reshape(status.size, -1)
        errors = self._errors_of(outputs.reshape(status.size, -1), rows)
        return errors, self._worst(errors * (status == 0).reshape(-1, 1), rows)

    @cached_property
    def _in_calibration_runs(self) -> tuple[Floats, Miss]:
        assert self.quantizer.samples.sequences
        return self._in_runs(self.quantizer.samples.sequences.rows)

    def _worst(self, errors: Floats, rows: Floats) -> Miss:
        shares = errors / self.budget.of_judged
        row, judged = np.unravel_index(shares.argmax(), shares.shape)
        return Miss(float(shares.max()), int(judged), rows[row])

    @cached_property
    def on_mixtures(self) -> Miss:
        """On the calibration rows and between them. With state, also in runs where one of them stands still."""
        misses = [self._between_rows]
        if sequences := self.quantizer.samples.sequences:
            misses += [self._in_calibration_runs[1], self._in_runs(sequences.steady)[1]]
        return max(misses, key=lambda miss: miss.share)

    @cached_property
    def _between_rows(self) -> Miss:
        calibration, network = self.quantizer.calibration, self.quantizer.network
        worst = [self._mixtures.search(self.shares)]
        if network.loops:
            # A long recurrence has rare places where it magnifies any rounding by thousands, which no 16-bit codes
            # survive. What the search found there goes in the verdict, but is no ground for a refusal.
            worst = [self._mixtures.worst_by_chance(self.shares)]
        for start in range(0, 0 if network.next_state else len(calibration), _ROWS_AT_ONCE):
            rows = self.quantizer.box.inside(calibration[start : start + _ROWS_AT_ONCE])
            worst.append(rows[self.shares(rows).argmax()])
        return self._worst(np.abs(self.search.errors(np.array(worst))), np.array(worst))

    @cached_property
    def on_kicks(self) -> Floats:
        """The share of the budget on each kicked row, if the codes were made to cover them."""
        kicked = self.quantizer.samples.kicked
        if self.headroom is not Headroom.KICKS:
            return np.zeros(len(kicked))
        return (self.errors(kicked) / self.budget.of_judged).max(axis=1)

    @cached_property
    def _samples(self) -> tuple[Floats, Floats]:
        samples = self.quantizer.samples
        rows = np.vstack([samples.around_held_out, samples.uniform, samples.corners, self._mixtures.sample(_SEEDS)])
        return rows, self.shares(rows)

    @property
    def worst_found(self) -> Miss:
        shares = self.search.found / self.budget.of_judged
        searched = Miss(float(shares.max()), int(shares.argmax()), self.search.worst_rows[shares.argmax()])
        return max(searched, self.on_mixtures, key=lambda miss: miss.share)

    def fits(self) -> bool:
        """Whether no search finds anything over the budget. The quick ones go first."""
        budget = self.budget.of_judged
        if (self.measured > budget).any() or self._samples[1].max() > 1 or self._between_rows.share > 1:
            return False
        self.explore(enough=budget)
        return bool((self.search.found <= budget).all()) and self.on_mixtures.share <= 1

    def explore(self, effort: float = 1.0, enough: Floats | float = np.inf) -> None:
        rows, shares = self._samples
        if not (self.search.found > enough).any():
            seeds = np.vstack([self.quantizer.samples.seen, rows[shares >= np.median(shares)]])
            explore(self.search, effort, seeds, enough)

    def prove(self, effort: float, progress: Callable[[float], None]) -> Proof:
        if effort not in self.proofs:
            self.proofs[effort] = prove(self.quantizer.network, self.program, effort, self.search, progress)
        return self.proofs[effort]

    @property
    def proof(self) -> Proof | None:
        """The one that had the most effort."""
        return self.proofs[max(self.proofs)] if self.proofs else None

    def blame(self) -> Floats:
        """How much each layer adds to the worst errors that are known."""
        rows, shares = self._samples
        rows = np.vstack([rows, self.search.worst_rows, self.quantizer.samples.kicked])
        shares = np.concatenate([shares, self.search.found / self.budget.of_judged, self.on_kicks / KICK_SHARE])
        return self.blame_on(rows[np.argsort(-shares, kind="stable")[:_BLAMED_ROWS]])

    def blame_on(self, rows: Floats) -> Floats:
        return layer_blame(self.quantizer.network, self.program, self.budget, rows)
