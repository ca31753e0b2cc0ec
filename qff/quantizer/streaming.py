"""Turns a program that reads a whole window into one that gives the same bits from its newest steps."""

from dataclasses import replace

from qff.network import Network
from qff.program import Program
from qff.program.streams import Stream
from qff.quantizer.place.stages import placed_as_stream


def streamed(network: Network, program: Program, steps: int) -> Program:
    """All the steps of a channel must share a scale. Its range is what they all have in common."""
    window = network.window
    assert window is not None
    whole, newest, stream = program.inputs, window[-steps:].ravel(), Stream(len(window), steps)
    low, high = whole.low.copy(), whole.high.copy()
    low[window], high[window] = low[window].max(axis=0), high[window].min(axis=0)
    inputs = replace(
        whole,
        low=low[newest],
        high=high[newest],
        exponent=whole.exponent[newest],
        offset=whole.offset[newest],
        boost=whole.boost[newest],
    )
    return replace(
        program,
        stages=placed_as_stream(network, inputs, program.layers, stream),
        input_counts=program.input_counts and program.input_counts[newest],
        stream=stream,
    )
