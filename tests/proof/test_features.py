"""The proof of logarithms, roots, exponentials, waves and squares."""

import numpy as np
import pytest

from qff.network import Network, operations
from qff.network.activations import Activation
from qff.program.stages import Curve
from qff.program.stages.curve import OCTAVE, octave_positions, octave_values
from qff.proof import prove
from qff.proof.sound import curves, shapes
from qff.proof.sound.forms import Forms, Name
from qff.proof.sound.span import Span
from qff.proof.sound.unprovable import Unprovable
from qff.quantizer import Quantizer
from tests.proof import checks
from tests.proof.networks import FEATURES, STEEP, with_layers
from tests.proof.test_any_program import FAULTS, check_boxes
from tests.proof.test_can_fail import at_the_ends, dense, nothing, pair
from tests.proof.test_graphs_can_fail import check_each_row


@pytest.mark.parametrize("name", FEATURES)
def test_a_shape_encloses_its_function(name):
    random, activation = np.random.default_rng(0), Activation(name)
    shape, middle, half = shapes.shape_of(activation), random.normal(1, 3, 600), 10 ** random.uniform(-2, 1.2, 600)
    ends = Span(middle - half, middle + half)
    z = np.linspace(*ends, 1001)
    values, slopes, image = activation(z), shape.slopes(ends), shape.image(ends)
    secants, noise = np.diff(values, axis=0) / np.diff(z, axis=0), 1e-9 * (1 + slopes.size)
    assert (secants >= slopes.low - noise).all() and (secants <= slopes.high + noise).all()
    assert (values >= image.low).all() and (values <= image.high).all()
    assert np.median((2 * image.half - np.ptp(values, axis=0)) / (1 + image.size)) < 1e-6
    for slope in (shape.chord(ends), random.normal(0, 1, 600)):
        gaps, strays = values - slope * z, shape.strays(ends, slope)
        assert (gaps >= strays.low).all() and (gaps <= strays.high).all()
        assert np.median(2 * strays.half / (np.ptp(gaps, axis=0) + 1e-6)) < 1.3
    if name in STEEP:
        assert (np.abs(values[10:] - values[:-10]) <= shape.most_apart(ends, 1.001 * (z[10] - z[0]))).all()


def test_a_square_holds_its_values_and_is_never_negative():
    random = np.random.default_rng(0)
    ends = Span(*np.sort(random.normal(0, 2, (2, 200, 1)), axis=0))
    x = Forms.of(ends).named(Name(1, False), np.ones((200, 1), bool), 1)
    for share in np.linspace(-1, 1, 9):
        point = ends.middle + share * ends.half
        rest = x.square().minus(x.times(2 * ends.middle)).tightened().span
        assert (x.square().span.low <= point**2).all() and (point**2 <= x.square().span.high).all()
        assert (rest.low <= point**2 - 2 * ends.middle * point).all()
        assert (point**2 - 2 * ends.middle * point <= rest.high).all()
    assert x.square().span.low.min() > -1e-9


def one_input(name, low, high):
    first = operations.Dense(np.array([[1.0], [0.03]]), np.zeros(2))
    last = operations.Dense(np.array([[1.0, -0.7]]), np.zeros(1))
    network = Network.chain([(first, Activation(name)), (last, Activation("linear"))], input_ranges=((low, high),))
    return network, Quantizer(network).build([16, 16])


RANGES = {"sqrt": (0, 9), "exp": (-20, 3), "sin": (-7, 30), "cos": (-1, 2)}


@pytest.mark.parametrize("name", FEATURES)
def test_every_code_stays_within_a_close_bound(name):
    network, program = one_input(name, *RANGES.get(name, (0.2, 9)))
    proof = prove(network, program, effort=0.5)
    assert checks.assert_within_bound(network, program, proof, checks.every_code(program)) > 0.25


@pytest.mark.parametrize("name", FEATURES)
def test_each_box_holds_its_errors_whatever_is_wrong_with_the_curve(name):
    network, program = one_input(name, *RANGES.get(name, (0.2, 9)))
    random, (first, last), proven = np.random.default_rng(0), program.layers, set()
    for fault, damaged in FAULTS.items():
        try:
            with np.errstate(all="ignore"):
                check_boxes(network, with_layers(program, damaged(first, random), last), random, certified=False)
            proven.add(fault)
        except Unprovable:
            pass
    assert {"none", "table", "tail", "silent top", "flagged top"} <= proven


def test_positions_by_octaves_never_fall_and_lose_less_than_one():
    values = np.unique(np.append(np.arange(300), np.geomspace(1, 2**30 - 1, 5000).astype(np.int64)))
    positions = octave_positions(values)
    assert (np.diff(positions) >= 0).all() and positions[-1] < 26 * OCTAVE
    assert (octave_values(positions) <= values).all() and (values < octave_values(positions + 1)).all()


def shared_positions():
    """A steep straight line through one segment, in which four values share each position."""
    start = 1 << 18
    segment = int(octave_positions(np.array(start))) >> 11
    table = np.append(np.zeros(segment + 1, np.int64), 16384)
    return pair(
        2.0,
        gain=1.0,
        activation="relu",
        dense=dense(1, bias=start),
        stage=Curve(32767, 0, table=table, by_octaves=True),
        step=2.0,
        zero=-2.0 * start,
    )


def coarse(name, weight, bias=0.0):
    """Four segments, and no error but their bulge."""
    levels = np.rint(1e4 * Activation(name)(np.arange(5) * 512 * weight + bias)).astype(np.int64)
    stage = Curve(32767, 0, table=levels)
    return pair(weight, bias, name, 1e4, dense=dense(4), stage=stage, step=weight / 4, zero=bias, after=1e-4)


def steep_at_zero():
    """The board's value is 1 too high, which a root magnifies most at 0."""
    levels = np.rint(500 * np.sqrt(octave_values(np.arange(225) << 11))).astype(np.int64)
    stage = Curve(32767, 0, table=levels, by_octaves=True)
    return pair(activation="sqrt", gain=500.0, dense=dense(bias=1), stage=stage, after=1 / 500)


def by_the_far_slope(shape, z, distance):
    return distance * shape.function.derivative(z.high)


SOURCES = {
    "values that share a position": (shared_positions(), curves, "position_rounding", np.zeros_like),
    "a wave's bulge": (coarse("sin", 1 / 700), shapes, "wave_bulge", nothing),
    "an exponential's bulge": (coarse("exp", 1 / 2000), shapes.Bow, "strays", at_the_ends),
    "a logarithm's bulge": (coarse("log", 1 / 100, 1.0), shapes.Bow, "strays", at_the_ends),
    "a root's steepness": (steep_at_zero(), shapes.Bow, "most_apart", by_the_far_slope),
}


@pytest.mark.parametrize("source", SOURCES)
def test_leaving_a_source_out_of_the_proof_is_caught(source, monkeypatch):
    (case, *patch), rows = SOURCES[source], np.arange(0, 2000.0, 3)[:, None]
    check_each_row(*case, rows)
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match="passes the proven"):
        check_each_row(*case, rows)
