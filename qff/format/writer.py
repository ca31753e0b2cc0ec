"""From the host's objects to the bytes of a file."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qff.errors import QffError
from qff.format import records
from qff.format.contents import Contents
from qff.format.notes import pack_notes
from qff.format.self_test import expected_checksum
from qff.limits import is_printable
from qff.program import Program
from qff.program.overflow import check_overflow
from qff.program.stages import Curve, Dense, Softmax
from qff.program.stages.curve import NO_TAIL
from qff.program.stages.softmax import EXP_TABLE
from qff.program.stages.stage import padded
from uqff import layout

_NO_BOUND = -1.0


class _Stage(NamedTuple):
    op: int
    shift: int = 0
    below: int = 0
    above: int = 0
    width: int = 0
    size: int = 0
    top: int = 0
    centre: int = 0
    table: bytes = b""
    payload: bytes = b""


def encode(contents: Contents) -> bytes:
    check_overflow(contents.program)
    sections = [_program(contents.program), _bounds(contents), _names(contents), pack_notes(contents)]
    starts = layout.HEADER_SIZE + np.cumsum([len(section) for section in sections])

    def sealed(self_test: int) -> bytes:
        fields = (layout.MAGIC, layout.VERSION, starts[-1], 0, self_test, *_rule(contents), *starts[:-1])
        data = bytearray(struct.pack(layout.HEADER, *fields) + b"".join(sections))
        struct.pack_into("<I", data, layout.CHECKED_FROM - 4, zlib.crc32(data[layout.CHECKED_FROM :]))
        return bytes(data)

    return sealed(expected_checksum(layout.Layout(memoryview(sealed(0))), contents.program))


def _stages(program: Program) -> Iterator[_Stage]:
    inputs = program.inputs
    op = layout.COUNTS_IN if inputs.counts else layout.FLOATS_IN
    yield _Stage(op, inputs.narrow, width=len(inputs.low), payload=records.pack_inputs(inputs))
    columns = padded(len(inputs.low), 2)
    for dense, activation, _, finish, outputs in program.layers:
        assert isinstance(dense, Dense)
        neurons = dense.neurons
        count = padded(neurons, 4 if dense.bits == 8 or isinstance(activation, Curve) else 2)
        op = layout.DENSE8 if dense.bits == 8 else layout.DENSE16
        yield _Stage(op, width=count, size=columns, payload=records.pack_dense(dense, count, columns))
        if isinstance(activation, Curve):
            yield _curve(activation, count)
        elif isinstance(activation, Softmax):
            table = EXP_TABLE.astype("<u4").tobytes()
            yield _Stage(layout.SOFTMAX, activation.fraction_bits, width=neurons, table=table)
        columns = count
        if finish:
            from_codes = isinstance(activation, Curve)
            yield _Stage(layout.FINISH, from_codes, width=neurons, payload=records.pack_finish(finish))
        if outputs:
            op = layout.COUNTS_OUT if outputs.exponent is None else layout.FLOATS_OUT
            yield _Stage(op, width=neurons, payload=records.pack_outputs(outputs))


def _curve(curve: Curve, count: int) -> _Stage:
    flags = layout.CLIPPED * curve.flag_below, layout.CLIPPED * curve.flag_above
    stage = _Stage(layout.CLAMP, curve.tail_shift, *flags, count, 0, curve.top, curve.centre)
    if curve.table is None:
        return stage
    if curve.table.min() < 0 or curve.table.max() > curve.top:
        raise OverflowError("a table does not fit its levels")
    segments = len(curve.table) - 1
    never_flags = curve.tail_shift == NO_TAIL and not curve.flag_below
    gentle = np.abs(np.diff(curve.table)).max() < 1 << 15
    op = layout.S_CURVE if never_flags and gentle and segments == layout.S_CURVE_SEGMENTS else layout.TABLE
    return stage._replace(op=op, size=segments, table=curve.table.astype("<u2").tobytes())


def _program(program: Program) -> bytes:
    """The stages, then each distinct table once."""
    stages = list(_stages(program))
    tables = bytearray()
    tables_at = padded(sum(layout.STAGE_SIZE + len(stage.payload) for stage in stages), 4)
    positions: dict[bytes, int] = {}
    data = bytearray()
    for *fields, table, payload in stages:
        if table not in positions:
            positions[table] = tables_at + len(tables)
            tables += table.ljust(padded(len(table), 4), b"\0")
        data += struct.pack(layout.STAGE, *fields, positions[table] - len(data) if table else 0) + payload
    return bytes(data.ljust(tables_at, b"\0") + tables)


def _bounds(contents: Contents) -> bytes:
    bounds = contents.proof.bound if contents.proof else [None] * len(contents.output_names)
    exact = np.array([_NO_BOUND if bound is None else bound for bound in bounds])
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        rounded_up = np.where(nearest < exact, np.nextafter(nearest, np.float32(np.inf)), nearest)
    return np.where(np.isfinite(rounded_up), rounded_up, _NO_BOUND).astype("<f4").tobytes()


def _names(contents: Contents) -> bytes:
    sections = (contents.input_names, contents.output_names, contents.decision.classes if contents.decision else ())
    for name in (name for section in sections for name in section):
        if not name or not is_printable(name):
            raise QffError(f"a name must be printable and not empty, unlike {name!r}")
    return "\0".join("\n".join(section) for section in sections).encode()


def _rule(contents: Contents) -> tuple[bool, bool, int]:
    """The decision in the terms of the board's outputs: lowest wins, there is a threshold, and its bits."""
    decision, counts = contents.decision, contents.program.output_counts
    if decision is None:
        return False, False, 0
    if counts and (np.ptp(counts.gain) or np.ptp(counts.offset)):
        raise QffError("a classifier's outputs are compared with each other, so give them all the same --output-counts")
    lowest_wins = (decision.rule == "lowest") != bool(counts and counts.gain[0] < 0)
    if decision.rule != "threshold":
        return lowest_wins, False, 0
    if counts:
        nearest = np.rint(counts.unrounded(np.array([decision.threshold])))
        not_above = nearest - np.sign(counts.gain) * (counts.physical(nearest) > decision.threshold)
        whole = np.clip(not_above, -(1 << 31), (1 << 31) - 1)
        return lowest_wins, True, int(whole[0]) & 0xFFFFFFFF
    return lowest_wins, True, int(np.float32(decision.threshold + 0.0).view(np.uint32))
