"""Leaving any one source of error out of the rule for a graph's operation turns a check red."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from qff.network import Layer, Network, OutputMap, View, operations
from qff.network.view import CONSTANTS, INPUTS
from qff.program import IntegerLayer, LayerScales, Program, Scale, stages
from qff.program.windows import PADDING, Windows
from qff.proof.sound import pairing
from qff.proof.sound.rules import linear, maximum, normalise
from qff.proof.sound.rules import product as products
from qff.proof.sound.span import Span
from tests.proof import checks
from tests.proof.test_any_program import bounds_over
from tests.proof.test_can_fail import nothing, rescale

ZERO, ONE = np.zeros(1), np.ones(1)


def single(operation, stage, cells, step=1.0, offset=0):
    """One layer on counts. ``stage`` takes the windows."""
    cells = np.array([cells])
    count, layer = cells.size, Layer(View(np.full_like(cells, INPUTS), cells), operation)
    network = Network(count, (layer,), (0,), OutputMap.identity(layer.width), ZERO)
    zeros, scale = np.zeros(count, np.int64), Scale(np.full(layer.width, step), np.zeros(layer.width))
    inputs = stages.Inputs(True, zeros - 32000.0, zeros + 32000.0, zeros, zeros + offset, zeros)
    outputs = stages.Outputs(np.full(layer.width, int(math.log2(step))))
    integer = IntegerLayer(stage(Windows(cells)), None, LayerScales("linear", scale, scale), None, outputs)
    return network, Program.of_layers(inputs, [integer])


def added(weight=1.0):
    def stage(windows):
        return stages.Sum(np.ones((2, 1), np.int64), rescale(), windows=windows)

    return single(operations.Sum(np.array([[1.0], [weight]]), ZERO), stage, [[0], [1]])


def multiplied(gain=1.0, offset=0.0, shift=0, multiplier=1 << 11, narrow=0):
    """With no arguments, the board is exact for inputs that are multiples of 8."""
    rest = operations.Sum(np.zeros((0, 1)), ZERO)
    exact = operations.Product(np.array([[gain]]), np.array([[offset], [0.0]]), rest)
    fields = np.array([shift, 0]), np.zeros((2, 1), np.int64), np.array([[multiplier]]), np.zeros((0, 1), np.int64)

    def stage(windows):
        return stages.Product(*fields, rescale(), windows=windows)

    network, program = single(exact, stage, [[0], [1]], 2.0 ** (16 + shift + 2 * narrow) / multiplier)
    inputs = replace(program.inputs, narrow=narrow + 1, boost=program.inputs.boost + 1)  # A factor has 15 bits.
    return network, Program.of_layers(inputs, program.layers)


def padded():
    """A layer copies the padding and the first input, and the next adds them. The padding's code stands for 5."""
    network, program = added()
    cells, scale = np.array([[[PADDING]], [[0]]]), Scale(ONE, ZERO - 32768)
    copy = Layer(View(np.where(cells == PADDING, CONSTANTS, INPUTS), 0 * cells), operations.Sum(ONE[None], ZERO))
    reader = replace(network.layers[0], view=View(np.zeros((1, 2, 1), int), np.array([[[0], [1]]])))
    stage = stages.Sum(np.ones((1, 1), np.int64), rescale(bias=32768), windows=Windows(cells, np.array([[5]])))
    first, (last,) = IntegerLayer(stage, stages.Curve(), LayerScales("linear", scale, scale)), program.layers
    last = last._replace(operation=replace(last.operation, windows=Windows(np.array([[[0], [4]]]))))
    return replace(network, layers=(copy, reader), output_layers=(1,)), Program.of_layers(program.inputs, [first, last])


def normalised(centred=False, floor=1, epsilon=1 / 4, channels=4):
    def stage(windows):
        return stages.Normalise(None if centred else 0, floor, windows=windows)

    return single(operations.Normalise(centred, epsilon), stage, [range(channels)], math.sqrt(channels) / 2**15)


