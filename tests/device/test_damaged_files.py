"""A file either raises ValueError or runs inside its own buffers."""

import contextlib
import itertools
import zlib

import numpy as np
import pytest

import qff
import uqff
from qff.format import reader, stage_writer, writer
from qff.format.reader import decode
from tests.device.conftest import EMULATED
from tests.device.draws import answers_of, draw_graph, draw_loop, draw_model, hard_rows, resealed, simulated
from tools.random_programs import random_model
from tools.rigs.emulated import EmulatedCore
from uqff import checksum, graph, layout
from uqff.graph import END
from uqff.graph_reader import payload_bytes
from uqff.net import Net


def load(data):
    return uqff.load(data, "python")  # Unasked, CPython would try to compile the others each time.


READERS = [load, qff.Model]


def small_chain(seed):
    return draw_model(seed, small=True)


def mutants(draw, seed, count):
    """Altered files with a valid checksum, most of them where sizes and offsets are."""
    model, random = draw(seed), np.random.default_rng(seed)
    file = layout.Layout(memoryview(model.data))
    headers = [stage.payload_at - layout.STAGE_SIZE for stage in file.stages]
    if file.graph:
        placed = [stage for stage in file.stages if stage.op in (layout.GRAPH, *graph.READS_WINDOWS)]
        headers += [at for stage in placed for at in (stage.payload_at, stage.table_at, stage.table_at + 16)]
    for _ in range(count):
        data = bytearray(model.data)
        for _ in range(random.integers(1, 3 if file.graph else 4)):
            at = random.choice(
                [random.choice(headers) + random.integers(16), random.integers(16, len(data))], p=[0.6, 0.4]
            )
            data[at] = random.choice(
                [0, 255, random.integers(256), (data[at] + random.choice([-4, -1, 1, 2, 4])) % 256]
            )
        yield model, resealed(data[: random.integers(16, len(data))] if random.random() < 0.05 else data)


@pytest.mark.parametrize("read", READERS)
def test_every_truncation_and_flipped_byte_is_refused(read):
    data = draw_model(5, small=True).data
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]):
            with pytest.raises(ValueError, match=r"\.qff file"):
                read(damaged)
    with pytest.raises(ValueError, match="bytes instead of"):
        read(data + b"\0")


@pytest.mark.parametrize("read", READERS)
def test_a_newer_format_asks_for_an_update(read):
    data = bytearray(draw_model(1).data)
    data[4] += 1
    with pytest.raises(ValueError, match="update uqff"):
        read(bytes(data))


def test_a_later_parser_reads_every_earlier_version(monkeypatch):
    data = bytearray(draw_model(1).data)
    monkeypatch.setattr(layout, "VERSION", 3)
    for version in (1, 2, 3):
        data[4] = version
        assert layout.Layout(memoryview(data)).version == version
    data[4] = 0
    with pytest.raises(ValueError, match="damaged"):
        layout.Layout(memoryview(data))


@pytest.mark.parametrize("read", READERS)
def test_a_wrong_answer_fails_the_self_test(read):
    data = bytearray(draw_model(1).data)
    data[16] ^= 1
    with pytest.raises(ValueError, match="self-test failed"):
        read(resealed(data))


@pytest.mark.parametrize("draw", [small_chain, draw_graph])
@pytest.mark.parametrize("read", READERS)
def test_altered_files_raise_only_value_error(read, draw):
    refused = loaded = 0
    for seed in range(20):
        for _, data in mutants(draw, seed, 100 if draw is small_chain else 40):
            try:
                read(data)
                loaded += 1
            except ValueError:
                refused += 1
    assert refused > 500
    assert loaded > 50


