"""The stages that end an output layer."""

import numpy as np

from qff.format.records.record import RESCALE, Record, Shape, at_most, rescale_in, table_of
from qff.program.stages import Finish, Outputs
from uqff import layout

_FINISH = np.dtype([*RESCALE.descr, ("low", "<i4"), ("high", "<i4")])
_EXPONENT_BIAS = 126
_LARGEST_EXPONENT = 104  # With which 24 bits still make a finite float32.


def pack_finish(finish: Finish, shape: Shape) -> Record:
    rows = table_of(_FINISH, shape.neurons, **vars(finish.rescale), low=finish.low, high=finish.high)
    return Record(layout.FINISH, width=shape.neurons, payload=rows.tobytes())


def unpack_finish(record: Record, shape: Shape) -> Finish:
    rows = np.frombuffer(record.payload, _FINISH, shape.neurons)
    if (rows["low"] > rows["high"]).any():
        raise ValueError("an output's range is empty")
    return Finish(rescale_in(rows), rows["low"].astype(np.int64), rows["high"].astype(np.int64))


def pack_outputs(outputs: Outputs, shape: Shape) -> Record:
    if outputs.exponent is None:
        return Record(layout.COUNTS_OUT, width=shape.neurons)
    return Record(layout.FLOATS_OUT, width=shape.neurons, payload=bytes((outputs.exponent + _EXPONENT_BIAS).tolist()))


def unpack_outputs(record: Record, shape: Shape) -> Outputs:
    if record.op == layout.COUNTS_OUT:
        return Outputs(None)
    stored = at_most(
        np.frombuffer(record.payload, np.uint8, shape.neurons), _LARGEST_EXPONENT + _EXPONENT_BIAS, "an exponent"
    )
    return Outputs(stored - _EXPONENT_BIAS)
