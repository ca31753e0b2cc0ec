"""Establishes that no intermediate of a program leaves MicroPython's small integers, whatever the input."""

import numpy as np

from qff.arrays import Ints
from qff.program import Program
from qff.program.stages import Outputs
from qff.program.stages.stage import OverflowRisk
from qff.program.walk import Visit, walk


def check_overflow(program: Program) -> Ints:
    """Raise ``OverflowRisk`` unless every intermediate fits, for every code that any stage can be given.

    Returns the least and the greatest code that each cell of the state can come to hold.
    """
    state = np.array([program.state.initial] * 2)
    while True:
        memory = program.memory(state)
        for _ in walk(program.stages, None, memory, _bounds):
            pass
        # The next step starts from whatever this one leaves.
        reached = np.vstack([state, memory[:, program.state.cells]])
        before, state = state, np.array([reached.min(axis=0), reached.max(axis=0)])
        if np.array_equal(before, state):
            return state


def output_bounds(program: Program) -> Ints:
    """The least and the greatest integer of each output, for any input."""
    results = walk(program.stages, None, program.memory(check_overflow(program)), _bounds)
    return np.hstack([result[:, 0] for visit, result in results if isinstance(visit.stage, Outputs)])


def _bounds(visit: Visit, operand: Ints) -> Ints:
    try:
        return visit.stage.bounds(operand)
    except OverflowRisk as risk:
        raise OverflowRisk(f"{risk} in layer {visit.layer + 1}") from None
