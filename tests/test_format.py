import struct
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from qff import Model, QffError
from qff.format import writer
from qff.format.contents import Contents
from qff.format.reader import decode
from qff.format.records import KIND_OF_STAGE
from qff.format.segments import Constants, pack_windows
from qff.format.writer import encode
from qff.program import IntegerLayer, LayerScales, Program, Scale, stages
from qff.program.stages import Dense, Inputs, Outputs, Rescale
from qff.program.stages.stage import OverflowRisk
from qff.program.windows import PADDING, Windows
from qff.proof import Proof
from qff.report.summary import summarize
from qff.verdict import Excess, Verdict
from tests import graphs
from tests.device.conftest import EMULATED
from tests.device.draws import draw_cell, draw_graph, draw_model, graph_contents, resealed
from tests.graphs import GRAPHS
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import run_script
from uqff import load
from uqff.graph import MOVE, PLACE_SIZE, PRODUCT, REPEAT, group_bytes
from uqff.layout import Layout


def one_neuron(weights, bits=8, first_shift=0, multiplier=1, bias=0, last_shift=0, proof=None, name="y"):
    count = len(weights)
    zeros = np.zeros(count, np.int64)
    inputs = Inputs(True, zeros - 32768.0, zeros + 32767.0, zeros, zeros, zeros)
    rescale = Rescale(*np.array([[first_shift], [multiplier], [bias], [last_shift]]))
    scale = Scale(np.ones(1), np.zeros(1))
    layer = IntegerLayer(
        Dense(np.array([weights]), bits, rescale, windows=Windows.at_start(count)),
        None,
        LayerScales("linear", scale, scale),
        None,
        Outputs(None),
    )
    names = tuple(f"x{i}" for i in range(count))
    return encode(Contents(Program.of_layers(inputs, [layer]), names, (name,), proof=proof))


def test_reading_and_writing_again_changes_nothing():
    for seed in range(40):
        for data in (draw_model(seed).data, draw_graph(seed).data):
            assert encode(decode(data)) == data


def test_every_kind_of_stage_has_a_record():
    abstract_or_apart = {
        "Stage",
        "Operation",
        "Rescale",
        "Inputs",
        "Repeat",
        "Delay",
        "Hold",
    }  # The last three are a header.
    assert {kind.__name__ for kind in KIND_OF_STAGE} == set(stages.__all__) - abstract_or_apart


def assert_same(read, written):
    if isinstance(written, Windows):  # Only the padding that is used counts, and a dense stage's taps are one row.
        assert read.positions == written.positions
        assert np.array_equal(read.addresses.ravel(), written.addresses.ravel())
        memory = np.full((1, written.addresses.max() + 2), PADDING)
        assert np.array_equal(read.read(memory).ravel(), written.read(memory).ravel())
    elif isinstance(written, Scale):
        assert np.allclose([read.step, read.zero], np.broadcast_arrays(written.step, written.zero), 1e-6, 0)
    elif is_dataclass(written):
        assert type(read) is type(written)
        for field in fields(written):
            assert_same(getattr(read, field.name), getattr(written, field.name))
    elif isinstance(written, tuple):
        for pair in zip(read, written, strict=True):
            assert_same(*pair)
    else:
        assert np.array_equal(read, written)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(("bits", "counts"), [(8, False), (16, True)])
def test_a_graph_is_read_as_it_was_written(graph, bits, counts):
    contents = graph_contents(graph, bits, counts)
    data = encode(contents)
    assert_same(decode(data), contents)
    assert encode(decode(data)) == data
    assert summarize(Model(data))["flash_bytes"] == len(data)


def test_a_long_worst_row_is_left_for_the_report_to_find():
    contents, row = graph_contents(graphs.cnn, 8), np.random.default_rng(0).normal(size=48).astype(np.float32)
    verdict = Verdict((0.01,) * 3, False, 2.0, Excess(0, False, 0.02, tuple(row.tolist())), True, False)
    data = encode(replace(contents, verdict=verdict))
    assert decode(data).verdict == replace(verdict, excess=replace(verdict.excess, inputs=()))
    assert len(data) - len(encode(contents)) < 48


