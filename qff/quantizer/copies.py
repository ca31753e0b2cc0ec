"""Adds a copy wherever values that need one scale could not have one. The function stays the same."""

from dataclasses import replace

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.errors import QffError
from qff.network import Layer, Network, View
from qff.network.activations import Activation
from qff.network.operations import Maximum, Normalise, Sum
from qff.network.view import CONSTANTS, INPUTS
from qff.quantizer.sharing import NOBODY, alike, owners


def with_copies(network: Network) -> Network:
    """The network that a program stands for, layer by layer. Its output layers come last, in their order."""
    for number in range(len(network.loops)):
        for maxima in (True, False):  # A copy before a maximum changes whose codes its readers get.
            network = _with_copies_in_loop(network, number, maxima)
    if network.next_state and (cells := _unfit_for_state(network, network.next_state)).any():
        copy, state = _copied(network, network.next_state, cells)
        network = replace(network, layers=(*network.layers, copy), next_state=state)
    order: list[int] = []
    for index in range(len(network.layers)):
        layer, loop = network.layers[index], next((loop for loop in network.loops if index in loop), None)
        at = order.index(loop.start) if loop and index > loop.start else len(order)
        if (cells := _unfit(network, layer)).any():
            if loop and np.isin(layer.view.source[cells], loop).any():
                raise QffError(f"the recurrence in layer {index + 1} carries values that cannot share one scale")
            copy, view = _copied(network, layer.view, cells)
            layers = [*network.layers[:index], replace(layer, view=view), *network.layers[index + 1 :], copy]
            order.insert(at, len(network.layers))
            network = replace(network, layers=tuple(layers))
        if index not in network.output_layers:
            order.append(index)
    return _reordered(network, [*order, *network.output_layers])


def preimage(activation: Activation, values: Floats) -> Floats:
    """What gives these values through the activation, or NaN where its codes may not hold them."""
    if (ramp := activation.ramp) and ramp.gain:
        return np.where((ramp.low <= values) & (values <= ramp.high), (values - ramp.offset) / ramp.gain, np.nan)
    return np.where(values == activation(np.zeros(1)), 0.0, np.nan)


def _can_hold(network: Network, sources: Ints, values: Floats) -> Flags:
    holds = sources == INPUTS
    for source in np.unique(sources[sources >= 0]).tolist():
        layer, own = network.layers[source], sources == source
        fixed_scale = isinstance(layer.operation, Normalise)
        holds[own] = values[own] == 0 if fixed_scale else np.isfinite(preimage(layer.activation, values[own]))
    return holds


def _unfit_for_state(network: Network, state: View) -> Flags:
    return ~_can_hold(network, owners(network, state).source, np.zeros(state.shape))


def _unfit(network: Network, layer: Layer) -> Flags:
    """The cells of the view that need a copy."""
    view = layer.view
    source, padding = alike(layer, owners(network, view).source), alike(layer, view.source) == CONSTANTS
    owner = source.max(axis=0)
    unfit = (owner == NOBODY) | ((source != owner) & ~padding).any(axis=0)
    if isinstance(layer.operation, Maximum | Normalise):
        unfit |= padding.any(axis=0) | (owner == INPUTS)  # A gain of counts may be negative.
    elif padding.any():
        values = network.constants[np.where(padding, alike(layer, view.element), 0)]
        value = np.take_along_axis(values, padding.argmax(axis=0)[None], axis=0)[0]
        unfit |= (padding & ((values != value) | ~_can_hold(network, owner, value))).any(axis=0)
    return np.broadcast_to(unfit, source.shape).reshape(view.shape)


def _copied(network: Network, view: View, cells: Flags) -> tuple[Layer, View]:
    """A layer that copies those cells, and the view through it if it is added after all the others."""
    (source, element), inverse = np.unique([view.source[cells], view.element[cells]], axis=1, return_inverse=True)
    constant = source == CONSTANTS
    bias = np.zeros(len(source))
    bias[constant] = network.constants[element[constant]]
    originals = View(np.where(constant, INPUTS, source)[None, None], np.where(constant, 0, element)[None, None])
    through = View(view.source.copy(), view.element.copy())
    through.source[cells], through.element[cells] = len(network.layers), inverse.ravel()
    return Layer(originals, Sum(1.0 * ~constant[None], bias)), through


