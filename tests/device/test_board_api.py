"""What docs/board.md promises, on real interpreters."""

import json

import numpy as np
import pytest

import qff
import uqff
from qff.importers import load_network
from tests.device.conftest import EMULATED, FIRMWARE, backends_of
from tests.examples import EXAMPLES
from tools.random_programs import random_model
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import boot, copy_uqff
from tools.rigs.mpy import compile_source

WORKED = {"thrust": ([0.8, 10000], [1.77], 0.005), "fault": ([250, 0.95, 35], [0.978, 0.008, 0.015], 0.001)}


@pytest.mark.parametrize("name", WORKED)
def test_worked_examples_in_float_and_in_machine_code(name, models):
    row, answer, tolerance = WORKED[name]
    assert load_network(EXAMPLES / name / "model.json").predict(row) == pytest.approx(answer, abs=0.0005)
    for core, backend in EMULATED:
        assert EmulatedCore(core, backend).load(models[name].data).predict(row) == pytest.approx(answer, abs=tolerance)


def test_worked_examples_on_every_back_end(rig_and_backend, on_board):
    rig, backend = rig_and_backend
    script = "".join(f"show(*uqff.load('{name}.qff', '{backend}').predict({WORKED[name][0]}))\n" for name in WORKED)
    for printed, (_, answer, tolerance) in zip(on_board(rig, script), WORKED.values(), strict=True):
        assert printed == pytest.approx(answer, abs=tolerance)


def test_load_picks_the_fastest_back_end_and_keeps_only_that(rig, on_board):
    script = (
        "import sys; show(uqff.load('thrust.qff').backend, [b for b in uqff.BACKENDS if 'uqff.' + b in sys.modules])"
    )
    assert on_board(rig, script) == [[backends_of(rig)[0], backends_of(rig)[:1]]]


@pytest.mark.parametrize(
    ("arch", "fastest"),
    [(0, "viper"), (4, "thumb"), (6, "thumb"), (7, "thumb_dsp"), (8, "thumb_dsp"), (9, "viper"), (11, "rv32")],
)
def test_only_cores_with_dsp_instructions_are_offered_them(arch, fastest):
    assert uqff.backends("any", arch << 10 | 0x306)[0] == fastest


@pytest.mark.parametrize(
    ("machine", "has_mac16"),
    [
        ("ESP32 module with ESP32", True),
        ("TinyPICO with ESP32-PICO-D4", True),
        ("ESP32S3 module (spiram) with ESP32S3", True),
        ("FeatherS3 with ESP32-S3", True),
        ("Generic ESP32S2 module with ESP32S2", False),
        ("LOLIN_S2_MINI with ESP32-S2FN4R2", False),
        ("My S2 board with ESP32", False),
        ("ESP32 module with ESP32-X9", False),
        ("", False),
    ],
)
def test_only_chips_known_to_have_mac16_are_offered_it(machine, has_mac16):
    assert uqff.backends("esp32", 0x2B06, machine) == ("xtensa_mac16",) * has_mac16 + ("xtensa", "viper", "python")


def test_a_back_end_precompiled_for_other_firmware_is_passed_over(on_board, tmp_path):
    copy_uqff(tmp_path)
    source = tmp_path / "uqff" / "viper.py"
    source.with_suffix(".mpy").write_bytes(compile_source(source.read_text(), "armv6m"))
    source.unlink()
    assert on_board("unix", "show(uqff.load('thrust.qff').backend)") == [["python"]]


@pytest.mark.parametrize("unix", ["unix", "oldest"])
def test_firmware_without_viper_loads_more_than_once(unix, on_board, tmp_path):
    copy_uqff(tmp_path)
    for source in (tmp_path / "uqff").glob("*viper.py"):
        source.write_text(source.read_text().replace("@micropython.viper", "@micropython.absent"))
    assert on_board(unix, "show(*[uqff.load('fault.qff').backend for _ in range(3)])") == [["python"] * 3]


def test_predict_takes_whole_floats_as_counts(rig, on_board, models):
    printed = on_board(rig, "show(*uqff.load('counts.qff').predict(value for value in (800.0, 1e4)))")
    assert printed == [models["counts"].predict([800, 10000]).tolist()]


def test_facts_and_refusals(rig, on_board, models):
    facts, bound, refusals = on_board(
        rig,
        """
net = uqff.load(open('thrust.qff', 'rb').read(), inputs=['mach', 'altitude_ft'])
show(net.input_names, net.output_names, net.input_ranges, net.classes, list(net.input), list(net.output))
show(*net.proven_error)
def rebind(): net.input = bytearray(8)
show(*map(refusal, [
    lambda: net.predict([2.001, 0]),
    lambda: net.predict([1, float('nan')]),
    lambda: net.predict([1]),
    lambda: uqff.load('counts.qff').predict([800, (1 << 32) + 10000]),
    lambda: uqff.load('counts.qff').predict([0.8, 10000]),
    lambda: uqff.load('thrust.qff', inputs=('altitude_ft', 'mach')),
    lambda: uqff.load('thrust.qff', backend='avx'),
    lambda: uqff.load(b'{"weights": []}' * 9),
    net.decision,
    rebind,
    lambda: net.input.append(1),
]))""",
    )
    assert facts == [["mach", "altitude_ft"], ["thrust"], [[0, 2], [0, 50000]], [], [0, 0], [0]]
    assert bound == pytest.approx(models["thrust"].proof.bound, rel=1e-6)
    starts = [
        "RangeError: mach is 2.001",
        "RangeError: altitude_ft is nan",
        "ValueError: the model takes 2 inputs, not 1",
        "RangeError: altitude_ft is 4294977296",
        "ValueError: the model takes whole counts, not 0.8",
        "ValueError: the model's inputs are ('mach', 'altitude_ft')",
        "ValueError: the back end 'avx'",
        "ValueError: not a .qff file",
        "ValueError: this model is not a classifier",
        "AttributeError",
        "AttributeError",
    ]
    assert [text[: len(start)] for text, start in zip(refusals, starts, strict=True)] == starts


