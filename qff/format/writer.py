"""From the host's objects to the bytes of a file."""

import struct
import zlib

import numpy as np

from qff.errors import QffError
from qff.format.checks import check_flow, check_size
from qff.format.contents import Contents
from qff.format.notes import pack_notes
from qff.format.self_test import expected_checksum
from qff.format.stage_writer import pack_stages
from qff.limits import check_limit, is_printable
from qff.names import default_names, default_output_names
from qff.program import Program
from qff.program.overflow import check_overflow
from qff.program.stages.stage import ReadsMemory
from uqff import graph, layout

_NO_BOUND = -1.0


def encode(contents: Contents) -> bytes:
    check_flow(contents.program)
    check_overflow(contents.program)
    stages = _stages(contents)
    is_graph = stages[0] == layout.GRAPH
    sections = [stages, _bounds(contents), _names(contents, is_graph), pack_notes(contents, is_graph)]
    starts = layout.HEADER_SIZE + np.cumsum([len(section) for section in sections])

    def sealed(self_test: int) -> bytes:
        fields = (layout.MAGIC, layout.VERSION, starts[-1], 0, self_test, *_rule(contents), *starts[:-1])
        data = bytearray(struct.pack(layout.HEADER, *fields) + b"".join(sections))
        struct.pack_into("<I", data, layout.CHECKED_FROM - 4, zlib.crc32(data[layout.CHECKED_FROM :]))
        return bytes(data)

    file = layout.Layout(memoryview(sealed(0)))
    check_size(file)
    return sealed(expected_checksum(file, contents.program))


def _stages(contents: Contents) -> bytes:
    _check_limits(contents.program)
    scores = range(len(contents.output_names))[contents.decision.scores] if contents.decision else None
    try:
        return pack_stages(contents.program, scores)
    except struct.error:
        raise QffError("too large for a .qff file, which holds 65,535 inputs, values in a window or steps") from None


def _check_limits(program: Program) -> None:
    """The parser would only call such a file damaged."""
    gathered = sum(stage.windows.addresses.size for stage in program.stages if isinstance(stage, ReadsMemory))
    check_limit(gathered, graph.MAX_GATHERED, "values in the windows of all layers")
    check_limit(program.cells, graph.MAX_CELLS, "values held at once")


def _bounds(contents: Contents) -> bytes:
    bounds = contents.proof.bound if contents.proof else [None] * len(contents.output_names)
    exact = np.array([_NO_BOUND if bound is None else bound for bound in bounds])
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        rounded_up = np.where(nearest < exact, np.nextafter(nearest, np.float32(np.inf)), nearest)
    return np.where(np.isfinite(rounded_up), rounded_up, _NO_BOUND).astype("<f4").tobytes()


def _names(contents: Contents, is_graph: bool) -> bytes:
    sections = [contents.input_names, contents.output_names, contents.decision.classes if contents.decision else ()]
    for index, default in enumerate((default_names, default_output_names) if is_graph else ()):
        if tuple(sections[index]) == default(len(sections[index])):
            sections[index] = ()
    for name in (name for section in sections for name in section):
        if not name or not is_printable(name):
            raise QffError(f"a name must be printable and not empty, unlike {name!r}")
    return "\0".join("\n".join(section) for section in sections).encode()


def _rule(contents: Contents) -> tuple[bool, bool, int]:
    """The decision in the terms of the board's outputs: lowest wins, there is a threshold, and its bits."""
    decision, counts = contents.decision, contents.program.output_counts
    if decision is None:
        return False, False, 0
    counts = counts and counts[decision.scores]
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
