"""Runs a network with state over calibration sequences, in order, and over inputs that stand still."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Floats
from qff.network import Network
from qff.quantizer.calibrate.ranges import Box

LONGEST = 2048  # Steps. A longer sequence is cut into pieces, which each start from a reset.
MOST_STEPS = 1 << 16
STRETCH = 32  # Steps in a row, over which the fit follows an error.
STEADY_RUNS, STEADY_STEPS = 32, 1024
_FEWEST_STEADY, _STEADY_VALUES = 4, 1 << 24  # A large state gets fewer runs, since each step of each is kept.
_MADE_UP_RUNS, _MADE_UP_STEPS = 32, 128


class Sequences(NamedTuple):
    """Rows are (sequences, steps, inputs and state), as the board is given them."""

    rows: Floats
    held_out: Flags  # (sequences, steps)
    steady: Floats  # In each of these, one calibration row is given again and again.
    across: Floats  # Their inputs are made up, from across the ranges.

    def stretches(self, count: int, random: np.random.Generator) -> Floats:
        """The rows of that many stretches, which are not held out. A short sequence stays at its last step."""
        sequence, start = np.argwhere(~self.held_out)[random.integers((~self.held_out).sum(), size=count)].T
        last = (~self.held_out).sum(axis=1)[sequence, None] - 1
        steps = np.clip(start[:, None] - STRETCH // 2, 0, np.maximum(last + 1 - STRETCH, 0)) + np.arange(STRETCH)
        return self.rows[sequence[:, None], np.minimum(steps, last)].reshape(count * STRETCH, -1)


def draw_sequences(
    network: Network, box: Box, calibration: Floats | None, held_share: float, random: np.random.Generator
) -> Sequences:
    def with_state(inputs: Floats) -> Floats:
        return box.inside(network.with_state(box.physical(box.inside(inputs))))

    runs = (
        made_up_runs(*box.physical_ends(box.low, box.high), random)
        if calibration is None
        else _in_pieces(calibration, random)
    )
    count, steps, inputs = runs.shape
    held = np.zeros((count, steps), bool)
    if count > 1:
        held[1 :: round(1 / held_share)] = True
    else:
        held[:, steps - round(steps * held_share) :] = True
    across = made_up_runs(*box.physical_ends(box.low, box.high), random)
    steady_runs = int(np.clip(_STEADY_VALUES // STEADY_STEPS // (inputs + network.states), _FEWEST_STEADY, STEADY_RUNS))
    still = random.choice(runs.reshape(-1, 1, inputs), steady_runs)
    return Sequences(with_state(runs), held, with_state(np.repeat(still, STEADY_STEPS, axis=1)), with_state(across))


def _in_pieces(calibration: Floats, random: np.random.Generator) -> Floats:
    steps = calibration.shape[1]
    starts = np.linspace(0, max(steps - LONGEST, 0), -(-steps // LONGEST)).astype(int)
    pieces = np.concatenate([calibration[:, start : start + LONGEST] for start in starts])
    return pieces[np.sort(random.permutation(len(pieces))[: max(MOST_STEPS // pieces.shape[1], 1)])]


def made_up_runs(low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """Inputs from across the ranges, which change in every step of the first sequence and seldom in the last."""
    values = random.uniform(low, high, (_MADE_UP_RUNS, _MADE_UP_STEPS, len(low)))
    kept_for = 1 + np.arange(_MADE_UP_RUNS)[:, None]
    return values[np.arange(_MADE_UP_RUNS)[:, None], np.arange(_MADE_UP_STEPS) // kept_for]
