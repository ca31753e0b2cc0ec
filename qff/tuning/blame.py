"""Finds the layer that is most to blame for an error."""

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.program import Program
from qff.stages import Curve
from qff.tuning.budget import Budget
from qff.units import in_physical_units


def layer_blame(network: Network, program: Program, budget: Budget, rows: Floats) -> Floats:
    """How much each layer adds to the squared shares of the budget, when the layers after it are exact."""
    expected, errors = budget.judged(network.predict(in_physical_units(rows, program.input_counts))), [0.0]
    weights = budget.of_judged.min() / budget.of_judged
    for index, (layer, integers) in enumerate(zip(program.layers, program.trace(rows), strict=True)):
        if isinstance(layer.activation, Curve):
            values = layer.after.real(integers.after + layer.activation.centre)
        else:
            values = network.layers[index].activation(layer.before.real(integers.before))
        for later in network.layers[index + 1 :]:
            values = later.activation(values @ later.weights.T + later.bias)
        errors.append(float((((budget.judged(network.output_map(values)) - expected) * weights) ** 2).mean()))
    return np.diff(errors)
