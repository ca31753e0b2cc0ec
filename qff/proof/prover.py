"""Spends a budget of work on a search for the largest error, and on a bound that comes near it."""

import math
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.proof.chain import dense_of
from qff.proof.difference import Difference
from qff.proof.forms import Unprovable
from qff.proof.outputs import output_scale
from qff.proof.result import Proof
from qff.proof.search import Search
from qff.proof.splitting import Cover

MOST_EFFORT = 1000.0
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_EXPLORING, _SPLITTING, _CLIPPING, _CLIMBING = 0.17, 0.7, 0.05, 0.08  # Shares of the budget.
_TRIAL = 0.08  # Of the work for splitting.
_NEAR, _LEAST_GAIN = 0.1, 0.01  # Shares of a bound, at an effort of 1.


def allowed_work(network: Network, effort: float) -> float:
    """Work is counted from the sizes of arrays, in about a nanosecond of a desktop's time."""
    if not 0 < effort <= MOST_EFFORT:
        raise QffError(f"the proof's effort must be above 0 and at most {MOST_EFFORT:g}, not {effort:g}")
    weights = sum(dense_of(layer).weights.size for layer in network.layers)
    return effort * min(2e8 + 5e6 * weights, 4.5e9 + 3.5e5 * weights, 1.5e10)


def explore(search: Search, effort: float = 1.0, seeds: Floats | None = None) -> None:
    """Tops the search up to the share of the work that a proof of this effort gives it."""
    if (work := _EXPLORING * allowed_work(search.network, effort) - search.work) > 0:
        with np.errstate(all="ignore"):
            search.explore(work, seeds)


def prove(
    network: Network,
    program: Program,
    effort: float = 1.0,
    search: Search | None = None,
    progress: Callable[[float], None] | None = None,
) -> Proof:
    """``search`` is one that has already begun on this program."""
    work, report = allowed_work(network, effort), progress or (lambda _: None)
    # The matrices are small, so on a busy machine BLAS threads mostly wait. An overflow ends as Unprovable.
    with threadpool_limits(1), np.errstate(all="ignore"):
        search = search or Search(network, program)
        explore(search, effort)
        report(_EXPLORING)
        try:
            covers = _covers(Difference(network, program), program, search, _SPLITTING * work, effort, report)
            never_clips = not search.flagged and _clear(covers[0], program, _CLIPPING * work)
            report(1 - _CLIMBING)
            worst = covers[-1].bounds.argsort(axis=0, kind="stable")[-32:]
            search.climb(_CLIMBING * work, covers[-1].boxes.middle[np.unique(worst)])
            bounds = np.min([cover.bound for cover in covers], axis=0)
            bounds[bounds == 0] = np.inf  # Every answer is flagged. A bound of 0 would be true, and would mislead.
        except Unprovable:
            bounds, never_clips = np.full(network.outputs, np.inf), False
    report(1.0)
    step, outputs = np.abs(output_scale(program).step), slice(network.outputs)
    return Proof(
        bound=tuple(float(bound) if bound < _LARGEST_FLOAT32 else None for bound in bounds),
        found=tuple(search.found[outputs].tolist()),
        loose=tuple((~(bounds < np.clip(search.answers.half[outputs], 4 * step, _LARGEST_FLOAT32))).tolist()),
        never_clips=never_clips,
        margin=_margin(network, bounds),
    )


def _covers(
    difference: Difference,
    program: Program,
    search: Search,
    work: float,
    effort: float,
    report: Callable[[float], None],
) -> list[Cover]:
    """Cheap boxes suit some networks, and fewer certified ones suit others. A trial of each picks which goes on."""
    covers = [Cover(difference, program.inputs)]
    found = search.found[: search.network.outputs]

    def narrow(cover: Cover, until: float) -> bool:
        """Split until that much work is spent, or twice the work gains nothing. True once the bounds are near."""
        earlier_work, earlier = work / 16, cover.bound
        paying = np.ones(len(earlier), bool)
        while (far := cover.bound > found * (1 + _NEAR / effort)).any():
            if cover.work > 2 * earlier_work:
                paying = (cover.bound < earlier * (1 - _LEAST_GAIN / effort)) | (earlier_work == work / 16)
                earlier_work, earlier = cover.work, cover.bound
            looseness = far * paying * np.minimum(cover.bound / (found + 1e-300), 1e6)
            if not looseness.any() or cover.work + cover.work_of_a_split > until:
                return False
            if not cover.split(cover.urgency(np.clip(looseness / looseness.max(), 0.75 * (looseness > 0), 1))):
                return False
            report(_EXPLORING + _SPLITTING * min(sum(each.work for each in covers) / work, 1.0))
        return True

    if not narrow(covers[0], work * _TRIAL):
        chosen = covers[0]
        if difference.certificate_work < work / 2:
            covers.append(Cover(difference, program.inputs, certified=True))
            narrow(covers[1], work * _TRIAL)
            chosen = covers[int((covers[0].bound / covers[1].bound).mean() > 1)]
        narrow(chosen, work - sum(cover.work for cover in covers if cover is not chosen))
    return covers


def _clear(cover: Cover, program: Program, work: float) -> bool:
    """Whether nothing inside the ranges clips. Splits the boxes that still may."""
    work += cover.work
    while cover.may_clip.any() and cover.work < work and cover.split(cover.may_clip.astype(float)):
        pass
    _, status = program.inputs.run(np.stack([program.inputs.low, program.inputs.high]))
    return not cover.may_clip.any() and not np.any(status)


def _margin(network: Network, bounds: Floats) -> float | None:
    """Two scores can swap only if their errors together cover the gap. One score has a fixed threshold to cross."""
    margin = math.nextafter(float(np.sort(bounds)[-2:].sum()), math.inf)
    return margin if network.decision and margin < _LARGEST_FLOAT32 else None
