"""From drafts to the layers of a Network."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from qff import limits
from qff.arrays import Ints
from qff.importers.fold.drafts import Draft, Index, Sources
from qff.importers.fold.grid import firsts, labels
from qff.importers.record.linear import collected
from qff.importers.record.nodes import Values
from qff.network import Layer, Network, OutputMap, View
from qff.network.operations import Dense
from qff.network.view import INPUTS, STATE


def numbered(
    sources: Sources,
    drafts: Sequence[Draft],
    last: Sequence[Draft],
    next_state: Ints,
    output_map: OutputMap,
) -> Network:
    """The drafts in their order, then the output layers."""
    drafts = [*drafts, *last]
    limits.check_limit(len(drafts), limits.MAX_DEPTH, "layers")
    index, constants = Index(drafts, sources.givens), list[float]()

    def view(cells: Ints) -> View:
        """Each channel has constants of its own, since each may be encoded in its own way."""
        found, is_constant = index(cells), cells < 0
        if is_constant.any():
            channel = np.nonzero(is_constant)[2]
            order = np.argsort(channel, kind="stable")
            label = labels([channel[order], cells[is_constant][order]])
            found.element[is_constant] = len(constants) + label[np.argsort(order)]
            constants.extend(sources.numbers(Values.of(cells[is_constant][order][firsts(label)])))
        return found

    drafts = [_in_order(draft, index, sources) for draft in drafts]
    layers = [Layer(view(draft.cells), draft.operation, draft.activation) for draft in drafts]
    inputs, state = len(sources.givens[INPUTS]), view(next_state[None, None]) if STATE in sources.givens else None
    runs = (list(run) for loop, run in groupby(range(len(drafts)), lambda i: drafts[i].loop) if loop is not None)
    return Network(
        inputs,
        tuple(layers if state or len(last) > 1 else _as_chain(layers, inputs)),
        tuple(range(len(layers) - len(last), len(layers))),
        output_map,
        constants=np.array(constants),
        loops=tuple(range(run[0], run[-1] + 1) for run in runs),
        next_state=state,
    )


def _in_order(draft: Draft, index: Index, sources: Sources) -> Draft:
    """A Dense at one position reads each value once, as its sources hold them, and has no need of constants."""
    if not isinstance(draft.operation, Dense) or len(draft.cells) > 1 or np.all(draft.cells < 0):
        return draft
    cells, weights = collected(draft.cells.ravel(), draft.operation.weights)
    bias = draft.operation.bias + weights[:, cells < 0] @ sources.numbers(Values.of(cells[cells < 0]))
    found = index(cells)
    order = np.lexsort((found.element, found.source))
    order = order[cells[order] >= 0]
    return replace(draft, cells=cells[None, None, order], operation=Dense(weights.take(order, axis=1), bias))


def _as_chain(layers: list[Layer], inputs: int) -> list[Layer]:
    """A board gathers nothing for dense layers that each read all of the one before, so a few zeros are worth it."""
    chain = []
    for number, layer in enumerate(layers):
        source, width = (number - 1, layers[number - 1].width) if number else (INPUTS, inputs)
        reads_one = layer.view.positions == 1 and np.all(layer.view.source == source)
        if not (isinstance(layer.operation, Dense) and reads_one and width <= limits.MAX_WIDTH):
            return layers
        weights = np.zeros((layer.neurons, width))
        weights[:, layer.view.element.ravel()] = layer.operation.weights
        chain.append(Layer(View.of(source, width), Dense(weights, layer.operation.bias), layer.activation))
    return chain
