"""The one source of the kernels is right on its own, without the assembly that replaces parts of it."""

from dataclasses import replace

import pytest

from tests.device.draws import RANDOM_GRAPHS, answers_of, case
from tools.kernels.compiler.front import Reader
from tools.kernels.compiler.machine_code import blocks
from tools.kernels.graph_stages import NORMALISE_BATCH
from tools.kernels.language import GRAPH_STAGES, MACHINE, STAGES
from tools.kernels.records import Bytes, Words
from tools.kernels.targets import SANDBOX_OF, TARGETS
from tools.rigs.emulated import EmulatedBlocks
from uqff import layout, python

SEEDS = range(60)
MACHINE_CODE = [target for target in TARGETS if target.processor]
PROCESSORS = {
    t.backend: (SANDBOX_OF[t.backend], replace(t.processor, run="", stages={}, graph_stages={}, functions={}))
    for t in MACHINE_CODE
}


def test_every_op_has_one_function_in_each_source():
    every_op = list(range(len(layout.RULES)))
    assert sorted(op for ops in STAGES.values() for op in ops) == every_op
    assert sorted(op for ops in GRAPH_STAGES.values() for op in ops) == list(range(NORMALISE_BATCH + 1))
    assert set(every_op[layout.DENSE8 :]) <= set(python.STAGES)  # Inputs have a function apart.


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_source_alone_equals_the_python_kernel(name):
    core, processor = PROCESSORS[name]
    compiled = blocks(processor)
    for seed in SEEDS:
        model, rows, expected = case(f"chain{seed}")
        assert answers_of(EmulatedBlocks(core, compiled).load(model.data), rows) == expected, seed


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_source_for_graphs_alone_equals_the_python_kernel(name):
    core, processor = PROCESSORS[name]
    compiled = blocks(processor, for_graphs=True)
    for graph in list(RANDOM_GRAPHS)[:40]:
        model, rows, expected = case(graph)
        assert answers_of(EmulatedBlocks(core, compiled).load(model.data), rows) == expected, graph


def returns_early(op, header, state):
    if header.count:
        return header
    return header + 1


def changes_a_type(op, header, state):
    value = Words(state.values)
    value = Bytes(state.codes)
    return header + value[0]


def misspells_a_field(op, header, state):
    return header + header.cuont


def divides_exactly(op, header, state):
    return header + header.count / 2


def exchanged(first, second):
    return second, first


def swaps(op, header, state):
    count = header.count
    size = header.size
    count, size = exchanged(count, size)
    return header + count


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (returns_early, "return header"),
        (changes_a_type, "value"),
        (misspells_a_field, "header.cuont"),
        (divides_exactly, "header.count / 2"),
        (swaps, "count, size = exchanged(count, size)"),
    ],
)
def test_what_is_outside_the_language_is_refused_where_it_stands(function, line):
    with pytest.raises(SyntaxError) as refusal:
        Reader(MACHINE).stage(function, 0)
    assert (refusal.value.filename, refusal.value.text) == (__file__, line)
