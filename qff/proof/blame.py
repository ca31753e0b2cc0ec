"""Guesses which input of a box is best halved. A bad guess costs tightness, never soundness."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.proof.chain import dense_of
from qff.proof.steps import Step, Visit

_LEAST_DOUBT = 0.01  # Even where a slope is certain, a narrower span meets less of a table's error.


def influences(network: Network) -> list[Floats]:
    """Roughly how far the last layer moves with each neuron."""
    influence = [np.ones(network.outputs)]
    for layer in network.layers[:0:-1]:
        influence.insert(0, np.sqrt(influence[0] ** 2 @ dense_of(layer).weights ** 2 / 2))
    return influence


def blame(steps: Sequence[Step], trail: Sequence[Visit], influence: Sequence[Floats], softmax: bool) -> Floats:
    """Shares out the cost of each neuron's uncertain slope among the inputs that make its span wide."""
    inputs, boxes = trail[0].fresh_values.radii.shape
    total, inherited = np.zeros((boxes, inputs)), None
    for step, (visit, following), weight in zip(steps, pairwise([*trail, None]), influence, strict=True):
        assert visit
        widths = np.abs(visit.value.shared[:inputs])
        if inherited is not None:  # What earlier curves added to the span is the inputs' doing too.
            widths += (inherited.reshape(inputs * boxes, -1) @ step.exact.sizes).reshape(widths.shape)
        shares = widths / (widths.sum(axis=0) + 1e-300)
        if following:
            doubt = following.slopes.half + _LEAST_DOUBT * following.slopes.size
            inherited = shares * following.fresh_values.of_neurons()
        else:
            doubt = np.minimum(visit.value.span.half, 1) / 2 * bool(softmax or step.curve) + _LEAST_DOUBT
        total += np.einsum("ibn,bn->bi", shares, doubt * visit.error.span.size * weight)
    return total
