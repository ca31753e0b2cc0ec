"""The proof's view of a chain of dense layers."""

from qff.network import Layer
from qff.network.operations import Dense
from qff.program import IntegerLayer, Program, stages


def dense_of(layer: Layer) -> Dense:
    assert isinstance(layer.operation, Dense)
    return layer.operation


def dense_stage(layer: IntegerLayer) -> stages.Dense:
    assert isinstance(layer.operation, stages.Dense)
    return layer.operation


def last_outputs(program: Program) -> stages.Outputs:
    assert program.layers[-1].outputs
    return program.layers[-1].outputs
