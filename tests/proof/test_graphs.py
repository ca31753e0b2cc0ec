"""The bound holds for graphs of every operation, whatever is wrong with their programs."""

from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings, target
from hypothesis import strategies as st

from qff.network import Decision, operations
from qff.network.view import INPUTS
from qff.program import Scale, stages
from qff.program.stages.stage import ReadsMemory, WritesMemory
from qff.program.units import Counts
from qff.program.walk import walk
from qff.program.windows import PADDING, Windows
from qff.proof import prove
from qff.proof.heuristics import sizes
from qff.proof.heuristics.search import Search
from qff.proof.sound.rules import RULES
from qff.proof.sound.span import Span
from qff.proof.sound.start import Start
from qff.proof.sound.unprovable import Unprovable
from qff.proof.sound.wiring import STAGE_RULES, check_wiring
from qff.quantizer import Quantizer
from tests import graphs
from tests.graphs import GRAPHS, STATEFUL, Builder, cells, rows_for
from tests.proof import checks
from tests.proof.test_any_program import bounds_over, jolted


def skip(seed=0):
    """Two branches that look alike, so that symbols which were matched by position would cancel."""
    b, x = Builder(2, seed), cells(INPUTS, 1, 2)
    left, right = (b.sum(x[:, None, at : at + 1], "tanh", 1.0) for at in range(2))
    return b.network(b.layer(np.stack([left, right], 1), operations.Sum(np.array([[1.0], [-1.0]]), np.zeros(1))))


def pooled(seed=0):
    b = Builder(4 * 2, seed)
    x = b.layer(b.windows(b.dense(cells(INPUTS, 4, 2), 3), 3), operations.Maximum())
    return b.network(b.dense(b.layer(b.sum(x[:, None], "tanh")[None], operations.Maximum()), 2))


def normalised_positions(seed=0):
    b = Builder(2, seed)
    x = b.dense(cells(INPUTS, 2, 1), 6)
    x = np.hstack([b.layer(x[:, None], operations.Normalise(centred, 1e-2)) for centred in (True, False)])
    return b.network(b.dense(x.reshape(1, -1), 2))


def short_loop(seed=0):
    b = Builder(7, seed)
    h = b.dense(np.hstack([cells(INPUTS, 7, 1), b.earlier(0, 7, 2)]), 2, "tanh")
    b.loop(0)
    return b.network(b.dense(h.reshape(1, -1), 1))


ALL = (*GRAPHS, skip, pooled, normalised_positions, short_loop)


@cache
def built(graph, bits=8, seed=0, counts=False):
    net = graph(seed)
    unit = Counts(np.full(net.inputs, -1e-3), np.ones(net.inputs)) if counts else None
    quantizer = Quantizer(net, rows_for(net), None, unit)
    return quantizer.network, quantizer.build([bits] * len(quantizer.network.layers))


def leaves(kind):
    return set().union(*map(leaves, kind.__subclasses__())) or {kind}


def test_every_operation_and_every_stage_has_a_rule():
    assert set(RULES) == leaves(operations.Operation)
    assert {rule.stage_type for rule in RULES.values()} == leaves(stages.Operation)
    assert set(STAGE_RULES) == leaves(stages.Stage)


@pytest.mark.parametrize(("table", "key"), [(RULES, operations.Sum), (STAGE_RULES, stages.Sum)])
def test_a_missing_rule_is_an_error(table, key, monkeypatch):
    monkeypatch.delitem(table, key)
    with pytest.raises(KeyError):
        prove(*built(skip), effort=0.01)


def check_boxes(network, program, random, certified=False, count=8):
    """Returns the largest share of a box's bound that a row in it has."""
    check_wiring(network, program)
    low, high = Start(program).ranges
    middles = (low + high) / 2 + (high - low) * random.uniform(-0.5, 0.5, (count, len(low))) * random.random((count, 1))
    reach = (high - low) * random.choice([0, 1e-4, 3e-3, 0.05, 1], (count, 1))
    boxes = Span(*(checks.held(program, np.clip(middles + way * reach, low, high)) for way in (-1, 1)))
    proven, largest = bounds_over(network, program, boxes, certified), 0.0
    for start, end, bound, may_clip in zip(*boxes, proven.bound, proven.may_clip, strict=True):
        rows = checks.held(program, start + (end - start) * random.uniform(-0.5, 1.5, (100, len(low))).clip(0, 1))
        error = np.abs(checks.drift(network, program, rows)).max(axis=0, initial=0)
        assert (error <= bound).all()
        assert may_clip or not program.answers(rows).status.any()
        largest = max(largest, (error / np.maximum(bound, 1e-300)).max())
    return largest


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("graph", ALL)
def test_each_box_holds_its_errors_and_small_ones_are_tight(graph, bits):
    assert check_boxes(*built(graph, bits, counts=bits == 16), np.random.default_rng(0), count=16) > 0.01


