"""Pairs each float layer with its stages, in the float network's units."""

from typing import NamedTuple

import numpy as np

from qff.arrays import Flags, Floats, Ints
from qff.network import Layer, Network
from qff.network.view import CONSTANTS, INPUTS, STATE
from qff.program import IntegerLayer, Program
from qff.program.stages import Softmax
from qff.program.stages.stage import LARGEST_CODE
from qff.proof.sound.rules import RULES, Rule
from qff.proof.sound.scales import LayerMeanings, Meaning, input_meaning, layer_meanings, state_scale
from qff.proof.sound.span import LONGEST_SUM, Span, slack
from qff.proof.sound.unprovable import assume
from qff.proof.sound.wiring import ANOTHER_SHAPE, Numbering, check_wiring


class PairedLayer(NamedTuple):
    exact: Layer
    integer: IntegerLayer
    meanings: LayerMeanings
    rule: Rule
    misreading: Span | None  # For each cell of the view: what the rule takes its code for, less what that stands for.


def pair_layers(network: Network, program: Program) -> list[PairedLayer]:
    paddings, numbering = check_wiring(network, program), Numbering(network)
    meanings = [layer_meanings(layer) for layer in program.layers]
    of_sources = {
        CONSTANTS: np.array([np.ones_like(network.constants), network.constants, np.abs(network.constants)]),
        STATE: np.array(Meaning.of(state_scale(program))),
        INPUTS: np.array(input_meaning(program)),
    } | {index: np.tile(meanings[index].handed_on, layer.view.positions) for index, layer in enumerate(network.layers)}
    of_values = np.hstack([of_sources[source] for source in numbering.sources])

    paired = []
    for layer, integer, own, padding in zip(network.layers, program.layers, meanings, paddings, strict=True):
        kind = RULES[type(layer.operation)]
        assume(type(integer.operation) is kind.stage_type, ANOTHER_SHAPE)
        assume(isinstance(integer.activation, Softmax) == (layer.activation.name == "softmax"), ANOTHER_SHAPE)
        longest_sum = max(layer.multiply_adds // layer.width, layer.view.shape[2])
        assume(longest_sum < LONGEST_SUM, "a neuron has too many inputs")
        constant = layer.view.source == CONSTANTS
        cells = Meaning(*of_values[:, numbering.of_view(layer.view)])
        rule = kind(layer.operation, integer.operation, _usual(cells, constant, padding), own.before)
        paired.append(PairedLayer(layer, integer, own, rule, misreading(cells, rule.reads_as, constant, padding)))
    return paired


def _usual(cells: Meaning, constant: Flags, padding: Ints) -> Meaning:
    """One weight serves a tap's channel at every position. Its codes should mean the same, so this takes the first."""
    zeros = cells.zero.copy()
    zeros[constant] -= padding  # For a tap that is padding everywhere. A constant's step is 1.
    first = constant.argmin(axis=0)[None]
    step, zero = (np.take_along_axis(part, first, axis=0)[0] for part in (cells.step, zeros))
    return Meaning(step, zero, np.maximum(cells.zero_size.max(axis=0), np.abs(zero)))


def misreading(cells: Meaning, read_as: Meaning, constant: Flags, padding: Ints) -> Span | None:
    """Padding seldom has a code of its own, and a faulty quantizer can mix scales."""
    alike = (cells.step == read_as.step) & (cells.zero == read_as.zero) & (cells.zero_size <= read_as.zero_size)
    if alike.all() and not constant.any():
        return None
    codes: Floats = np.zeros(constant.shape)
    codes[constant] = padding
    by_step = np.where(constant, 0, LARGEST_CODE * np.abs(read_as.step - cells.step))
    size = read_as.size + np.where(constant, cells.zero_size, cells.size)
    return Span.around(read_as.step * codes + read_as.zero - cells.zero, by_step + slack(size))
