"""The stages in which each channel of a window gives one result. Their numbers come in groups of four channels."""

import struct

import numpy as np

from qff.arrays import Ints
from qff.format.records.record import LONGEST_SHIFT, RESCALE, Record, Shape, at_most, rescale_in, table_of
from qff.program.stages import Maximum, Normalise, Product, Rescale, Sum
from uqff import graph

_FOUR = ("<i2", 4)
_PRODUCT = np.dtype([("shifts", "u1", 4), ("left", *_FOUR), ("right", *_FOUR), ("multipliers", *_FOUR)])
_ORIGIN_AND_FLOOR = struct.Struct("<ii")


def _group(products: int, addends: int) -> np.dtype[np.void]:
    return np.dtype([("products", _PRODUCT, (products,)), ("weights", "<i2", (addends, 4)), ("rescale", RESCALE, 4)])


def _in_fours(rows: Ints, lanes: int) -> Ints:
    """From (rows, channels) to (groups, rows, 4)."""
    if (rows != rows.astype(np.int16)).any():
        raise OverflowError("a weight does not fit its field")
    return np.pad(rows, [(0, 0), (0, lanes - rows.shape[1])]).reshape(len(rows), lanes // 4, 4).swapaxes(0, 1)


def _by_channel(fours: Ints, channels: int) -> Ints:
    return fours.swapaxes(0, 1).reshape(fours.shape[1], 4 * len(fours))[:, :channels].astype(np.int64)


def _header(op: int, shape: Shape) -> Record:
    _, taps, channels = shape.windows.addresses.shape
    return Record(op, width=shape.lanes, size=taps, top=channels)


def _groups(products: int, weights: Ints, rescale: Rescale, lanes: int) -> np.ndarray:
    groups = np.zeros(lanes // 4, _group(products, len(weights)))
    groups["weights"] = _in_fours(weights, lanes)
    groups["rescale"] = table_of(RESCALE, lanes, **vars(rescale)).reshape(-1, 4)
    return groups


def _weights_and_rescale(groups: np.ndarray, channels: int) -> tuple[Ints, Rescale]:
    return _by_channel(groups["weights"], channels), rescale_in(groups["rescale"].ravel()[:channels])


def pack_sum(stage: Sum, shape: Shape) -> Record:
    alike = len(stage.weights) > 1 and bool((stage.weights == stage.weights[0]).all())  # As in an average.
    groups = _groups(0, stage.weights[: 1 if alike else None], stage.rescale, shape.lanes)
    return _header(graph.SUM, shape)._replace(shift=alike, payload=groups.tobytes())


def unpack_sum(record: Record, shape: Shape) -> Sum:
    groups = np.frombuffer(record.payload, _group(0, 1 if record.shift else record.size), record.width // 4)
    weights, rescale = _weights_and_rescale(groups, record.top)
    return Sum(np.broadcast_to(weights, (record.size, record.top)), rescale, windows=shape.windows)


def pack_product(stage: Product, shape: Shape) -> Record:
    count = len(stage.multipliers)
    groups = _groups(count, stage.weights, stage.rescale, shape.lanes)
    products = groups["products"]
    products["shifts"][..., :2] = stage.shifts.reshape(2, count).T
    products["left"], products["right"] = np.split(_in_fours(stage.offsets, shape.lanes), 2, axis=1)
    products["multipliers"] = _in_fours(stage.multipliers, shape.lanes)
    return _header(graph.PRODUCT, shape)._replace(centre=count, payload=groups.tobytes())


def unpack_product(record: Record, shape: Shape) -> Product:
    groups = np.frombuffer(record.payload, _group(record.centre, record.size - 2 * record.centre), record.width // 4)
    products = groups["products"]
    if (products["shifts"] != products["shifts"][:1]).any():
        raise ValueError("a product's groups differ in their shifts")
    shifts = at_most(products["shifts"][0, :, :2].T.ravel(), LONGEST_SHIFT, "a shift")
    left, right, multipliers = (_by_channel(products[name], record.top) for name in ("left", "right", "multipliers"))
    offsets = np.vstack([left, right])
    return Product(shifts, offsets, multipliers, *_weights_and_rescale(groups, record.top), windows=shape.windows)


def pack_maximum(_: Maximum, shape: Shape) -> Record:
    return _header(graph.MAXIMUM, shape)


def unpack_maximum(_: Record, shape: Shape) -> Maximum:
    return Maximum(windows=shape.windows)


def pack_normalise(stage: Normalise, shape: Shape) -> Record:
    payload = _ORIGIN_AND_FLOOR.pack(stage.origin or 0, stage.floor)
    header = _header(graph.NORMALISE, shape)
    return header._replace(shift=stage.square_shift, centre=stage.origin is None, payload=payload)


def unpack_normalise(record: Record, shape: Shape) -> Normalise:
    origin, floor = _ORIGIN_AND_FLOOR.unpack_from(record.payload)
    return Normalise(None if record.centre else origin, floor, windows=shape.windows)
