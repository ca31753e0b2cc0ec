"""Sums of squares: an RMS, a band's power, a reconstruction error."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qff.arrays import Flags, Ints
from qff.importers.fold.drafts import Draft, Index
from qff.importers.fold.grid import firsts
from qff.importers.fold.usage import Usage
from qff.importers.record.nodes import Activated, Record, Squared, Summed, Values, Weighted
from qff.importers.record.squares import MOST_SQUARES, Squares, squares_in
from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense, Product, Sum


def with_squares_summed(original: Record, usage: Usage) -> Record:
    """A square needs twice the bits of its base, which a total has and a code has not. So one layer does both."""
    record = copy.copy(original)
    record.nodes = list(original.nodes)
    is_steep = _read_by_steep_activations(record, usage)
    for number, node in enumerate(record.nodes):
        own, squares = np.arange(*record.starts[number : number + 2]), None
        if isinstance(node, Summed) and usage.readers[own].any():
            squares = squares_in(record, Values.of(own))
        elif isinstance(node, Weighted) and is_steep[own].any():
            squares = _of_filters(record, node)
        if squares:
            record.nodes[number] = Squared(*squares)
    return record


def _read_by_steep_activations(record: Record, usage: Usage) -> Flags:
    is_read = np.zeros(record.starts[-1], bool)
    for node, start in zip(record.nodes, record.starts, strict=False):
        if isinstance(node, Activated) and isinstance(node.activation, Activation) and node.activation.is_steep:
            is_read[node.reads.cells[usage.readers[start : start + node.size] > 0]] = True
    return is_read


def _of_filters(record: Record, node: Weighted) -> Squares | None:
    """A bank of filters on a power spectrum, each of which reads few bins."""
    used = (node.weights != 0).sum(axis=1).max()
    if (node.weights < 0).any() or not 0 < used <= MOST_SQUARES // 2:
        return None
    columns = np.argsort(node.weights == 0, axis=1, kind="stable")[:, :used].T
    taps = node.reads.moved(lambda array: array.reshape(node.positions, -1)).scaled(1, -node.carried)
    found = squares_in(record, taps.moved(lambda array: array[:, columns].swapaxes(0, 1).reshape(used, -1)))
    weights = np.tile(np.take_along_axis(node.weights.T, columns, axis=0), node.positions)
    return found.summed(weights) if found and len(found.weights) * used <= MOST_SQUARES else None


def _sums_squares(draft: Draft) -> bool:
    return isinstance(draft.operation, Product) and draft.operation.squares and len(draft.operation.gains) > 1


def with_bins_in_reading_order(drafts: Sequence[Draft]) -> list[Draft]:
    """A dense layer gives its neurons in the order in which a sum of squares reads them, which then gathers nothing."""
    ordered = list(drafts)
    if not any(map(_sums_squares, drafts)):
        return ordered
    index = Index(drafts)
    for reader in filter(_sums_squares, drafts):
        found = index(reader.cells[0].ravel())
        for number in index.layers(reader.cells[0]):
            draft = drafts[number]
            if isinstance(dense := draft.operation, Dense):
                read = found.element[found.source == number] % len(dense.bias)
                neurons = np.append(read, np.arange(len(dense.bias)))
                order = np.argsort(firsts(neurons))
                operation = Dense(dense.weights[order], dense.bias[order])
                ordered[number] = replace(draft, operation=operation, own=draft.own[:, order])
    return ordered


def with_absolute_values_shared(drafts: Sequence[Draft], ends: Ints) -> list[Draft]:
    """A layer that is read only for its squares and its absolute values, as for an RMS and a peak, holds the latter."""
    kept = dict(enumerate(drafts))
    for number, draft in enumerate(drafts):
        if draft.activation.name != "abs" or not draft.only_copies:
            continue
        source, *others = Index(drafts).layers(draft.cells) or [-1]
        first = kept.get(source)
        if others or not first or first.activation != LINEAR or not isinstance(first.operation, Dense | Sum):
            continue
        if (
            np.isin(ends, first.own).any()
            or np.isin(ends, draft.own).any()
            or not np.isin(draft.cells, first.own).all()
        ):
            continue
        if all(each is kept[number] or _only_squares(each, first.own) for each in kept.values()):
            kept[source] = replace(first, activation=draft.activation)
            del kept[number]
            kept = {at: _reading(each, draft.own.ravel(), draft.cells.ravel()) for at, each in kept.items()}
    return list(kept.values())


def _only_squares(draft: Draft, cells: Ints) -> bool:
    reads, product = np.isin(draft.cells, cells).sum(axis=0) > 0, draft.operation
    if not (isinstance(product, Product) and product.squares):
        return not reads.any()
    return not (reads[len(product.offsets) :].any() or product.offsets[reads[: len(product.offsets)]].any())


def _reading(draft: Draft, old: Ints, new: Ints) -> Draft:
    """With other cells in place of the ``old`` ones, which are in order."""
    places = np.searchsorted(old, draft.cells).clip(0, len(old) - 1)
    return replace(draft, cells=np.where(old[places] == draft.cells, new[places], draft.cells))
