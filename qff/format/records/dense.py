"""A dense stage: groups of four byte rows, each with its tiles and then its rescaling."""

import numpy as np

from qff.format.records.record import RESCALE, Record, Shape, rescale_in, table_of
from qff.program.stages import Dense
from uqff import layout

_ROW_BIAS = np.array([128, 0, 128, 0])[:, None]


def pack(dense: Dense, shape: Shape) -> Record:
    (neurons, inputs), lanes, columns = dense.weights.shape, shape.lanes, shape.columns
    rows = dense.weights if dense.bits == 8 else np.stack(dense.byte_rows()[::-1], axis=1).reshape(-1, inputs)
    if rows.min() < -128 or rows.max() > 127 or neurons > lanes:
        raise OverflowError("a weight does not fit its field")
    groups = lanes * dense.bits // 32
    grid = np.zeros((4 * groups, columns), np.int64)
    grid[: len(rows), :inputs] = rows
    stored = (grid.reshape(groups, 4, columns) + _ROW_BIAS).astype(np.uint8)
    tiles = stored.reshape(groups, 2, 2, columns // 2, 2).transpose(0, 3, 1, 4, 2).reshape(groups, -1)
    rescale = table_of(RESCALE, lanes, **vars(dense.rescale)).view(np.uint8).reshape(groups, -1)
    op = layout.DENSE8 if dense.bits == 8 else layout.DENSE16
    return Record(op, width=lanes, size=columns, top=inputs, payload=np.hstack([tiles, rescale]).tobytes())


def unpack(record: Record, shape: Shape) -> Dense:
    bits, columns = 8 if record.op == layout.DENSE8 else 16, record.size
    groups = record.width * bits // 32
    stored = np.frombuffer(record.payload, np.uint8, record.width * (8 + columns * bits // 8)).reshape(groups, -1)
    tiles = stored[:, : 4 * columns].reshape(groups, columns // 2, 2, 2, 2).transpose(0, 2, 4, 1, 3)
    rows = (tiles.reshape(groups, 4, columns) - _ROW_BIAS).astype(np.int8).astype(np.int64).reshape(-1, columns)
    weights = rows if bits == 8 else (rows[1::2] << 8) + rows[::2]
    if weights.min() < -(1 << 15):  # So that the sum of two products fits a word.
        raise ValueError("a weight is out of range")
    rescale = rescale_in(np.frombuffer(stored[:, 4 * columns :].tobytes(), RESCALE, shape.neurons))
    return Dense(weights[: shape.neurons, : shape.windows.addresses[0].size], bits, rescale, windows=shape.windows)
