"""What a model does to each input before its first layer. The fold hides that in the weights."""

import numpy as np

from qff.arrays import Floats
from qff.importers.record.nodes import Activated, Bounds, Elementwise, Record, Windowed


def input_scaling(record: Record) -> Floats:
    """A row of gains and one of offsets, as each input's first reader has them. NaN for an input that nothing reads."""
    inputs = record.nodes[0].size
    found = np.full((2, inputs), np.nan)
    # For the cells that are an input but for scaling and clipping: their first, and each one's input, gain and offset.
    passed = [(0, np.arange(inputs), np.ones(inputs), np.zeros(inputs))]
    for node, start in zip(record.nodes, record.starts, strict=False):
        if not np.isnan(found).any():
            break
        if not isinstance(node, Elementwise | Windowed):
            continue
        reads = node.reads
        for first, sources, gains, offsets in passed[:]:
            own = (first <= reads.cells) & (reads.cells < first + len(sources))
            places, scale = reads.cells[own] - first, reads.scale[own]
            scaling = np.array([gains[places] * scale, offsets[places] * scale + reads.offset[own]])
            if isinstance(node, Activated) and isinstance(node.activation, Bounds) and own.all():
                passed.append((start, sources[places], scaling[0], scaling[1]))
            else:
                new = np.isnan(found[0, sources[places]]) & (scale != 0)
                found[:, sources[places][new]] = scaling[:, new]
    return found
