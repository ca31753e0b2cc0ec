"""Small networks for the quantizer's tests, and ways to measure them."""

import numpy as np

from qff.network import Network, OutputMap
from qff.network.activations import Activation
from qff.network.operations import Dense
from qff.quantizer import Quantizer
from qff.tuning import Goal, tune


def layer(weights, bias=0.0, activation="linear", *parameters):
    weights = np.atleast_2d(np.array(weights, dtype=float))
    return Dense(weights, np.zeros(len(weights)) + bias), Activation(activation, parameters)


def network(*layers, scale=1.0, offset=0.0, low=-np.inf, high=np.inf, **fields):
    zeros = np.zeros(len(layers[-1][0].weights))
    return Network.chain(layers, OutputMap(zeros + scale, zeros + offset, zeros + low, zeros + high), **fields)


def random_network(shape, hidden="relu", last="linear", seed=0, **fields):
    random = np.random.default_rng(seed)
    names = [hidden] * (len(shape) - 2) + [last]
    layers = [
        layer(random.normal(size=(neurons, inputs)) * (2 / inputs) ** 0.5, random.normal(size=neurons) * 0.3, name)
        for inputs, neurons, name in zip(shape, shape[1:], names, strict=False)
    ]
    return network(*layers, **fields)


def uniform(ranges, count=1000, seed=1):
    low, high = np.array(ranges, dtype=float).T
    return np.random.default_rng(seed).uniform(low, high, (count, len(low))).astype(np.float32).astype(float)


def fit(quantizer, bits="auto", max_error=None):
    """Without a proof."""
    return tune(quantizer, Goal(bits, max_error, proof_effort=0))


def errors(net, program, rows):
    """Signed errors on float rows, none of which may be flagged."""
    outputs, status = program.run(rows)
    assert not status.any()
    return outputs - net.predict(rows)


def relative_error(net, ranges, bits="auto"):
    """Each output's largest error over its spread, when quantized from the ranges alone."""
    rows = uniform(ranges)
    program = fit(Quantizer(net, ranges=ranges), bits).program
    return np.abs(errors(net, program, rows)).max(axis=0) / np.ptp(net.predict(rows), axis=0)
