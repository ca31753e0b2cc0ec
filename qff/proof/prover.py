"""Spends a budget of work on a search for the largest error, and on a bound that comes near it."""

import math
from collections.abc import Callable

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.program import Program
from qff.proof.difference import Difference
from qff.proof.forms import Unprovable
from qff.proof.outputs import output_scale
from qff.proof.result import Proof
from qff.proof.search import Search
from qff.proof.splitting import Cover

MOST_EFFORT = 1000.0
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_EXPLORING, _SPLITTING, _CLIPPING, _CLIMBING = 0.2, 0.65, 0.05, 0.1  # Shares of the budget.


def budget(network: Network, effort: float) -> float:
    """Work is counted from the sizes of arrays, in about a nanosecond of a desktop's time."""
    if not 0 < effort <= MOST_EFFORT:
        raise QffError(f"the proof's effort must be above 0 and at most {MOST_EFFORT:g}, not {effort:g}")
    return effort * min(6.5e7 * math.sqrt(sum(layer.weights.size for layer in network.layers)), 2e10)


def prove(
    network: Network,
    program: Program,
    effort: float = 1.0,
    rows: Floats | None = None,
    progress: Callable[[float], None] | None = None,
) -> Proof:
    work, report = budget(network, effort), progress or (lambda _: None)
    with np.errstate(all="ignore"):  # An overflow ends as Unprovable.
        search = Search(network, program)
        search.explore(_EXPLORING * work, None if rows is None else search.from_physical(rows))
        report(_EXPLORING)
        try:
            cover = Cover(Difference(network, program), program.inputs)
            _narrow(cover, search, _SPLITTING * work, effort, lambda done: report(_EXPLORING + _SPLITTING * done))
            never_clips = not search.flagged and _clear(cover, program, _CLIPPING * work)
            report(1 - _CLIMBING)
            search.climb(_CLIMBING * work, cover.boxes.middle[cover.bounds.argsort(axis=0)[-32:].ravel()])
            bounds = cover.bound
        except Unprovable:
            bounds, never_clips = np.full(network.outputs, np.inf), False
    report(1.0)
    step = np.abs(output_scale(program).step)
    return Proof(
        bound=tuple(float(bound) if bound < _LARGEST_FLOAT32 else None for bound in bounds),
        found=tuple(search.found.tolist()),
        loose=tuple((~(bounds < np.clip(search.answers.half, 4 * step, _LARGEST_FLOAT32))).tolist()),
        never_clips=never_clips,
        margin=_margin(network, bounds),
    )


def _narrow(cover: Cover, search: Search, work: float, effort: float, report: Callable[[float], None]) -> None:
    """Split until the work is spent, or each bound is near the error found, or twice the work gains nothing."""
    earlier_work, earlier = work / 16, cover.bound
    paying = np.ones(len(earlier), bool)
    while cover.work < work:
        if cover.work > 2 * earlier_work:
            paying = cover.bound < earlier * (1 - 0.01 / effort)
            earlier_work, earlier = cover.work, cover.bound
        wanted = paying & (cover.bound > search.found * (1 + 0.1 / effort))
        if not wanted.any() or not cover.split(cover.urgency(wanted)):
            return
        report(min(cover.work / work, 1.0))


def _clear(cover: Cover, program: Program, work: float) -> bool:
    """Whether nothing inside the ranges clips. Splits the boxes that still may."""
    work += cover.work
    while cover.may_clip.any() and cover.work < work and cover.split(cover.may_clip.astype(float)):
        pass
    _, status = program.inputs.run(np.stack([program.inputs.low, program.inputs.high]))
    return not cover.may_clip.any() and not status.any()


def _margin(network: Network, bounds: Floats) -> float | None:
    """Two scores can swap only if their errors together cover the gap. One score has a fixed threshold to cross."""
    margin = math.nextafter(float(np.sort(bounds)[-2:].sum()), math.inf)
    return margin if network.decision and margin < _LARGEST_FLOAT32 else None
