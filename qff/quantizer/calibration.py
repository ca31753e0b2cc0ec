"""All that the first phase finds, which does not depend on the widths."""

import numpy as np

from qff.network import Network
from qff.network.view import INPUTS
from qff.quantizer.calibrate.extents import layer_extents
from qff.quantizer.calibrate.headroom import Headroom, covering
from qff.quantizer.calibrate.importance import importances, of_neurons
from qff.quantizer.calibrate.ranges import Box
from qff.quantizer.calibrate.samples import Samples
from qff.quantizer.encode.readers import Readership
from qff.quantizer.fit.prune import pruned
from qff.quantizer.sharing import Ties


class Calibration:
    """``rows`` are those of the fit, the ``typical`` ones first. ``trace`` has the float network's values on them."""

    def __init__(self, network: Network, ties: dict[int, Ties], box: Box, samples: Samples, headroom: Headroom) -> None:
        self.ties, self.box = ties, covering(network, box, samples, headroom).holding(ties[INPUTS])
        across = samples.mixed if headroom.tightens_layers else samples.uniform
        self.rows, self.typical = np.vstack([samples.typical, across]), len(samples.typical)
        self.extents = layer_extents(network, self.box, samples, headroom, ties)
        self.network = network = pruned(network, self.extents)
        self.trace = network.forward(box.physical(self.rows))
        self.importances = importances(network, box.physical(self.rows), self.typical)
        self.deviations = {INPUTS: self.trace.after[INPUTS][: self.typical].std(axis=0)}
        of_layers = []
        for index, layer in enumerate(network.layers):
            self.deviations[index] = self.trace.after[index][: self.typical].reshape(-1, layer.neurons).std(axis=0)
            of_layers.append(of_neurons(self.importances[index].squared, self.typical * layer.view.positions))
        self.readership = Readership(network, ties, of_layers)
