"""Chooses the integers of the last layer, and how they become the user's floats or counts.

A last layer that is linear or a ramp has no ``Curve``. Its dense stage gives the output's own integers, with the
ramp's line and the output map folded in, and ``Finish`` applies the limits of both. Its ``Scale`` still says what
those integers are in the float layer *before* its activation.
"""

import math
from typing import NamedTuple

import numpy as np

from qff.activations import Ramp
from qff.arrays import Floats, Interval, Ints
from qff.errors import QffError
from qff.limits import MAX_CLASSES
from qff.network import Network, OutputMap
from qff.overflow import EXACT_IN_FLOAT32, LOGIT_LIMIT, SMALL_INT
from qff.program import Scale
from qff.quantizer.curves import code_scale, encode_activation
from qff.quantizer.decimals import round_down
from qff.quantizer.equalise import Reader
from qff.quantizer.extents import Extent
from qff.quantizer.rescale import least_step, nearest_rescale
from qff.stages import PROBABILITY_BITS, Curve, Finish, Outputs, Rescale, Softmax
from qff.units import Counts
from uqff.layout import EXP_INDEX_BITS

MAX_FRACTION_BITS = 11
MIN_EXPONENT, MAX_EXPONENT = -126, 103


class Ending(NamedTuple):
    activation: Curve | Softmax | None
    before: Scale
    after: Scale
    finish: Finish | None
    outputs: Outputs


def encode_outputs(network: Network, extent: Extent, reach: Interval, counts: Counts | None) -> Ending:
    activation, mapping = network.layers[-1].activation, network.output_map
    if ramp := activation.ramp:
        return _folded(network, ramp, reach, counts)
    if activation.name != "softmax":
        curve, before, after = encode_activation(activation, extent, reach, Reader(np.zeros((0, 1)), 16, 16))
        codes = code_scale(curve, after)
        return Ending(curve, before, after, *_finished(network, codes, (-curve.centre, curve.centre), counts))
    softmax, before = _logits(reach)
    after = Scale(np.full(network.outputs, 2.0**-PROBABILITY_BITS), np.zeros(network.outputs))
    if counts or not _is_identity(mapping):
        return Ending(softmax, before, after, *_finished(network, after, (0, 1 << PROBABILITY_BITS), counts))
    return Ending(softmax, before, after, None, Outputs(np.full(network.outputs, -PROBABILITY_BITS)))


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


def _folded(network: Network, ramp: Ramp, reach: Interval, counts: Counts | None) -> Ending:
    mapping = network.output_map
    gain, offset = mapping.scale * ramp.gain, mapping.scale * ramp.offset + mapping.offset
    limits = mapping(np.where(gain == 0, ramp.offset, np.array([[ramp.low], [ramp.high]])))
    gain = np.where(gain == 0, 1, gain)  # Such an output is constant: its limits are equal.
    ends = np.array(reach) * gain + offset
    outputs, unit = _unit(network, ends, limits, counts)
    before = Scale(unit.step / gain, (unit.zero - offset) / gain)
    if np.isinf(limits).all():
        return Ending(None, before, before, None, outputs)
    nothing = np.zeros(network.outputs, np.int64)
    finish = Finish(Rescale(nothing, nothing + 1, nothing, nothing), *_inward(limits, unit))
    return Ending(None, before, before, finish, outputs)


def _finished(network: Network, scale: Scale, span: tuple[int, int], counts: Counts | None) -> tuple[Finish, Outputs]:
    mapping = network.output_map
    gain, offset = mapping.scale * scale.step, mapping.scale * scale.zero + mapping.offset
    ends = np.array(span)[:, None] * gain + offset
    limits = np.array([mapping.low, mapping.high])
    outputs, unit = _unit(network, ends, limits, counts)
    rescale = nearest_rescale(gain / unit.step, (offset - unit.zero) / unit.step, span[1])
    return Finish(rescale, *_inward(limits, unit)), outputs


def _unit(network: Network, ends: Floats, limits: Floats, counts: Counts | None) -> tuple[Outputs, Scale]:
    """The physical value of each output's integer, which must hold ``ends`` both before and after ``limits``."""
    limited = np.clip(ends, limits.min(axis=0), limits.max(axis=0))
    if counts:
        outputs, unit = Outputs(None), Scale(counts.gain, counts.offset)
        too_large = np.abs(counts.unrounded(np.vstack([ends, limited]))).max(axis=0) >= SMALL_INT
    else:
        least = np.maximum(
            least_step(Interval(*ends), 0.0, SMALL_INT // 4),
            least_step(Interval(*limited), 0.0, EXACT_IN_FLOAT32),
        )
        exponent = np.ceil(np.log2(np.maximum(least, 2.0**MIN_EXPONENT))).astype(np.int64)
        outputs, unit = Outputs(exponent), Scale(np.ldexp(1.0, exponent), np.zeros(network.outputs))
        too_large = exponent > MAX_EXPONENT
    if too_large.any():
        fix = "31 bits; give --output-counts a larger gain" if counts else "float32; check the weights and the ranges"
        raise QffError(f"{network.output_name(int(too_large.argmax()))} could grow past {fix}")
    return outputs, unit


def _inward(limits: Floats, unit: Scale) -> tuple[Ints, Ints]:
    """The integers furthest apart that do not pass the limits, or the nearest one if none lies between them."""
    low, high = np.clip(np.sort((limits - unit.zero) / unit.step, axis=0), 1 - SMALL_INT, SMALL_INT - 1)
    # 0.3 / 0.1 is a whole number of counts, whatever float64 says.
    first, last, middle = np.ceil(low - 1e-9), np.floor(high + 1e-9), np.rint((low + high) / 2)
    first, last = np.where(first <= last, (first, last), middle).astype(np.int64)
    return first, last
