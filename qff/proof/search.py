"""Searches the ranges for the largest error of each output. What it finds is a sample, never a bound."""

import math
from collections.abc import Callable

import numpy as np

from qff.arrays import Floats, Ints
from qff.network import Network
from qff.program import Program
from qff.program.units import in_physical_units
from qff.proof import sources
from qff.proof.chain import dense_of
from qff.proof.forms import Flags, Span

_MOST_VALUES = 1 << 20  # In one batch of rows.
_CLIMBERS, _ROUNDS = 128, 6  # For each output at the start. Each round drops the worse half.
_BROOD = 24
_NEARLY_HALF, _COARSE = 0.499, 8


class Search:
    """Rows are in the board's own units, floats or counts, unless they are called physical.

    ``judged`` may add columns to a batch of outputs, one for each, whose errors are then sought too.
    """

    def __init__(self, network: Network, program: Program, judged: Callable[[Floats], Floats] = np.asarray) -> None:
        self.network, self._program, self._judged = network, program, judged
        self._random = np.random.default_rng(0)
        self._range = Span(program.inputs.low.astype(float), program.inputs.high.astype(float))
        self._units = sources.units(program.input_counts, network.inputs)
        self._exact = [(dense_of(layer).weights, dense_of(layer).bias) for layer in network.layers]
        board = [(real.line.gain, real.line.offset) for real in sources.real_layers(program)]
        alike = [weights.shape for weights, _ in board] == [weights.shape for weights, _ in self._exact]
        self._board = board if alike else self._exact
        self._widest = max(max(dense_of(layer).weights.shape) for layer in network.layers)
        self._most_rows = _MOST_VALUES // max(network.inputs, network.outputs)
        neurons = network.inputs * 3 + sum(len(dense_of(layer).bias) for layer in network.layers)
        self.row_work = 25 * neurons + sum(dense_of(layer).weights.size for layer in network.layers) / 10

        self.found = 0 * judged(np.zeros((1, network.outputs)))[0]
        self.worst_rows = np.tile(self.allowed(self._range.middle), (len(self.found), 1))
        self.answers = Span(self.found + np.inf, self.found - np.inf)  # Of the float network.
        self.work = 0.0  # Spent on exploring.
        self.tried = self.flagged = 0

    def allowed(self, rows: Floats) -> Floats:
        """The nearest rows that the board can be given inside its ranges."""
        return self._rounded(np.clip(rows, *self._range))

    def _rounded(self, rows: Floats) -> Floats:
        return np.rint(rows) if self._program.inputs.counts else rows

    def uniform(self, count: int) -> Floats:
        return self.allowed(self._random.uniform(*self._range, (count, self.network.inputs)))

    def from_physical(self, rows: Floats) -> Floats:
        return self._rounded(self._units.unrounded(np.asarray(rows, float)))

    def physical(self, rows: Floats) -> Floats:
        return self._units.physical(rows)

    def errors(self, rows: Floats) -> Floats:
        """The board's answers less the float network's, or 0 for a flagged row. Each counts towards ``found``."""
        outputs, status = self._program.answers(rows)
        batches = np.array_split(self._units.physical(rows), 1 + len(rows) * self._widest // (1 << 16))
        exact = self._judged(np.concatenate([self.network.predict(batch) for batch in batches]))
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

    def explore(self, work: float, seeds: Floats | None = None) -> None:
        """Draw rows all over the ranges, then climb from the worst of them and of the ``seeds``."""
        self.work += work
        count = int(np.clip(work / self.row_work / 6, 256, self._most_rows))
        spread = self._random.uniform(-1, 1, (count, self.network.inputs))
        spread *= self._random.choice([0.5, 1, 1, 2, 1e9], (count, 1))  # Errors are largest on faces and at corners.
        rows = self._range.middle + self._range.half * spread
        if seeds is not None and len(seeds):
            some = self.allowed(seeds[self._random.permutation(len(seeds))[:count]])
            between = some + (rows[: len(some)] - some) * self._random.random((len(some), 1)) ** 2
            rows = np.concatenate([rows, some, between])
        self.climb(work * 5 / 6, rows)

    def climb(self, work: float, starts: Floats) -> None:
        starts = self.allowed(np.concatenate([self.worst_rows[: self._most_rows], starts[: 3 * self._most_rows]]))
        errors, outputs = self.errors(starts), len(self.found)
        children = work / self.row_work / _ROUNDS
        most = min(children / 6, self._most_rows) / _BROOD
        each = int(np.clip(most // outputs, 1, min(_CLIMBERS, len(starts))))
        aims = np.argsort(-self.found, kind="stable")[: max(int(most), 4)]
        best = np.argsort(-np.abs(errors[:, aims]), axis=0, kind="stable")[:each]
        rows, scores = starts[best], errors[best, aims]  # (climber, output)
        for _ in range(_ROUNDS):
            brood = int(np.clip(1024 // scores.size, _BROOD, 256))
            for _ in range(math.ceil(children / scores.size / (brood + 4))):
                flat = self._step(rows.reshape(scores.size, -1), scores.ravel(), np.tile(aims, len(rows)), brood)
                rows, scores = flat[0].reshape(rows.shape), flat[1].reshape(scores.shape)
            best = np.argsort(-np.abs(scores), axis=0, kind="stable")[: (len(scores) + 1) // 2]
            rows, scores = rows[best, np.arange(len(aims))], scores[best, np.arange(len(aims))]

    def _step(self, rows: Floats, scores: Floats, aims: Ints, brood: int) -> tuple[Floats, Floats]:
        """Try a brood of neighbours of each row, near and far, and keep the one with the largest error."""
        (count, inputs), random = rows.shape, self._random
        exact, board = (np.sign(scores)[:, None] * slope for slope in self._gradients(rows, aims))
        uphill = (board - exact) * self._range.half
        uphill /= np.abs(uphill).mean(axis=1, keepdims=True) + 1e-300

        each = (brood, count, 1)
        moves = random.uniform(-1, 1, (brood, count, inputs)) + np.tanh(uphill) * random.choice([0, 0.5, 3], each)
        moves *= random.random(moves.shape) < float(inputs) ** -random.uniform(-0.3, 1, each)
        distance = 2 ** (1 - 16 * random.random(each) ** 1.5)
        children = self.allowed(rows + moves * distance * self._range.half).reshape(-1, inputs)
        children = self.at_rounding_ends(children, np.tile(exact * self._units.gain < 0, (brood, 1)))

        errors = self.errors(children).reshape(brood, count, -1)[:, np.arange(count), aims]
        best = np.abs(errors).argmax(axis=0), np.arange(count)
        better = np.abs(errors[best]) >= np.abs(scores)
        return np.where(better[:, None], children.reshape(moves.shape)[best], rows), np.where(
            better, errors[best], scores
        )

    def at_rounding_ends(self, rows: Floats, upper: Flags) -> Floats:
        """The highest or lowest rows with the same codes: the float network moves, and the board does not."""
        inputs = self._program.inputs
        centres, rounding = sources.code_scale(inputs).real(inputs.run(rows)[0]), sources.input_rounding(inputs)
        ends = centres - np.where(upper, rounding.low, rounding.high)
        if inputs.counts:
            return self.allowed(ends)
        last = np.where(rounding.half > 0, np.nextafter(ends.astype(np.float32), centres.astype(np.float32)), centres)
        # Where float32 is coarse, its own rounding is worth seeking too.
        beyond = np.abs(np.spacing(last.astype(np.float32))) * _NEARLY_HALF
        return self.allowed(last + np.where(upper, beyond, -beyond) * (beyond > rounding.half / _COARSE))

    def _gradients(self, rows: Floats, aims: Ints) -> list[Floats]:
        """Of each row's own output, in the float network, and in one with the board's weights and no rounding."""
        layers, outputs, gradients = self.network.layers, self.network.outputs, []
        for lines in (self._exact, self._board):
            values, befores = self._units.physical(rows), []
            for (weights, bias), layer in zip(lines, layers, strict=True):
                befores.append(values @ weights.T + bias)
                values = layer.activation(befores[-1])
            gradient = (aims[:, None] % outputs == np.arange(outputs)) * self.network.output_map.scale
            for (weights, _), layer, z in reversed(list(zip(lines, layers, befores, strict=True))):
                gradient = layer.activation.backward(z, gradient) @ weights
            gradients.append(np.nan_to_num(gradient))
        return gradients
