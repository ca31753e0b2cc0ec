"""The input stage."""

import numpy as np

from qff.arrays import Floats, Ints
from qff.format.records.record import Record, at_most, table_of
from qff.program.stages import Inputs
from qff.program.stages.inputs import MAX_INPUT_STEPS
from qff.program.stages.stage import CODE_BITS
from uqff import layout

_INPUT = np.dtype(
    [("low", "<u4"), ("span", "<u4"), ("offset", "<i4"), ("shift", "u1"), ("boost", "u1"), ("probe", "<u2")]
)
_FLOAT_SHIFT_BIAS = 155  # The kernels shift a 29-bit mantissa right by this, plus the exponent, less the float's own.
_LEAST_EXPONENT, _LARGEST_COUNT_SHIFT = -100, 13


def _keys(values: Floats, counts: bool) -> Ints:
    """Integers that sort as the values do."""
    if counts:
        return values.astype(np.int64)
    bits = values.astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def _shortest_pattern(inputs: Inputs) -> tuple[int, int]:
    """The fewest records, and their run, such that input ``i`` can use record ``i // run % records``."""
    fields = np.column_stack([inputs.low, inputs.high, inputs.exponent, inputs.offset, inputs.boost])
    divisors = [each for each in range(1, len(fields) + 1) if len(fields) % each == 0]

    def fits(records: int, run: int) -> bool:
        grid = fields.reshape(-1, records, run, fields.shape[1])
        return bool((grid == grid[:1, :, :1]).all())

    return next((n, run) for n in divisors for run in divisors if len(fields) % (n * run) == 0 and fits(n, run))


def pack(inputs: Inputs, in_graph: bool) -> Record:
    count = len(inputs.low)
    records, run = _shortest_pattern(inputs) if in_graph else (count, 1)
    stored = slice(0, records * run, run)
    low, high, counts = inputs.low[stored], inputs.high[stored], inputs.counts
    first = _keys(np.where(low == 0, -0.0, low), counts)  # Both zeros are inside a range from 0.
    span = _keys(high + 0.0, counts) - first
    # The self-test's row is scattered about the middle of the ranges, where few neurons saturate.
    share = 0.35 + 0.3 * (np.arange(1, records + 1) * 40503 % 65536) / 65536
    probe = _keys(low + share * (high - low), counts) - first
    rows = table_of(
        _INPUT,
        records,
        low=first & 0xFFFFFFFF,
        span=span,
        offset=inputs.offset[stored],
        shift=inputs.exponent[stored] + (0 if counts else _FLOAT_SHIFT_BIAS),
        boost=inputs.boost[stored],
        probe=np.minimum((probe << 16) // np.maximum(span, 1), 0xFFFF),
    )
    record = Record(layout.COUNTS_IN if counts else layout.FLOATS_IN, inputs.narrow, width=count)
    return record._replace(size=records * in_graph, top=run * in_graph, payload=rows.tobytes())


def unpack(record: Record, in_graph: bool, low: Floats, high: Floats) -> Inputs:
    records, run = (record.size, record.top) if in_graph else (record.width, 1)
    rows = np.frombuffer(record.payload, _INPUT, records)[np.arange(record.width) // run % records]
    shift, offset, boost = (rows[name].astype(np.int64) for name in ("shift", "offset", "boost"))
    counts = record.op == layout.COUNTS_IN
    if not (low <= high).all():
        raise ValueError("an input's range is empty")
    at_most(np.append(boost, record.shift), CODE_BITS - 1, "an input's shift")
    if counts:
        at_most(shift, _LARGEST_COUNT_SHIFT, "an input's shift")
    else:
        at_most(np.abs(offset), MAX_INPUT_STEPS - (1 << CODE_BITS), "an input's offset")
        at_most(_FLOAT_SHIFT_BIAS - shift, -_LEAST_EXPONENT, "an input's scale")
    inputs = Inputs(counts, low, high, shift - (0 if counts else _FLOAT_SHIFT_BIAS), offset, boost, record.shift)
    if not counts and np.any(inputs.run(np.array([low, high])).flags):  # Kernels take a short cut inside the range.
        raise ValueError("an input's range is wider than its codes")
    return inputs
