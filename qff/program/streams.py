"""A window that the board keeps, while each run brings only its newest steps."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Floats, Ints


@dataclass(frozen=True)
class Stream:
    window: int  # In steps.
    steps: int  # In each run.

    @property
    def runs(self) -> int:
        """That fill the window."""
        return -(-self.window // self.steps)

    def windows(self, sequence: Floats, runs: slice | Ints) -> Floats:
        """From (runs, inputs) to the window after each of these, (runs, steps, channels).

        The first run stands in for those before it, as on a board.
        """
        latest = np.arange(len(sequence))[runs, None]
        frames = sequence[np.maximum(latest + np.arange(1 - self.runs, 1), 0)]
        return frames.reshape(len(frames), self.runs * self.steps, sequence.shape[1] // self.steps)[:, -self.window :]

    def sequences(self, windows: Floats) -> Floats:
        """From (windows, steps, channels) to the runs that bring each, (windows, runs, inputs)."""
        steps = np.maximum(np.arange(self.window - self.runs * self.steps, self.window), 0)
        return windows[:, steps].reshape(len(windows), self.runs, -1)
