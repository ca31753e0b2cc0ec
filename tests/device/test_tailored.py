"""The uqff that deploy makes for a board: it is small, gives the same bits, and refuses what it lacks."""

import ast
import shutil

import pytest

from qff.board import merging, pruning
from qff.board.library import library, tailored
from qff.board.needs import NOTHING, needs_of_file, together
from tests.device.conftest import EMULATED, FIRMWARE, RIGS, backends_of
from tests.device.draws import CHAINS, LOOPS, RANDOM_GRAPHS, answers_of, case
from tools.bench_memory import ON_FLASH, starts_in
from tools.kernels.targets import TARGETS
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import boot, install
from uqff.layout import Layout

SOME = [*list(CHAINS)[:8], *list(RANDOM_GRAPHS)[:12]]
MPY = 6


def test_the_headers_alone_say_what_a_model_needs(models):
    for name in SOME:
        data = case(name)[0].data
        file = Layout(memoryview(data))
        assert needs_of_file(data).ops == {"_graph" * bool(file.graph): {stage.op for stage in file.stages}}
        assert needs_of_file(data[:60]) == NOTHING
    assert [needs_of_file(models[name].data).decides for name in ("thrust", "fault")] == [False, True]


@pytest.mark.parametrize(("core", "backend"), [pair for pair in EMULATED if pair[1] != "viper"])
def test_machine_code_needs_only_the_stages_of_its_model(core, backend):
    sources = library()
    for name in SOME:
        model, rows, expected = case(name)
        ((kind, ops),) = needs_of_file(model.data).ops.items()
        tree = merging.parse(sources[f"{backend}{kind}.py"])
        pruning.prune_machine_code(tree, ops)
        assert answers_of(EmulatedCore(core, backend, ast.unparse(tree)).load(model.data), rows) == expected, name


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.backend)
def test_any_chains_take_24_kilobytes_in_8_blocks(target, models):
    needs = together([needs_of_file(models["fault"].data), *(needs_of_file(case(name)[0].data) for name in CHAINS)])
    sizes = list(map(len, tailored(library(), target.backend, needs, sum(target.archs[:1]) << 10 | MPY).values()))
    assert sum(sizes) <= 24 * 1024
    assert sum(-(-size // 4096) for size in sizes) <= 8


@pytest.mark.parametrize("as_one_file", [False, True])
@pytest.mark.parametrize("rig", [rig for rig in RIGS if rig != "wasm"], ids=lambda rig: rig.partition("=")[0])
def test_what_is_there_runs_and_what_is_not_is_refused(rig, as_one_file, models, on_board, tmp_path):
    backend, graph = backends_of(rig)[0], case(next(iter(RANDOM_GRAPHS)))[0]
    graph.save(tmp_path / "graph.qff")
    script = """
for name in ('fault', 'graph', 'counts'):
    show(refusal(lambda: show(uqff.load(name + '.qff').backend)))
net = uqff.load('fault.qff')
show(net.predict(values=[250, 0.95, 35]), net.decision(), uqff.NOT_FINITE)
show(refusal(lambda: uqff.load(model='fault.qff', backend='python').run()))"""
    lacking = ["ValueError: this copy of uqff lacks a stage that the model needs; deploy the model with qff, or copy"]
    for with_graph in (False, True):
        needs = together(needs_of_file(model.data) for model in [models["fault"], *[graph] * with_graph])
        shutil.rmtree(tmp_path / "uqff", ignore_errors=True)
        install(tmp_path, tailored(library(), backend, needs, MPY, as_one_file))
        *loads, (answer, decision, flag), (in_python,) = on_board(rig, script)
        expected = [backend, None] * (1 + with_graph) + lacking * (2 - with_graph)
        assert [text and text[: len(lacking[0])] for (text,) in loads] == expected
        assert (answer, decision, flag) == (pytest.approx(models["fault"].predict([250, 0.95, 35]), rel=1e-5), 0, 4)
        assert "qff deploy --whole" in in_python if as_one_file else in_python is None


@pytest.mark.parametrize("backend", ["viper", "python"])
def test_bytes_are_there_only_for_a_model_that_has_them(backend, on_board, tmp_path):
    model = next(model for name in LOOPS if (model := case(name)[0]).program.input_format)
    model.save(tmp_path / "bytes.qff")
    script = f"show(refusal(lambda: uqff.load('bytes.qff', {backend!r})))"  # It runs the self-test.
    install(tmp_path, tailored(library(), "viper", needs_of_file(model.data), MPY))
    assert on_board("unix", script) == [[None]]
    shutil.rmtree(tmp_path / "uqff")
    install(tmp_path, tailored(library(), "viper", needs_of_file(case("graph0")[0].data), MPY))
    assert "lacks a stage that the model needs" in on_board("unix", script)[0][0]


@pytest.mark.parametrize("rig", FIRMWARE, ids=lambda rig: rig.partition("=")[0])
def test_a_small_model_starts_in_little_heap(rig, models, tmp_path):
    (core, firmware), backend = rig.split("="), backends_of(rig)[0]
    models["fault"].save(tmp_path / "model.qff")
    install(tmp_path, tailored(library(), backend, needs_of_file(models["fault"].data), MPY))
    board = boot(firmware, core, tmp_path)
    board.exec(f"{ON_FLASH}backend = {backend!r}")
    assert starts_in(board, 25 if core == "m4" else 24)
