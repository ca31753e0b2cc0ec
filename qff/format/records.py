"""The byte order of each stage's payload, in both directions."""

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.program.stages import Dense, Finish, Inputs, Outputs, Rescale
from qff.program.windows import Windows

_INPUT = np.dtype(
    [("low", "<u4"), ("span", "<u4"), ("offset", "<i4"), ("shift", "u1"), ("boost", "u1"), ("probe", "<u2")]
)
_RESCALE = np.dtype([("first_shift", "u1"), ("last_shift", "u1"), ("multiplier", "<i2"), ("bias", "<i4")])
_FINISH = np.dtype([*_RESCALE.descr, ("low", "<i4"), ("high", "<i4")])
_FLOAT_SHIFT_BIAS = 155  # The kernels shift a 29-bit mantissa right by this, plus the exponent, less the float's own.
_OUTPUT_EXPONENT_BIAS = 126
_ROW_BIAS = np.array([128, 0, 128, 0])[:, None]


def _records(kind: np.dtype[np.void], count: int, **fields: Ints) -> NDArray[np.void]:
    records = np.zeros(count, kind)
    for name, values in fields.items():
        records[name][: len(values)] = values
        if (records[name][: len(values)] != values).any():
            raise OverflowError(f"{name} does not fit its field")
    return records


def _rescale(records: NDArray[np.void]) -> Rescale:
    return Rescale(**{name: records[name].astype(np.int64) for name in _RESCALE.names or ()})


def _keys(values: Floats, counts: bool) -> Ints:
    """Integers that sort as the values do."""
    if counts:
        return values.astype(np.int64)
    bits = values.astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def pack_inputs(inputs: Inputs) -> bytes:
    count = len(inputs.low)
    low = _keys(np.where(inputs.low == 0, -0.0, inputs.low), inputs.counts)  # Both zeros are inside a range from 0.
    span = _keys(inputs.high + 0.0, inputs.counts) - low
    # The self-test's row is scattered about the middle of the ranges, where few neurons saturate.
    share = 0.35 + 0.3 * (np.arange(1, count + 1) * 40503 % 65536) / 65536
    probe = _keys(inputs.low + share * (inputs.high - inputs.low), inputs.counts) - low
    return _records(
        _INPUT,
        count,
        low=low & 0xFFFFFFFF,
        span=span,
        offset=inputs.offset,
        shift=inputs.exponent + (0 if inputs.counts else _FLOAT_SHIFT_BIAS),
        boost=inputs.boost,
        probe=np.minimum((probe << 16) // np.maximum(span, 1), 0xFFFF),
    ).tobytes()


def unpack_inputs(payload: memoryview, counts: bool, narrow: int, low: Floats, high: Floats) -> Inputs:
    records = np.frombuffer(payload, _INPUT, len(low))
    shift, offset, boost = (records[name].astype(np.int64) for name in ("shift", "offset", "boost"))
    return Inputs(counts, low, high, shift - (0 if counts else _FLOAT_SHIFT_BIAS), offset, boost, narrow)


def pack_dense(dense: Dense, count: int, columns: int) -> bytes:
    """Groups of four byte rows, padded to ``count`` neurons and ``columns`` inputs: tiles, then rescaling."""
    neurons, inputs = dense.weights.shape
    rows = dense.weights if dense.bits == 8 else np.stack(dense.byte_rows()[::-1], axis=1).reshape(-1, inputs)
    if rows.min() < -128 or rows.max() > 127 or neurons > count:
        raise OverflowError("a weight does not fit its field")
    groups = count * dense.bits // 32
    grid = np.zeros((4 * groups, columns), np.int64)
    grid[: len(rows), :inputs] = rows
    stored = (grid.reshape(groups, 4, columns) + _ROW_BIAS).astype(np.uint8)
    tiles = stored.reshape(groups, 2, 2, columns // 2, 2).transpose(0, 3, 1, 4, 2).reshape(groups, -1)
    rescale = _records(_RESCALE, count, **vars(dense.rescale)).view(np.uint8).reshape(groups, -1)
    return np.hstack([tiles, rescale]).tobytes()


def unpack_dense(payload: memoryview, bits: int, count: int, columns: int, shape: tuple[int, int]) -> Dense:
    groups = count * bits // 32
    stored = np.frombuffer(payload, np.uint8, count * (8 + columns * bits // 8)).reshape(groups, -1)
    tiles = stored[:, : 4 * columns].reshape(groups, columns // 2, 2, 2, 2).transpose(0, 2, 4, 1, 3)
    rows = (tiles.reshape(groups, 4, columns) - _ROW_BIAS).astype(np.int8).astype(np.int64).reshape(-1, columns)
    weights = rows if bits == 8 else (rows[1::2] << 8) + rows[::2]
    rescale = np.frombuffer(stored[:, 4 * columns :].tobytes(), _RESCALE, shape[0])
    return Dense(weights[: shape[0], : shape[1]], bits, _rescale(rescale), windows=Windows.at_start(shape[1]))


def pack_finish(finish: Finish) -> bytes:
    return _records(_FINISH, len(finish.low), **vars(finish.rescale), low=finish.low, high=finish.high).tobytes()


def unpack_finish(payload: memoryview, count: int) -> Finish:
    records = np.frombuffer(payload, _FINISH, count)
    return Finish(_rescale(records), records["low"].astype(np.int64), records["high"].astype(np.int64))


def pack_outputs(outputs: Outputs) -> bytes:
    return b"" if outputs.exponent is None else bytes((outputs.exponent + _OUTPUT_EXPONENT_BIAS).tolist())


def unpack_outputs(payload: memoryview, counts: bool, count: int) -> Outputs:
    return Outputs(None if counts else np.frombuffer(payload, np.uint8, count).astype(np.int64) - _OUTPUT_EXPONENT_BIAS)
