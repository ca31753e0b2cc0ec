"""One choice of widths and headroom, and what is known of its error. Each figure is worked out when first needed."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from qff.arrays import Floats
from qff.proof import Proof
from qff.proof.prover import explore, prove
from qff.proof.search import Search
from qff.quantizer import Headroom, Quantizer
from qff.tuning.blame import layer_blame
from qff.tuning.budget import Budget
from qff.tuning.mixtures import Mixtures
from qff.units import in_physical_units

KICK_SHARE = 1.5  # Of the budget. Three times is promised, and the kicks that are tried are only a sample.
_ROWS_AT_ONCE = 1 << 14
_BLAMED_ROWS = 64
_SEEDS = 1024


class Trial:
    def __init__(
        self, quantizer: Quantizer, widths: tuple[int, ...], headroom: Headroom, budget: Budget, mixtures: Mixtures
    ) -> None:
        self.quantizer, self.widths, self.headroom = quantizer, widths, headroom
        self.program = quantizer.build(widths, headroom)
        self.budget = budget.for_program(self.program, quantizer.network)
        self.search = Search(quantizer.network, self.program, self.budget.judged)
        self._mixtures, self._explored = mixtures, False
        self.proofs: dict[float, Proof] = {}  # By their effort.

    def errors(self, rows: Floats) -> Floats:
        """Of all that is judged, whatever the status."""
        board = in_physical_units(self.program.run(rows).outputs, self.program.output_counts)
        exact = self.quantizer.network.predict(self.quantizer.box.physical(rows))
        return np.abs(self.budget.judged(board) - self.budget.judged(exact))

    def shares(self, rows: Floats) -> Floats:
        """Each row's largest error as a share of its budget, or 0 if it is flagged. The search remembers them."""
        return (np.abs(self.search.errors(rows)) / self.budget.of_judged).max(axis=1)

    @cached_property
    def measured(self) -> Floats:
        """The largest errors on the rows that the weights were not fitted to."""
        return self.errors(self.quantizer.samples.held_out).max(axis=0)

    @cached_property
    def on_mixtures(self) -> tuple[float, Floats]:
        """The largest share of the budget on the calibration rows and between them, and the row that has it."""
        calibration, box = self.quantizer.calibration, self.quantizer.box
        worst = [self._mixtures.search(self.shares)]
        for start in range(0, len(calibration), _ROWS_AT_ONCE):
            rows = box.inside(calibration[start : start + _ROWS_AT_ONCE])
            worst.append(rows[self.shares(rows).argmax()])
        shares = self.shares(np.array(worst))
        return float(shares.max()), worst[shares.argmax()]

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
    def share_found(self) -> float:
        return float((self.search.found / self.budget.of_judged).max())

    def fits(self) -> bool:
        """Whether no search finds anything over the budget. The quick ones go first."""
        if (self.measured > self.budget.of_judged).any() or self._samples[1].max() > 1 or self.on_mixtures[0] > 1:
            return False
        self.explore()
        return self.share_found <= 1

    def explore(self) -> None:
        if not self._explored:
            rows, shares = self._samples
            explore(self.search, seeds=np.vstack([self.quantizer.samples.seen, rows[shares >= np.median(shares)]]))
            self._explored = True

    def prove(self, effort: float, progress: Callable[[float], None]) -> Proof:
        if effort not in self.proofs:
            self.explore()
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
