"""Chooses the headroom and each layer's width, so that the budget is met, and proven where it can be."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network.operations import Dense
from qff.program import Program
from qff.proof import Proof
from qff.proof.prover import short_share
from qff.quantizer import Headroom, Quantizer
from qff.tuning import refusals
from qff.tuning.budget import default_budget, stated_budget
from qff.tuning.judgement import stored_bounds, verdict_on
from qff.tuning.mixtures import Mixtures
from qff.tuning.strays import stray_hint
from qff.tuning.trial import KICK_SHARE, Trial
from qff.verdict import Verdict

__all__ = ["Bits", "Goal", "Tuned", "tune"]

Bits = Literal[8, 16, "auto"]

MOST_ON_MIXTURES = 5  # Times the budget: a model that is further off, between two calibration rows, is refused.
_SAFE_ON_MIXTURES = 3.5  # The search is a sample, so less headroom is tried above this.
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 10  # Deeper networks widen several layers at a time, and so do costly ones.
_ROUNDS_TIMES_MULTIPLY_ADDS = 1e7
_COST_OF_KICKS = 4  # About the most by which their headroom multiplies a bound.
_ALIKE = 1.25  # Two searches differ by about this much on programs that are as good as each other.
_HOPEFUL = 1.6  # About the most by which the rest of the work divides a short proof's bound.
_NOT_HOPELESS = 20  # The same, with a wide margin, where giving up leaves the model unproven.


@dataclass(frozen=True)
class Goal:
    """The options of ``qff quantize`` of the same names."""

    bits: Bits = "auto"
    max_error: float | None = None
    max_proven_error: float | None = None
    proof_effort: float = 1.0

    def __post_init__(self) -> None:
        if self.bits not in (8, 16, "auto"):
            raise QffError(f"--bits is 8, 16 or auto, not {self.bits!r}")
        if self.max_error is not None and not (isinstance(self.max_error, Real) and self.max_error > 0):
            raise QffError(f"--max-error must be above 0, and one number, not {self.max_error}")
        if not 0 <= self.proof_effort < math.inf:
            raise QffError(f"--proof-effort must be 0 or more, not {self.proof_effort}")
        if self.max_proven_error is not None and not (self.max_proven_error > 0 and self.proof_effort):
            raise QffError("--max-proven-error and --proof-effort must both be above 0")


class Tuned(NamedTuple):
    program: Program
    measured_error: Floats  # Each output's largest physical error on rows that the weights were not fitted to.
    proof: Proof | None
    verdict: Verdict


def tune(quantizer: Quantizer, goal: Goal, progress: Callable[[float], None] = lambda _: None) -> Tuned:
    if goal.max_proven_error is not None and quantizer.network.next_state:
        raise QffError(
            "--max-proven-error needs a bound for a run of any length, and with state only one step is proven"
        )
    wide = None
    if covering := quantizer.covering_fields():
        with suppress(QffError):
            wide = _tuned(covering, goal, lambda share: progress(share / 2))
    if covering and wide and _leaves_nothing_to_gain(wide, quantizer, covering):
        progress(1.0)
        return wide
    narrow = _tuned(quantizer, goal, (lambda share: progress((1 + share) / 2)) if covering else progress)
    return wide if wide and _is_as_good(wide.verdict, narrow.verdict) else narrow


def _leaves_nothing_to_gain(wide: Tuned, plain: Quantizer, covering: Quantizer) -> bool:
    """Narrower codes divide a bound by no more than they are narrower."""
    if wide.verdict.proven or wide.verdict.excess or not wide.proof:
        return not wide.verdict.excess
    narrower = np.ptp(covering.box.cover, axis=0) / np.maximum(np.ptp(plain.box.cover, axis=0), 1)
    return bool((stored_bounds(wide.proof) / wide.verdict.budget).max() > narrower.max())


def _is_as_good(ours: Verdict, theirs: Verdict) -> bool:
    if not ours.excess:
        return not theirs.proven
    return bool(theirs.excess) and ours.share_found <= _ALIKE * theirs.share_found


def _tuned(quantizer: Quantizer, goal: Goal, progress: Callable[[float], None]) -> Tuned:
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # Values that large are refused by name.
            trial = _Tuner(quantizer, goal, progress).chosen()
    except QffError as refusal:
        hint = stray_hint(quantizer.network, quantizer.calibration, quantizer.box.stated)
        raise type(refusal)(f"{refusal}{hint}") from None
    progress(1.0)
    return Tuned(trial.program, trial.measured[: quantizer.network.outputs], trial.proof, verdict_on(trial))


class _Tuner:
    def __init__(self, quantizer: Quantizer, goal: Goal, progress: Callable[[float], None]) -> None:
        self._quantizer, self._goal, self._progress = quantizer, goal, progress
        self._auto = goal.bits == "auto"
        self._budget = default_budget(quantizer) if goal.max_error is None else stated_budget(quantizer, goal.max_error)
        self._mixtures = Mixtures(quantizer, self._budget)
        self._trials: dict[tuple[tuple[int, ...], Headroom], Trial] = {}

    def chosen(self) -> Trial:
        goal, trial = self._goal, self._with_most_headroom()
        if self._auto and trial.fits():
            trial = self._widened(self._uniform(8, trial.headroom))
        if not goal.proof_effort:
            return trial
        if not self._quantizer.network.next_state and (proven := self._provable(trial)):
            return proven
        if goal.max_proven_error is not None:
            widest = self._with_wide(trial, _narrow_by_blame(trial) if self._auto else [])
            self._prove(widest)
            raise refusals.unproven(widest, goal.max_proven_error)
        self._bound(trial)
        while self._auto and 8 in trial.widths and not trial.fits():  # The proof's search went further.
            self._bound(trial := self._widened(trial))
        return trial

    def _trial(self, widths: tuple[int, ...], headroom: Headroom) -> Trial:
        if (widths, headroom) not in self._trials:
            self._trials[widths, headroom] = Trial(self._quantizer, widths, headroom, self._budget, self._mixtures)
        return self._trials[widths, headroom]

    def _uniform(self, bits: int, headroom: Headroom) -> Trial:
        layers = self._quantizer.network.layers
        return self._trial(tuple(bits if isinstance(layer.operation, Dense) else 16 for layer in layers), headroom)

    def _with_most_headroom(self) -> Trial:
        """The widest weights that are allowed, with all the headroom that the budget leaves."""
        bits, made_up = 8 if self._goal.bits == 8 else 16, self._quantizer.samples.made_up
        enforced = self._auto or self._goal.max_error is not None
        # A quantized model clips a kick at its input, in a layer that the board may have been spared.
        if not (made_up or self._quantizer.network.was_quantized) and self._can_afford_kicks():
            roomy = self._uniform(bits, Headroom.KICKS)
            if not enforced or _is_safe(roomy, MOST_ON_MIXTURES):
                return roomy
        ladder = [Headroom.RANGES, Headroom.TIGHT_INPUTS, Headroom.TIGHT_LAYERS, Headroom.TIGHT_RANGES]
        tried: list[Trial] = []
        for headroom in ladder if bits == 16 and not made_up else ladder[:1]:
            # Tight ranges flag ordinary rows, so they are only for a model that would be refused.
            if headroom is Headroom.TIGHT_RANGES and _is_safe(_safest(tried), MOST_ON_MIXTURES):
                break
            tried.append(self._uniform(bits, headroom))
            if _is_safe(tried[-1], _SAFE_ON_MIXTURES):
                break
        if _is_safe(best := _safest(tried), MOST_ON_MIXTURES):
            return best
        if enforced:
            raise refusals.over_budget(best)
        return tried[0]

    def _can_afford_kicks(self) -> bool:
        try:
            return self._uniform(16, Headroom.KICKS).fits()
        except QffError:  # Values that far out would not fit the board's integers.
            return False

    def _widened(self, trial: Trial) -> Trial:
        """Widens the layers most to blame until nothing is found over the budget."""
        start, rounds = trial, []
        affordable = _ROUNDS_TIMES_MULTIPLY_ADDS // self._quantizer.network.multiply_adds
        at_once = math.ceil(trial.widths.count(8) / np.clip(affordable, _FEWEST_ROUNDS, _MOST_ROUNDS))
        while 8 in trial.widths and not _is_enough(trial):
            rounds.append(_narrow_by_blame(trial)[:at_once])
            trial = self._with_wide(trial, rounds[-1])
        # A layer that makes up for an earlier one can take its blame, and needs no width once that has it.
        for layers in rounds[:-1]:
            kept = [index for index, bits in enumerate(trial.widths) if bits == 16 and index not in layers]
            if _is_enough(narrower := self._with_wide(start, kept)):
                trial = narrower
        return trial

    def _with_wide(self, trial: Trial, layers: list[int]) -> Trial:
        widths = tuple(16 if index in layers else bits for index, bits in enumerate(trial.widths))
        return self._trial(widths, trial.headroom)

    def _provable(self, trial: Trial) -> Trial | None:
        """The narrowest widening of ``trial`` whose proof meets the limit. That is worth more than headroom."""
        if self._is_proven(trial):
            return trial
        narrow = _narrow_by_blame(trial) if self._auto else []
        widest = self._with_wide(trial, narrow)
        if not self._is_proven(widest):
            near = widest.headroom is Headroom.KICKS and self._share_proven(widest) <= _COST_OF_KICKS
            tighter = self._trial(trial.widths, Headroom.RANGES) if near and 8 not in widest.widths else None
            return tighter and self._provable(self._widened(tighter))
        too_few, enough = 0, len(narrow)
        while enough - too_few > 1:
            count = (too_few + enough) // 2
            between = self._with_wide(trial, narrow[:count])
            meets = between.on_kicks.max() <= KICK_SHARE and self._is_proven(between)
            too_few, enough = (too_few, count) if meets else (count, enough)
        return self._with_wide(trial, narrow[:enough])

    def _is_proven(self, trial: Trial) -> bool:
        """Spares the whole proof where the error found, or a short proof, leaves it no hope."""
        network, may_widen = self._quantizer.network, self._auto and 8 in trial.widths
        short = short_share(network)
        trial.explore(short if may_widen else 1)
        if self._share_found(trial) > 1:
            return False
        if may_widen:
            self._prove(trial, short)
            if self._share_proven(trial) > _HOPEFUL or not trial.fits() or self._share_found(trial) > 1:
                return False
        self._bound(trial)
        return self._share_proven(trial) <= 1

    def _bound(self, trial: Trial) -> None:
        """A graph's boxes are costly, and where a short proof of one is far off, the rest does not make it useful."""
        network = self._quantizer.network
        trial.explore()
        if not (network.chain_weights or network.next_state):
            self._prove(trial, short_share(network))
            if self._share_proven(trial) > _NOT_HOPELESS:
                return
        self._prove(trial)

    def _limit(self, trial: Trial) -> Floats | float:
        return self._goal.max_proven_error or trial.budget.to_prove

    def _share_found(self, trial: Trial) -> float:
        return float((trial.search.found[: self._quantizer.network.outputs] / self._limit(trial)).max())

    def _share_proven(self, trial: Trial) -> float:
        return float((stored_bounds(trial.proof) / self._limit(trial)).max()) if trial.proof else math.inf

    def _prove(self, trial: Trial, share: float = 1.0) -> None:
        """With this ``share`` of the search and of the proof's effort."""
        trial.explore(share)
        done = sum(len(each.proofs) for each in self._trials.values())
        # How many proofs it will take is not known, so each fills half of what is left of the bar.
        trial.prove(self._goal.proof_effort * share, lambda part: self._progress(1 - 0.5**done * (1 - part / 2)))


def _is_safe(trial: Trial, most_on_mixtures: float) -> bool:
    return bool((trial.measured <= trial.budget.of_judged).all()) and trial.on_mixtures.share <= most_on_mixtures


def _is_enough(trial: Trial) -> bool:
    return trial.on_kicks.max() <= KICK_SHARE and trial.fits()


def _safest(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: (not _is_safe(trial, math.inf), trial.on_mixtures.share))


def _narrow_by_blame(trial: Trial) -> list[int]:
    if 8 not in trial.widths:
        return []
    return [int(index) for index in np.argsort(-trial.blame(), kind="stable") if trial.widths[index] == 8]
