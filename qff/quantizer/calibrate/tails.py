"""Derives ranges from calibration rows, by how each input's values thin out towards their ends."""

from collections.abc import Sequence

import numpy as np

from qff.arrays import Floats
from qff.quantizer.decimals import round_down, round_up

MARGIN = 0.25  # The least on each side, as a share of the seen width.
FLAGGED_SHARE = 0.004  # Aimed for: real tails need the room that this leaves under 1%.
TAIL_ROWS = 8
TAILS_COVERED = 2.0
MAX_STRETCH = 8.0
NARROW = 1 / 16  # Of the median input's effect.


def derive_ranges(rows: Floats, weights: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Each input's low and high end, and how far past each end its codes should go. ``weights`` are a chain's."""
    ordered, count = np.sort(rows, axis=0), min(TAIL_ROWS, len(rows) - 1)
    seen, starts, median = ordered[[0, -1]], ordered[[count, -1 - count]], ordered[len(rows) // 2]
    excess = np.array([starts[0] - ordered[:count], ordered[len(rows) - count :] - starts[1]])
    tails = excess.sum(axis=1) / max(count, 1)

    # In an exponential tail, one new row in len(rows) passes the last one seen. This many tail lengths more, each
    # known only from TAIL_ROWS values, make that rare enough for all the tails together.
    lengths = TAIL_ROWS * ((tails.size / len(rows) / FLAGGED_SHARE) ** (1 / TAIL_ROWS) - 1)
    width = np.maximum(seen[1] - seen[0], _least_width(seen[0], seen[1], weights))
    margins = (width - (seen[1] - seen[0])) / 2 + np.maximum(MARGIN * width, lengths * tails)
    ends = np.array([round_down(seen[0] - margins[0], width / 50), round_up(seen[1] + margins[1], width / 50)])

    # A tail that is long for where it starts follows a power law: the next outlier is a multiple of the last.
    heaviness = tails / np.where(starts == median, np.inf, np.abs(starts - median))
    outlier = np.abs(seen - median) * np.minimum(1 + heaviness, MAX_STRETCH**0.5) ** 2
    return ends, np.maximum(TAILS_COVERED * tails, outlier - np.abs(ends - median))


def _leverage(width: Floats, weights: Sequence[Floats]) -> Floats:
    """The most that one unit of each input can move any neuron, as a share of that neuron's own span.

    An input that leads a small neuron, or that a later layer magnifies, is not narrow.
    """
    leverage, reach = np.full(len(width), 1e-200), None
    for layer in weights:
        reach = np.abs(layer) if reach is None else np.abs(layer) @ reach
        reach /= reach.max() or 1.0
        spans = reach @ width
        spans = np.where(spans > 0, spans, np.median(spans[spans > 0]) if spans.any() else 1.0)
        leverage = np.maximum(leverage, (reach / spans[:, None]).max(axis=0))
    return leverage


def _least_width(low: Floats, high: Floats, weights: Sequence[Floats]) -> Floats:
    """A constant or narrow input may move the network as far as the median input does."""
    width = high - low
    if not weights:  # Then nothing says how inputs compare, and only a constant one is given room.
        return np.where(width > 0, 0, np.maximum(np.abs(high), np.median(width[width > 0]) if width.any() else 1.0))
    leverage = _leverage(width, weights)
    effect = width * leverage
    median_effect, median_width = (np.median(v[width > 0]) if width.any() else 1.0 for v in (effect, width))
    plausible = np.maximum(np.abs(high), median_width)  # Keeps the range of an unused input readable.
    return np.where(effect < NARROW * median_effect, np.minimum(median_effect / leverage, plausible), 0)
