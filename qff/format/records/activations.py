"""Curves and the softmax."""

import numpy as np

from qff.format.records.record import Record, Shape
from qff.program.stages import Curve, Softmax
from qff.program.stages.curve import NO_TAIL
from qff.program.stages.softmax import EXP_TABLE
from uqff import graph, layout


def pack_curve(curve: Curve, shape: Shape) -> Record:
    flags = layout.CLIPPED * curve.flag_below, layout.CLIPPED * curve.flag_above
    record = Record(layout.CLAMP, curve.tail_shift, *flags, shape.lanes, 0, curve.top, curve.centre)
    if curve.table is None:
        return record
    if curve.table.min() < 0 or curve.table.max() > curve.top:
        raise OverflowError("a table does not fit its levels")
    segments = len(curve.table) - 1
    never_flags = curve.tail_shift == NO_TAIL and not curve.flag_below
    gentle = np.abs(np.diff(curve.table)).max() < 1 << 15
    op = layout.S_CURVE if never_flags and gentle and segments == layout.S_CURVE_SEGMENTS else layout.TABLE
    op = graph.OCTAVES if curve.by_octaves else op
    return record._replace(op=op, size=segments, table=curve.table.astype("<u2").tobytes())


def unpack_curve(record: Record, _: Shape) -> Curve:
    table = np.frombuffer(record.table, "<u2", record.size + 1).astype(np.int64) if record.size else None
    flags = bool(record.below), bool(record.above)
    return Curve(record.top, record.centre, *flags, table, record.shift, record.op == graph.OCTAVES)


def pack_softmax(softmax: Softmax, shape: Shape) -> Record:
    return Record(layout.SOFTMAX, softmax.fraction_bits, width=shape.neurons, table=EXP_TABLE.astype("<u4").tobytes())


def unpack_softmax(record: Record, _: Shape) -> Softmax:
    return Softmax(record.shift)
