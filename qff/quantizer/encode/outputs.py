"""Chooses the integers of the last layer, and how they become the user's floats or counts.

A last layer that is linear or a ramp has no ``Curve``. Its dense stage gives the output's own integers, with the
ramp's line and the output map folded in, and ``Finish`` applies the limits of both. Its ``Scale`` still says what
those integers are in the float layer *before* its activation.
"""

import math
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.errors import QffError
from qff.limits import MAX_CLASSES
from qff.network import Network, OutputMap
from qff.network.activations import Ramp
from qff.program import Scale
from qff.program.stages import Finish, Outputs, Rescale, Softmax
from qff.program.stages.outputs import EXACT_IN_FLOAT32
from qff.program.stages.softmax import LOGIT_LIMIT, PROBABILITY_BITS
from qff.program.stages.stage import LARGEST_CODE, SMALL_INT
from qff.program.units import Counts
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.decimals import round_down
from qff.quantizer.encode.curves import encode_activation
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.encode.equalise import Readers
from qff.quantizer.fit.rescale import least_step, nearest_rescale
from uqff.layout import EXP_INDEX_BITS

MAX_FRACTION_BITS = 11
MIN_EXPONENT, MAX_EXPONENT = -126, 103


class _Side(NamedTuple):
    """The outputs of one layer."""

    mapping: OutputMap
    counts: Counts | None
    names: list[str]


def encode_outputs(network: Network, index: int, extent: Extent, reach: Interval, counts: Counts | None) -> Encoding:
    activation, own = network.layers[index].activation, network.outputs_of[index]
    names = [network.output_name(output) for output in range(own.start, own.stop)]
    side = _Side(network.output_map[own], counts and counts[own], names)
    if ramp := activation.ramp:
        return _folded(side, ramp, reach)
    if activation.name != "softmax":
        encoding = encode_activation(activation, extent, reach, np.zeros(len(names)), Readers(np.zeros((0, 1)), 16, 16))
        finish, outputs = _finished(side, encoding.code_scale, (-LARGEST_CODE, LARGEST_CODE))
        return encoding._replace(finish=finish, outputs=outputs)
    softmax, before = _logits(reach)
    after = Scale(np.full(len(names), 2.0**-PROBABILITY_BITS), np.zeros(len(names)))
    if counts or not _is_identity(side.mapping):
        return Encoding(softmax, before, after, *_finished(side, after, (0, 1 << PROBABILITY_BITS)))
    return Encoding(softmax, before, after, None, Outputs(np.full(len(names), -PROBABILITY_BITS)))


def _is_identity(mapping: OutputMap) -> bool:
    unclipped = np.isinf([mapping.low, mapping.high]).all()
    return bool(unclipped and (mapping.scale == 1).all() and not mapping.offset.any())


def _logits(reach: Interval) -> tuple[Softmax, Scale]:
    classes = len(reach[0])
    if classes > MAX_CLASSES:
        raise QffError(f"a softmax may have up to {MAX_CLASSES} classes, not {classes}")
    low, high = reach[0].min(keepdims=True), reach[1].max(keepdims=True)
    common = round_down((low + high) / 2, (high - low) / 4) * (low * high > 0)  # Softmax ignores it.
    coarsest = math.log(2) / 2**EXP_INDEX_BITS
    least = max(least_step(reach, common, LOGIT_LIMIT).max(), 1e-30)
    fraction_bits = int(np.clip(math.log2(coarsest / least), 0, MAX_FRACTION_BITS))
    return Softmax(fraction_bits), Scale(np.full(classes, coarsest / 2**fraction_bits), np.repeat(common, classes))


def _folded(side: _Side, ramp: Ramp, reach: Interval) -> Encoding:
    mapping = side.mapping
    gain, offset = mapping.scale * ramp.gain, mapping.scale * ramp.offset + mapping.offset
    limits = mapping(np.where(gain == 0, ramp.offset, np.array([[ramp.low], [ramp.high]])))
    gain = np.where(gain == 0, 1, gain)  # Such an output is constant: its limits are equal.
    ends = np.array(reach) * gain + offset
    outputs, unit = _unit(side, ends, limits)
    before = Scale(unit.step / gain, (unit.zero - offset) / gain)
    if np.isinf(limits).all():
        return Encoding(None, before, before, None, outputs)
    nothing = np.zeros(len(side.names), np.int64)
    finish = Finish(Rescale(nothing, nothing + 1, nothing, nothing), *_inward(limits, unit))
    return Encoding(None, before, before, finish, outputs)


def _finished(side: _Side, scale: Scale, span: tuple[int, int]) -> tuple[Finish, Outputs]:
    mapping = side.mapping
    gain, offset = mapping.scale * scale.step, mapping.scale * scale.zero + mapping.offset
    ends = np.array(span)[:, None] * gain + offset
    limits = np.array([mapping.low, mapping.high])
    outputs, unit = _unit(side, ends, limits)
    rescale = nearest_rescale(gain / unit.step, (offset - unit.zero) / unit.step, span[1])
    return Finish(rescale, *_inward(limits, unit)), outputs


def _unit(side: _Side, ends: Floats, limits: Floats) -> tuple[Outputs, Scale]:
    """The physical value of each output's integer, which must hold ``ends`` both before and after ``limits``."""
    limited = np.clip(ends, limits.min(axis=0), limits.max(axis=0))
    if counts := side.counts:
        outputs, unit = Outputs(None), Scale(counts.gain, counts.offset)
        too_large = np.abs(counts.unrounded(np.vstack([ends, limited]))).max(axis=0) >= SMALL_INT
    else:
        least = np.maximum(
            least_step(Interval(*ends), 0.0, SMALL_INT // 4),
            least_step(Interval(*limited), 0.0, EXACT_IN_FLOAT32),
        )
        exponent = np.ceil(np.log2(np.maximum(least, 2.0**MIN_EXPONENT))).astype(np.int64)
        outputs, unit = Outputs(exponent), Scale(np.ldexp(1.0, exponent), np.zeros(len(side.names)))
        too_large = exponent > MAX_EXPONENT
    if too_large.any():
        fix = "31 bits; give --output-counts a larger gain" if counts else "float32; check the weights and the ranges"
        raise QffError(f"{side.names[too_large.argmax()]} could grow past {fix}")
    return outputs, unit


def _inward(limits: Floats, unit: Scale) -> tuple[Ints, Ints]:
    """The integers furthest apart that do not pass the limits, or the nearest one if none lies between them."""
    low, high = np.clip(np.sort((limits - unit.zero) / unit.step, axis=0), 1 - SMALL_INT, SMALL_INT - 1)
    # 0.3 / 0.1 is a whole number of counts, whatever float64 says.
    first, last, middle = np.ceil(low - 1e-9), np.floor(high + 1e-9), np.rint((low + high) / 2)
    first, last = np.where(first <= last, (first, last), middle).astype(np.int64)
    return first, last
