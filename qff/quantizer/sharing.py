"""Finds which values must share a scale.

A layer has one set of integer weights for all its positions, so a column of its window needs the same scale at each.
A maximum and the state only hand codes on, so their scales are those of the layer that made the codes: their owner.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.network import Layer, Network, View
from qff.network.operations import Maximum, Normalise
from qff.network.view import CONSTANTS, INPUTS, STATE

NOBODY = -4  # The owner of a constant, or of a state that nothing writes.


class Owners(NamedTuple):
    """For each cell of a view, the source that chooses its scale, and the channel there."""

    source: Ints
    channel: Ints


def owners(network: Network, view: View) -> Owners:
    source, element = view.source.copy(), view.element.copy()
    for _ in range(len(network.layers) + network.states + 1):
        steps = [
            (source == each, earlier) for each in np.unique(source).tolist() if (earlier := _handed_on(network, each))
        ]
        if not steps:
            break
        for cells, earlier in steps:
            picked = element[cells]
            source[cells], element[cells] = earlier.source[:, 0].ravel()[picked], earlier.element[:, 0].ravel()[picked]
    for each in np.unique(source).tolist():
        if each == CONSTANTS or _handed_on(network, each):
            source[source == each] = NOBODY
        elif each != INPUTS:
            element[source == each] %= network.layers[each].neurons
    return Owners(source, element)


def _handed_on(network: Network, source: int) -> View | None:
    if source >= 0 and isinstance(network.layers[source].operation, Maximum):
        return network.layers[source].view
    return network.next_state if source == STATE else None


def alike(layer: Layer, cells: Ints) -> Ints:
    """An array in the shape of the layer's view, as one column for each set of cells that needs one scale."""
    positions, _, channels = cells.shape
    if isinstance(layer.operation, Normalise):
        return cells.reshape(-1, 1)
    return cells.reshape(-1, channels) if isinstance(layer.operation, Maximum) else cells.reshape(positions, -1)


def column_owners(network: Network, layer: Layer) -> Owners:
    """(taps, channels), from the first position at which the cell is not padding."""
    cells = owners(network, layer.view)
    first = (cells.source != NOBODY).argmax(axis=0)[None]
    return Owners(*(np.take_along_axis(part, first, axis=0)[0] for part in cells))


class Ties(NamedTuple):
    """Of one owner's channels."""

    groups: Ints  # Channels with the same number, counted from 0, share a scale.
    needed: Interval  # Padding and first states, which the codes must hold. Empty where there are none.

    def joined(self, sets: Sequence[Ints]) -> "Ties":
        """With the channels of each set in one group too."""
        count = int(self.groups.max()) + 1
        pairs = [self.groups[each] * count + self.groups[each[0]] for each in sets]
        return self._replace(groups=_groups(count, pairs)[self.groups])

    def hull(self, interval: Interval) -> Interval:
        return Interval(self.extreme(np.minimum, interval.low), self.extreme(np.maximum, interval.high))

    def extreme(self, which: np.ufunc, values: Floats) -> Floats:
        """For each channel, along the last axis, the least or greatest value in its group."""
        return self.of_groups(which, values)[..., self.groups]

    def of_groups(self, which: np.ufunc, values: Floats) -> Floats:
        order = np.argsort(self.groups, kind="stable")
        return which.reduceat(values[..., order], np.flatnonzero(np.diff(self.groups[order], prepend=-1)), axis=-1)


def ties(network: Network, stream: bool = False) -> dict[int, Ties]:
    """For the inputs and each layer of a network that has been through ``with_copies``."""
    sizes = {INPUTS: network.inputs} | {index: layer.neurons for index, layer in enumerate(network.layers)}
    pairs: dict[int, list[Ints]] = {source: [] for source in sizes}
    needed = {source: Interval(np.full(size, np.inf), np.full(size, -np.inf)) for source, size in sizes.items()}

    def need(cells: Owners, values: Floats) -> None:
        for source in np.unique(cells.source).tolist():
            own = cells.source == source
            np.minimum.at(needed[source].low, cells.channel[own], values[own])
            np.maximum.at(needed[source].high, cells.channel[own], values[own])

    read = np.zeros(network.inputs, bool)
    for layer in network.layers:
        view, cells, columns = layer.view, owners(network, layer.view), column_owners(network, layer)
        padding = view.source == CONSTANTS
        source, channel = (np.where(padding, column, part) for column, part in zip(columns, cells, strict=True))
        need(Owners(source[padding], channel[padding]), network.constants[view.element[padding]])
        read[channel[source == INPUTS]] = True
        sets = [(alike(layer, source), alike(layer, channel))]
        if view.positions > 1 and (source == INPUTS).all():  # One sensor's readings, which may as well share a range.
            sets.append((source.reshape(-1, view.shape[2]), channel.reshape(-1, view.shape[2])))
        for sources, channels in sets:
            for each in np.unique(sources[0]).tolist():
                own = channels[:, sources[0] == each]
                pairs[each].append(np.unique(own * sizes[each] + own[0]))
    if network.next_state:
        need(owners(network, network.next_state), np.zeros(network.next_state.shape))
    if stream and network.window is not None:
        pairs[INPUTS].append((network.window * network.inputs + network.window[0]).ravel())
        read[:] = True
    groups = {source: _groups(size, pairs[source]) for source, size in sizes.items()}
    groups[INPUTS] = _extended(groups[INPUTS], read)
    return {source: Ties(groups[source], needed[source]) for source in sizes}


def _groups(size: int, pairs: list[Ints]) -> Ints:
    first, second = np.divmod(np.concatenate([np.zeros(0, np.int64), *pairs]), size)
    if (first == second).all():
        return np.arange(size)
    from scipy.sparse import coo_array, csgraph  # Slow to import, and a chain does without.

    return csgraph.connected_components(coo_array((np.ones(len(first)), (first, second)), (size, size)))[1].astype(
        np.int64
    )


def _extended(groups: Ints, read: Ints) -> Ints:
    """Inputs that nothing reads join their channel, so that a file can store one record for each channel."""
    count, index = len(np.unique(groups[read])), np.arange(len(groups))
    if count and count < read.sum():
        for pattern in (index % count, index * count // len(groups)):
            if len(np.unique(pattern[read] * len(groups) + groups[read])) == len(np.unique(pattern[read])) == count:
                return pattern
    return groups