@pytest.mark.parametrize("draw", [small_chain, draw_graph])
@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_stays_in_its_buffers_whatever_the_parser_accepts(core, backend, draw, monkeypatch):
    monkeypatch.setattr(Net, "_check_answer", lambda *_: None)  # Its answer can be forged too.
    ran = 0
    for seed in range(15):
        for model, data in mutants(draw, seed, 30):
            try:
                net = EmulatedCore(core, backend).load(data)
            except ValueError:
                continue
            if len(net.input) == len(model.input_names):
                rows = hard_rows(model, seed).view(net.input.format)[::3]
                assert {status & ~layout.DISTURBED for status, _ in answers_of(net, rows)} <= {0, 1, 2, 3, 4}
                ran += 1
    assert ran > 100


def test_an_altered_graph_that_the_host_accepts_runs_as_it_is_simulated(monkeypatch):
    monkeypatch.setattr(Net, "_check_answer", lambda *_: None)
    monkeypatch.setattr(reader, "expected_checksum", lambda file, _: file.self_test)
    ran = 0
    for seed in range(25):
        for original, data in mutants(draw_graph, seed, 40):
            try:
                model = qff.Model(data)
            except ValueError:
                continue
            rows = hard_rows(original, seed)[:3].view("i" if model.program.inputs.counts else "f")
            assert answers_of(load(data), rows) == simulated(model, rows), seed
            ran += 1
    assert ran > 100


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_stages_in_any_order_that_the_parser_accepts_run_as_in_python(core, backend, monkeypatch):
    random = np.random.default_rng(0)
    shapes = [(["clamp", "softmax"], (False, True)), (["table", "s_curve"], (False, False))]
    models = [random_model(random, [4, 4, 4], [8, 16], *shape, finish=True) for shape in shapes]
    first, *middle = (stage for model in models for stage in stage_writer.chain_records(model.program))
    outputs = [stage for stage in middle if stage.record.op >= layout.FLOATS_OUT]
    middle = [stage for stage in middle if layout.DENSE8 <= stage.record.op <= layout.FINISH]
    contents, rows, accepted = decode(models[0].data), hard_rows(models[0], 0)[:2], 0
    monkeypatch.setattr(Net, "_check_answer", lambda *_: None)
    for chosen in (order for length in range(3) for order in itertools.product(middle, repeat=length)):
        monkeypatch.setattr(stage_writer, "chain_records", lambda _, chosen=chosen: [first, *chosen, outputs[0]])
        try:
            data = writer.encode(contents)
        except ValueError:
            continue
        accepted += 1
        assert answers_of(EmulatedCore(core, backend).load(data), rows) == answers_of(load(data), rows)
    assert accepted >= 8


def test_the_fallback_checksum_is_crc32():
    data = np.random.default_rng(0).bytes(300)
    assert [checksum.crc32(data, start) for start in (0, 3)] == [zlib.crc32(data, start) for start in (0, 3)]


def test_an_altered_stream_or_format_stays_in_its_buffers_and_runs_as_it_is_simulated(monkeypatch):
    monkeypatch.setattr(Net, "_check_answer", lambda *_: None)
    monkeypatch.setattr(reader, "expected_checksum", lambda file, _: file.self_test)
    random, ran, compared = np.random.default_rng(0), 0, 0
    for seed in range(100, 130):
        original = draw_loop(seed)
        own = [stage for stage in layout.Layout(memoryview(original.data)).stages if stage.op > END]
        for stage in own * 6:
            data = bytearray(original.data)
            at = stage.payload_at + random.integers(-layout.STAGE_SIZE, payload_bytes(stage))
            data[at] = (data[at] + random.choice([-2, -1, 1, 2, 64])) % 256
            try:
                net = EmulatedCore("m0", "thumb").load(data := resealed(data))
            except ValueError:
                continue
            net.run(), net.run()  # The sandbox raises if it strays.
            ran += 1
            with contextlib.suppress(qff.QffError):
                model = qff.Model(data)
                rows = hard_rows(model, seed)[:5]
                net.reset()
                assert answers_of(net, rows, model) == simulated(model, rows), seed
                compared += 1
    assert ran > 100
    assert compared > 50
