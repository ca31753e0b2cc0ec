"""Sums a trial up as a verdict."""

import numpy as np

from qff.arrays import Floats
from qff.proof import Proof
from qff.quantizer import Headroom
from qff.tuning.trial import Trial
from qff.verdict import Excess, Verdict

_KICKS_PROMISED = 3  # Times the budget.
_KEPT = 0.8  # Of the error found, by a row with fewer digits.
_MOST_DIGITS = 7


def stored_bounds(proof: Proof) -> Floats:
    """No less than the bounds as the file holds them, rounded up to float32."""
    return np.array([np.inf if bound is None else bound * (1 + 2.0**-23) for bound in proof.bound])


def verdict_on(trial: Trial) -> Verdict:
    trial.fits()
    trial.explore()
    excess = _excess(trial) if trial.share_found > 1 else None
    return Verdict(
        budget=tuple(trial.budget.of_outputs.tolist()),
        proven=bool(trial.proof and (stored_bounds(trial.proof) <= trial.budget.to_prove).all()),
        share_found=trial.share_found,
        excess=excess,
        answers_kicks=trial.headroom is Headroom.KICKS and bool(trial.on_kicks.max() <= _KICKS_PROMISED),
        made_up_rows=trial.quantizer.samples.made_up,
    )


def _excess(trial: Trial) -> Excess:
    """The worst row, in as few digits as keep most of its error: people will read it, and type it."""
    search, box, budget = trial.search, trial.quantizer.box, trial.budget.of_judged
    worst = int((search.found / budget).argmax())
    row, enough = search.worst_rows[worst], max(budget[worst], _KEPT * search.found[worst])
    physical, low, high = box.physical(row), *box.physical_ends(box.low, box.high)
    decimals = -np.floor(np.log10(np.maximum(high - low, 1e-30))).astype(int)
    for digits in range(_MOST_DIGITS):
        short = np.array([round(float(x), int(places) + digits) for x, places in zip(physical, decimals, strict=True)])
        short = np.clip(short, *trial.program.physical_ranges().T) + 0.0
        if abs(search.errors(box.given(short)[None])[0, worst]) > enough:
            row, physical = box.given(short), short
            break
    outputs = trial.quantizer.network.outputs
    error = float(trial.errors(row[None])[0, worst])
    return Excess(worst % outputs, worst >= outputs, error, tuple(physical.tolist()))