def test_a_misaligned_buffer_and_a_forgotten_net_still_answer(rig_and_backend, on_board, models):
    rig, backend = rig_and_backend
    script = f"""
def parts(shift):
    net = uqff.load(memoryview(bytes(shift) + open('counts.qff', 'rb').read())[shift:], '{backend}')
    return net.run, net.input, net.output
for run, x, y in [parts(shift) for shift in range(4)]:
    for _ in range(3):
        gc.collect()
        litter = [b'\\xff' * size for size in range(1, 900)]
    x[0], x[1] = 800, 10000
    show(locked(run), y[0])
"""
    assert on_board(rig, script) == [[0, models["counts"].predict([800, 10000])[0]]] * 4


def test_ten_thousand_runs_on_counts_with_the_heap_locked(on_board, models):
    script = """
net = uqff.load('counts.qff')
x, y = net.input, net.output
def loop():
    total = 0
    for i in range(10000):
        x[0], x[1] = i % 2000, i * 5
        total += net.run() + y[0]
    return total
show(locked(loop))"""
    steps = np.arange(10000)
    assert on_board("wasm", script) == [[models["counts"].predict(np.column_stack([steps % 2000, steps * 5])).sum()]]


@pytest.mark.parametrize("backend", ["viper", "python"])
def test_no_frame_is_tried_on_the_heap(backend, on_board):
    # Such a frame passes under heap_lock, and is freed at once, but can start a collection.
    script = f"""
net = uqff.load('fault.qff', '{backend}')
def requested():
    before = micropython.mem_total()
    net.input[0] = 1
    net.run()
    net.decision()
    return micropython.mem_total() - before
show(requested())"""
    assert on_board("unix", script) == [[0]]


@pytest.mark.parametrize("backend", ["viper", "python"])
def test_two_models_run_at_once(backend, on_board):
    script = f"""
import _thread, time
done = []
def repeat(net, row):
    first = net.predict(row)
    done.append(all(net.predict(row) == first for _ in range(3000)))
nets = [uqff.load('fault.qff', '{backend}') for _ in range(2)]
gc.disable()
_thread.start_new_thread(repeat, (nets[0], [250, 0.95, 35]))
repeat(nets[1], [10, 0.1, -5])
while len(done) < 2:
    time.sleep_ms(1)
show(*done)"""
    assert on_board("unix", script) == [[True, True]]


def test_run_works_again_after_an_interruption(models, monkeypatch):
    net = uqff.load(models["thrust"].data)
    answer = net.predict([0.8, 10000])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uqff.python.pack_into", interrupt)
        net.run()
    assert net.predict([0.8, 10000]) == answer


def identity(tmp_path, count, **options):
    layer = {"weights": np.eye(count).tolist(), "bias": [0] * count, "activation": "linear"}
    (tmp_path / "identity.json").write_text(json.dumps({"layers": [layer]}))
    return qff.quantize(tmp_path / "identity.json", ranges=(-4, 4), **options)


@pytest.mark.parametrize("gain", [None, 1e-5, -1e-5])
@pytest.mark.parametrize("rule", ["highest", "lowest", 0.0, -1.5, 2.0])
def test_decision_follows_the_rule(rule, gain, rig_and_backend, on_board, tmp_path):
    rig, backend = rig_and_backend
    count = 3 if isinstance(rule, str) else 1
    model = identity(tmp_path, count, decision=rule, classes=["a", "b", "c"][: max(count, 2)], output_counts=gain)
    model.save(tmp_path / "decide.qff")
    random = np.random.default_rng(0)
    rows = random.choice([-3, -1.5, -0.001, 0, 2], (60, count)) + random.choice([0, 0, 0.001, -0.001], (60, count))
    scores = model.predict(rows).astype(float) * (gain or 1)
    expected = scores[:, 0] > rule if count == 1 else (scores if rule == "highest" else -scores).argmax(axis=1)
    script = f"""
net = uqff.load('decide.qff', '{backend}')
show(net.decision(), net.classes)
for row in {rows.tolist()} + [[float('inf')] * {count}]:
    for i, value in enumerate(row):
        net.input[i] = value
    net.run()
    show(locked(net.decision))"""
    first, *decided, last = on_board(rig, script)
    assert (first, last) == ([None, list(model.decision.classes)], [None])
    assert [index for (index,) in decided] == expected.tolist()


def test_twenty_thousand_weights_load_in_little_heap(on_board, tmp_path):
    model = random_model(np.random.default_rng(0), [20, 128, 128, 8], [8] * 3, ["clamp", "clamp", None])
    model.save(tmp_path / "large.qff")
    script = "net = uqff.load('large.qff'); show(net.run() < 4)"
    assert on_board("unix", script, heap="128K") == [[True]]  # Its words are twice as wide as a board's.
    for core, firmware in (rig.split("=") for rig in FIRMWARE):
        board = boot(firmware, core, tmp_path)
        board.exec("import gc; gc.collect(); taken = bytearray(gc.mem_free() - 65536)")
        loading = "import uqff; file = open('large.qff', 'rb').read(); print(uqff.load(file).run() < 4)"
        assert board.exec(loading) == "True\n"
