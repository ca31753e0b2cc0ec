"""Work is counted from the sizes of arrays, so that a model always gives the same file. A unit is about 1 ns."""

from collections.abc import Sequence
from typing import NamedTuple

from qff.errors import QffError
from qff.network import Layer, Network
from qff.network.operations import Dense, Sum
from qff.proof.sound.difference import Difference, TurnSummary
from qff.proof.sound.shapes import shape_of

MOST_EFFORT = 1000.0


class _Allowance(NamedTuple):
    fixed: float
    for_each_multiply_add: float


# The least of these applies: a small network is soon proven tightly, and a large one hardly gains from more.
_ALLOWANCES = (_Allowance(2e8, 5e6), _Allowance(4.5e9, 3.5e5), _Allowance(1.5e10, 0))

# Of trying a row, on the float network and the simulator.
_ROW_INPUT, _ROW_NEURON, _ROW_CELL, _ROW_MULTIPLY_ADD = 75, 25, 6, 1 / 10
# Of bounding a batch of boxes.
_TURN, _TERM, _GATHERED_TERM, _TERM_MULTIPLY_ADD = 5e5, 1.5, 1.5, 1 / 40
_TAP, _TERM_OF_A_TAP = 1.5e5, 6  # In an operation that is not linear.
_MAPS_OF_A_VALUE = 3  # A value's symbol goes through the float weights, the board's, and their difference.
_STRAIGHT_NEURON, _CURVED_NEURON = 150, 400
_PAIRED_TERM, _MOST_PAIRINGS, _PAIR_OF_CLASSES = 2, 16, 200
_BLAMED_TERM = 6
# Of a certificate.
CERTIFYING_A_BATCH = 1e6
RANK, SWEEPS = 8, 8  # Of the ascent that proposes it.
_TARGET, _SWEPT_SYMBOL, _MATRIX_CELL, _LINK_MULTIPLY_ADD, _CHOLESKY_MULTIPLY_ADD = 3e4, 5, 3, 1 / 80, 1 / 100


def allowed_work(network: Network, effort: float) -> float:
    if not 0 < effort <= MOST_EFFORT:
        raise QffError(f"the proof's effort must be above 0 and at most {MOST_EFFORT:g}, not {effort:g}")
    return effort * min(fixed + each * network.multiply_adds for fixed, each in _ALLOWANCES)


def row_work(network: Network) -> float:
    neurons = sum(layer.width for layer in network.layers)
    cells = sum(layer.view.element.size for layer in network.layers if not _is_plain(layer))
    given = _ROW_INPUT * (network.inputs + network.states)
    return given + _ROW_NEURON * neurons + _ROW_CELL * cells + _ROW_MULTIPLY_ADD * network.multiply_adds


def bounding_work(difference: Difference, turns: Sequence[TurnSummary], blamed: bool) -> float:
    work = 0.0
    for reading, turn in zip(difference.readings, turns, strict=True):
        layer, neurons = difference.network.layers[reading.layer], turn.value.low.size
        of_values = neurons * sum(count for name, count in turn.symbols.items() if not name.of_error)
        of_errors = neurons * sum(count for name, count in turn.symbols.items() if name.of_error)
        softmax = layer.activation.name == "softmax"
        straight = softmax or shape_of(layer.activation).straight
        work += _TURN + (_MAPS_OF_A_VALUE * of_values + of_errors) * _term_work(layer)
        work += 0 if difference.layers[reading.layer].rule.linear else _TAP * layer.view.shape[1]
        work += neurons * (_STRAIGHT_NEURON if straight else _CURVED_NEURON)
        if softmax:
            work += _PAIRED_TERM * of_values * min(layer.width, _MOST_PAIRINGS)
            work += _PAIR_OF_CLASSES * neurons * layer.width
        if blamed:
            work += _BLAMED_TERM * neurons * len(difference.start.steps)
    return work


def _term_work(layer: Layer) -> float:
    """For one symbol at one of the layer's neurons."""
    _, taps, channels = layer.view.shape
    if not isinstance(layer.operation, Dense | Sum):
        return _TERM + _TERM_OF_A_TAP * taps
    gathering = 0 if _is_plain(layer) else _GATHERED_TERM * taps * channels / layer.neurons
    return _TERM + gathering + _TERM_MULTIPLY_ADD * layer.multiply_adds / layer.width


def certificate_work(symbols: int, coupled: int, linked: int) -> float:
    """For one value in one box. ``linked`` of the symbols depend on the first ``coupled``."""
    ascent = SWEEPS * RANK * (_SWEPT_SYMBOL * symbols + 2 * _LINK_MULTIPLY_ADD * linked * coupled)
    return (
        _TARGET + ascent + coupled**2 * (_MATRIX_CELL + _LINK_MULTIPLY_ADD * linked + _CHOLESKY_MULTIPLY_ADD * coupled)
    )


def _is_plain(layer: Layer) -> bool:
    """A dense layer, with no windows to gather."""
    return isinstance(layer.operation, Dense) and layer.view.positions == 1
