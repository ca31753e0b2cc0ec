"""The bound holds box by box, and for programs that a faulty quantizer could have made."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings, target
from hypothesis import strategies as st

from qff.program import Scale
from qff.program.stages import Curve
from qff.proof import prove
from qff.proof.heuristics import sizes
from qff.proof.heuristics.multipliers import Ascent
from qff.proof.sound.difference import Difference
from qff.proof.sound.span import Span
from qff.proof.sound.unprovable import Unprovable
from tests.proof import checks
from tests.proof.networks import recipe, recipes, with_layers


def jolted(values, random, by):
    """Moves a few values towards zero, so that they stay inside their types."""
    return values - (random.random(values.shape) < 0.3) * np.sign(values) * np.minimum(np.abs(values), by)


def with_rescale(layer, **fields):
    return layer._replace(operation=replace(layer.operation, rescale=replace(layer.operation.rescale, **fields)))


def with_curve(layer, change):
    if not isinstance(layer.activation, Curve):
        return layer
    return layer._replace(activation=replace(layer.activation, **change(layer.activation)))


def wrong_scales(layer, random):
    def wrong(scale):
        factor = random.choice([1, 1, 1 + 1e-7, 1.01, -1, 0, np.nan], scale.step.shape)
        return Scale(scale.step * factor, scale.zero + scale.step * random.choice([0, 0.4, 900], scale.zero.shape))

    return layer._replace(
        scales=layer.scales._replace(before=wrong(layer.scales.before), after=wrong(layer.scales.after))
    )


def lower_top(curve):
    top = curve.top * 3 // 5
    return {"top": top, "table": None if curve.table is None else np.minimum(curve.table, top)}


FAULTS = {
    "none": lambda layer, _: layer,
    "weights": lambda layer, r: layer._replace(
        operation=replace(layer.operation, weights=jolted(layer.operation.weights, r, 3))
    ),
    "bias": lambda layer, r: with_rescale(layer, bias=jolted(layer.operation.rescale.bias, r, 10 ** r.integers(9))),
    "multiplier": lambda layer, _: with_rescale(layer, multiplier=-layer.operation.rescale.multiplier),
    "shift": lambda layer, _: with_rescale(layer, first_shift=layer.operation.rescale.first_shift + 1),
    "table": lambda layer, r: with_curve(
        layer, lambda c: {"table": c.table if c.table is None else jolted(c.table, r, 99)}
    ),
    "tail": lambda layer, r: with_curve(layer, lambda _: {"tail_shift": int(r.choice([0, 2, 9, 31]))}),
    "flagged top": lambda layer, _: with_curve(layer, lambda c: lower_top(c) | {"flag_above": True}),
    "silent top": lambda layer, _: with_curve(layer, lambda c: lower_top(c) | {"flag_above": False}),
    "flag below": lambda layer, _: with_curve(layer, lambda c: {"flag_below": not c.flag_below}),
    "scales": wrong_scales,
}


def bounds_over(network, program, boxes, certified=False):
    return Difference(network, program, sizes.sizes_for(network).quota).over(boxes, Ascent() if certified else None)


def check_boxes(network, program, random, certified):
    """Small boxes have the tightest bounds, so they show up a fault best. Returns the largest share of one."""
    middles = checks.hard_rows(network, program)[random.integers(10_000, size=24) % 8000]
    reach = (program.inputs.high - program.inputs.low) * random.choice([0, 1e-4, 0.01, 0.2, 1], (24, 1))
    boxes = Span(checks.inside(program, middles - reach), checks.inside(program, middles + reach))
    proven = bounds_over(network, program, boxes, certified)
    largest = 0.0
    for low, high, bound, may_clip in zip(*boxes, proven.bound, proven.may_clip, strict=True):
        rows = checks.inside(program, low + (high - low) * random.uniform(-0.5, 1.5, (200, len(low))).clip(0, 1))
        error = np.abs(checks.drift(network, program, rows)).max(axis=0, initial=0)
        assert (error <= bound).all()
        assert may_clip or not program.run(rows).status.any()
        largest = max(largest, (error / np.maximum(bound, 1e-300)).max())
    return largest


@settings(max_examples=6 * settings().max_examples)
@given(recipes(), st.sampled_from(list(FAULTS)), st.integers(0, 3), st.booleans())
def test_each_box_holds_its_errors_whatever_is_wrong_with_a_layer(case, fault, index, certified):
    random, layers = np.random.default_rng(case.seed), list(case.program.layers)
    layers[index % len(layers)] = FAULTS[fault](layers[index % len(layers)], random)
    program = with_layers(case.program, *layers)
    try:
        with np.errstate(all="ignore"):
            certified &= sizes.sizes_for(case.network).certificate_work < np.inf
            target(check_boxes(case.network, program, random, certified))
    except Unprovable:
        assert fault != "none"
        assume(False)


@pytest.mark.parametrize("terms", [0, 100, 400])
def test_forms_with_too_few_symbols_are_looser_and_still_sound(terms, monkeypatch):
    case = recipe((6, 20, 20, 3), "relu")
    full = prove(case.network, case.program, effort=0.01)
    monkeypatch.setattr(sizes, "_MOST_TERMS", terms)
    check_boxes(case.network, case.program, np.random.default_rng(0), certified=False)
    assert (np.array(prove(case.network, case.program, effort=0.01).bound) > full.bound).all()


def test_a_softmax_with_too_many_classes_to_pair():
    case = recipe((3, 8, 40), "relu", "softmax")
    assert check_boxes(case.network, case.program, np.random.default_rng(0), certified=False) > 0.1


def test_a_program_that_could_overflow_has_no_bound():
    case = recipe((2, 4, 1), "relu")
    first, last = case.program.layers
    risky = with_rescale(first, first_shift=np.zeros(4, np.int64), multiplier=np.full(4, 32767))
    proof = prove(case.network, with_layers(case.program, risky, last), effort=0.1)
    assert (proof.bound, proof.loose, proof.never_clips) == ((None,), (True,), False)
    assert proof.reason == "some input could overflow the board's integers in layer 1"


@pytest.mark.parametrize("other", [recipe((2, 5, 2), "relu"), recipe((2, 4, 2), "relu", "softmax")])
def test_a_program_of_another_shape_has_no_bound(other):
    proof = prove(other.network, recipe((2, 4, 2), "relu").program, effort=0.1)
    assert proof.bound == (None, None) and "shape" in proof.reason
