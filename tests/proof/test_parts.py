"""The facts that the proof is built from, each against a direct computation."""

import math
from fractions import Fraction

import numpy as np
import pytest

from qff.network.activations import Activation
from qff.program.stages import Softmax
from qff.program.stages.softmax import PROBABILITY_BITS
from qff.proof.sound import softmax, span
from qff.proof.sound.forms import Forms, Name
from qff.proof.sound.maps import Matrix
from qff.proof.sound.shapes import shape_of
from qff.proof.sound.span import Span
from tests.proof.networks import HIDDEN
from uqff.layout import EXP_INDEX_BITS

ODD = [
    ("leaky_relu", (-2.0,)),
    ("elu", (3.0,)),
    ("elu", (-0.5,)),
    ("hard_sigmoid", (-0.2, 0.5)),
    ("clip", (2, math.inf)),
]
ACTIVATIONS = [*map(Activation, HIDDEN), *(Activation(*odd) for odd in ODD), Activation("hard_sigmoid", (0.0, 0.3))]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_a_shape_encloses_its_function_closely(activation):
    random, shape = np.random.default_rng(0), shape_of(activation)
    middle, half = random.normal(0, 3, 600), 10 ** random.uniform(-2, 1.7, 600)
    ends = Span(middle - half, middle + half)
    z = np.linspace(*ends, 1001)
    secants = np.diff(activation(z), axis=0) / np.diff(z, axis=0)
    slopes = shape.slopes(ends)
    assert (secants >= slopes.low - 1e-9).all() and (secants <= slopes.high + 1e-9).all()
    assert np.median(2 * slopes.half - np.ptp(secants, axis=0)) < 0.002
    for slope in (shape.chord(ends), random.normal(0, 1, 600), np.zeros(600)):
        gaps, strays = activation(z) - slope * z, shape.strays(ends, slope)
        assert (gaps >= strays.low).all() and (gaps <= strays.high).all()
        assert (2 * strays.half - np.ptp(gaps, axis=0) < 0.02 * half).all()


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_the_derivative_is_monotonic_on_each_piece(activation):
    shape = shape_of(activation)
    for piece in shape.pieces:
        z = piece.inside(np.linspace(max(piece.start, -60), min(piece.end, 60), 100_001))
        changes = np.diff(shape.derivative(z))
        assert (changes >= -1e-13).all() or (changes <= 1e-13).all()


def independent(order, of_error=False):
    """A value in -1..1, with a symbol of its own."""
    ones = np.ones((1, 1))
    return Forms.of(Span(-ones, ones)).named(Name(order, of_error), ones > 0, 1).mapped(Matrix(ones))


@pytest.mark.parametrize("other", [Name(2, False), Name(2, True), Name(1, True)])
def test_symbols_cancel_by_name_and_not_by_position(other):
    a, b = independent(1), independent(*other)
    for difference in (a.minus(b), b.minus(a), Forms.joined([a, b]).mapped(Matrix(np.array([[1.0], [-1.0]])))):
        assert 2 <= difference.tightened().span.high < 2.001
    assert a.plus(b).minus(a).minus(b).tightened().span.size < 1e-9


def test_the_doubts_of_a_radius_cover_what_it_stands_for():
    """The certificate rests on this. Each sample picks every unknown, at its ends too."""
    random, count = np.random.default_rng(0), 20_000

    def anywhere(span):
        return span.middle + span.half * random.uniform(-2, 2, (count, 1)).clip(-1, 1)

    def around(middle, half):
        return Span.around(np.array([[middle]]), np.array([[half]]))

    symbols = [anywhere(around(0, 1)) for _ in range(2)]
    noises, gains = [around(0.1, 0.2), around(0, 0.05)], [around(0.5, 0.5), around(-1, 2), around(-0.3, 0.1)]
    first, second = (independent(order).shifted(noise).times_any(gains[order]) for order, noise in enumerate(noises))
    forms = first.plus(second).times(np.array([-3.0])).times_any(gains[2])
    values = -3 * anywhere(gains[2]) * sum((symbols[i] + anywhere(noises[i])) * anywhere(gains[i]) for i in range(2))

    def linear_part(forms):
        return forms.centre + sum(terms[0] * symbols[name.order] for name, terms in forms.terms.items())

    allowed = forms.radius + sum(doubt.gain * np.abs(linear_part(doubt.forms)) - doubt.excess for doubt in forms.doubts)
    assert 0.8 < (np.abs(values - linear_part(forms)) / allowed).max() <= 1
    assert allowed.min() < forms.radius / 3


def encloses_exact_arithmetic():
    random = np.random.default_rng(0)
    x, exact = random.normal(0, 1e6, (1, 30)), np.vectorize(Fraction)
    form, truth = Forms.of(Span(x, x)), exact(x)
    for order in range(3):
        weights, bias, gain = random.normal(0, 1, (30, 30)), random.normal(0, 1, 30), random.normal(0, 1, (1, 30))
        form = form.named(Name(order, False), x != 0, 10).mapped(Matrix(weights), bias).tightened().times(gain)
        truth = (truth @ exact(weights) + exact(bias)) * exact(gain)
    return ((exact(form.span.low) <= truth) & (truth <= exact(form.span.high))).all()


def test_forms_allow_for_their_own_rounding(monkeypatch):
    assert encloses_exact_arithmetic()
    monkeypatch.setattr(span, "ROUNDING", 0.0)
    assert not encloses_exact_arithmetic()


@pytest.mark.parametrize("classes", [1, 2, 3, 10, 100])
@pytest.mark.parametrize("fraction_bits", [0, 4, 11])
def test_the_board_softmax_of_exact_logits(classes, fraction_bits):
    random, doubling = np.random.default_rng(0), 2 ** (EXP_INDEX_BITS + fraction_bits)
    logits = np.rint(random.normal(0, doubling, (5000, classes)) * random.choice([0.01, 1, 5, 20], (5000, 1)))
    board = Softmax(fraction_bits).run(logits.astype(np.int64))[0] * 2.0**-PROBABILITY_BITS
    exact = Activation("softmax")(logits * math.log(2) / doubling)
    allowed = softmax.table_error() * exact * (1 - exact) + softmax.division_error(classes)
    assert (np.abs(board - exact) <= allowed).all()
