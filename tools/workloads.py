"""Networks of a given shape with random weights, for timing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats
from qff.board.verify import probing_rows
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.model import Model
from qff.network import Decision, Network
from qff.network.activations import Activation
from qff.network.operations import Dense
from qff.program.units import Counts
from qff.quantizer import Quantizer

# Widths, the hidden activation and the last one.
STANDARD = {
    "fault": ([3, 4, 3], "tanh", "softmax"),
    "policy": ([18, 64, 64, 4], "tanh", "linear"),
    "seed": ([10, 100, 100, 5], "relu", "linear"),
    "digits": ([64, 32, 10], "relu", "softmax"),
    "ad01": ([640, *[128] * 4, 8, *[128] * 4, 640], "relu", "linear"),
}
AWKWARD = {
    "single": ([1, 1], "linear", "linear"),
    "odd": ([7, 33, 13, 1], "elu", "tanh"),
    "deep": ([2, *[4] * 16, 2], "relu", "linear"),
    "wide_in": ([500, 1], "linear", "linear"),
    "wide_out": ([1, 500], "linear", "sigmoid"),
    "classes": ([5, 129, 100], "leaky_relu", "softmax"),
}


def random_network(widths: Sequence[int], hidden: str, last: str) -> Network:
    random = np.random.default_rng(0)
    names = [*[hidden] * (len(widths) - 2), last]
    layers = [
        (
            Dense(random.normal(0, (2 / columns) ** 0.5, (count, columns)), random.normal(0, 0.1, count)),
            Activation(name),
        )
        for (columns, count), name in zip(pairwise(widths), names, strict=True)
    ]
    return Network.chain(layers, input_ranges=((-1.0, 1.0),) * widths[0])


def quantized(
    network: Network, calibration: Floats | None = None, bits: int = 8, counts: bool = False, classes: bool = False
) -> Model:
    """Without a proof, which changes nothing that the board runs."""
    sizes = (network.inputs, network.outputs)
    units = [Counts(np.full(size, 1e-3), np.zeros(size)) if counts else None for size in sizes]
    quantizer = Quantizer(network, calibration, None, *units)
    program = quantizer.build([bits] * len(quantizer.network.layers))
    inputs, outputs = (tuple(f"v{index}" for index in range(size)) for size in sizes)
    return Model(encode(Contents(program, inputs, outputs, Decision(outputs, "highest") if classes else None)))


def typical_row(model: Model) -> NDArray[Any]:
    """Inside the ranges, as the board takes it."""
    rows, given = probing_rows(model, inside=1), model.program.input_format
    return (given.packed(rows) if given else rows)[0]
