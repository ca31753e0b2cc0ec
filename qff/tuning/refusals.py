"""Says why a budget cannot be met, and what would help."""

import math

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.phrases import at_inputs, at_most
from qff.quantizer.decimals import round_down
from qff.tuning.trial import Trial

_FAR_WIDER = 8  # Times the width of the rows: a range that costs three bits.
_SUGGESTED_COUNTS = 30_000


def over_budget(trial: Trial) -> QffError:
    """For a trial whose measured error is over the budget, or whose error on mixtures is far over it."""
    network, samples, budget = trial.quantizer.network, trial.quantizer.samples, trial.budget.of_judged
    on_held_out = (trial.measured > budget).any()
    rows = samples.held_out if on_held_out else trial.on_mixtures.row[None]
    errors = (
        trial.measured
        if on_held_out
        else trial.on_mixtures.share * budget * (np.arange(len(budget)) == trial.on_mixtures.judged)
    )
    worst = int((errors / budget).argmax())
    name = network.output_name(worst % network.outputs)
    name = name if worst < network.outputs else f"the probability of {name}"
    if on_held_out:
        fault = f"{name} has a measured error of {errors[worst]:.3g}, above the {budget[worst]:.3g} allowed"
    else:
        names = [network.input_name(index) for index in range(network.inputs)]
        where = "in a run on calibration rows" if samples.sequences else "between two calibration rows"
        fault = (
            f"{name} is off by {errors[worst]:.3g}, where {budget[worst]:.3g} is allowed, {where}, at "
            f"{at_inputs(names, trial.quantizer.box.physical(rows[0])[: network.inputs])}"
        )
    width = "with 8-bit weights" if 8 in trial.widths else "even with 16-bit weights"
    return QffError(f"{width}, {fault}; {_cause_and_cure(trial, rows, worst, errors[worst])}")


def unproven(trial: Trial, limit: float) -> QffError:
    assert trial.proof
    bounds = [math.inf if bound is None else bound for bound in trial.proof.bound]
    worst, could_widen = int(np.argmax(bounds)), 8 in trial.widths
    bound, found = bounds[worst], trial.proof.found[worst]
    nearest = "no bound was found" if bound == math.inf else f"the nearest bound is {at_most(bound)}"
    fixes = ["use --bits auto"] * could_widen + ["raise --proof-effort"] * (found < limit) + ["narrow the input ranges"]
    return QffError(
        f"{'with 8-bit' if could_widen else 'even with 16-bit'} weights, {trial.quantizer.network.output_name(worst)} "
        f"cannot be proven within {limit:g}: {nearest}, and a search found an error of {found:.3g}; "
        f"{', '.join(fixes)}, or raise --max-proven-error"
    )


def _cause_and_cure(trial: Trial, rows: Floats, judged: int, error: float) -> str:
    quantizer, counts = trial.quantizer, trial.program.output_counts
    network, box = quantizer.network, quantizer.box
    if counts and judged < network.outputs and trial.budget.of_judged[judged] < abs(counts.gain[judged]) / 2:
        return f"rounding to whole counts alone can cost {abs(counts.gain[judged]) / 2:.3g}, so raise --max-error"
    if not box.counts and (cure := _float32_cure(trial, rows, judged, error)):
        return cure
    culprit = f"layer {int(trial.blame_on(rows).argmax()) + 1} is most to blame"
    if 8 in trial.widths:
        return f"{culprit}; use --bits auto, or allow more with --max-error"
    seen = np.ptp(quantizer.samples.seen[:, : network.inputs], axis=0)
    for index in np.flatnonzero((box.high - box.low > _FAR_WIDER * seen) & box.stated & (seen > 0))[:1]:
        wider = f"that of {network.input_name(index)} is far wider than its rows"
        return f"{culprit}; narrow the input ranges, as {wider}, or allow more with --max-error"
    return f"{culprit}; qff has no more precision to give, so allow more with --max-error, or train a smoother model"


def _float32_cure(trial: Trial, rows: Floats, judged: int, error: float) -> str | None:
    network, box = trial.quantizer.network, trial.quantizer.box
    exact, rounded = (
        trial.budget.judged(network.answers(given)) for given in (rows, rows.astype(np.float32).astype(float))
    )
    cost = np.abs(rounded - exact)[:, judged].max()
    if cost < error / 2:
        return None
    width = np.maximum(box.high - box.low, np.finfo(np.float32).tiny)
    index = int((np.maximum(-box.low, box.high) / width).argmax())
    name, gain = network.input_name(index), 10.0 ** math.floor(math.log10(width[index] / _SUGGESTED_COUNTS))
    return (
        f"rounding the inputs to float32 alone costs {cost:.3g}, as {name} lies far from 0 for its range; give the "
        f"board whole counts from an origin nearby, with --input-counts "
        f"{name}={gain:g}:{round_down(box.low, width)[index]:.12g} and a gain for each other input"
    )
