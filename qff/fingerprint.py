"""Tells a float network from another by its answers, so that neither its container nor rounding matters.

A fingerprint is a few weighted sums of the answers to fixed rows, each kept modulo 2^16 steps. Stored files depend on
every number here.
"""

import struct

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import Network
from qff.program import Program
from qff.stream_rows import as_rows

_SEQUENCES, _STEPS = 8, 4
_SUMS = 4
_STEP = 4e-6  # Of an output's spread.
_TOLERANCE = 8  # In steps.
_MODULUS = 1 << 16
_LAYOUT = f">{_SUMS + 1}H"
_SATURATING = ("softmax", "sigmoid", "tanh")


def fingerprint(network: Network, program: Program, budget: tuple[float, ...]) -> str:
    return struct.pack(_LAYOUT, *_sums(network, program, budget)).hex()


def has_fingerprint(stored: str, network: Network, program: Program, budget: tuple[float, ...]) -> bool:
    apart = (_sums(network, program, budget) - struct.unpack(_LAYOUT, bytes.fromhex(stored))) % _MODULUS
    near = np.minimum(apart, _MODULUS - apart) <= _TOLERANCE
    ours = [layer.scales.activation_name for layer in program.layers if layer.outputs]
    ends_alike = ours == [network.layers[index].activation.name for index in network.output_layers]
    return bool(near[: _SUMS + ends_alike].all())


def _sums(network: Network, program: Program, budget: tuple[float, ...]) -> Ints:
    random = np.random.RandomState(0)  # NumPy keeps this generator's numbers for ever.
    with np.errstate(all="ignore"):
        rows = _probes(network, program, random)
        answers = network.answers(rows)
        stored_budget = [float(f"{each:.3g}") for each in budget]
        scale = np.max([np.ptp(answers, axis=0), np.abs(answers).max(axis=0) / 10, stored_budget], axis=0)
        values = np.vstack([answers / scale, np.log(scale)])
        sums = random.uniform(-1, 1, (_SUMS, values.size)) @ values.ravel()
        sums = np.append(sums, random.uniform(-1, 1, len(rows)) @ _saturation(network, rows)) / np.sqrt(len(rows))
        return np.nan_to_num(np.rint(sums / _STEP) % _MODULUS).astype(np.int64)


def _probes(network: Network, program: Program, random: np.random.RandomState) -> Floats:
    """From near the middle of the ranges out to their ends."""
    low, high = program.physical_ranges().T
    if program.stream:
        assert network.window is not None
        length, channels = network.window.shape
        low, high = np.tile(low[:channels], length), np.tile(high[:channels], length)
    reach = np.linspace(0.125, 1, _SEQUENCES)[:, None, None]
    rows = (low + high) / 2 + (high - low) / 2 * reach * random.uniform(-1, 1, (_SEQUENCES, _STEPS, len(low)))
    rows = network.with_state(rows).reshape(_SEQUENCES * _STEPS, -1)
    return as_rows(rows, network.window) if program.stream and network.window is not None else rows


def _saturation(network: Network, rows: Floats) -> Floats:
    """How hard each row drives the last activations. Two classifiers may both answer every probe with certainty."""
    before, squares = network.forward(rows).before, np.zeros(len(rows))
    for index in network.output_layers:
        if (name := network.layers[index].activation.name) in _SATURATING:
            values = before[index] - before[index].mean(axis=1, keepdims=True) * (name == "softmax")
            squares += (values**2).sum(axis=1)
    return np.arcsinh(np.sqrt(squares))
