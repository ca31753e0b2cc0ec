"""Leaving any one source of error out of the proof, or breaking the board's rounding, turns a drift check red."""

import math
from dataclasses import replace

import numpy as np
import pytest

from qff.network import Network, OutputMap, operations
from qff.network.activations import Activation
from qff.program import IntegerLayer, LayerScales, Program, Scale
from qff.program.stages import Curve, Dense, Finish, Inputs, Outputs, Rescale, Softmax
from qff.program.stages import softmax as softmax_stage
from qff.program.stages.curve import NO_TAIL
from qff.program.windows import Windows
from qff.proof import prove
from qff.proof.sound import curves, outputs, rounding, shapes, softmax
from qff.proof.sound.forms import Forms
from qff.proof.sound.rules import linear
from qff.proof.sound.span import Span
from tests.proof import checks
from tests.proof.networks import recipe, with_layers
from tests.proof.test_drift import SHARE_OF_SPREAD
from uqff.layout import EXP_INDEX_BITS

ONE_CODE = Windows.at_start(1)
LOGIT_STEP = math.log(2) / 2 ** (EXP_INDEX_BITS + 2)


def rescale(first=0, multiplier=1, bias=0, last=0, neurons=1):
    return Rescale(*(np.full(neurons, field) for field in (first, multiplier, bias, last)))


def scale(step, zero=0.0):
    return Scale(np.array([step], float), np.array([zero], float))


def finish(low=-(1 << 20), high=1 << 20, **fields):
    return Finish(rescale(**fields), np.array([low]), np.array([high]))


def pair(
    weight=1.0, bias=0.0, activation="linear", gain=1.0, limit=np.inf, counts=True, narrow=0, dense=None, stage=None,
    step=1.0, after=1.0, end=None, zero=0.0,
):  # fmt: skip
    """One neuron, for inputs of 0 to 2,000. With no arguments the board is exact, so each one adds a single error."""
    output_map = OutputMap(np.array([gain]), np.zeros(1), np.array([-np.inf]), np.array([limit]))
    network = Network.chain(
        [(operations.Dense(np.array([[weight]]), np.array([bias])), Activation(activation))], output_map
    )
    before, zero = scale(step, zero), np.zeros(1, np.int64)
    inputs = Inputs(counts, np.zeros(1), np.full(1, 2000.0), zero, zero, zero, narrow)
    dense = dense or Dense(zero[None] + 1, 8, rescale(), windows=ONE_CODE)
    scales = LayerScales(activation, before, scale(after))
    layer = IntegerLayer(dense, stage, scales, end or (finish() if stage else None), Outputs(zero))
    return network, Program.of_layers(inputs, [layer])


def dense(weight=1, bits=8, **fields):
    return Dense(np.array([[weight]]), bits, rescale(**fields), windows=ONE_CODE)


def two_classes(lead):
    """Exact logits, so that only the softmax errs."""
    _, program = pair()
    logits = Dense(np.array([[1], [0]]), 8, replace(rescale(neurons=2), bias=np.array([lead, 0])), windows=ONE_CODE)
    exact = operations.Dense(LOGIT_STEP * logits.weights, LOGIT_STEP * logits.rescale.bias)
    layer = IntegerLayer(logits, Softmax(2), LayerScales("softmax", scale(1), scale(1)), None, Outputs(np.full(2, -23)))
    return Network.chain([(exact, Activation("softmax"))]), with_layers(program, layer)


def rough_softmax(monkeypatch):
    rough = softmax_stage.EXP_TABLE + 300 * (np.arange(len(softmax_stage.EXP_TABLE)) % 2)
    monkeypatch.setattr(softmax_stage, "EXP_TABLE", rough)
    monkeypatch.setattr(softmax, "EXP_TABLE", rough)
    return two_classes(0)


def far_from_zero():
    """Floats near 2**23 are whole numbers, so that the input stage itself loses nothing."""
    network, program = pair(bias=-(2.0**23), counts=False)
    inputs = program.inputs
    moved = replace(inputs, low=inputs.low + 2**23, high=inputs.high + 2**23, offset=inputs.offset + 2**23)
    return network, Program.of_layers(moved, program.layers)


def table(*levels, tail_shift=NO_TAIL):
    return Curve(30000, 0, table=np.array(levels), tail_shift=tail_shift)


def nothing(*_):
    return Span(np.zeros(1), np.zeros(1))


def at_the_ends(shape, z, slope):
    return Span.between(*(shape.function(end) - slope * end for end in z))


def without(name, value):
    def line(rescale, shifted_before=0, original=rounding.rescale_line):
        exact = replace(rescale, **{name: value}) if name else rescale
        gain, offset, _ = original(rescale, shifted_before)
        return rounding.Line(gain, offset, original(exact, shifted_before * bool(name)).noise)

    return line


def same_limits(self, *parts, original=outputs.OutputError.__init__):
    original(self, *parts)
    self._board_limits = self._limits


