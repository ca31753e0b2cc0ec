"""Searches the ranges for the largest error of each output. What it finds is a sample, never a bound."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import Network
from qff.network.view import INPUTS, STATE
from qff.program import Program
from qff.program.units import in_physical_units
from qff.proof.heuristics.domain import Domain
from qff.proof.heuristics.work import row_work
from qff.proof.sound.pairing import pair_layers
from qff.proof.sound.span import TINY, Span
from qff.proof.sound.unprovable import Unprovable

_MOST_VALUES = 1 << 20  # In one batch of rows.
_BATCH_WORK, _LEAST_BATCH, _FULL_BATCH = 2e8, 8, 1024  # Rows are tried by the batch. A costly network has small ones.
_DRAWN_SHARE = 1 / 6  # Of the work of exploring. The rest goes to climbing.
_STRETCHES = (0.5, 1, 1, 2, 1e9)  # Of the ranges, for drawn rows. Errors are largest on faces and at corners.
_CLIMBERS, _ROUNDS = 128, 6  # For each output at the start. Each round drops the worse half.
_LEAST_AIMS, _LEAST_STEPS = 4, 6  # Outputs that get climbers, and steps that a round should afford.
_LEAST_NEIGHBOURS, _MOST_NEIGHBOURS = 24, 256  # Of each climber, in a step.
_GRADIENT_ROWS = 4  # The gradients of a row cost as much as trying this many.
_PULLS = (0, 0.5, 3)  # Of the gradient on a move.
_ALL_INPUTS_MOVE = 0.3  # The odds that a move changes every input. Otherwise it changes some, or only one.
_OCTAVES, _LONG_MOVES_FAVOURED = 16, 1.5  # Of the distances moved.


class Search:
    """Rows hold the inputs, in the board's own units unless they are called physical, and then any real state.

    ``judged`` may add columns to a batch of outputs, one for each, whose errors are then sought too.
    """

    def __init__(self, network: Network, program: Program, judged: Callable[[Floats], Floats] = np.asarray) -> None:
        self.network, self._program, self._judged = network, program, judged
        self._random = np.random.default_rng(0)
        self._domain = Domain(program)
        self._unrounded = _with_the_boards_weights(network, program)
        self._most_rows = _MOST_VALUES // max(len(self._domain.ranges.low), network.outputs)
        self._row_work = row_work(network)
        self._batch = int(np.clip(_BATCH_WORK / self._row_work, _LEAST_BATCH, _FULL_BATCH))

        self.found = 0 * judged(np.zeros((1, network.outputs)))[0]
        self.worst_rows = np.tile(self._domain.allowed(self._domain.ranges.middle), (len(self.found), 1))
        self.answers = Span(self.found + np.inf, self.found - np.inf)  # Of the float network.
        self.work = 0.0  # Spent on exploring to the end.
        self.tried = self.flagged = 0

    def uniform(self, count: int) -> Floats:
        return self._domain.allowed(self._random.uniform(*self._domain.ranges, (count, len(self._domain.ranges.low))))

    def from_physical(self, rows: Floats) -> Floats:
        return self._domain.rounded(self._domain.units.unrounded(np.asarray(rows, float)))

    def physical(self, rows: Floats) -> Floats:
        return self._domain.units.physical(rows)

    def errors(self, rows: Floats) -> Floats:
        """The board's answers less the float network's, or 0 for a flagged row. Each counts towards ``found``."""
        rows = self._domain.with_held_state(rows)
        outputs, status = self._program.answers(rows)
        exact = self._judged(self.network.answers(self._domain.units.physical(rows)))
        board = self._judged(in_physical_units(outputs, self._program.output_counts))
        trusted = (status == 0)[:, None]
        errors = np.where(trusted, np.nan_to_num(board - exact, nan=np.inf), 0)

        worst, largest = np.abs(errors).argmax(axis=0), np.abs(errors).max(axis=0)
        self.worst_rows = np.where((largest > self.found)[:, None], rows[worst], self.worst_rows)
        self.found = np.maximum(self.found, largest)
        self.answers = Span(
            np.minimum(self.answers.low, exact.min(axis=0)), np.maximum(self.answers.high, exact.max(axis=0))
        )
        self.tried, self.flagged = self.tried + len(rows), self.flagged + int(np.count_nonzero(status))
        return errors

    def explore(self, work: float, seeds: Floats | None = None, enough: Floats | float = math.inf) -> None:
        """Draw rows all over the ranges, then climb from the worst of them and of the ``seeds``.

        From then on, states are drawn within the span of the seeds. It stops at an error above ``enough``.
        """
        if seeds is not None and len(seeds):
            self._domain.keep_states_among(seeds)
        count = int(np.clip(work / self._row_work * _DRAWN_SHARE, self._batch // 4, self._most_rows))
        spread = self._random.uniform(-1, 1, (count, len(self._domain.ranges.low)))
        spread *= self._random.choice(_STRETCHES, (count, 1))
        rows = self._domain.ranges.middle + self._domain.ranges.half * spread
        if seeds is not None and len(seeds):
            some = self._domain.allowed(seeds[self._random.permutation(len(seeds))[:count]])
            between = some + (rows[: len(some)] - some) * self._random.random((len(some), 1)) ** 2
            rows = np.concatenate([rows, some, between])
        self.climb(work * (1 - _DRAWN_SHARE), rows, enough)
        if not (self.found > enough).any():
            self.work += work

    def climb(self, work: float, starts: Floats, enough: Floats | float = math.inf) -> None:
        starts = np.concatenate([self.worst_rows[: self._most_rows], starts[: 3 * self._most_rows]])
        starts = self._domain.allowed(starts)
        errors, outputs = self.errors(starts), len(self.found)
        rows_in_a_round = work / self._row_work / _ROUNDS
        most = min(rows_in_a_round / _LEAST_STEPS, self._most_rows) / _LEAST_NEIGHBOURS
        each = int(np.clip(most // outputs, 1, min(_CLIMBERS, len(starts))))
        aims = np.argsort(-self.found, kind="stable")[: max(int(most), _LEAST_AIMS)]
        best = np.argsort(-np.abs(errors[:, aims]), axis=0, kind="stable")[:each]
        rows, scores = starts[best], errors[best, aims]  # (climber, output)
        least = min(_LEAST_NEIGHBOURS, self._batch // _LEAST_AIMS)
        for _ in range(_ROUNDS):
            neighbours = int(np.clip(self._batch // scores.size, least, _MOST_NEIGHBOURS))
            for _ in range(math.ceil(rows_in_a_round / scores.size / (neighbours + _GRADIENT_ROWS))):
                if (self.found > enough).any():
                    return
                flat = self._step(rows.reshape(scores.size, -1), scores.ravel(), np.tile(aims, len(rows)), neighbours)
                rows, scores = flat[0].reshape(rows.shape), flat[1].reshape(scores.shape)
            best = np.argsort(-np.abs(scores), axis=0, kind="stable")[: (len(scores) + 1) // 2]
            rows, scores = rows[best, np.arange(len(aims))], scores[best, np.arange(len(aims))]

    def _step(self, rows: Floats, scores: Floats, aims: Ints, neighbours: int) -> tuple[Floats, Floats]:
        """Try some neighbours of each row, near and far, and keep the one with the largest error."""
        (count, inputs), random = rows.shape, self._random
        slopes = (self._gradient(network, rows, aims) for network in (self.network, self._unrounded))
        exact, board = (np.sign(scores)[:, None] * slope for slope in slopes)
        uphill = (board - exact) * self._domain.ranges.half
        uphill /= np.abs(uphill).mean(axis=1, keepdims=True) + TINY

        each = (neighbours, count, 1)
        moves = random.uniform(-1, 1, (neighbours, count, inputs)) + np.tanh(uphill) * random.choice(_PULLS, each)
        moves *= random.random(moves.shape) < float(inputs) ** -random.uniform(-_ALL_INPUTS_MOVE, 1, each)
        distance = 2 ** (1 - _OCTAVES * random.random(each) ** _LONG_MOVES_FAVOURED)
        tried = self._domain.allowed(rows + moves * distance * self._domain.ranges.half).reshape(-1, inputs)
        tried = self._domain.at_rounding_ends(tried, np.tile(exact * self._domain.units.gain < 0, (neighbours, 1)))

        errors = self.errors(tried).reshape(neighbours, count, -1)[:, np.arange(count), aims]
        best = np.abs(errors).argmax(axis=0), np.arange(count)
        better = np.abs(errors[best]) >= np.abs(scores)
        rows = np.where(better[:, None], tried.reshape(moves.shape)[best], rows)
        return rows, np.where(better, errors[best], scores)

    def _gradient(self, network: Network, rows: Floats, aims: Ints) -> Floats:
        """Of each row's own output."""
        aimed_at = (aims[:, None] % network.outputs == np.arange(network.outputs)) * network.output_map.scale
        gradients = network.backward(network.forward(self._domain.units.physical(rows)), aimed_at)
        return np.nan_to_num(np.hstack([gradients[INPUTS], gradients[STATE]]))


def _with_the_boards_weights(network: Network, program: Program) -> Network:
    """It rounds nothing, so it has a gradient."""
    try:
        paired = pair_layers(network, program)
    except Unprovable:
        return network
    return replace(network, layers=tuple(replace(layer.exact, operation=layer.rule.board) for layer in paired))
