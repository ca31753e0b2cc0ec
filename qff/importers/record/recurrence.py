"""GRU, LSTM and plain RNN cells. Each step is recorded by itself, and the fold finds the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.record import timing
from qff.importers.record.tensor import Tensor, concatenated, rearrange

Curve = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Gate:
    """``activation(on_input @ x + on_state @ h + bias)``."""

    on_input: Floats
    on_state: Floats
    bias: Floats
    activation: Curve

    @cached_property
    def weights(self) -> Floats:
        return np.hstack([self.on_input, self.on_state])

    def __call__(self, both: Tensor) -> Tensor:
        return self.activation(both.dense(self.weights, self.bias))


def gates(on_input: Floats, on_state: Floats, bias: Floats, activations: Sequence[Curve]) -> list[Gate]:
    """From arrays that hold one gate's rows after another."""
    parts = (np.split(array, len(activations)) for array in (on_input, on_state, bias))
    return [Gate(*fields) for fields in zip(*parts, activations, strict=True)]


@dataclass(frozen=True)
class Rnn:
    gate: Gate

    def __call__(self, x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h,) = state
        return [self.gate(concatenated([x, h]))]


@dataclass(frozen=True)
class Lstm:
    admit: Gate
    forget: Gate
    candidate: Gate
    emit: Gate
    activation: Curve  # Of the cell state, on its way out.
    limit: float = np.inf  # On the size of the cell state.

    def __call__(self, x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        h, c = state
        both = concatenated([x, h])
        admit, forget, emit, candidate = (gate(both) for gate in (self.admit, self.forget, self.emit, self.candidate))
        c = forget.times(c).plus(admit.times(candidate)).clip(-self.limit, self.limit)
        return [emit.times(self.activation(c)), c]


@dataclass(frozen=True, eq=False)
class Gru:
    reset: Gate
    update: Gate
    candidate: Gate
    # Where the reset gate acts after the candidate's weights on the state, the bias that it acts on too.
    bias_before_reset: Floats | None

    def __call__(self, x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        (h,), gate = state, self.candidate
        both = concatenated([x, h])
        reset, update = self.reset(both), self.update(both)
        if self.bias_before_reset is None:
            new = gate(concatenated([x, reset.times(h)]))
        else:
            remembered = reset.times(h.dense(gate.on_state, self.bias_before_reset))
            new = gate.activation(remembered.plus(x.dense(gate.on_input, gate.bias)))
        return [update.times(h).plus(update.scaled(-1, 1).times(new))]


def gru(
    on_input: Floats,
    on_state: Floats,
    input_bias: Floats,
    state_bias: Floats,
    gate: Curve,
    candidate: Curve,
    resets_after: bool,
) -> Gru:
    """From arrays that hold the rows of the update gate, the reset gate and the candidate."""
    kept_apart = (np.arange(len(state_bias)) >= 2 * len(state_bias) // 3) & bool(resets_after)
    update, reset, new = gates(on_input, on_state, input_bias + state_bias * ~kept_apart, [gate, gate, candidate])
    return Gru(reset, update, new, state_bias[kept_apart] if resets_after else None)


def run(
    cell: Rnn | Lstm | Gru, x: Tensor, initial: Sequence[Tensor | Floats], backwards: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """``x`` is (steps, batch, inputs). Gives each step's output, in the order of ``x``, and the last state."""
    if len(x.shape) != 3:
        raise QffError(f"a recurrence reads a batch of sequences, not a tensor of shape {x.shape}")
    timing.note_axis(x, 0)
    state = [part if isinstance(part, Tensor) else x.constant(part) for part in initial]
    outputs: Any = [None] * x.shape[0]
    for step in range(x.shape[0])[:: -1 if backwards else 1]:
        state = cell(x.moved(lambda cells, step=step: cells[step]), state)  # type: ignore[misc]
        x.record.carried += [part.values.cells for part in state]
        outputs[step] = state[0]
    return rearrange(np.stack, outputs), state
