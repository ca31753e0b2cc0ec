"""Random models, and the rows that are hardest on them."""

import functools
import struct
import zlib

import numpy as np

import uqff
from qff import Model
from qff.format.contents import Contents
from qff.format.writer import encode
from qff.program.stages import Dense
from qff.program.units import Counts
from qff.quantizer import Quantizer
from tests.graphs import GRAPHS, named, rows_for
from tools.random_graphs import random_cell, random_graph, random_stream, with_random_formats
from tools.random_programs import CURVES, random_model
from uqff import layout

# Below, at and above a tile, a group, and each kernel's unrolled block.
SMALL = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 17]
LARGE = [125, 126, 127, 128, 129, 130, 132, 255, 256, 257, 640]


def draw_model(seed, small=False):
    random = np.random.default_rng(seed)
    depth = int(random.integers(1, 4))
    widths = random.choice(SMALL, depth + 1)
    if seed % 3 == 0 and not small:
        widths[random.integers(depth + 1)] = LARGE[seed // 3 % len(LARGE)]
    activations = [*random.choice(CURVES, depth - 1).tolist(), [None, "softmax", *CURVES][seed % 5]]
    bits, counts = random.choice([8, 16], depth).tolist(), tuple((random.random(2) < 0.3).tolist())
    return random_model(random, widths.tolist(), bits, activations, counts, finish=random.random() < 0.3)


@functools.cache
def graph_contents(graph, bits, counts=False):
    """Of one of the float graphs of tests/graphs.py."""
    network = named(graph())
    ends = [Counts(np.full(n, 1e-4), np.zeros(n)) if counts else None for n in (network.inputs, network.outputs)]
    quantizer = Quantizer(network, rows_for(network), None, *ends)
    program = quantizer.build([bits] * len(quantizer.network.layers))
    return Contents(program, network.input_names, network.output_names, network.decision)


@functools.cache
def quantized(graph, bits=8, counts=False):
    return Model(encode(graph_contents(graph, bits, counts)))


@functools.cache
def draw_graph(seed):
    return Model(encode(random_graph(np.random.default_rng(seed))))


@functools.cache
def draw_loop(seed):
    """A stream or any other graph, with bytes for its counts."""
    random = np.random.default_rng(seed)
    return Model(encode(with_random_formats((random_stream if seed % 2 else random_graph)(random), random)))


def draw_cell(seed):
    return Model(encode(random_cell(np.random.default_rng(seed))))


def hard_rows(model, seed):
    random, inputs = np.random.default_rng(seed), model.program.inputs
    count, width = len(inputs.low), inputs.high - inputs.low
    inside = inputs.low + width * random.random((6, count))
    # The corners, of the codes and of the ranges, that push the first neuron's sum furthest.
    first = model.program.layers[0].operation
    signs = np.resize(first.weights[0] > 0, count) if isinstance(first, Dense) else random.random(count) < 0.5
    corners = [np.where(s, inputs.high + k * width, inputs.low - k * width) for s in (signs, ~signs) for k in (0, 1)]
    if inputs.counts:
        specials = [0, -1, 2**31 - 1, -(2**31), 2**30, -(2**30) - 1]
        edges = [inputs.low - 1, inputs.high + 1]
        rows = np.clip(np.rint([*inside, *corners]), -(2**31), 2**31 - 1)
    else:
        specials = [0.0, -0.0, 1e-45, -1e-45, 1.1e-38, 3.4028235e38, -3.4028235e38, np.inf, -np.inf, np.nan]
        ends = ((inputs.low, -np.inf), (inputs.high, np.inf))
        edges = [np.nextafter(end.astype(np.float32), np.float32(way)) for end, way in ends]
        step = 2.0**inputs.exponent
        ties = (np.floor(inside[0] / step) + 0.5) * step
        rows = np.array([*inside, *corners, ties, np.nextafter(ties.astype(np.float32), np.float32(0))])
    altered = np.repeat(inside[:1].round() if inputs.counts else inside[:1], len(specials) + 2, axis=0)
    column = random.integers(count)
    altered[:, column] = [*specials, *(edge[column] for edge in edges)]
    noise = random.integers(0, 2**32, (2, count), np.uint32).view(np.int32 if inputs.counts else np.float32)
    rows = np.vstack([rows, altered])
    if model.program.input_format:
        rows, noise = (np.clip(part, *model.count_limits).astype(np.int32) for part in (rows, noise))
    rows = model.read_inputs(rows).reshape(-1, count)
    return np.vstack([rows, noise, rows[: 1 + 5 * bool(model.program.stream)]])


def resealed(data):
    data = bytearray(data)
    struct.pack_into("<I", data, 8, len(data))
    struct.pack_into("<I", data, 12, zlib.crc32(data[layout.CHECKED_FROM :]))
    return bytes(data)


def answers_of(net, rows, model=None):
    answers = []
    for row in model.program.input_bytes(rows) if model and model.program.input_format else rows:
        net.input[:] = row
        answers.append((net.run(), bytes(net.output).hex()))
    return answers


def simulated(model, rows):
    outputs, status = model.program.run(rows)
    return [(int(flags), row.hex()) for flags, row in zip(status, model.program.output_bytes(outputs), strict=True)]


# What every back end is tested on, by name.
CHAINS = {f"chain{seed}": functools.partial(draw_model, seed) for seed in range(150)}
RANDOM_GRAPHS = {f"graph{seed}": functools.partial(draw_graph, seed) for seed in range(80)}
QUANTIZED_GRAPHS = {
    f"{graph.__name__}{bits}": functools.partial(quantized, graph, bits, counts=(index + bits // 8) % 2 == 0)
    for index, graph in enumerate(GRAPHS)
    for bits in (8, 16)
}
LOOPS = {f"loop{seed}": functools.partial(draw_loop, seed) for seed in range(100, 150)}
CELLS = {f"cell{seed}": functools.partial(draw_cell, seed) for seed in range(12)}
MODELS = CHAINS | RANDOM_GRAPHS | QUANTIZED_GRAPHS | LOOPS | CELLS


@functools.cache
def case(name):
    """A model, its hard rows, and the Python kernel's answers to them in turn."""
    model = MODELS[name]()
    rows = hard_rows(model, list(MODELS).index(name))
    return model, rows, answers_of(uqff.load(model.data, "python"), rows, model)
