"""Spends a budget of work on a search for the largest error, and on a bound that comes near it."""

import math
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from qff.arrays import Floats
from qff.network import Network
from qff.program import Program
from qff.proof.heuristics.search import Search
from qff.proof.heuristics.sizes import sizes_for
from qff.proof.heuristics.splitting import refine
from qff.proof.heuristics.work import allowed_work
from qff.proof.result import Proof
from qff.proof.sound.difference import Difference
from qff.proof.sound.outputs import output_steps
from qff.proof.sound.unprovable import Unprovable, assume

__all__ = ["Search", "allowed_work", "explore", "prove", "short_share"]

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_EXPLORING, _SPLITTING, _CLIPPING, _CLIMBING = 0.17, 0.7, 0.05, 0.08  # Shares of the budget.
_SHORT_PROOF = 1.5e9  # In units of work.
_BOXES_CLIMBED = 32  # The worst, for each output.
_NEVER_LOOSE = 4  # Steps of an output.
_HAS_STATE = "the model has state, and an error in that could grow from step to step"


def explore(
    search: Search, effort: float = 1.0, seeds: Floats | None = None, enough: Floats | float = math.inf
) -> None:
    """Tops the search up to the share of the work that a proof of this effort gives it, or finds ``enough``."""
    if (work := _EXPLORING * allowed_work(search.network, effort) - search.work) >= 1:
        with np.errstate(all="ignore"):
            search.explore(work, seeds, enough)


def short_share(network: Network) -> float:
    """Of the effort, for a proof that shows whether the whole one is worth trying. One box costs the same at any."""
    return min(1, _SHORT_PROOF / allowed_work(network, 1)) if sizes_for(network).splittable else 1


def prove(
    network: Network,
    program: Program,
    effort: float = 1.0,
    search: Search | None = None,
    progress: Callable[[float], None] | None = None,
) -> Proof:
    """``search`` is one that has already begun on this program."""
    report, reason, step_bound = progress or (lambda _: None), None, None
    # The matrices are small, so on a busy machine BLAS threads mostly wait. An overflow ends as Unprovable.
    with threadpool_limits(1), np.errstate(all="ignore"):
        search = search or Search(network, program)
        explore(search, effort)
        report(_EXPLORING)
        try:
            bounds, never_clips = _bounds(network, program, search, effort, report)
        except Unprovable as refusal:
            bounds, never_clips, reason = np.full(network.outputs, np.inf), False, refusal.reason
    report(1.0)
    if network.states and not reason:
        step_bound, bounds, reason = _storable(bounds), np.full(network.outputs, np.inf), _HAS_STATE
    elif None in _storable(bounds):
        reason = reason or "the bound is too large for a float32"
    outputs = slice(network.outputs)
    meaningful = np.clip(search.answers.half[outputs], _NEVER_LOOSE * output_steps(program), _LARGEST_FLOAT32)
    return Proof(
        bound=_storable(bounds),
        found=tuple(search.found[outputs].tolist()),
        loose=tuple((~(bounds < meaningful)).tolist()),
        never_clips=never_clips,
        margin=_margin(network, bounds),
        reason=reason,
        step_bound=step_bound,
    )


def _bounds(
    network: Network, program: Program, search: Search, effort: float, report: Callable[[float], None]
) -> tuple[Floats, bool]:
    """On one step's outputs, and whether nothing inside the ranges clips."""
    work, sizes, found = allowed_work(network, effort), sizes_for(network), search.found[: network.outputs]
    difference = Difference(network, program, sizes.quota)
    splitters = refine(
        difference, sizes, found, _SPLITTING * work, effort, lambda done: report(_EXPLORING + _SPLITTING * done)
    )
    never_clips = False
    if not search.flagged:
        splitters[0].rule_out_clipping(_CLIPPING * work)
        at_the_ends = program.inputs.run(np.stack([program.inputs.low, program.inputs.high]))
        never_clips = not splitters[0].partition.may_clip.any() and not np.any(at_the_ends.flags)
    report(1 - _CLIMBING)

    last = splitters[-1].partition
    worst = last.bounds.argsort(axis=0, kind="stable")[-_BOXES_CLIMBED:]
    search.climb(_CLIMBING * work, last.boxes.middle[np.unique(worst)])
    bounds = np.min([splitter.partition.bound for splitter in splitters], axis=0)
    assume(bounds.all(), "every answer is flagged")  # A bound of 0 would be true, and would mislead.
    return bounds, never_clips


def _storable(bounds: Floats) -> tuple[float | None, ...]:
    return tuple(float(bound) if bound < _LARGEST_FLOAT32 else None for bound in bounds)


def _margin(network: Network, bounds: Floats) -> float | None:
    """Two scores can swap only if their errors together cover the gap. One score has a fixed threshold to cross."""
    if not network.decision:
        return None
    margin = math.nextafter(float(np.sort(bounds[network.decision.scores])[-2:].sum()), math.inf)
    return margin if margin < _LARGEST_FLOAT32 else None
