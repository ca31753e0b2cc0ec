"""Gives each cell that must be kept a place in a layer, and folds into that layer all that only it reads."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qff import limits
from qff.arrays import Floats, Ints
from qff.errors import QffError
from qff.importers.fold.drafts import Draft, Sources, channel_of
from qff.importers.fold.grid import Grid, firsts, labels
from qff.importers.fold.usage import Usage
from qff.importers.record.nodes import (
    Activated,
    Added,
    Bounds,
    Constant,
    Given,
    Largest,
    Multiplied,
    Node,
    Normalised,
    Record,
    Squared,
    Summed,
    Values,
    Weighted,
)
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense, Maximum, Normalise, Operation, Product, Sum

_NAMED_CLIPS = {(-np.inf, np.inf): "linear", (0, np.inf): "relu", (0, 6): "relu6", (-1, 1): "hard_tanh"}
_PLACED = -1  # In place of the number of a cell's node.
_ROUNDING = 1e-14  # What is left of a scale or an offset that was applied and then undone.


class DenseTerm(NamedTuple):
    """Some cells of a node, each times a scale."""

    node: Weighted
    places: Ints
    scale: Floats


class Taps(NamedTuple):
    """Held values and their weights, both (taps, values). Values may share a channel where their ``keys`` agree."""

    values: Values
    weights: Floats
    keys: list[Any]


class Columns(NamedTuple):
    """A window whose scale and offset, (taps, channels), are the same at each position."""

    cells: Ints
    scale: Floats
    offset: Floats


class Placer:
    """Two kinds of Values meet here: of the record's cells, and "held" ones, of the cells that Sources numbers."""

    def __init__(self, record: Record, usage: Usage) -> None:
        self.record, self.sources = record, Sources()
        self.drafts: list[Draft] = []
        self._owner = np.repeat(np.arange(len(record.nodes)), np.diff(record.starts))
        self._places = Values.of(np.zeros(record.starts[-1], np.int64))
        self._view_cells = 0
        for node, start in zip(record.nodes, record.starts, strict=False):
            own = slice(start, start + node.size)
            can_wait = isinstance(node, Weighted | Summed | Added | Multiplied | Squared)
            index = np.flatnonzero(usage.is_kept[own] if can_wait else usage.readers[own] | isinstance(node, Given))
            if len(index):
                form = usage.form[start + index]
                if can_wait:
                    held = self._computed(form, LINEAR).scaled(1 / form.scale, -form.offset / form.scale)
                else:
                    held = self._placed(node, index)
                self._places[start + index], self._owner[start + index] = held, _PLACED

    def held(self, values: Values) -> Values:
        """Values of the record as held ones."""
        held = self._places[values.cells].scaled(values.scale, values.offset)
        held.scale[np.abs(held.scale - 1) < _ROUNDING] = 1
        held.offset[np.abs(held.offset) < _ROUNDING * np.abs(values.offset)] = 0
        return held

    def exact(self, held: Values, only_inexact: bool = False) -> Ints:
        """Cells that hold these very values. A layer copies them if they do not."""
        cells, is_constant = held.cells.copy(), held.cells < 0
        cells[is_constant] = self.sources.constants(self.sources.numbers(held[is_constant]))
        inexact = ~is_constant & ((held.scale != 1) | (held.offset != 0))
        if inexact.any():
            copied = inexact if only_inexact else ~is_constant
            wanted = held[copied]
            label = labels([wanted.cells, wanted.scale, wanted.offset])
            order = firsts(label)[np.argsort(wanted.cells[firsts(label)], kind="stable")]
            copies = self._pointwise([_plain(wanted[order])], [], np.zeros(len(order)), LINEAR)
            cells[copied] = copies[np.argsort(label[order])][label]
        return cells

    def _placed(self, node: Node, index: Ints) -> Values:
        """Cells of a node that no other can take in."""
        match node:
            case Given():
                return Values.of(self.sources.given(node.source, node.size))
            case Constant():
                return Values.of(self.sources.constants(node.numbers[index]))
            case Activated(activation=Bounds(low, high)):
                return self._clipped(node.reads[index], low[index], high[index])
            case Activated(activation=Activation() as activation):
                return self._computed(node.reads[index], activation)
            case Largest():
                return self._maxima(self.held(node.read_by(index)), index % node.neurons)
        assert isinstance(node, Normalised)
        position = np.unique(index // node.neurons, return_inverse=True)[1]
        own = self._add(self.exact(self.held(node.read_by(index))), Normalise(node.centred, node.epsilon), LINEAR)
        return Values.of(own[position, index % node.neurons])

    def _clipped(self, wanted: Values, low: Floats, high: Floats) -> Values:
        """Values with two limits, with one and with none cannot share an activation."""
        result, counts = Values.of(np.zeros(len(wanted), np.int64)), np.isfinite([low, high]).sum(axis=0)
        for alike in (counts == count for count in np.unique(counts)):
            activation, scale, offset = _shared_clip(low[alike], high[alike])
            divisor = np.where(scale == 0, np.inf, scale)
            result[alike] = self._computed(wanted[alike].scaled(1 / divisor, -offset / divisor), activation).scaled(
                scale, offset
            )
        return result

    def _maxima(self, taps: Values, channel: Ints) -> Values:
        """A positive scale and an offset that all the taps share can wait until after the maximum."""
        if not (
            np.all(taps.scale > 0) and np.all(taps.scale == taps.scale[0]) and np.all(taps.offset == taps.offset[0])
        ):
            taps = Values.of(self.exact(taps))
        grid = _pointwise_grid([channel, channel_of(taps.cells[0])], [channel])
        own = self._add(taps.cells[:, grid.members()].swapaxes(0, 1), Maximum(), LINEAR)
        return Values(own[grid], taps.scale[0], taps.offset[0])

    def _computed(self, wanted: Values, activation: Activation) -> Values:
        """``activation(wanted)``, in as many layers as it has kinds of sums in it."""
        groups = list(self._expanded(np.arange(len(wanted)), wanted.without_offset()[None]))
        if len(groups) > 1 and activation.name == "softmax":
            return Values.of(
                self._pointwise([_plain(self._computed(wanted, LINEAR))], [], np.zeros(len(wanted)), activation)
            )
        result = Values.of(np.zeros(len(wanted), np.int64))
        for members, terms in groups:
            result[members] = self._summed(terms, wanted.offset[members], activation)
        return result

    def _expanded(self, members: Ints, terms: Values) -> Iterator[tuple[Ints, Values]]:
        """Groups of values, with their additions opened up into terms, each of which is placed or of one node."""
        row = 0
        while row < len(terms):
            owner = self._owner[terms.cells[row]]
            if (owner != owner[0]).any():
                label = labels([owner])
                for group in range(label.max() + 1):
                    yield from self._expanded(members[label == group], terms[:, label == group])
                return
            if owner[0] != _PLACED and isinstance(node := self.record.nodes[owner[0]], Added):
                opened = node.read_by(terms.cells[row] - self.record.starts[owner[0]]).without_offset()
                terms = Values.joined([terms[:row], opened.scaled(terms.scale[row]), terms[row + 1 :]])
            else:
                row += 1
        yield members, terms

    def _summed(self, terms: Values, offset: Floats, activation: Activation) -> Values:
        dense, products, taps, plain = [], [], [], []
        for term in (terms[row] for row in range(len(terms))):
            node, index = self.record.locate(term.cells)
            if self._owner[term.cells[0]] == _PLACED:
                held = self.held(term)
                plain.append(held.without_offset())
                offset = offset + held.offset
            elif isinstance(node, Weighted):
                dense.append(DenseTerm(node, index, term.scale))
            elif isinstance(node, Summed):
                weights, keys = term.scale * node.weights[:, index % node.neurons], [index % node.neurons, term.scale]
                taps.append(Taps(self.held(node.read_by(index)), weights, keys))
            elif isinstance(node, Squared):
                bases, gains = self._unscaled_zeros(self.held(node.read_by(index))), term.scale * node.weights[:, index]
                products += [_factors(bases[[tap, tap]], gain) for tap, gain in enumerate(gains)]
                offset = offset + term.scale * node.constant[index]
            else:
                assert isinstance(node, Multiplied)
                products.append(_factors(self._unscaled_zeros(self.held(node.read_by(index))), term.scale))
        if dense:
            if not (products or taps) and (own := self._dense(dense, plain, offset, activation)) is not None:
                return Values.of(own)
            plain, offset = plain + self._dense_alone(dense, offset), np.zeros_like(offset)
        if len(plain) == 1 and not (products or taps):
            if activation == LINEAR:
                return plain[0].scaled(1, offset)
            if np.all(plain[0].cells < 0):
                return Values.of(self.sources.constants(activation(self.sources.numbers(plain[0]) + offset)))
        return Values.of(self._pointwise([*taps, *map(_plain, plain)], products, offset, activation))

    def _dense_alone(self, terms: Sequence[DenseTerm], offset: Floats) -> list[Values]:
        """Held values that add up to the terms and the offset."""
        if (own := self._dense(terms, [], offset, LINEAR)) is not None:
            return [Values.of(own)]
        parts: list[Values] = []
        for term in terms:  # Their scales or offsets differ from one position to the next, so they must come after.
            bare = term._replace(scale=np.ones_like(term.scale))
            own = self._dense([bare], [], np.zeros_like(offset), LINEAR, at_any_cost=True)
            assert own is not None
            parts.append(Values.of(own).scaled(term.scale, 0 if parts else offset))
        return parts

    def _dense(
        self,
        terms: Sequence[DenseTerm],
        plain: Sequence[Values],
        offset: Floats,
        activation: Activation,
        at_any_cost: bool = False,
    ) -> Ints | None:
        """One Dense over all the terms' windows, if one can do it."""
        position = labels(term.places // term.node.neurons for term in terms)
        if position.any():
            keys = [key for term in terms for key in (term.places % term.node.neurons, term.scale)]
            grid = Grid(position, labels([*keys, offset]))
        else:
            grid = Grid.row(len(offset))
        is_too_wide = sum(term.node.weights.shape[1] for term in terms) > limits.MAX_WIDTH
        is_split_softmax = position.any() and activation.name == "softmax"
        if (grid.is_wasteful or is_too_wide or is_split_softmax) and not at_any_cost:
            return None
        at_positions, in_channels = firsts(grid.position), firsts(grid.channel)
        windows, matrices, bias = [], [], offset[in_channels]
        for node, places, scale in terms:
            window = self._columns(self.held(node.reads[places[at_positions] // node.neurons]))
            weights, gain = node.weights[places[in_channels] % node.neurons], scale[in_channels]
            windows.append(window.cells)
            matrices.append(gain[:, None] * (weights * window.scale.ravel()))
            bias = bias + gain * (weights @ (window.offset.ravel() - node.carried))
        cells = windows[0] if len(terms) == 1 else np.concatenate([w.reshape(len(w), 1, -1) for w in windows], 2)
        matrix = np.hstack(matrices)
        for values in plain:  # As in x + dense(x), they are free if the window has them already.
            if position.any() or not np.isin(values.cells, cells).all():
                return None
            order = np.argsort(cells, axis=None)
            matrix[grid.channel, order[np.searchsorted(cells.ravel()[order], values.cells)]] += values.scale
        return self._add(cells, Dense(matrix, bias), activation)[grid]

    def _pointwise(
        self, taps: Sequence[Taps], products: Sequence[Taps], offset: Floats, activation: Activation
    ) -> Ints:
        """A Sum, or with ``products`` a Product."""
        lefts, rights = ([part.values[side : side + 1] for part in products] for side in (0, 1))
        values = Values.joined([*lefts, *rights, *(part.values for part in taps)])
        keys = [offset, *(key for part in (*products, *taps) for key in part.keys)]
        sources = [channel_of(part.values.cells.max(axis=0)) for part in (*products, *taps)]
        grid = Grid.row(len(offset)) if activation.name == "softmax" else _pointwise_grid([*sources, *keys], keys)
        members, factors = grid.members(), 2 * len(products)
        cells, scale, shift = self._columns(values[:, members].moved(lambda array: array.swapaxes(0, 1)))
        weights = np.vstack([part.weights for part in taps] or [np.zeros((0, len(offset)))])[:, members[0]]
        operation: Operation = Sum(weights * scale[factors:], offset[members[0]] + (weights * shift[factors:]).sum(0))
        if products:
            assert isinstance(operation, Sum)
            gains = np.vstack([part.weights for part in products])[:, members[0]]
            gains = gains * scale[: len(products)] * scale[len(products) : factors]
            offsets = shift[:factors] / scale[:factors]
            are_squares = not any(np.subtract(*np.split(each, 2, -2)).any() for each in (cells[:, :factors], offsets))
            operation = Product(gains, offsets, operation, are_squares)
        return self._add(cells, operation, activation)[grid]

    def _columns(self, window: Values) -> Columns:
        """Padding takes whatever value its column's scale and offset turn into the one that the model has there."""
        if len(window) == 1:
            return Columns(window.cells, window.scale[0], window.offset[0])
        window = self._unscaled_zeros(window)
        is_constant = window.cells < 0
        real = window.moved(lambda array: np.take_along_axis(array, is_constant.argmin(axis=0)[None], 0))
        if not np.all(is_constant | ((window.scale == real.scale) & (window.offset == real.offset))):
            return Columns(self.exact(window), np.ones_like(real.scale[0]), np.zeros_like(real.offset[0]))
        scale, offset = (np.broadcast_to(part, is_constant.shape)[is_constant] for part in (real.scale, real.offset))
        cells = window.cells.copy()
        cells[is_constant] = self.sources.constants((self.sources.numbers(window[is_constant]) - offset) / scale)
        return Columns(cells, real.scale[0], real.offset[0])

    def _unscaled_zeros(self, held: Values) -> Values:
        """A value whose scale is 0 as the constant that it is, since that scale cannot be divided by."""
        is_flat, result = held.scale == 0, held.moved(np.copy)
        result[is_flat] = Values.of(self.sources.constants(held.offset[is_flat]))
        return result

    def _add(self, cells: Ints, operation: Operation, activation: Activation) -> Ints:
        """The new layer's own cells, (positions, neurons)."""
        positions, taps, channels = cells.shape
        neurons = operation.neurons(channels)
        limits.check_limit(max(neurons, taps), limits.MAX_WIDTH, "values in one layer")
        self._view_cells += cells.size
        limits.check_limit(self._view_cells, limits.MAX_VIEW_CELLS, "values in the windows of all layers")
        self.drafts.append(Draft(cells, operation, activation, self.sources.new(positions, neurons)))
        return self.drafts[-1].own


def _plain(held: Values) -> Taps:
    return Taps(held[None], np.ones((1, len(held))), [held.scale, held.offset])


def _factors(held: Values, gain: Floats) -> Taps:
    return Taps(held, gain[None], [*map(channel_of, held.cells), gain, *held.scale, *held.offset])


def _pointwise_grid(keys: Sequence[Floats | Ints], needed: Sequence[Floats | Ints]) -> Grid:
    """By ``keys``, so that a channel reads one channel. Failing that in one position, or by what is ``needed``."""
    grid, count = Grid.stacked(labels(keys)), len(keys[0])
    if not grid.is_wasteful:
        return grid
    return Grid.row(count) if count <= limits.MAX_WIDTH else Grid.stacked(labels(needed))


def _shared_clip(low: Floats, high: Floats) -> tuple[Activation, Floats, Floats]:
    """One activation, and the scale and offset after it that give each value its own limits."""
    if np.all(low == low[0]) and np.all(high == high[0]) and low[0] < high[0]:
        name = _NAMED_CLIPS.get((low[0], high[0]))
        if name or np.isfinite(high[0] - low[0]):
            shared = Activation(name) if name else Activation("clip", (low[0], high[0]))
            return shared, np.ones_like(low), np.zeros_like(low)
    if np.isfinite(high - low).all():
        return Activation("hard_tanh"), (high - low) / 2, (high + low) / 2
    if np.all(np.isfinite(low) != np.isfinite(high)):
        return Activation("relu"), np.where(np.isfinite(low), 1.0, -1.0), np.where(np.isfinite(low), low, high)
    raise QffError("a clip has both its limits at one infinity")
