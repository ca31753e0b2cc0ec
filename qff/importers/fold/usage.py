"""Who reads each cell of a record."""

from dataclasses import dataclass

import numpy as np

from qff.arrays import Flags, Ints
from qff.importers.record.nodes import (
    Activated,
    Added,
    Elementwise,
    Largest,
    Multiplied,
    Node,
    Normalised,
    Record,
    Values,
    Weighted,
    Windowed,
)
from qff.network.activations import Activation


@dataclass(frozen=True, eq=False)
class Usage:
    """Each array has an entry for each cell."""

    readers: Ints  # Only those that an output or the state needs. A cell with none is dropped.
    is_kept: Flags  # In a layer. Any other sum or product is computed by the one addition or activation that reads it.
    form: Values  # The scale and offset with which a kept sum or product is best held.

    @classmethod
    def of(cls, record: Record, outputs: Values, state: Values | None) -> "Usage":
        size = record.starts[-1]
        readers, is_kept, form = np.zeros(size, np.int64), np.zeros(size, bool), Values.of(np.arange(size))
        is_weighted = np.repeat([isinstance(node, Weighted) for node in record.nodes], np.diff(record.starts))
        unscalable = [] if state is None else [state]  # Their readers have no weights to fold a scale into.
        for end in (outputs, *unscalable):
            readers[end.cells] += 1
            is_kept[end.cells] = True
        for node, start in reversed(list(zip(record.nodes, record.starts, strict=False))):
            own = slice(start, start + node.size)
            if not (isinstance(node, Elementwise | Windowed) and readers[own].any()):
                continue
            if isinstance(node, Activated) and node.is_softmax:
                readers[own] = np.maximum(readers[own], 1)
            read = node.read_by(np.flatnonzero(readers[own]))
            if isinstance(node, Added):
                np.add.at(readers, read.cells, 1)  # A value that is broadcast into a sum is worth computing once.
                form.offset[own] = node.reads.offset.sum(axis=0)
            else:
                readers[read.cells] += 1
            is_kept[read.cells] |= not isinstance(node, Added | Activated) or _may_be_carried(record, node)
            if isinstance(node, Largest | Normalised):
                unscalable.append(read)
            _prefer(form, read[is_weighted[read.cells]])  # So that a layer holds its own bias.
        for cells in record.carried:  # So that the last step has the same layers as the others.
            is_kept[cells] |= readers[cells] > 0
        for read in unscalable:
            _prefer(form, read)
        return cls(readers, is_kept | (readers > 1), form)


def _may_be_carried(record: Record, node: Node) -> bool:
    """Whether a node activates a product or a sum of two, as the state of a cell that is spelled out would be."""
    if not (isinstance(node, Activated) and isinstance(node.activation, Activation)) or node.activation.is_steep:
        return False
    before = record.locate(node.reads.cells)[0]
    terms = [record.locate(cells)[0] for cells in before.reads.cells] if isinstance(before, Added) else [before]
    return all(isinstance(term, Multiplied) for term in terms)


def _prefer(form: Values, read: Values) -> None:
    usable = read[read.scale != 0]
    form[usable.cells] = usable
