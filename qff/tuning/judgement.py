"""Sums a trial up as a verdict."""

import numpy as np

from qff.arrays import Floats
from qff.proof import Proof
from qff.quantizer import Headroom
from qff.tuning.trial import Miss, Trial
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
    miss = trial.worst_found
    excess = _excess(trial, miss) if miss.share > 1 else None
    return Verdict(
        budget=tuple(trial.budget.of_outputs.tolist()),
        proven=bool(trial.proof and (stored_bounds(trial.proof) <= trial.budget.to_prove).all()),
        share_found=max(miss.share, trial.worst_found.share),
        excess=excess,
        answers_kicks=trial.headroom is Headroom.KICKS and bool(trial.on_kicks.max() <= _KICKS_PROMISED),
        made_up_rows=trial.quantizer.samples.made_up,
    )


def _excess(trial: Trial, miss: Miss) -> Excess:
    network, error = trial.quantizer.network, miss.share * trial.budget.of_judged[miss.judged]
    row = trial.quantizer.box.physical(miss.row)[: network.inputs]
    if network.next_state:  # The inputs alone would not give the error again, so a few digits will do.
        row = np.array([float(f"{value:.4g}") for value in row])
    elif shorter := _in_few_digits(trial, miss.judged, row, error):
        row, error = shorter
    return Excess(miss.judged % network.outputs, miss.judged >= network.outputs, float(error), tuple(row.tolist()))


def _in_few_digits(trial: Trial, judged: int, row: Floats, error: float) -> tuple[Floats, float] | None:
    """A row nearby that keeps most of the error: people will read it, and type it."""
    box, enough = trial.quantizer.box, max(trial.budget.of_judged[judged], _KEPT * error)
    low, high = box.physical_ends(box.low, box.high)
    decimals = -np.floor(np.log10(np.maximum(high - low, 1e-30))).astype(int)
    for digits in range(_MOST_DIGITS):
        short = np.array([round(float(x), int(places) + digits) for x, places in zip(row, decimals, strict=True)])
        short = np.clip(short, *trial.program.physical_ranges().T) + 0.0
        if (error := abs(trial.search.errors(box.given(short)[None])[0, judged])) > enough:
            return short, error
    return None