RELU = Curve(30000, 0)
SOURCES = {
    "input rounding": (pair(counts=False), rounding, "input_rounding", nothing),
    "input narrowing": (pair(narrow=2, dense=dense(4)), rounding, "input_rounding", nothing),
    "weights": (pair(weight=1.01), linear, "weight_error", lambda exact, _: 0 * exact.weights),
    "bias": (pair(bias=0.3), linear, "bias_error", lambda exact, _: 0 * exact.bias),
    "low bytes": (pair(300 / 256, dense=dense(300, 16)), rounding, "rescale_line", without(None, None)),
    "first shift": (pair(dense=dense(first=3, multiplier=8)), rounding, "rescale_line", without("first_shift", 0)),
    "last shift": (pair(1 / 8, dense=dense(last=3)), rounding, "rescale_line", without("last_shift", 0)),
    "a doubtful slope": (
        pair(bias=-1000.5, activation="relu", dense=dense(bias=-1000), stage=RELU),
        *(Forms, "times_any", lambda error, slopes: error.times(slopes.middle)),
    ),
    "rounding in a table": (
        pair(gain=1 / 2.048, stage=table(0, 1000), after=2.048),
        *(curves, "interpolation_rounding", lambda: (0, 0)),
    ),
    "the bend between joints": (
        pair(1 / 512, 0, "tanh", 1e3, dense=dense(4), stage=table(0, 762, 964, 995, 999), step=1 / 2048, after=1e-3),
        *(shapes.Shape, "strays", at_the_ends),
    ),
    "rounding in a tail": (
        pair(2.0, 1.0, gain=1 / 8, dense=dense(2, bias=1), stage=table(0, 256, tail_shift=3), after=8),
        *(curves, "shift_rounding", lambda _: (0, 0)),
    ),
    "an unflagged limit": (
        pair(activation="relu", stage=Curve(1500, 0, flag_above=False)),
        *(curves.CurveError, "over", nothing),
    ),
    "the exponential table": (rough_softmax, softmax, "table_error", lambda: 0.0),
    "softmax's division": (two_classes(4000), softmax, "division_error", lambda _: 0.0),
    "the outputs' shift": (pair(gain=1 / 8, end=finish(last=3)), outputs, "rescale_line", without("last_shift", 0)),
    "the outputs' limits": (pair(limit=900.7, end=finish(high=900)), outputs.OutputError, "__init__", same_limits),
}


def check_every_code(network, program, proof=None):
    checks.assert_within_bound(network, program, proof or prove(network, program), checks.every_code(program))


@pytest.mark.parametrize("source", SOURCES)
def test_leaving_a_source_out_of_the_proof_is_caught(source, monkeypatch):
    case, *patch = SOURCES[source]
    network, program = case(monkeypatch) if callable(case) else case
    check_every_code(network, program)
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match="passes the proven"):
        check_every_code(network, program)


def test_leaving_out_the_rounding_to_float32_is_caught(monkeypatch):
    network, program = far_from_zero()
    rows = [2.0**23 + np.linspace(0, 2000, 9973)[:, None]]
    proof = prove(network, program)
    assert checks.assert_within_bound(network, program, proof, rows) > 0.99
    assert proof.found[0] > 0.49
    monkeypatch.setattr(rounding, "float32_rounding", lambda _: np.zeros(1))
    with pytest.raises(AssertionError, match="passes the proven"):
        checks.assert_within_bound(network, program, prove(network, program), rows)


def truncating_rescale(self, totals, original=Rescale.run):
    return original(replace(self, bias=self.bias - (1 << self.last_shift >> 1)), totals)


def truncating_table(self, values):
    inside = np.clip(values, 0, ((len(self.table) - 1) << 11) - 1)
    return self.table[inside >> 11] + ((np.diff(self.table)[inside >> 11] * (inside & 2047)) >> 11)


def truncating_inputs(self, rows, original=Inputs.run):
    return original(self, np.clip(np.floor(rows * 2.0**-self.exponent) * 2.0**self.exponent, self.low, self.high))


@pytest.mark.parametrize(
    ("case", "patch"),
    [
        (pair(1 / 32, dense=dense(bias=16, last=5)), (Rescale, "run", truncating_rescale)),
        (SOURCES["rounding in a table"][0], (Curve, "levels", truncating_table)),
        (SOURCES["input rounding"][0], (Inputs, "run", truncating_inputs)),
    ],
    ids=["rescale", "table", "inputs"],
)
def test_truncating_instead_of_rounding_is_caught(case, patch, monkeypatch):
    network, program = case
    proof = prove(network, program)
    check_every_code(network, program, proof)
    checks.assert_unbiased(network, program)
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match="passes the proven"):
        check_every_code(network, program, proof)
    with pytest.raises(AssertionError, match="mean error"):
        checks.assert_unbiased(network, program)


@pytest.mark.parametrize(("bits", "lost"), [(8, 3), (16, 7)])
def test_a_bound_that_grows_with_a_bug_does_not_hide_it(bits, lost):
    case = recipe((4, 16, 2), "tanh", bits=bits)
    first, last = case.program.layers
    coarse = replace(first.operation, weights=first.operation.weights - np.fmod(first.operation.weights, 1 << lost))
    program = with_layers(case.program, first._replace(operation=coarse), last)
    proof = prove(case.network, program, effort=0.1)
    checks.assert_within_bound(case.network, program, proof, [checks.hard_rows(case.network, program)])
    with pytest.raises(AssertionError, match="of the spread"):
        checks.assert_small_drift(case.network, program, SHARE_OF_SPREAD[bits])
