"""Chooses how each input becomes a code."""

import numpy as np

from qff.arrays import Floats
from qff.program import Scale
from qff.program.stages import Inputs
from qff.program.stages.inputs import MAX_INPUT_STEPS
from qff.quantizer.calibrate.ranges import Box
from qff.quantizer.encode.equalise import MIN_CODES, Readers, equalised

MIN_EXPONENT, MAX_COUNT_EXPONENT, MAX_BOOST = -100, 13, 14


def encode_inputs(box: Box, typical: Floats, readers: Readers) -> tuple[Inputs, Scale]:
    """The input stage, and the physical value of each code."""
    narrow = 16 - readers.code_bits
    middle, width = (box.cover[0] + box.cover[1]) / 2, box.cover[1] - box.cover[0]
    if box.counts:
        least, gain = np.zeros_like(width), box.counts.gain
    else:
        magnitude = np.maximum(np.abs(middle) + width, 2.0**MIN_EXPONENT)
        least, gain = np.maximum(np.ceil(np.log2(2 * magnitude / MAX_INPUT_STEPS)), MIN_EXPONENT), np.ones_like(width)
    finest = 2.0 ** np.ceil(np.log2((1.01 * width + 3 * 2.0**least) / readers.top))
    fills_field = (np.array(box.cover) == box.field).all(axis=0)  # Its counts then need no margin.
    finest = np.where(fills_field, (width + 1) / (readers.top + 1), finest)
    steps = equalised(finest, typical.std(axis=0), readers._replace(weights=readers.weights * gain))
    coarsest = np.maximum((box.high - box.low) / MIN_CODES, finest)
    wanted = np.minimum(np.rint(np.log2(steps)), np.floor(np.log2(coarsest)))
    exponent = np.clip(wanted, least, MAX_COUNT_EXPONENT if box.counts else None)
    # Boosting by as much as the stage narrows keeps its rounding to nearest.
    boost = np.clip(narrow + exponent - wanted, 0, MAX_BOOST)
    step = 2.0 ** (exponent - boost + narrow)
    unit = 1.0 if box.counts else 2.0**exponent
    offset = np.rint(middle / unit)
    zero = offset * unit + np.maximum(step - unit, 0) / 2  # A shift floors: a code stands for its values' mean.
    exponents, offsets, boosts = np.array([exponent, offset, boost], dtype=np.int64)
    stage = Inputs(bool(box.counts), box.low, box.high, exponents, offsets, boosts, narrow)
    return stage, Scale(step * gain, box.physical(zero))
