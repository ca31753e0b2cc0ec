"""Sums up what the layers that read some codes need of them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats
from qff.network import Network
from qff.network.operations import Dense, Maximum, Product
from qff.program.stages.stage import CODE_BITS, SMALL_INT
from qff.quantizer.encode.equalise import MOST_FOR_OTHER_READERS, OtherColumns, Readers
from qff.quantizer.sharing import Owners, Ties, column_owners


class Column(NamedTuple):
    """For each channel of an owner: about the step of its codes, and the deviation of what they stand for."""

    step: Floats
    deviation: Floats


class Readership:
    """``importance`` is that of each layer's neurons. ``mean_byte`` is assumed of the weights of each width."""

    def __init__(self, network: Network, ties: dict[int, Ties], importance: Sequence[Floats]) -> None:
        self._network, self._ties, self._importance = network, ties, importance
        self.columns = [column_owners(network, layer) for layer in network.layers]

    def of(
        self, owner: int, widths: Sequence[int], mean_byte: dict[int, int], other: Callable[[int], Column]
    ) -> Readers:
        layers, ties = self._network.layers, self._ties[owner]
        reading = [index for index, columns in enumerate(self.columns) if (columns.source == owner).any()]
        reading = [index for index in reading if not isinstance(layers[index].operation, Maximum)]
        dense = [index for index in reading if isinstance(layers[index].operation, Dense)]
        code_bits = min([CODE_BITS, *(_code_bits(self.columns[i].source.size, mean_byte[widths[i]]) for i in dense)])
        readers = Readers(
            np.zeros((0, 1)), 16, code_bits, ties, centred=any(self._is_factor(owner, i) for i in reading)
        )
        narrow = [index for index in dense if widths[index] == 8]
        if not narrow or self._network.was_quantized:  # Its weights are whole only while its codes share one step.
            return readers
        own, others = zip(*(self._weights(owner, index, other) for index in narrow), strict=True)
        readers = readers._replace(weights=np.vstack(own), bits=8, others=OtherColumns.stacked(others))
        return readers if len(narrow) == len(reading) else readers._replace(most_factor=MOST_FOR_OTHER_READERS)

    def _is_factor(self, owner: int, index: int) -> bool:
        """Whether a product multiplies the owner's values just as they are."""
        product = self._network.layers[index].operation
        if not isinstance(product, Product):
            return False
        own = self.columns[index].source[: len(product.offsets)] == owner
        return bool(own.any() and not product.offsets[own].any())

    def _weights(self, owner: int, index: int, other: Callable[[int], Column]) -> tuple[Floats, OtherColumns]:
        """The largest weight on each of the owner's channels, and what the layer reads besides."""
        dense = self._network.layers[index].operation
        assert isinstance(dense, Dense)
        sizes = np.abs(dense.weights * np.sqrt(self._importance[index])[:, None])
        source, channel = Owners(*(part.ravel() for part in self.columns[index]))
        own = np.zeros((len(self._ties[owner].groups), len(sizes)))
        np.maximum.at(own, channel[source == owner], sizes.T[source == owner])
        step, deviation = np.ones((2, len(source)))
        for each in set(source.tolist()) - {owner}:
            step[source == each], deviation[source == each] = np.array(other(each))[:, channel[source == each]]
        rest = source != owner
        return own.T, OtherColumns((sizes * np.abs(step))[:, rest], (deviation / step)[rest])


def _code_bits(columns: int, mean_byte: int) -> int:
    return 1 + math.floor(math.log2(SMALL_INT / (mean_byte * columns)))


def spectra(network: Network) -> set[int]:
    """The layers whose squares a root or a logarithm reads. With 8-bit weights, loud bins leak into quiet ones."""
    powers = (layer for layer in network.layers if isinstance(layer.operation, Product) and layer.operation.squares)
    return {part.source for layer in powers if layer.activation.is_steep for part in layer.view.parts}
