"""Pairs each float layer with its integer counterpart, in the float network's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.network import Layer, Network
from qff.program import IntegerLayer, Program
from qff.program.overflow import check_overflow
from qff.program.stages import Curve, Softmax
from qff.program.stages.inputs import MAX_INPUT_STEPS
from qff.program.stages.stage import OverflowRisk
from qff.proof import sources
from qff.proof.chain import dense_of, dense_stage
from qff.proof.curves import CurveError
from qff.proof.forms import LONGEST_SUM, Forms, Matrix, Promotion, Span, Unprovable
from qff.proof.shapes import shape_of


@dataclass(frozen=True, eq=False)
class Step:
    exact: Matrix
    bias: Floats
    board: Matrix  # What the integer weights are worth.
    drift: Matrix  # Those, less the exact ones.
    drift_bias: Floats
    rounding: Span
    curve: CurveError | None


class Visit(NamedTuple):
    """A batch of boxes at one layer, before its activation."""

    value: Forms
    error: Forms
    slopes: Span  # Of the activation before this layer. The new symbols are that activation's too.
    fresh_values: Promotion
    fresh_errors: Promotion


def paired(layer: Layer, integer: IntegerLayer, real: sources.RealLayer) -> Step:
    curve = None
    if isinstance(integer.activation, Curve):
        curve = CurveError(integer.activation, shape_of(layer.activation), real.before, real.after)
    weights = (dense_of(layer).weights, real.line.gain, weight_error(layer, real.line))
    exact, board, drift = (Matrix(np.asarray(rows.T, float)) for rows in weights)
    return Step(exact, dense_of(layer).bias, board, drift, bias_error(layer, real.line), real.line.noise, curve)


def weight_error(layer: Layer, board: sources.Line) -> Floats:
    return board.gain - dense_of(layer).weights


def bias_error(layer: Layer, board: sources.Line) -> Floats:
    return board.offset - dense_of(layer).bias


def check_assumptions(network: Network, program: Program) -> None:
    shapes = [dense_of(layer).weights.shape for layer in network.layers]
    if shapes != [dense_stage(layer).weights.shape for layer in program.layers] or np.max(shapes) > LONGEST_SUM:
        raise Unprovable
    *hidden, last = (layer.activation for layer in program.layers)
    activation = network.layers[-1].activation
    if not all(isinstance(stage, Curve) for stage in hidden):
        raise Unprovable
    if isinstance(last, Softmax) != (activation.name == "softmax") or (last is None and not activation.ramp):
        raise Unprovable
    if not program.inputs.counts and np.abs(program.inputs.offset).max() > MAX_INPUT_STEPS - 2 * sources.LARGEST_CODE:
        raise Unprovable  # A huge input could then pass for a smaller one without a flag.
    try:
        check_overflow(program)  # Otherwise the board is not the simulator.
    except OverflowRisk:
        raise Unprovable from None
