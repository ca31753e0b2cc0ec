"""Random float networks, with ranges, and their programs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

from qff.network import Network, OutputMap
from qff.network.activations import NAMES, Activation
from qff.network.operations import Dense
from qff.program import Program
from qff.program.units import Counts
from qff.quantizer import Quantizer

STEEP = tuple(name for name in NAMES if Activation(name).is_steep)
FEATURES = (*STEEP, "exp", "sin", "cos")  # Not every value suits them.
HIDDEN = tuple(name for name in NAMES if name not in ("softmax", *FEATURES))


@dataclass(frozen=True)
class Recipe:
    widths: tuple[int, ...]
    activations: tuple[str, ...]
    bits: tuple[int, ...]
    seed: int = 0
    offset: float = 0.0  # How far the ranges lie from zero, in their own widths.
    counts: bool = False  # At the inputs.
    output_counts: bool = False
    mapped: bool = False  # The outputs are scaled, and clipped on one side.

    @cached_property
    def network(self):
        random = np.random.default_rng(self.seed)
        half = 10 ** random.uniform(-3, 3, self.widths[0])
        middle = half * self.offset * random.uniform(-2, 2, self.widths[0])
        layers = []
        for (inputs, neurons), name in zip(pairwise(self.widths), self.activations, strict=True):
            weights, bias = random.normal(0, 1.5 / np.sqrt(inputs), (neurons, inputs)), random.normal(0, 0.3, neurons)
            if not layers:
                weights, bias = weights / half, bias - weights @ (middle / half)
            layers.append((Dense(weights, bias), Activation(name)))
        output_map = OutputMap.identity(self.widths[-1])
        if self.mapped:
            scale, offset = random.choice([-40.0, 0.3, 7.0], self.widths[-1]), random.normal(0, 5, self.widths[-1])
            output_map = OutputMap(scale, offset, output_map.low, offset + 0.7 * np.abs(scale))
        return Network.chain(layers, output_map, input_ranges=tuple(zip(middle - half, middle + half, strict=True)))

    @cached_property
    def program(self):
        low, high = np.array(self.network.input_ranges).T
        gains = (high - low) / np.resize([200, -4000, 300000], len(low))
        ones = np.ones(self.widths[-1])
        counts = Counts(gains, low) if self.counts else None, Counts(-ones / 999, ones) if self.output_counts else None
        return Quantizer(self.network, None, None, *counts).build(self.bits)


def with_layers(program, *layers):
    return Program.of_layers(program.inputs, layers, program.input_counts, program.output_counts)


def recipe(widths, hidden, last="linear", bits=8, **others):
    depth = len(widths) - 1
    return Recipe(widths, (hidden,) * (depth - 1) + (last,), (bits,) * depth, **others)


@st.composite
def recipes(draw):
    hidden = draw(st.lists(st.integers(1, 12), max_size=3))
    return Recipe(
        widths=(draw(st.integers(1, 6)), *hidden, draw(st.integers(1, 4))),
        activations=(
            *(draw(st.sampled_from(HIDDEN)) for _ in hidden),
            draw(st.sampled_from(("softmax", *HIDDEN, "softmax"))),
        ),
        bits=tuple(draw(st.sampled_from([8, 16])) for _ in range(len(hidden) + 1)),
        seed=draw(st.integers(0, 1 << 16)),
        offset=draw(st.sampled_from([0.0, 1.0, 100.0, 3000.0])),
        counts=draw(st.booleans()),
        output_counts=draw(st.booleans()),
        mapped=draw(st.booleans()),
    )
