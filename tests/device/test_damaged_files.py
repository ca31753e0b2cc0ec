"""A file either raises ValueError or runs inside its own buffers."""

import itertools
import struct
import zlib

import numpy as np
import pytest

import qff
import uqff
from qff.format import stage_writer, writer
from qff.format.reader import decode
from tests.device.conftest import EMULATED
from tests.device.draws import answers_of, draw_model, hard_rows
from tools.random_programs import random_model
from tools.rigs.emulated import EmulatedCore
from uqff import checksum, layout
from uqff.net import Net

READERS = [uqff.load, qff.Model]


def resealed(data):
    data = bytearray(data)
    struct.pack_into("<I", data, 8, len(data))
    struct.pack_into("<I", data, 12, zlib.crc32(data[layout.CHECKED_FROM :]))
    return bytes(data)


def mutants(seed, count):
    """Altered files with a valid checksum, most of them in a header, where sizes and offsets are."""
    model, random = draw_model(seed, small=True), np.random.default_rng(seed)
    headers = [stage.payload_at - layout.STAGE_SIZE for stage in layout.Layout(memoryview(model.data)).stages]
    for _ in range(count):
        data = bytearray(model.data)
        for _ in range(random.integers(1, 4)):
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


@pytest.mark.parametrize("read", READERS)
def test_altered_files_raise_only_value_error(read):
    refused = loaded = 0
    for seed in range(20):
        for _, data in mutants(seed, 100):
            try:
                read(data)
                loaded += 1
            except ValueError:
                refused += 1
    assert refused > 500
    assert loaded > 50


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_stays_in_its_buffers_whatever_the_parser_accepts(core, backend, monkeypatch):
    monkeypatch.setattr(Net, "_self_test", lambda _: None)  # Its answer can be forged too.
    ran = 0
    for seed in range(15):
        for model, data in mutants(seed, 30):
            try:
                net = EmulatedCore(core, backend).load(data)
            except ValueError:
                continue
            if len(net.input) == len(model.input_names):
                rows = hard_rows(model, seed).view(net.input.format)[::3]
                assert {status for status, _ in answers_of(net, rows)} <= {0, 1, 2, 3, 4}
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
    monkeypatch.setattr(Net, "_self_test", lambda _: None)
    for chosen in (order for length in range(3) for order in itertools.product(middle, repeat=length)):
        monkeypatch.setattr(stage_writer, "chain_records", lambda _, chosen=chosen: [first, *chosen, outputs[0]])
        try:
            data = writer.encode(contents)
        except ValueError:
            continue
        accepted += 1
        assert answers_of(EmulatedCore(core, backend).load(data), rows) == answers_of(uqff.load(data), rows)
    assert accepted >= 8


def test_the_fallback_checksum_is_crc32():
    data = np.random.default_rng(0).bytes(300)
    assert [checksum.crc32(data, start) for start in (0, 3)] == [zlib.crc32(data, start) for start in (0, 3)]
