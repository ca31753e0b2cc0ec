"""A node of the graph."""

from dataclasses import dataclass

from qff.network.activations import LINEAR, Activation
from qff.network.operations import Dense, Operation
from qff.network.view import View


@dataclass(frozen=True, eq=False)
class Layer:
    """``activation(operation(view))``."""

    view: View
    operation: Operation
    activation: Activation = LINEAR

    @property
    def neurons(self) -> int:
        """At each position."""
        return self.operation.neurons(self.view.shape[2])

    @property
    def width(self) -> int:
        return self.view.positions * self.neurons

    @property
    def multiply_adds(self) -> int:
        return self.view.element.size * (self.neurons if isinstance(self.operation, Dense) else 1)
