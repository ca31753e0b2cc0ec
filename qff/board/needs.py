"""What models need of uqff, found from the headers of their stages, so that little of a file need cross the cable."""

import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from uqff import chain, graph, graph_reader, layout
from uqff.layout import HEADER, HEADER_SIZE, STAGE, STAGE_SIZE, Stage

Read = Callable[[int, int], bytes]  # So many bytes from this position of a file: read(position, size).


class Needs(NamedTuple):
    ops: dict[str, frozenset[int]]  # For each kind of model, by the ending of its modules: "" or "_graph".
    decides: bool


NOTHING = Needs({}, False)


def needs_of(read: Read) -> Needs:
    """A file that is too damaged to say needs nothing."""
    try:
        magic, *_, end, _, notes_at = struct.unpack(HEADER, read(0, HEADER_SIZE))
        if magic != layout.MAGIC or not end < notes_at:
            return NOTHING
        is_graph = read(HEADER_SIZE, 1) == bytes([layout.GRAPH])
        last = (graph.END,) if is_graph else (layout.FLOATS_OUT, layout.COUNTS_OUT)
        ops: set[int] = set()
        at = HEADER_SIZE
        while ops.isdisjoint(last) and at < end:
            stage = Stage._make((*struct.unpack(STAGE, read(at, STAGE_SIZE)), 0))
            ops.add(stage.op)
            at += STAGE_SIZE + max(0, (graph_reader if is_graph else chain).payload_bytes(stage))
        has_classes = read(notes_at - 1, 1) != b"\0"  # Their names come last, after a zero.
    except (struct.error, IndexError):
        return NOTHING
    return Needs({"_graph" * is_graph: frozenset(ops)}, has_classes) if ops.intersection(last) else NOTHING


def needs_of_file(data: bytes) -> Needs:
    return needs_of(lambda at, size: data[at : at + size])


def together(each: Iterable[Needs]) -> Needs:
    ops: dict[str, frozenset[int]] = {}
    decides = False
    for needs in each:
        ops |= {kind: own | ops.get(kind, own) for kind, own in needs.ops.items()}
        decides |= needs.decides
    return Needs(dict(sorted(ops.items())), decides)