@pytest.mark.parametrize("graph", [graph for graph in ALL if graph is not graphs.recurrent_window])
def test_certificates_hold(graph):
    assert check_boxes(*built(graph), np.random.default_rng(1), certified=True, count=5) > 0.01


@pytest.mark.parametrize("terms", [0, 300])
@pytest.mark.parametrize("graph", ALL)
def test_intervals_hold(graph, terms, monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_TERMS", terms)
    assert check_boxes(*built(graph), np.random.default_rng(2)) > 0


def with_stage(program, kind, random, change):
    places = [at for at, stage in enumerate(program.stages) if isinstance(stage, kind)]
    assume(places)
    at = random.choice(places)
    changed = change(program.stages[at])
    return replace(program, stages=(*program.stages[:at], *changed, *program.stages[at + 1 :]))


def wrong_integers(program, random):
    """In any field of an operation, or of its rescale."""

    def wrong(record):
        name = random.choice(
            [field.name for field in fields(record) if field.name not in ("windows", "target", "bits")]
        )
        value = getattr(record, name)
        if isinstance(value, stages.Rescale):
            return replace(record, rescale=wrong(value))
        if value is None:
            return replace(record, **{name: 0})
        by = 1 if "shift" in name else 8 ** random.integers(4)
        return replace(record, **{name: jolted(value, random, by) if np.ndim(value) else int(value + by)})

    kinds = (stages.Dense, stages.Sum, stages.Product, stages.Normalise)
    kind = random.choice([kind for kind in kinds if any(isinstance(stage, kind) for stage in program.stages)])
    return with_stage(program, kind, random, lambda stage: [wrong(stage)])


def wrong_scale(scale, random):
    factor = random.choice([1, 1, 1, 1 + 1e-7, 1.01, -1], scale.step.shape)
    return Scale(scale.step * factor, scale.zero + scale.step * random.choice([0, 0.4, 900], scale.zero.shape))


def wrong_scales(program, random):
    scales = list(program.scales)
    at = random.integers(len(scales))
    scales[at] = scales[at]._replace(
        **{name: wrong_scale(getattr(scales[at], name), random) for name in ("before", "after")}
    )
    return replace(program, scales=tuple(scales))


def wrong_state(program, random):
    return replace(program, state=replace(program.state, scale=wrong_scale(program.state.scale, random)))


def wrong_input_scales(program, random):
    inputs = program.inputs
    moved = replace(inputs, offset=inputs.offset + random.choice([0, 1, 30], len(inputs.low)))
    return replace(program, stages=(moved, *program.stages[1:]))


def wrong_padding(program, random):
    def wrong(stage):
        padding = stage.windows.padding
        if padding is None:
            return stage
        return replace(stage, windows=Windows(stage.windows.addresses, jolted(padding, random, 500)))

    return replace(program, stages=tuple(wrong(s) if isinstance(s, ReadsMemory) else s for s in program.stages))


def wrong_address(program, random):
    def wrong(stage):
        addresses, padding = stage.windows.addresses.copy(), stage.windows.padding
        addresses.flat[random.integers(addresses.size)] = random.choice([PADDING, random.integers(program.cells)])
        return [replace(stage, windows=Windows(addresses, 0 * addresses[0] if padding is None else padding))]

    return with_stage(program, ReadsMemory, random, wrong)


def wrong_target(program, random):
    return with_stage(program, WritesMemory, random, lambda stage: [replace(stage, target=2 * random.integers(12))])


def wrong_steps(program, random):
    def wrong(move):
        return [replace(move, **{random.choice(["source_step", "target_step"]): random.integers(3)})]

    return with_stage(program, stages.Move, random, wrong)


def wrong_repeat(program, random):
    def wrong(repeat):
        name = random.choice(["turns", "length"])
        return [replace(repeat, **{name: getattr(repeat, name) - 1})]

    return with_stage(program, stages.Repeat, random, wrong)


def stage_left_out_or_doubled(program, random):
    assume(not any(isinstance(stage, stages.Repeat) for stage in program.stages))
    kind = stages.Curve | stages.Move | stages.Finish | stages.Softmax
    return with_stage(program, kind, random, lambda stage: [stage] * random.choice([0, 2]))


WRONG_NUMBERS = (wrong_integers, wrong_scales, wrong_state, wrong_input_scales, wrong_padding)
WRONG_WIRING = (wrong_address, wrong_target, wrong_steps, wrong_repeat, stage_left_out_or_doubled)


@settings(max_examples=3 * settings().max_examples)
@given(
    st.sampled_from(ALL), st.sampled_from([8, 16]), st.sampled_from([wrong_integers, *WRONG_NUMBERS]), st.integers(0)
)
def test_each_box_holds_its_errors_whatever_numbers_are_wrong(graph, bits, fault, seed):
    (network, program), random = built(graph, bits, seed % 2), np.random.default_rng(seed)
    try:
        with np.errstate(all="ignore"):
            target(check_boxes(network, fault(program, random), random))
    except Unprovable:
        assume(False)


@settings(max_examples=4 * settings().max_examples)
@given(st.sampled_from(ALL), st.sampled_from(WRONG_WIRING), st.integers(0))
def test_wrong_wiring_has_no_bound_unless_it_does_no_harm(graph, fault, seed):
    (network, program), random = built(graph), np.random.default_rng(seed)
    try:
        with np.errstate(all="ignore"):
            check_boxes(network, fault(program, random), random)
    except Unprovable as refusal:
        assert refusal.reason


def test_swapped_branches_are_named():
    network, program = built(skip)
    at = max(at for at, stage in enumerate(program.stages) if isinstance(stage, stages.Sum))
    swapped = replace(program.stages[at], windows=Windows(program.stages[at].windows.addresses[:, ::-1]))
    proof = prove(network, replace(program, stages=(*program.stages[:at], swapped, *program.stages[at + 1 :])), 0.01)
    assert (proof.bound, proof.reason) == ((None,), "layer 3 reads other values than it does in the float network")


def test_a_program_that_keeps_the_wrong_state_has_no_bound():
    network, program = built(graphs.history)
    assert isinstance(program.stages[-1], stages.Move)
    proof = prove(network, replace(program, stages=program.stages[:-1]), 0.01)
    assert (proof.step_bound, proof.reason) == (None, "the program keeps other values for the next step")


def test_the_errors_of_two_branches_do_not_cancel():
    network, program = built(skip, 16)
    proof = prove(network, program, 0.1)
    assert checks.assert_within_bound(network, program, proof, [checks.uniform_rows(program, 100_000)]) > 0.3


@pytest.mark.parametrize(
    ("graph", "most"),
    [(graphs.cnn, 30), (graphs.channels_first, 4), (graphs.two_heads, 12), (pooled, 4), (normalised_positions, 4)],
)
def test_tightness(graph, most):
    proof = prove(*built(graph), effort=0.3)
    assert 1 <= (np.array(proof.bound) / proof.found).max() <= most
    assert proof.reason is proof.step_bound is None


@pytest.mark.parametrize("graph", [graphs.two_heads, graphs.gru_step, graphs.lstm_step])
def test_a_certificate_reaches_through_products(graph):
    network, program = built(graph)
    box = Span(*(end[None] for end in Start(program).ranges))
    plain, certified = (bounds_over(network, program, box, flag).bound for flag in (False, True))
    assert (certified < 0.75 * plain).all()


def test_the_margin_is_about_the_scores_alone():
    network, program = built(graphs.two_heads)
    proof = prove(network, program, 0.05)
    assert network.decision == Decision(tuple("abc"), first=2)
    assert proof.margin == pytest.approx(sum(sorted(proof.bound[2:])[1:]))


@pytest.mark.parametrize("graph", STATEFUL)
def test_with_state_only_one_step_is_proven(graph):
    network, program = built(graph)
    proof = prove(network, program, effort=0.3)
    assert proof.bound == (None, None) and all(proof.loose) and "state" in proof.reason
    assert 1 <= (np.array(proof.step_bound) / proof.found).max() <= 10

    memory = program.memory(program.state.initial[None])
    low, high = Start(program).state_codes
    for row in 100 * rows_for(network)[0]:
        list(walk(program.stages, row[None], memory, lambda visit, operand: visit.stage.run(operand).integers))
        assert (low <= memory[0, program.state.cells]).all() and (memory[0, program.state.cells] <= high).all()


def test_a_search_draws_states_within_the_span_of_its_seeds():
    network, program = built(graphs.lstm_step)
    seeds = network.with_state(rows_for(network)).reshape(-1, network.inputs + network.states)
    seeded, free, step = Search(network, program), Search(network, program), program.state.scale.step
    seeded.explore(1e7, seeds)
    free.explore(1e7)
    low, high = seeds[:, network.inputs :].min(axis=0) - step, seeds[:, network.inputs :].max(axis=0) + step
    inside = [
        ((low <= rows) & (rows <= high)).all() for rows in (s.worst_rows[:, network.inputs :] for s in (seeded, free))
    ]
    assert inside == [True, False]
    assert np.array_equal(np.abs(seeded.errors(seeded.worst_rows)).diagonal().round(12), seeded.found.round(12))
