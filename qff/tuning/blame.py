"""Finds the layer that is most to blame for an error."""

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.program import Program
from qff.program.stages import Curve
from qff.program.units import in_physical_units
from qff.tuning.budget import Budget


def layer_blame(network: Network, program: Program, budget: Budget, rows: Floats) -> Floats:
    """How much each layer adds to the squared shares of the budget, when the layers after it are exact."""
    physical = in_physical_units(rows, program.input_counts)
    expected, errors = budget.judged(network.answers(physical)), [0.0]
    weights = budget.of_judged.min() / budget.of_judged
    given: dict[int, Floats] = {}
    for index, (layer, integers) in enumerate(zip(program.layers, program.trace(rows), strict=True)):
        neurons = (len(rows), -1, layer.operation.neurons)
        if index not in network.output_layers or isinstance(layer.activation, Curve):
            values = layer.code_scale.real(integers.after.reshape(neurons))
        else:
            values = network.layers[index].activation(layer.scales.before.real(integers.before.reshape(neurons)))
        given[index] = values.reshape(len(rows), -1)
        outputs = network.output_map(network.unmapped(network.forward(physical, given)))
        errors.append(float((((budget.judged(outputs) - expected) * weights) ** 2).mean()))
    return np.diff(errors)
