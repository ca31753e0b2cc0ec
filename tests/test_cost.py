import functools

import pytest

from qff import cost
from qff.report.summary import summarize
from qff.report.wording import size_note, speed_table
from tests.device.conftest import FIRMWARE
from tests.device.draws import QUANTIZED_GRAPHS
from tools.board_figures import boot_with
from tools.count_cycles import count, interpreter_of
from tools.graph_workloads import AWKWARD_GRAPHS, GRAPHS, quantized_graph
from tools.kernels.targets import TARGETS
from tools.rigs.emulated import EmulatedCore
from tools.workloads import AWKWARD, STANDARD, quantized, random_network, typical_row
from uqff.graph import OPS
from uqff.layout import RULES, Layout

BOARDS = {target.backend: target.board for target in TARGETS if target.board}
SHAPES = {name: shape for name, shape in (STANDARD | AWKWARD).items() if name != "ad01"}
SLOW_TO_QUANTIZE = ("kws", "long_kernel", "small_image")
each_core = pytest.mark.parametrize("core", cost.CORES, ids=lambda core: core.board)


@functools.cache
def models(bits, counts):
    return {name: quantized(random_network(*shape), bits=bits, counts=counts) for name, shape in SHAPES.items()}


def test_every_board_has_a_cost_for_every_op():
    assert {core.backend for core in cost.CORES} == set(BOARDS)
    assert all(list(core.stages) == list(range(len(RULES))) for core in cost.CORES)
    assert all(list(core.graph_stages) == list(range(OPS)) for core in cost.CORES)


@each_core
def test_the_counted_cycles_are_current(core):
    # Not to the digit, as the models that they are fitted to come from the quantizer.
    recounted = count(core.backend, BOARDS[core.backend], None)
    assert recounted._replace(stages={}) == core._replace(stages={}, graph_stages={})
    for model in (*models(8, False).values(), *models(16, True).values()):
        file = Layout(memoryview(model.data))
        expected = pytest.approx(cost.kernel_cycles(file, recounted), rel=0.02)
        assert cost.kernel_cycles(file, core) == expected, "run python -m tools.count_cycles"


@each_core
@pytest.mark.parametrize(("bits", "counts"), [(8, False), (16, True)])
def test_estimates_of_the_kernel_are_within_a_tenth(bits, counts, core):
    for name, model in models(bits, counts).items():
        counted = EmulatedCore(BOARDS[core.backend].core, core.backend).cycles_by_stage(model.data, typical_row(model))
        assert cost.kernel_cycles(Layout(memoryview(model.data)), core) == pytest.approx(sum(counted), rel=0.1), name


@each_core
def test_estimates_for_graphs_are_within_a_tenth(core):
    # The terms were fitted to the workloads, but not to the small graphs.
    graphs = {name: quantized_graph(name) for name in GRAPHS | AWKWARD_GRAPHS if name not in SLOW_TO_QUANTIZE}
    for name, model in (graphs | {name: make() for name, make in QUANTIZED_GRAPHS.items()}).items():
        counted = EmulatedCore(BOARDS[core.backend].core, core.backend).cycles_by_stage(model.data, typical_row(model))
        assert cost.kernel_cycles(Layout(memoryview(model.data)), core) == pytest.approx(sum(counted), rel=0.1), name


@each_core
def test_estimates_of_a_whole_call_are_within_a_tenth(core):
    image, name, backend = interpreter_of(core.backend, BOARDS[core.backend])
    firmware = dict(rig.split("=") for rig in FIRMWARE).get(image)
    if not firmware or backend != core.backend:
        pytest.skip(f"QFF_FIRMWARE has nothing that runs {core.backend}")
    for model in (models(8, False)["single"], models(8, False)["fault"], models(16, True)["policy"]):
        board = boot_with(firmware, name, model)
        board.exec("import uqff; net = uqff.load('model.qff')")
        counted = board.count("net.run()").cycles
        assert cost.cycles(Layout(memoryview(model.data)), core) == pytest.approx(counted, rel=0.1)


def test_the_summary_counts_a_whole_tick_and_the_heap_to_start():
    summary = summarize(quantized(random_network([30, 2], "relu", "linear")))
    for row, speed in zip(speed_table(summary)[1:], summary["speed"], strict=True):
        cycles_in_a_tick = speed["megahertz"] * 1e6 / int(row[-1].removesuffix(" Hz").replace(",", ""))
        assert 32 * 550 < cycles_in_a_tick - speed["cycles"] < 32 * 750
    assert "28 KB of free heap after qff deploy, and 39 KB from .py files" in size_note(summary)


def test_estimates_that_rest_on_assumed_timings_say_so():
    summary = summarize(models(8, False)["single"])
    assumed = {speed["board"]: speed["assumed_timings"] for speed in summary["speed"]}
    assert assumed == {"RP2040": False, "STM32F405": False, "ESP32-C3": True, "ESP32-S3": True}
    assert ["assumed timings" in row[0] for row in speed_table(summary)[1:]] == list(assumed.values())
