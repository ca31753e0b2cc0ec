"""Windows, to and from the segments and runs that a file holds in place of their addresses."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qff.arrays import Ints
from qff.program.windows import PADDING, Windows
from uqff import graph, layout

_LONGEST = 0xFFFF  # Of a segment or a run.
_LARGEST_ADVANCE = 0x7FFF


class Segments(NamedTuple):
    table: bytes
    whole_taps: bool  # No run starts inside a tap.


class Constants:
    """The codes of all padding. They lie before cell 0, and new ones go in front, so that none ever moves."""

    def __init__(self) -> None:
        self.data = b""

    def cell_of(self, codes: Ints) -> int:
        wanted = codes.astype("<i2").tobytes()
        at = self.data.find(wanted)
        while at > 0 and at % 4:  # Kernels copy whole words faster.
            at = self.data.find(wanted, at + 1)
        if at < 0:
            at, self.data = 0, wanted + wanted[-2:] * (len(codes) % 2) + self.data
        return (at - len(self.data)) // 2


def _spans(addresses: Ints) -> Iterator[tuple[int, int, Ints]]:
    """Positions over which each column moves evenly: the first, how many, and each column's advance."""
    advances, is_padding = np.diff(addresses, axis=0), addresses == PADDING
    joins = (is_padding[1:] == is_padding[:-1]).all(axis=1) & (np.abs(advances) <= _LARGEST_ADVANCE).all(axis=1)
    steady = (advances[1:] == advances[:-1]).all(axis=1)
    first = 0
    while first < len(addresses):
        last = first
        while last < min(len(joins), first + _LONGEST - 1) and joins[last] and (last == first or steady[last - 1]):
            last += 1
        yield first, last - first + 1, advances[first] if last > first else 0 * addresses[0]
        first = last + 1


def _run_starts(cells: Ints, advances: Ints) -> Ints:
    is_padding = cells == PADDING
    follows = (np.diff(cells) == 1) & (np.diff(advances) == 0) & ~is_padding[:-1]
    goes_on = follows | (is_padding[1:] & is_padding[:-1])
    return np.union1d(np.flatnonzero(~goes_on) + 1, np.arange(0, len(cells), _LONGEST))


def pack_windows(windows: Windows, constants: Constants) -> Segments:
    addresses = windows.addresses.reshape(windows.positions, -1)
    spans = list(_spans(addresses))
    segments, patterns, places, whole_taps = bytearray(), bytearray(), dict[bytes, int](), True
    for index, (first, count, advances) in enumerate(spans):
        cells = addresses[first]
        base = min(cells[cells != PADDING].tolist(), default=0)
        starts = _run_starts(cells, advances).tolist()
        whole_taps &= not any(start % windows.addresses.shape[2] for start in starts)
        pattern = b""
        for start, end in zip(starts, [*starts[1:], len(cells)], strict=True):
            offset = cells[start] - base
            if cells[start] == PADDING:
                assert windows.padding is not None
                offset = constants.cell_of(windows.padding.ravel()[start:end])
            pattern += struct.pack(graph.RUN, offset, end - start, advances[start])
        if pattern not in places:
            places[pattern] = len(spans) + len(patterns) // graph.RUN_SIZE
            patterns += pattern
        segments += struct.pack(graph.SEGMENT, base, count, places[pattern] - index)
    return Segments(bytes(segments + patterns), whole_taps)


def unpack_windows(file: graph.Graph, stage: layout.Stage, constants: Ints) -> Windows:
    addresses = np.full((file.place(stage)[1], graph.width(stage)), PADDING)
    padding, is_padded = np.zeros(addresses.shape[1], np.int64), np.zeros(addresses.shape[1], bool)
    for position, count, column, length, cell, advance in file.runs(stage):
        columns, cells = slice(column, column + length), cell + np.arange(length)
        if cell >= 0:
            addresses[position : position + count, columns] = cells + advance * np.arange(count)[:, None]
        elif (is_padded[columns] & (padding[columns] != constants[cells])).any():
            raise ValueError("a window has two paddings")
        else:
            padding[columns], is_padded[columns] = constants[cells], True
    shape = (-1, stage.top)
    return Windows(addresses.reshape(len(addresses), *shape), padding.reshape(shape) if is_padded.any() else None)
