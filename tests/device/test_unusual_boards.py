"""Firmware that lacks something: an optimisation, two bits of each float, an executable heap, or memory."""

import ast
import json
import struct

import numpy as np
import pytest

import qff
import uqff
from tests.device.conftest import FIRMWARE, backends_of
from tools.generate_kernels import PACKAGE
from tools.rigs.interpreters import boot, copy_uqff
from uqff.modules import heap_is_executable

ALLOCATING = (ast.Tuple, ast.List, ast.Dict, ast.Set, ast.Slice, ast.comprehension, ast.JoinedStr, ast.Starred, ast.Div)
NO_ROOM = "raise MemoryError('memory allocation failed, allocating 500 bytes for native code')"
STM32F429_HEAP = 0xD0000000
CORTEX_M = [rig for rig in FIRMWARE if "thumb" in backends_of(rig)]


@pytest.mark.parametrize("module", ["python.py", "python_graph.py", "decide.py"])
def test_no_endless_loop_builds_an_object(module):
    # Large firmware compiles `a, b = c, d` without its tuple, so locking the heap there does not show this.
    nodes = ast.walk(ast.parse((PACKAGE / module).read_text()))
    loops = [node for node in nodes if isinstance(node, ast.While) and ast.unparse(node.test) == "True"]
    built = [node for loop in loops for node in ast.walk(loop) if isinstance(node, ALLOCATING)]
    assert loops
    assert [ast.unparse(node) for node in built if not isinstance(getattr(node, "ctx", None), ast.Store)] == []


@pytest.fixture(scope="module")
def awkward_ends(tmp_path_factory):
    """A model whose ranges end at floats with every pattern in their last bits, of either sign."""
    ends = np.sort(np.random.default_rng(0).normal(size=(40, 2))).round(3)
    layer = {"weights": np.eye(len(ends)).tolist(), "bias": [0] * len(ends), "activation": "linear"}
    path = tmp_path_factory.mktemp("ends") / "model.json"
    inputs = [{"name": f"x{i}", "range": pair} for i, pair in enumerate(ends.tolist())]
    path.write_text(json.dumps({"inputs": inputs, "layers": [layer]}))
    return qff.quantize(path)


@pytest.mark.parametrize("fills", [False, True], ids=["before 1.26", "from 1.26"])
def test_thirty_bit_floats_round_ranges_inward_and_bounds_up(fills, awkward_ends, monkeypatch):
    def unpack(layout, data):
        if layout == "f":
            bits = struct.unpack("I", data)[0] & ~3
            data = struct.pack("I", bits | (bits >> 2 & 3) * fills)
        return struct.unpack(layout, data)

    net = uqff.load(awkward_ends.data)
    ranges, bounds = np.array(net.input_ranges), np.array(net.proven_error)
    monkeypatch.setattr("uqff.description.unpack", unpack)
    inward, upward = (net.input_ranges - ranges) * [1, -1] / abs(ranges), net.proven_error / bounds - 1
    for moved in (inward, upward):
        assert 0 == moved.min() < moved.max() < 1e-6


def test_the_ends_that_a_board_gives_are_inside(rig, on_board, awkward_ends, tmp_path):
    awkward_ends.save(tmp_path / "ends.qff")
    script = "net = uqff.load('ends.qff'); show(*[refusal(lambda: net.predict(row)) for row in zip(*net.input_ranges)])"
    assert on_board(rig, script) == [[None, None]]


@pytest.mark.parametrize(
    ("address", "machine", "executable"),
    [
        (STM32F429_HEAP, "F429I-DISCO with STM32F429", False),
        (0x20005000, "F429I-DISCO with STM32F429", True),  # When its SDRAM fails the test at start-up.
        (0xC0000000, "F7DISC with STM32F746", True),
        (0x80000000, "i.MX RT1060 EVK with MIMXRT1062DVJ6A", True),
    ],
)
def test_which_heaps_can_be_executed(address, machine, executable):
    assert heap_is_executable(address, machine) == executable


