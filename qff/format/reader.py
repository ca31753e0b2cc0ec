"""From the bytes of a file to the host's objects."""

import math
import zlib
from collections import deque
from typing import NamedTuple

import numpy as np

from qff.errors import QffError
from qff.format import records
from qff.format.contents import Contents
from qff.format.notes import Notes, unpack_counts, unpack_notes, unpack_scale, unpack_verdict
from qff.format.self_test import expected_checksum, stored_rows
from qff.network import Decision
from qff.program import IntegerLayer, LayerScales, Program
from qff.program.overflow import check_overflow
from qff.program.stages import Curve, Softmax
from qff.proof.result import Proof
from uqff import layout
from uqff.layout import Layout


class _Stage(NamedTuple):
    op: int
    shift: int
    below: int
    above: int
    width: int
    size: int
    top: int
    centre: int
    table_at: int
    payload_at: int


def decode(data: bytes) -> Contents:
    try:
        file = Layout(memoryview(data))
    except ValueError as error:
        raise QffError(str(error)) from None
    try:
        with np.errstate(all="ignore"):
            contents = _contents(file, unpack_notes(file.data[file.notes_at :], file.version))
            check_overflow(contents.program)
            passed = expected_checksum(file, contents.program) == file.self_test
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, zlib.error) as error:
        raise QffError(f"damaged .qff file: {error}") from None
    if not passed:
        raise QffError("damaged .qff file: its self-test failed")
    return contents


def _contents(file: Layout, notes: Notes) -> Contents:
    inputs, outputs, classes = map(file.names, range(3))
    if (len(inputs), len(outputs)) != (file.inputs, file.outputs):
        raise ValueError("it has the wrong number of names")
    decision = Decision(classes, **notes["decision"]) if classes else None
    measured = _for_each_output(errors, file) if (errors := notes.get("measured_error")) else None
    proof = _proof(file, notes["proof"]) if notes.get("proof") else None
    verdict = unpack_verdict(notes.get("verdict"), file.inputs, file.outputs)
    return Contents(_program(file, notes), inputs, outputs, decision, measured, proof, verdict, file.version)


def _proof(file: Layout, note: Notes) -> Proof:
    bounds = np.frombuffer(file.data, "<f4", file.outputs, file.errors_at).tolist()
    reason, steps = note.get("reason"), note.get("step_bound")
    if not (reason is None or (isinstance(reason, str) and reason.isprintable())):
        raise ValueError("the proof's reason is not plain text")
    return Proof(
        tuple(bound if bound >= 0 else None for bound in bounds),
        _for_each_output(note["found"], file),
        tuple(map(bool, _for_each_output(note["loose"], file))),
        bool(note["never_clips"]),
        None if note["margin"] is None else float(note["margin"]),
        reason,
        tuple(None if math.isnan(bound) else bound for bound in _for_each_output(steps, file)) if steps else None,
    )


def _for_each_output(values: list[float], file: Layout) -> tuple[float, ...]:
    return tuple(np.array(values, np.float64).reshape(file.outputs).tolist())


def _program(file: Layout, notes: Notes) -> Program:
    stages = deque(_Stage(*stage) for stage in file.stages)
    first, last = stages.popleft(), stages.pop()
    low, high, _ = stored_rows(file).astype(np.float64) + 0.0
    inputs = records.unpack_inputs(file.data[first.payload_at :], file.counts_in, first.shift, low, high)
    layers, width = [], file.inputs
    for note in notes["layers"]:
        stage, neurons = stages.popleft(), note["neurons"]
        bits = {layout.DENSE8: 8, layout.DENSE16: 16}[stage.op]
        dense = records.unpack_dense(file.data[stage.payload_at :], bits, stage.width, stage.size, (neurons, width))
        activation = _activation(file, stages.popleft()) if stages and stages[0].op != layout.FINISH else None
        width = len(dense.weights)
        before, after = unpack_scale(note["before"], width), unpack_scale(note["after"], width)
        layers.append(IntegerLayer(dense, activation, LayerScales(str(note["activation"]), before, after)))
    finish = None
    if stages and stages[0].op == layout.FINISH:
        finish = records.unpack_finish(file.data[stages.popleft().payload_at :], width)
    if stages or width != file.outputs:
        raise ValueError("its notes do not match its stages")
    outputs = records.unpack_outputs(file.data[last.payload_at :], file.counts_out, width)
    counts = unpack_counts(notes.get("input_counts"), file.inputs), unpack_counts(notes.get("output_counts"), width)
    layers[-1] = layers[-1]._replace(finish=finish, outputs=outputs)
    return Program.of_layers(inputs, layers, *counts)


def _activation(file: Layout, stage: _Stage) -> Curve | Softmax:
    if stage.op == layout.SOFTMAX:
        return Softmax(stage.shift)
    table = np.frombuffer(file.data, "<u2", stage.size + 1, stage.table_at).astype(np.int64) if stage.size else None
    return Curve(stage.top, stage.centre, bool(stage.below), bool(stage.above), table, stage.shift)
