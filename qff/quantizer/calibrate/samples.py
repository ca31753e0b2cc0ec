"""Draws the rows that the other steps use. The float network answers any row, so made-up ones cost nothing."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.quantizer.calibrate.ranges import Box
from qff.quantizer.calibrate.sequences import STRETCH, Sequences, draw_sequences

MIN_ROWS = 16  # Fewer calibration rows say too little about where the inputs lie: the ranges fill in.
MAX_ROWS = 4096
DRAWN_ROWS = 2048
HELD_OUT_SHARE = 0.25
SEED = 0
JITTER = 0.25  # Of the difference between two rows.
KICK = 4  # Times an input's seen distance from its centre.
# Each position of a window is a sample too, so fewer rows will do. A large state is such a window, kept for later.
_FEWEST_DRAWN, _WINDOWED_VALUES = 32, 1 << 21


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows as the board is given them, each followed by any state. All but the kicked ones lie inside the ranges."""

    typical: Floats  # Calibration rows to fit to, and their neighbours. With state, stretches of steps.
    uniform: Floats  # Across the ranges.
    corners: Floats
    held_out: Floats  # The other calibration rows.
    around_held_out: Floats  # Those, and their neighbours.
    seen: Floats  # Both kinds of calibration row.
    mixed: Floats  # Between two of those.
    kicked: Floats  # One of those, with one input far from where it was seen.
    made_up: bool  # There were too few calibration rows, so the ranges stand in for them.
    sequences: Sequences | None  # For a network with state.


def draw_samples(network: Network, box: Box, calibration: Floats) -> Samples:
    """``calibration`` is (sequences, steps, inputs)."""
    random, inputs = np.random.default_rng(SEED), network.inputs
    low, high = box.physical_ends(box.low, box.high)
    windowed = sum(layer.width for layer in network.layers if layer.view.positions > 1)
    drawn = int(np.clip(_WINDOWED_VALUES // max(windowed + network.states, 1), _FEWEST_DRAWN, DRAWN_ROWS))
    flat, sequences = calibration.reshape(-1, inputs), None
    made_up = len(flat) < MIN_ROWS

    def uniform(count: int) -> Floats:
        return random.uniform(low, high, (count, inputs))

    def with_seen_state(drawn_inputs: Floats) -> Floats:
        return (
            np.hstack([drawn_inputs, random.choice(rows[:, inputs:], len(drawn_inputs))]) if sequences else drawn_inputs
        )

    if network.next_state:
        sequences = draw_sequences(network, box, None if made_up else calibration, HELD_OUT_SHARE, random)
        chosen = random.permutation(sequences.held_out.size)[: 2 * MAX_ROWS]
        rows, held = (
            box.physical(sequences.rows.reshape(-1, inputs + network.states)[chosen]),
            sequences.held_out.ravel()[chosen],
        )
    else:
        rows = np.clip(flat[random.permutation(len(flat))[: min(MAX_ROWS, 4 * drawn)]], low, high)
        rows = np.vstack([rows, uniform(2 * drawn)]) if made_up else rows
        held = np.arange(len(rows)) % round(1 / HELD_OUT_SHARE) == 1
    seen = rows[:, :inputs] if made_up else np.clip(flat, low, high)
    if sequences:
        typical = sequences.stretches(3 * drawn // STRETCH, random)
    else:
        fitted = rows[~held][: drawn * 3 // 2]
        typical = _with_neighbours(fitted, drawn, random)
        # People have few windows, and fewer near a boundary. In a recurrence, though, a mixture can be chaotic.
        if windowed and not network.loops and (count := (len(typical) - len(fitted)) // 2):
            typical[-count:] = mixtures(fitted, count, random)
        typical = box.inside(typical)
    return Samples(
        typical=typical,
        uniform=box.inside(with_seen_state(uniform(drawn))),
        corners=box.inside(with_seen_state(_corners(network, box, drawn // 2, random))),
        held_out=box.inside(rows[held]),
        around_held_out=box.inside(_with_neighbours(rows[held], drawn, random)),
        seen=box.inside(rows),
        mixed=box.inside(mixtures(rows, drawn, random)),
        kicked=box.within_reach(box.given(_kicked(rows, seen, drawn, random))),
        made_up=made_up,
        sequences=sequences,
    )


def mixtures(rows: Floats, count: int, random: np.random.Generator) -> Floats:
    first, second = rows[random.integers(len(rows), size=(2, count))]
    return first + random.random((count, 1)) * (second - first)


def _kicked(rows: Floats, seen: Floats, count: int, random: np.random.Generator) -> Floats:
    """Every input goes both ways. Its centre is its mean or the middle of its span, whichever sends it further."""
    low, high, inputs = seen.min(axis=0), seen.max(axis=0), seen.shape[1]
    centres = np.array([seen.mean(axis=0), (low + high) / 2])
    distances = KICK * np.maximum(centres - low, high - centres)
    ends = np.concatenate([(centres - distances).min(axis=0), (centres + distances).max(axis=0)])
    turns = np.arange(max(count, len(ends)))
    if count < DRAWN_ROWS and count < len(ends):  # The inputs of a large window share their codes, so some will do.
        turns = np.concatenate([[ends.argmin(), ends.argmax()], random.permutation(len(ends))[: 2 * count]])
    kicked = rows[random.integers(len(rows), size=len(turns))]
    kicked[np.arange(len(turns)), turns % inputs] = ends[turns % len(ends)]
    return kicked


def _corners(network: Network, box: Box, count: int, random: np.random.Generator) -> Floats:
    """Random corners. Ranges that the user stated are taken at their word: they also drive each neuron furthest."""
    weights = next(iter(network.chain_weights), np.zeros((0, network.inputs)))
    upper = random.random((count + 2 * len(weights), network.inputs)) < 0.5
    upper[count:, box.stated] = np.vstack([weights > 0, weights < 0])[:, box.stated]
    low, high = box.physical_ends(box.low, box.high)
    return np.where(upper, high, low)


def _with_neighbours(rows: Floats, count: int, random: np.random.Generator) -> Floats:
    """Tops the rows up with copies moved along the data's own directions."""
    picks = rows[random.integers(len(rows), size=(3, max(count - len(rows), 0)))]
    return np.vstack([rows, picks[0] + JITTER * (picks[1] - picks[2])])