def test_a_graph_keeps_a_short_worst_row_in_the_digits_that_a_board_reads():
    contents = graph_contents(graphs.gru_step, 8)
    row = np.random.default_rng(0).normal(size=len(contents.input_names)).astype(np.float32)
    verdict = Verdict((0.01,), False, 2.0, Excess(0, False, 0.02, tuple(row.tolist())), True, False)
    kept = decode(encode(replace(contents, verdict=verdict))).verdict.excess.inputs
    assert kept == tuple(map(float, row.astype(str)))


def altered(graph, kind, change):
    """The graph with its last stage of this kind changed, by a function of that stage and the program."""
    contents = graph_contents(graph, 8)
    changed = list(contents.program.stages)
    index = max(index for index, stage in enumerate(changed) if isinstance(stage, kind))
    changed[index] = replace(changed[index], **change(changed[index], contents.program))
    return replace(contents, program=replace(contents.program, stages=tuple(changed)))


def onto_its_operand(stage, _):
    return {"target": int(stage.windows.addresses.min())}


def onto_the_state(_, program):
    return {"target": program.state.at}


def one_cell_on(stage, _):
    return {"windows": Windows(stage.windows.addresses + 1)}


@pytest.mark.parametrize(
    ("graph", "kind", "change", "cause"),
    [
        (graphs.cnn, stages.Maximum, onto_its_operand, "still needed"),
        (graphs.normalised, stages.Normalise, onto_its_operand, "still needed"),
        (graphs.history, stages.Move, onto_its_operand, "still needed"),
        (graphs.channels_first, stages.Curve, lambda _, p: {"target": p.stages[2].target}, "still needed"),
        (graphs.gru_step, Inputs, onto_the_state, "still needed"),
        (graphs.cnn, Dense, one_cell_on, "holds no code"),
    ],
)
def test_stages_that_a_board_would_run_otherwise_are_refused(graph, kind, change, cause, monkeypatch):
    contents = altered(graph, kind, change)
    with pytest.raises(ValueError, match=cause):
        encode(contents)
    monkeypatch.setattr(writer, "check_flow", lambda _: None)
    monkeypatch.setattr(writer, "check_overflow", lambda _: None)
    monkeypatch.setattr(writer, "expected_checksum", lambda *_: 0)
    monkeypatch.setattr(Program, "cells", 1000)
    with pytest.raises(QffError, match=f"damaged.*{cause}"):
        decode(encode(altered(graph, kind, change)))


def test_a_range_that_its_codes_cannot_hold_is_refused():
    contents = altered(graphs.cnn, Inputs, lambda stage, _: {"high": stage.high + 1000})
    with pytest.raises(QffError, match="wider than its codes"):
        decode(encode(contents))


def test_the_lowest_16_bit_weights_are_exact_and_the_next_is_refused():
    data, row = one_neuron([-32768, -32768], bits=16, first_shift=1), np.full(2, -32768, np.int32)
    for core, backend in EMULATED:
        net = EmulatedCore(core, backend).load(data)
        net.input[:] = row.data
        assert (net.run(), net.output[0]) == (0, 1 << 22)
    with pytest.raises(QffError, match="weight is out of range"):
        decode(one_neuron([-32769], bits=16))


def test_a_product_whose_groups_differ_in_their_shifts_is_refused():
    data = bytearray(draw_cell(1).data)
    product = next(stage for stage in Layout(memoryview(data)).stages if stage.op == PRODUCT and stage.count > 4)
    data[product.payload_at + PLACE_SIZE + group_bytes(product)] += 1
    with pytest.raises(QffError, match="differ in their shifts"):
        decode(resealed(data))


