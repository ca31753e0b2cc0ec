"""Draws the rows that the other steps use. The float network answers any row, so made-up ones cost nothing."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats
from qff.quantizer.ranges import Box

MIN_ROWS = 16  # Fewer calibration rows say too little about where the inputs lie: the ranges fill in.
MAX_ROWS = 4096
DRAWN_ROWS = 2048
HELD_OUT_SHARE = 0.25
SEED = 0
JITTER = 0.25  # Of the difference between two rows.
KICK = 4  # Times an input's seen distance from its centre.


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows as the board is given them. All but the kicked ones lie inside the ranges."""

    typical: Floats  # Calibration rows to fit to, and their neighbours.
    uniform: Floats  # Across the ranges.
    corners: Floats
    held_out: Floats  # The other calibration rows.
    around_held_out: Floats  # Those, and their neighbours.
    seen: Floats  # Both kinds of calibration row.
    mixed: Floats  # Between two of those.
    kicked: Floats  # One of those, with one input far from where it was seen.
    made_up: bool  # There were too few calibration rows, so the ranges stand in for them.


def draw_samples(box: Box, calibration: Floats, weights: Floats) -> Samples:
    """``weights`` are the first layer's."""
    random = np.random.default_rng(SEED)
    low, high = box.physical_ends(box.low, box.high)

    def uniform(count: int) -> Floats:
        return random.uniform(low, high, (count, len(low)))

    rows = np.clip(calibration[random.permutation(len(calibration))[:MAX_ROWS]], low, high)
    if made_up := len(rows) < MIN_ROWS:
        rows = np.vstack([rows, uniform(2 * DRAWN_ROWS)])
    held = np.arange(len(rows)) % round(1 / HELD_OUT_SHARE) == 1
    return Samples(
        typical=box.inside(_with_neighbours(rows[~held], random)),
        uniform=box.inside(uniform(DRAWN_ROWS)),
        corners=box.inside(_corners(box, weights, random)),
        held_out=box.inside(rows[held]),
        around_held_out=box.inside(_with_neighbours(rows[held], random)),
        seen=box.inside(rows),
        mixed=box.inside(mixtures(rows, DRAWN_ROWS, random)),
        kicked=box.within_reach(box.given(_kicked(rows, rows if made_up else np.clip(calibration, low, high), random))),
        made_up=made_up,
    )


def mixtures(rows: Floats, count: int, random: np.random.Generator) -> Floats:
    first, second = rows[random.integers(len(rows), size=(2, count))]
    return first + random.random((count, 1)) * (second - first)


def _kicked(rows: Floats, seen: Floats, random: np.random.Generator) -> Floats:
    """Every input goes both ways. Its centre is its mean or the middle of its span, whichever sends it further."""
    low, high, inputs = seen.min(axis=0), seen.max(axis=0), seen.shape[1]
    centres = np.array([seen.mean(axis=0), (low + high) / 2])
    distances = KICK * np.maximum(centres - low, high - centres)
    ends = np.concatenate([(centres - distances).min(axis=0), (centres + distances).max(axis=0)])
    turns = np.arange(max(DRAWN_ROWS, len(ends)))
    kicked = rows[random.integers(len(rows), size=len(turns))]
    kicked[turns, turns % inputs] = ends[turns % len(ends)]
    return kicked


def _corners(box: Box, weights: Floats, random: np.random.Generator) -> Floats:
    """Random corners. Ranges that the user stated are taken at their word: they also drive each neuron furthest."""
    upper = random.random((DRAWN_ROWS // 2 + 2 * len(weights), len(box.low))) < 0.5
    upper[DRAWN_ROWS // 2 :, box.stated] = np.vstack([weights > 0, weights < 0])[:, box.stated]
    low, high = box.physical_ends(box.low, box.high)
    return np.where(upper, high, low)


def _with_neighbours(rows: Floats, random: np.random.Generator) -> Floats:
    """Tops the rows up with copies moved along the data's own directions."""
    picks = rows[random.integers(len(rows), size=(3, max(DRAWN_ROWS - len(rows), 0)))]
    return np.vstack([rows, picks[0] + JITTER * (picks[1] - picks[2])])
