"""The last section of a file: what only the host reads, as deflated JSON."""

import json
import zlib
from collections.abc import Iterable
from decimal import ROUND_DOWN, ROUND_HALF_EVEN, Context
from typing import Any, NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.format.contents import Contents
from qff.program import IntegerLayer, Scale
from qff.units import Counts

_LARGEST = 1 << 26


class Notes(NamedTuple):
    """Stored as an array: keys would be a noticeable part of a small file."""

    layers: Any
    counts: Any
    rule: Any
    measured_error: Any
    proof: Any


def _short(values: Iterable[float], digits: int, rounding: str = ROUND_HALF_EVEN) -> list[float]:
    context = Context(digits, rounding)
    return [float(context.create_decimal(float(value))) for value in values]


def _shared(values: Floats) -> list[float]:
    short = _short(values, 7)
    return short[:1] if len(set(short)) == 1 else short


def _layer_notes(layer: IntegerLayer) -> list[Any]:
    scales = [_shared(values) for scale in (layer.before, layer.after) for values in (scale.step, scale.zero)]
    return [layer.activation_name, len(layer.dense.weights), *scales]


def pack_notes(contents: Contents) -> bytes:
    program, proof, decision = contents.program, contents.proof, contents.decision
    notes = Notes(
        [_layer_notes(layer) for layer in program.layers],
        [c and [c.gain.tolist(), c.offset.tolist()] for c in (program.input_counts, program.output_counts)],
        decision and [decision.rule, decision.threshold],
        contents.measured_error and _short(contents.measured_error, 3),
        proof
        and [_short(proof.found, 3, ROUND_DOWN), list(map(int, proof.loose)), int(proof.never_clips), proof.margin],
    )
    return zlib.compress(json.dumps(notes, separators=(",", ":")).encode(), 9, wbits=-15)


def unpack_notes(section: memoryview) -> Notes:
    return Notes(*json.loads(zlib.decompressobj(wbits=-15).decompress(section, _LARGEST)))


def unpack_scale(step: list[float], zero: list[float], neurons: int) -> Scale:
    return Scale(*(np.broadcast_to(np.array(values, np.float64), neurons) for values in (step, zero)))


def unpack_counts(note: list[list[float]] | None, count: int) -> Counts | None:
    return Counts(*np.array(note, np.float64).reshape(2, count)) if note else None
