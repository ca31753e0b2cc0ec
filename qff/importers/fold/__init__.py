"""From a record to a Network. Only here is it known who reads each value, and so what can share a layer."""

from dataclasses import replace

import numpy as np

from qff.importers.fold import loops, outputs, squares
from qff.importers.fold.drafts import without_unread
from qff.importers.fold.lanes import in_lanes
from qff.importers.fold.merging import with_activations_before_maxima, with_linear_layers_merged, with_siblings_merged
from qff.importers.fold.numbering import numbered
from qff.importers.fold.placing import Placer
from qff.importers.fold.usage import Usage
from qff.importers.record.tensor import Tensor
from qff.network import Network


def fold(output: Tensor) -> Network:
    """The network that computes ``output`` and the record's next state. It has no names yet, and no decision."""
    state = output.record.next_state
    values, low, high = outputs.without_final_clips(output)
    record = with_linear_layers_merged(output.record, Usage.of(output.record, values, state))
    record = squares.with_squares_summed(record, Usage.of(record, values, state))
    placer = Placer(record, Usage.of(record, values, state))
    held = placer.held(values)
    next_state = np.zeros(0, np.int64) if state is None else placer.exact(placer.held(state), only_inexact=True)

    ends = np.append(held.cells, next_state)
    layers = with_activations_before_maxima(without_unread(placer.drafts, ends), ends)
    layers = squares.with_bins_in_reading_order(squares.with_absolute_values_shared(layers, ends))
    layers = in_lanes(layers, placer.sources)
    layers = with_siblings_merged(loops.rolled(layers), held.cells)
    layers, last, output_map = outputs.with_output_layers(layers, held, next_state)
    network = numbered(placer.sources, layers, last, next_state, replace(output_map, low=low, high=high))
    outputs.check(network)
    return network
