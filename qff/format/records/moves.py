"""The stage that copies codes."""

import struct

from qff.format.records.record import Record, Shape
from qff.program.stages import Move
from uqff import graph

_STEPS = struct.Struct("<ii")


def pack(move: Move, shape: Shape) -> Record:
    payload = _STEPS.pack(move.source_step, move.target_step)
    return Record(graph.MOVE, size=1, top=shape.windows.addresses[0].size, payload=payload)


def unpack(record: Record, shape: Shape) -> Move:
    return Move(*_STEPS.unpack_from(record.payload), windows=shape.windows)
