"""Windows that are gathered by blocks, against those gathered cell by cell."""

import numpy as np
import pytest

from qff.network.view import CONSTANTS, INPUTS, View
from qff.program.windows import PADDING, Windows


def overlapping(seed):
    """(positions, taps, channels) of addresses: a padded convolution's, by turns transposed and joined to a skip's."""
    random = np.random.default_rng(seed)
    steps, taps, channels = random.integers(2, 7, 3)
    cells = np.arange(steps * channels)
    cells = cells.reshape(channels, steps).T if seed & 1 else cells.reshape(steps, channels)
    padded = np.pad(cells, [(taps - 1, 0), (0, 0)], constant_values=PADDING)
    windows = np.stack([padded[tap : tap + steps] for tap in range(taps)], axis=1)
    if seed & 2:
        windows = np.hstack([windows.reshape(steps, -1), cells[:, : random.integers(1, channels + 1)]])[:, None]
    return windows, random


@pytest.mark.parametrize("seed", range(40))
def test_a_view_reads_each_cell_and_spreads_back_to_it(seed):
    addresses, random = overlapping(seed)
    is_padding = addresses == PADDING
    constant = random.integers(2, size=addresses.shape)
    view = View(np.where(is_padding, CONSTANTS, INPUTS), np.where(is_padding, constant, addresses))
    values = {INPUTS: random.normal(size=(3, addresses.max() + 1)), CONSTANTS: random.normal(size=(3, 2))}
    expected = np.where(is_padding, values[CONSTANTS][:, constant], values[INPUTS][:, addresses])
    assert np.array_equal(view.read(values), expected)

    gradient, totals = random.normal(size=expected.shape), {source: 0 * own for source, own in values.items()}
    view.spread(gradient, totals)
    assert np.isclose(sum((totals[source] * values[source]).sum() for source in values), (gradient * expected).sum())


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("further", [0, 5])
def test_each_column_of_a_window_keeps_its_own_padding(seed, further):
    addresses, random = overlapping(seed)
    padding = random.integers(-2, 2, addresses.shape[1:]) * (seed % 3)
    memory = random.integers(-999, 999, (3, addresses.max() + 1 + further))
    expected = np.where(addresses == PADDING, padding, memory[:, addresses + further])
    assert np.array_equal(Windows(addresses, padding).read(memory, further), expected)
