"""Lays the layers of a feature out as a board likes them: in fours of neighbouring cells, which it need not gather."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qff.arrays import Floats, Ints
from qff.importers.fold.drafts import Draft, Sources
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Maximum, Operation, Product, Sum

_LANES = 4  # A board takes as long over one channel as over this many.
_FEWEST_TERMS = 32
_WIDTHS = range(_LANES, 65, _LANES)
_POSITION, _COPY, _GATHERED = 60, 55, 18  # About the cycles for each.


def in_lanes(drafts: Sequence[Draft], sources: Sources) -> list[Draft]:
    has_steep = any(draft.activation.is_steep for draft in drafts)
    if not (has_steep or any(isinstance(each.operation, Product) and each.operation.squares for each in drafts)):
        return list(drafts)
    laid: list[Draft] = []
    for draft in drafts:
        can_change = len(draft.cells) == 1 and draft.cells.min() >= 0 and draft.activation.name != "softmax"
        laid += (can_change and (_broadcast(draft, sources) or _in_two_steps(draft, sources, has_steep))) or [draft]
    return laid


def _broadcast(draft: Draft, sources: Sources) -> list[Draft] | None:
    """A few values that meet a whole window, such as its means, are copied side by side for a few channels only."""
    operation, (_, taps, count) = draft.operation, draft.cells.shape
    if not isinstance(operation, Sum) or taps != 2:
        return None
    tap = int(np.argmin([len(np.unique(cells)) for cells in draft.cells[0]]))

    def cycles(width: int) -> float:
        numbers = np.vstack([operation.weights, operation.bias])
        if count % width or np.ptp(numbers.reshape(len(numbers), -1, width), axis=1).any():
            return np.inf
        return _POSITION * count / width + _COPY * np.unique(draft.cells[0, tap].reshape(-1, width), axis=0).size

    if cycles(width := min(_WIDTHS, key=cycles)) >= _GATHERED * count:
        return None
    cells = draft.cells[0].reshape(taps, -1, width).swapaxes(0, 1).copy()
    distinct, places = np.unique(cells[:, tap], axis=0, return_inverse=True)
    copy = Draft(distinct[:, None], Sum(np.ones((1, width)), np.zeros(width)), LINEAR, sources.new(*distinct.shape))
    cells[:, tap] = copy.own[places.ravel()]
    narrow = Sum(operation.weights[:, :width], operation.bias[:width])
    return [copy, replace(draft, cells=cells, operation=narrow, own=draft.own.reshape(-1, width))]


def _in_two_steps(draft: Draft, sources: Sources, has_steep: bool) -> list[Draft] | None:
    """A long reduction of a few channels, as four shorter ones for each, and then one of those."""
    operation, (_, taps, channels) = draft.operation, draft.cells.shape
    is_squares = isinstance(operation, Product) and operation.squares and taps == len(operation.offsets)
    terms = draft.cells[0, : taps // 2 if is_squares else taps]
    if len(terms) < _FEWEST_TERMS:
        return None
    is_planar = channels > 1 and np.median(np.diff(terms, axis=0)) == 1  # Each channel's terms are neighbours.
    if not (is_planar or (is_squares and channels < _LANES)):
        return None
    # The last four may overlap those before, and then count for nothing.
    starts = np.minimum(np.arange(0, len(terms), _LANES), len(terms) - _LANES)
    picks = starts[:, None] + np.arange(_LANES)
    is_new = (picks >= np.arange(0, len(terms), _LANES)[:, None])[..., None]

    def laid(array: Any) -> Any:
        """From (taps, lanes, channels) to (positions, taps, channels)."""
        return array.transpose(2, 0, 1) if is_planar else array.reshape(1, len(picks), -1)

    numbers: list[Floats] = []
    if isinstance(operation, Product) and is_squares and not (has_steep and (operation.gains < 0).any()):
        numbers = [laid(operation.gains[picks] * is_new), laid(operation.offsets[picks])]
    elif isinstance(operation, Sum):
        numbers = [laid(operation.weights[picks] * is_new)]
    elif not isinstance(operation, Maximum):
        return None
    if any(np.ptp(each, axis=0).any() for each in numbers):
        return None
    cells = laid(terms[picks])
    first, activation, second = _steps(operation, [each[0] for each in numbers], has_steep)
    own = sources.new(len(cells), cells.shape[2])
    parts = (own.T if is_planar else own.reshape(_LANES, channels))[None]
    return [
        Draft(_read_by(first, cells), first, activation, own),
        replace(draft, cells=_read_by(second, parts), operation=second),
    ]


def _steps(operation: Operation, numbers: list[Floats], has_steep: bool) -> tuple[Operation, Activation, Operation]:
    """The first operation, its activation, and the second. Before a steep curve, a code holds a root, not a square."""
    if isinstance(operation, Maximum):
        return operation, LINEAR, operation
    whole = operation.rest if isinstance(operation, Product) else operation
    assert isinstance(whole, Sum)
    total, zeros = Sum(np.ones((_LANES, len(whole.bias))), whole.bias), np.zeros(numbers[0].shape[1])
    if isinstance(operation, Sum):
        return Sum(numbers[0], zeros), LINEAR, total
    gains, offsets = numbers
    squares = Product(gains, np.tile(offsets, (2, 1)), Sum(gains[:0], zeros), squares=True)
    if not has_steep:
        return squares, LINEAR, total
    return squares, Activation("sqrt"), Product(total.weights, np.zeros((2 * _LANES, len(whole.bias))), whole, True)


def _read_by(operation: Operation, cells: Ints) -> Ints:
    return np.tile(cells, (1, 2, 1)) if isinstance(operation, Product) else cells
