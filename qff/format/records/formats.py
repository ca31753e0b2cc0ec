"""The stages that turn bytes into counts, and counts into bytes."""

import struct
from itertools import pairwise

from qff.format.records.record import Record
from qff.program.formats import ByteFormat, Fields
from uqff import graph, layout


def pack(op: int, given: ByteFormat) -> Record:
    payload = b"".join(struct.pack(graph.FIELDS, *each) for each in given.fields)
    return Record(op, given.big_endian, width=len(given), size=len(given.fields), top=given.size, payload=payload)


def unpack(file: graph.Graph, header: layout.Stage | None) -> ByteFormat | None:
    if not header:
        return None
    fields = tuple(Fields(*each) for each in file.fields(header))
    if any(first.end > second.at for first, second in pairwise(fields)):
        raise ValueError("its fields of bytes are out of order")
    return ByteFormat(bool(header.shift), fields, header.top)