@pytest.mark.parametrize("rig", CORTEX_M, ids=lambda rig: rig.partition("=")[0])
def test_a_heap_that_cannot_be_executed_gets_no_native_code(rig, models, tmp_path):
    models["fault"].save(tmp_path / "fault.qff")
    core, firmware = rig.split("=")
    board = boot(firmware, core, tmp_path, STM32F429_HEAP)
    board.exec("import uqff; net = uqff.load('fault.qff'); net.predict([250, 0.95, 35])")
    assert board.exec("print(net.backend, net.decision())") == "python 0\n"
    assert board.exec("try: uqff.load('fault.qff', 'thumb')\nexcept ValueError: print('refused')") == "refused\n"


def test_the_python_back_end_decides_without_native_code(rig, on_board):
    script = """
net = uqff.load('fault.qff', 'python')
net.predict([250, 0.95, 35])
show(net.decision(), [name for name in __import__('sys').modules if 'viper' in name])"""
    assert on_board(rig, script) == [[0, []]]


@pytest.mark.parametrize("unix", ["unix", "oldest"])
@pytest.mark.parametrize(("module", "backend"), [("viper.py", "python"), ("decide_viper.py", "viper")])
def test_native_code_without_room_gives_way(module, backend, unix, on_board, tmp_path):
    copy_uqff(tmp_path)
    (tmp_path / "uqff" / module).write_text(NO_ROOM)
    script = "net = uqff.load('fault.qff'); net.predict([250, 0.95, 35]); show(net.backend, net.decision())\n"
    assert on_board(unix, script * 2) == [[backend, 0]] * 2


def test_a_forced_back_end_without_room_says_so(on_board, tmp_path):
    copy_uqff(tmp_path)
    (tmp_path / "uqff" / "viper.py").write_text(NO_ROOM)
    [[refusal]] = on_board("oldest", "show(refusal(lambda: uqff.load('fault.qff', 'viper')))")
    assert refusal.startswith("MemoryError")


@pytest.mark.parametrize("unix", ["unix", "oldest"])
@pytest.mark.parametrize("backend", ["viper", "python"])
def test_a_retry_works_wherever_memory_ran_out(unix, backend, on_board):
    script = f"""
import sys
def start():
    import uqff
    net = uqff.load('fault.qff', '{backend}')
    net.predict([250, 0.95, 35])
    return net.decision()
del uqff
for free in range(20000, 80000, 1500):
    for name in [name for name in sys.modules if name.startswith('uqff')]:
        del sys.modules[name]
    gc.collect()
    taken = None
    while gc.mem_free() > free:
        taken = (taken, bytearray(200))
    try:
        first = start()
    except MemoryError:
        first = None
    taken = None
    gc.collect()
    show(first, start())"""
    first_tries, retries = zip(*on_board(unix, script, heap="300K"), strict=True)
    assert first_tries.count(None) > 10
    assert set(retries) == {0}


@pytest.mark.parametrize("unix", ["unix", "oldest"])
def test_every_release_imports_code_from_ram_and_is_left_as_it_was(unix, on_board):
    script = r"""
import os, sys
from uqff.in_ram import import_code
def surroundings():
    return sys.path[:], sorted(sys.modules), refusal(lambda: os.stat('/_uqff/x.mpy'))
before = surroundings()
first_argument = b'\x48\x8b\x01\xc3'  # mov rax, [rcx]; ret
close = import_code(5004, [b'\x90' * 50] * 100 + [first_argument])
def failing():
    yield bytes(300)
    raise MemoryError
show(locked(close(21, None)), refusal(lambda: import_code(900, failing())), surroundings() == before)"""
    assert on_board(unix, script) == [[21, "MemoryError: ", True]]


@pytest.mark.parametrize("failure", ["MemoryError", "ValueError('incompatible .mpy file')"])
@pytest.mark.parametrize("rig", [rig for rig in FIRMWARE if "rv32" in backends_of(rig)])
def test_machine_code_that_cannot_be_loaded_gives_way(rig, failure, on_board):
    script = f"""
import uqff.in_ram
def fail(*_):
    raise {failure}
uqff.in_ram.import_code = fail
show(uqff.load('fault.qff').backend, refusal(lambda: uqff.load('fault.qff', 'rv32')) is not None)"""
    assert on_board(rig, script) == [["viper", True]]
