"""Integer programs drawn at random, with no float network behind them: for testing and timing the kernels."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from qff.arrays import Ints
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.model import Model
from qff.program import IntegerLayer, LayerScales, Program, Scale
from qff.program.stages import Curve, Dense, Finish, Inputs, Outputs, Rescale, Softmax
from qff.program.stages.curve import octave_values
from qff.program.units import Counts
from qff.program.windows import Windows

CURVES = ("clamp", "s_curve", "table")


def random_inputs(random: Generator, count: int, counts: bool, narrow: int) -> Inputs:
    boost = random.choice([0, 0, 0, 1, 5, 12], count)
    reach = np.array([[-16384], [16383]]) >> boost
    if counts:
        exponent = random.choice([0, 0, 1, 13], count)
        offset = random.choice([0, 2048, -70000, 1 << 30, -(1 << 30) - 1], count)
        low, high = (offset + (reach << exponent)).astype(np.float64)
    else:
        exponent = random.choice([-100, -15, -14, -1, 0, 3, 90], count)
        offset = random.choice([0, 0, 1, -777, 3 << 20, -(1 << 23)], count)
        offset = np.where(random.random(count) < 0.2, -reach[random.integers(2)], offset)  # A range that ends at 0.
        low, high = (offset + reach) * 2.0**exponent
    return Inputs(counts, low, high, exponent, offset, boost, narrow)


def random_rescale(random: Generator, worst: Ints, typical: Ints, span: int, centre: int, ceiling: int) -> Rescale:
    """Spreads typical totals over ``span`` about ``centre``, as far as the worst leave room below ``2**ceiling``."""
    multiplier = random.choice([1, 3, 37, 63, -45, 0, 700], len(worst), p=[0.1, 0.1, 0.3, 0.3, 0.1, 0.02, 0.08])
    first = np.maximum(np.frexp((worst + 1.0) * multiplier)[1] - 28, 0) + random.choice([0, 0, 1], len(worst))
    largest, usual = ((totals >> first) * np.abs(multiplier) for totals in (worst, typical))
    last = np.maximum(np.frexp(usual / span)[1], np.frexp(largest)[1] - ceiling + 1).clip(0, 28)
    bias = np.minimum(centre << last, 1 << 29) + random.integers(-(1 << last), 1 << last, endpoint=True) // 2
    return Rescale(first, multiplier, bias, last)


def random_curve(random: Generator, kind: str, bits: int) -> tuple[Curve, int]:
    """A curve, and the span of values over which it varies."""
    full = (1 << bits) - 1
    top = int(random.choice([full, full, full - full // 5]))
    centre = (top + 1) // 2
    below, above = (bool(flag) for flag in random.integers(2, size=2))
    if kind == "clamp":
        return Curve(top, centre, below, above), top
    segments = 512 if kind == "s_curve" else int(random.choice([70, 400, 740] if kind == "octaves" else [1, 7, 300]))
    steps = random.normal(0.5, 1, segments + 1).cumsum()
    table = np.rint((steps - steps.min()) / np.ptp(steps) * top * (1 if kind == "s_curve" else 0.7)).astype(np.int64)
    if kind == "s_curve":
        return Curve(top, centre, False, False, table), segments << 11
    curve = Curve(top, centre, below, above, table, int(random.choice([0, 3, 31])), by_octaves=kind == "octaves")
    return curve, int(octave_values(np.array(segments << 11))) if curve.by_octaves else segments << 11


def _code_bits(columns: int) -> int:
    return min(16, 24 - columns.bit_length())


def random_model(
    random: Generator,
    widths: Sequence[int],
    bits: Sequence[int],
    activations: Sequence[str | None],
    counts: tuple[bool, bool] = (False, False),
    finish: bool = False,
) -> Model:
    """``activations`` are among ``CURVES``; the last may also be "softmax" or None. ``counts`` is for each end."""
    code_bits = min(_code_bits(widths[0]), int(random.choice([16, 16, 13])))
    inputs = random_inputs(random, widths[0], counts[0], 16 - code_bits)
    layers = []
    for columns, neurons, width, kind in zip(widths, widths[1:], bits, activations, strict=False):
        extremes = (-128, 127) if width == 8 else (-32768, 32639)
        weights = random.integers(*extremes, (neurons, columns), endpoint=True)
        weights[random.random(neurons) < 0.15] = random.choice(extremes)
        half = 1 << (code_bits - 1)
        worst = np.abs(weights).sum(axis=1) * half >> (width - 8)
        typical = (2 * worst / np.sqrt(columns)).astype(np.int64)
        activation: Curve | Softmax | None = None
        span, centre, ceiling = 1 << 23, 0, 23
        if kind == "softmax":
            activation = Softmax(int(random.choice([0, 4, 11])))
            span, ceiling = int(random.choice([1 << 10, 1 << 13])) << activation.fraction_bits, 28
        elif kind:
            code_bits = min(_code_bits(neurons), int(random.choice([16, 16, 14])))
            activation, span = random_curve(random, kind, code_bits)
            centre, ceiling = span // 2, 28
        scale = Scale(np.ones(neurons), np.zeros(neurons))
        dense = Dense(
            weights,
            width,
            random_rescale(random, worst, typical, span, centre, ceiling),
            windows=Windows.at_start(columns),
        )
        layers.append(IntegerLayer(dense, activation, LayerScales(kind or "linear", scale, scale)))
    ending = None
    if finish or isinstance(activation, Curve):
        reach = np.full(neurons, 1 << (15 if isinstance(activation, Curve) else 23))
        low, high = random.integers(1 << 21, size=(2, neurons))
        ending = Finish(random_rescale(random, reach, reach, 1 << 22, 0, 23), -low, high)
    outputs = Outputs(None if counts[1] else random.choice([-126, -23, -1, 0, 103], neurons))
    units = [
        Counts(np.ones(n), np.zeros(n)) if whole else None
        for whole, n in zip(counts, (widths[0], neurons), strict=True)
    ]
    names = [tuple(f"{letter}{i}" for i in range(count)) for letter, count in (("x", widths[0]), ("y", neurons))]
    layers[-1] = layers[-1]._replace(finish=ending, outputs=outputs)
    return Model(encode(Contents(Program.of_layers(inputs, layers, *units), names[0], names[1])))