def test_a_small_file_that_stands_for_endless_work_is_refused():
    data = bytearray(encode(graph_contents(graphs.recurrent_window, 8)))
    for stage in Layout(memoryview(bytes(data))).stages:
        if stage.op == MOVE:
            data[stage.payload_at + 8 : stage.payload_at + 16] = bytes(8)
        elif stage.op == REPEAT:
            data[stage.payload_at - 12 : stage.payload_at - 10] = b"\xff\xff"
    with pytest.raises(QffError, match="too many stages in one run"):
        decode(resealed(data))


def test_windows_lie_as_in_the_documented_example():
    cells = np.arange(-2, 4) + 2 * np.arange(16)[:, None]
    addresses = np.where((cells < 0) | (cells >= 32), PADDING, cells).reshape(16, 3, 2)
    table = pack_windows(Windows(addresses, np.full((3, 2), 7)), Constants()).table
    segments, runs = [(0, 1, 3), (0, 14, 4), (28, 1, 4)], [(-2, 2, 0), (0, 4, 0), (0, 6, 2), (0, 4, 0), (-2, 2, 0)]
    assert list(struct.iter_unpack("<iHh", table)) == segments + runs


def test_the_documented_neuron():
    data = one_neuron([126, -110], first_shift=1, multiplier=195, bias=167772332, last_shift=6)
    assert load(data).predict([-3277, -3750]) == [2620830]


def test_tiles_lie_in_the_documented_order():
    data = one_neuron([3, -5], bits=16)
    assert data[104:112] == bytes([128 + 3, 0, 128 - 5, 0, 128, 0, 128, 0])


@pytest.mark.parametrize(
    ("count", "shifts", "expected"), [(3, (0, 0), 4), (-3, (1, 0), -1), (-2, (0, 1), -1), (2, (0, 1), 1)]
)
def test_shifts_round_down(count, shifts, expected):
    data = one_neuron([1], first_shift=shifts[0], bias=1, last_shift=shifts[1])
    assert load(data).predict([count]) == [expected]


def test_the_largest_sum_that_fits_is_exact_and_the_next_is_refused():
    assert load(one_neuron([-128] * 255)).predict([-32768] * 255) == [255 << 22]
    for weights, options in [([-128] * 256, {}), ([127], {"multiplier": 300}), ([1], {"bias": 2**30 - 32767})]:
        with pytest.raises(OverflowRisk, match="layer 1"):
            one_neuron(weights, **options)
    assert load(one_neuron([-128] * 511, bits=16)).predict([-32768] * 511) == [511 << 14]
    with pytest.raises(OverflowRisk):
        one_neuron([-128] * 512, bits=16)  # The whole sum fits; that of the low bytes passes 32 bits.


def test_a_sum_of_low_bytes_that_needs_32_bits_is_exact_on_every_back_end(tmp_path):
    data, row = one_neuron([-128] * 511, bits=16), [-32768] * 511
    for core, backend in EMULATED:
        assert EmulatedCore(core, backend).load(data).predict(row) == [511 << 14]
    (tmp_path / "m.qff").write_bytes(data)
    script = """
import micropython, uqff
net = uqff.load("m.qff", "python")
for i in range(511):
    net.input[i] = -32768
micropython.heap_lock()
net.run()
micropython.heap_unlock()
print(net.output[0])
"""
    assert int(run_script("wasm", tmp_path, script)) == 511 << 14


def test_a_stored_bound_is_never_below_the_proven_one():
    for bound in (0.1, 0.7, 1e-50):
        stored = decode(one_neuron([1], proof=Proof((bound,), (0.0,), (False,), True, None))).proof.bound[0]
        assert bound <= stored <= bound * (1 + 2e-7) + 2e-45


def test_a_name_cannot_break_out_of_its_line():
    with pytest.raises(QffError, match="printable"):
        one_neuron([1], name="a\nb")