def _with_copies_in_loop(network: Network, number: int, maxima: bool) -> Network:
    """A first step may read what the loop's own codes cannot hold: a learned state, or another layer's values."""
    index = network.loops[number].start
    while index in (loop := network.loops[number]):
        layer = network.layers[index]
        cells = _unfit(network, layer)
        if isinstance(layer.operation, Maximum) == maxima and np.isin(layer.view.source[cells], loop).any():
            columns = View(layer.view.source[:, cells[0]][:, None], layer.view.element[:, cells[0]][:, None])
            network = _inserted(*_merger(network, loop, columns, not maxima), columns, number, index)
            index += 1
        index += 1
    return network


def _merger(network: Network, loop: range, columns: View, owners_are_final: bool) -> tuple[Network, Layer]:
    """A copy as a sum of what the loop gives, what other layers give, and constants, each in a scale of its own."""
    inside, constant = np.isin(columns.source, loop), columns.source == CONSTANTS
    values = np.zeros(columns.shape)
    values[constant] = network.constants[columns.element[constant]]
    owner = np.where(inside[-1], owners(network, columns).source[-1], INPUTS).ravel()
    padding = values[0, 0].copy()
    # A board carries one first value for all of a layer's readers, so they must all choose the same padding.
    for column in np.flatnonzero(~_can_hold(network, np.maximum(owner, INPUTS), padding) & owners_are_final):
        padding[column] = network.layers[owner[column]].activation(np.zeros(1))[0]
    fills = np.hstack([padding + 0 * values, 0 * values, np.where(inside, 0.0, values - padding)])
    reads = np.hstack([inside, ~inside & ~constant, np.zeros_like(inside)])
    taps = (reads | (fills != 0)).any(axis=(0, 2))
    constants, numbers = np.unique(fills, return_inverse=True)
    source = np.where(reads, columns.source, CONSTANTS)
    element = np.where(reads, columns.element, len(network.constants) + numbers.reshape(fills.shape))
    view = View(source[:, taps], element[:, taps])
    network = replace(network, constants=np.concatenate([network.constants, constants]))
    return network, Layer(view, Sum(np.ones(view.shape[1:]), np.zeros(view.shape[2])))


def _inserted(network: Network, copy: Layer, columns: View, number: int, index: int) -> Network:
    """With the copy before that layer of that loop. It and the rest of the loop read those columns through it."""
    layers, loop, new = list(network.layers), network.loops[number], len(network.layers)
    channels = {path: channel for channel, path in enumerate(_paths(columns))}
    for reader in range(index, loop.stop):
        view = layers[reader].view
        channel = np.reshape([channels.get(path, -1) for path in _paths(view)], view.shape[1:])
        element = np.arange(view.positions)[:, None, None] * copy.neurons + channel
        through = View(np.where(channel < 0, view.source, new), np.where(channel < 0, view.element, element))
        layers[reader] = replace(layers[reader], view=through)
    network = _reordered(replace(network, layers=(*layers, copy)), [*range(index), new, *range(index, new)])
    loops = (*network.loops[:number], range(loop.start, loop.stop + 1), *network.loops[number + 1 :])
    return replace(network, loops=loops)


def _paths(view: View) -> list[bytes]:
    """What each column reads, at all its positions."""
    return [column.tobytes() for column in np.vstack([view.source, view.element]).reshape(2 * view.positions, -1).T]


def _reordered(network: Network, order: list[int]) -> Network:
    if order == sorted(order):
        return network
    place = np.argsort(order)

    def moved(view: View) -> View:
        return View(np.where(view.source < 0, view.source, place[np.maximum(view.source, 0)]), view.element)

    return replace(
        network,
        layers=tuple(replace(network.layers[index], view=moved(network.layers[index].view)) for index in order),
        output_layers=tuple(int(place[index]) for index in network.output_layers),
        loops=tuple(range(place[loop.start], place[loop.start] + len(loop)) for loop in network.loops),
        next_state=network.next_state and moved(network.next_state),
    )