def pooled():
    """The second tap's codes are off, so the board picks it where the float network cannot."""
    return single(
        operations.Maximum(), lambda windows: stages.Maximum(windows=windows), [[0], [1]], offset=np.array([0, -50])
    )


def grid(*axes):
    return np.array(list(product(*axes)), float)


def by_the_float_network(taps, original=maximum.can_win):
    return original(taps) & np.array([True, False])[:, None, None]


def left_error_alone(left, right):
    return left.error.times_any(right.board)


def right_error_alone(left, right):
    return right.error.times_any(left.value.span)


SMALL = grid(range(-7, 8), range(-7, 8))
TINY_FOURS = grid(*[[-3, 0, 1, 5]] * 4)
FOURS = np.random.default_rng(0).integers(-16000, 16000, (3000, 4)).astype(float)
SOURCES = {
    "a sum's weights": (added(1.01), SMALL, linear, "weight_error", lambda exact, _: 0 * exact.weights),
    "padding": (padded(), SMALL, pairing, "misreading", lambda *_: None),
    "a product's gain": (multiplied(gain=1.1), SMALL * 8, products, "gain_error", lambda exact, _: 0 * exact.gains),
    "a factor's offset": (
        multiplied(offset=3.0),
        SMALL * 8,
        products,
        "offset_error",
        lambda exact, _: 0 * exact.offsets,
    ),
    "a factor's shift": (
        multiplied(shift=4),
        SMALL * 104,
        products,
        "factor_rounding",
        lambda _: Span(*np.zeros((2, 2, 1))),
    ),
    "a product's shift": (multiplied(multiplier=16), SMALL * 8, products, "product_rounding", nothing),
    "the left factor's error": (multiplied(narrow=2), SMALL * 99, products, "carried_error", right_error_alone),
    "the right factor's error": (multiplied(narrow=2), SMALL * 99, products, "carried_error", left_error_alone),
    "the scale of a tap": (pooled(), SMALL, pairing, "misreading", lambda *_: None),
    "another winner": (pooled(), SMALL + np.array([20, 0]), maximum, "can_win", by_the_float_network),
    "the mean's rounding": (normalised(centred=True), TINY_FOURS, normalise, "mean_rounding", nothing),
    "epsilon": (normalised(floor=2), TINY_FOURS, normalise, "floor_error", lambda _, exact: 0 * exact),
    "the deviations' shift": (
        normalised(floor=2**20, epsilon=2**38),
        FOURS,
        normalise,
        "scaling_rounding",
        np.zeros_like,
    ),
    "the root and its reciprocal": (normalised(), FOURS, normalise, "division_rounding", lambda _: 0.0),
    "a normalised code's rounding": (normalised(), FOURS, normalise, "code_rounding", lambda by_division: by_division),
}


def check_each_row(network, program, rows):
    errors = np.abs(checks.drift(network, program, rows))
    assert (errors <= bounds_over(network, program, Span(rows, rows)).bound).all(), "an error passes the proven bound"


@pytest.mark.parametrize("source", SOURCES)
def test_leaving_a_source_out_of_the_proof_is_caught(source, monkeypatch):
    case, rows, *patch = SOURCES[source]
    check_each_row(*case, rows)
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match="passes the proven"):
        check_each_row(*case, rows)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("floor", [1, 3, 1000, 32767, 1 << 22])
@pytest.mark.parametrize("channels", [1, 4, 64])
def test_a_normalisation_stays_within_its_rounding_at_every_size(centred, floor, channels):
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (200, channels)) ** random.choice([1, 9], (200, 1)) * 2 ** random.uniform(
        0, 16, (200, 1)
    )
    rows = np.rint(rows + random.choice([0, 0, -31000], (200, 1))).clip(-32000, 32000)
    check_each_row(*normalised(centred, floor, floor**2 / channels, channels), rows)
