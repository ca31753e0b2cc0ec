"""From the bytes of a file to the host's objects."""

import math
import zlib
from operator import index

import numpy as np

from qff.errors import QffError
from qff.format.checks import check_flow, check_size
from qff.format.contents import Contents
from qff.format.notes import Notes, unpack_counts, unpack_notes, unpack_origin, unpack_scale, unpack_verdict
from qff.format.records import formats
from qff.format.self_test import expected_checksum
from qff.format.stage_reader import stored_codes, unpack_stages
from qff.network import Decision
from qff.program import LayerScales, Program, State
from qff.program.overflow import check_overflow
from qff.program.streams import Stream
from qff.proof.result import Proof
from uqff.layout import Layout


def decode(data: bytes) -> Contents:
    try:
        file = Layout(memoryview(data))
    except ValueError as error:
        raise QffError(str(error)) from None
    check_size(file)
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
    inputs, outputs, classes = (tuple(file.names(section)) for section in range(3))
    if (len(inputs), len(outputs)) != (file.inputs, file.outputs):
        raise ValueError("it has the wrong number of names")
    decision = Decision(classes, **notes["decision"]) if classes else None
    if decision and file.graph and range(file.outputs)[decision.scores] != file.graph.scores:
        raise ValueError("its notes do not match its decision")
    measured = _for_each_output(errors, file) if (errors := notes.get("measured_error")) else None
    proof = _proof(file, notes["proof"]) if notes.get("proof") else None
    program = _program(file, notes)
    check_flow(program)
    judged = program.stream.window * file.inputs // program.stream.steps if program.stream else file.inputs
    verdict = unpack_verdict(notes.get("verdict"), judged, file.outputs)
    origin = unpack_origin(notes["origin"]) if verdict and "origin" in notes else None
    return Contents(program, inputs, outputs, decision, measured, proof, verdict, origin, file.version)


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
    stages = unpack_stages(file, (note["neurons"] for note in notes["layers"]))
    scales = tuple(
        LayerScales(str(note["activation"]), *(unpack_scale(note[key], note["neurons"]) for key in ("before", "after")))
        for note in notes["layers"]
    )
    state = State()
    if file.graph and file.graph.states:
        state = State(file.graph.state_at, stored_codes(file)[1], unpack_scale(notes["state"], file.graph.states))
    return Program(
        stages,
        scales,
        unpack_counts(notes.get("input_counts"), file.inputs),
        unpack_counts(notes.get("output_counts"), file.outputs),
        state,
        Stream(index(note["window"]), index(note["steps"])) if (note := notes.get("stream")) else None,
        formats.unpack(file.graph, file.graph.bytes_in) if file.graph else None,
        formats.unpack(file.graph, file.graph.bytes_out) if file.graph else None,
    )
