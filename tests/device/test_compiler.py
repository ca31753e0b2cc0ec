"""The one source of the kernels is right on its own, without the assembly that replaces parts of it."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import uqff
from tests.device.draws import RANDOM_GRAPHS, answers_of, case, hard_rows
from tools.kernels import modules
from tools.kernels.compiler.front import Reader
from tools.kernels.compiler.llvm import InlineAssembly
from tools.kernels.compiler.machine_code import Processor, blocks
from tools.kernels.graph_stages import NORMALISE_BATCH
from tools.kernels.language import GRAPH_STAGES, MACHINE, STAGES, Machine, Record
from tools.kernels.records import Bytes, Words
from tools.kernels.targets import TARGETS
from tools.random_programs import random_model
from tools.rigs.emulated import EmulatedBlocks, EmulatedCore
from uqff import layout, python

SEEDS = range(60)
MACHINE_CODE = [target for target in TARGETS if target.processor]
RV32 = Processor("riscv32", ("-mattr=+m,+c,-relax",), Machine(Record("h"), divides=True, counts_leading_zeros=False))
RV32_PRODUCTS = "".join(
    f"lh t5, {2 * column}(t3);" * (row == 0)
    + f"{'lb' if row % 2 else 'lbu'} t6, {2 * column + offset}($0); mul t6, t6, t5; add ${row + 1}, ${row + 1}, t6;"
    for column in range(2)
    for row, offset in enumerate((0, 1, 4, 5))
)
RV32_LOOP = InlineAssembly(
    f"""
        mv t3, $6; slli t4, $7, 1; add t4, t4, t3; slli $1, $8, 7; neg $1, $1; li $2, 0; mv $3, $1; li $4, 0
    1:  {RV32_PRODUCTS} addi $0, $0, 8; addi t3, t3, 4; bne t3, t4, 1b
    """,
    "=&r,=&r,=&r,=&r,=&r,0,r,r,r,~{x28},~{x29},~{x30},~{x31},~{memory}",
)
PROCESSORS = {
    **{
        t.backend: (t.board.core, replace(t.processor, run="", stages={}, graph_stages={}, functions={}))
        for t in MACHINE_CODE
    },
    "rv32": ("rv32", RV32),
    "rv32 with a loop": ("rv32", replace(RV32, functions={"multiply_add": RV32_LOOP})),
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


@pytest.mark.parametrize("name", [name for name, (_, processor) in PROCESSORS.items() if not processor.functions])
def test_the_source_for_graphs_alone_equals_the_python_kernel(name):
    core, processor = PROCESSORS[name]
    compiled = blocks(processor, for_graphs=True)
    for graph in list(RANDOM_GRAPHS)[:40]:
        model, rows, expected = case(graph)
        assert answers_of(EmulatedBlocks(core, compiled).load(model.data), rows) == expected, graph


@functools.cache
def chain():
    model = random_model(np.random.default_rng(0), [5, 8, 3], [8, 8], ["clamp", None])
    rows = hard_rows(model, 0)
    ops = {stage.op for stage in layout.Layout(memoryview(model.data)).stages}
    return model, rows, ops, answers_of(uqff.load(model.data, "python"), rows)


@pytest.mark.parametrize("target", MACHINE_CODE, ids=lambda target: target.backend)
def test_machine_code_runs_without_the_stages_that_a_model_lacks(target):
    model, rows, ops, expected = chain()
    every_block = blocks(target.processor)
    needed = [block for block in every_block if not block.ops or ops & set(block.ops)]
    assert len(needed) == 1 + len(ops) < len(every_block)
    net = EmulatedCore(target.board.core, target.backend, modules.thumb(needed)).load(model.data)
    assert answers_of(net, rows) == expected


def test_viper_runs_without_the_stages_that_a_model_lacks():
    model, rows, ops, expected = chain()
    source = modules.viper_module(ops)
    assert len(source) < len(modules.viper_module())
    assert answers_of(EmulatedCore("m4", "viper", source).load(model.data), rows) == expected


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
