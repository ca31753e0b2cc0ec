"""Runs rows on a board, and holds its answers to the host's."""

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.board.board import Board
from qff.board.link import BoardRaised
from qff.errors import QffError
from qff.model import Model
from uqff.layout import CHECKED_FROM

_BATCH_BYTES = 2048
_MOST_PROBING_BYTES = 1 << 19  # Wide rows are thinned out to these, as a serial line is slow.

Sequences = list[NDArray[Any]]  # Each is (steps, inputs), and starts from a reset.


class Verified(NamedTuple):
    backend: str
    slowest_us: int
    heap_bytes: int
    allocated_bytes: int

    def require_rate(self, hertz: float) -> None:
        if self.slowest_us * hertz > 1e6:
            raise QffError(
                f"{hertz:g} Hz allows {1e6 / hertz:,.6g} us, but the slowest inference took {self.slowest_us:,} us "
                f"on the {self.backend} back end"
            )


def probing_rows(model: Model, inside: int = 64) -> NDArray[Any]:
    """Rows from inside the ranges, their corners, beyond them, and the extremes of the number type."""
    inputs, random = model.program.inputs, np.random.default_rng(0)
    count = len(inputs.low)
    shares = [random.random((inside, count)), random.integers(2, size=(8, count)), random.uniform(-3, 4, (8, count))]
    rows = inputs.low + np.vstack(shares) * (inputs.high - inputs.low)
    if inputs.counts:
        extremes = [0.0, -1, -(2**31), 2**31 - 1]
    else:
        extremes = [0.0, -0.0, 1e-45, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan]
    rows = np.vstack([rows, np.repeat(extremes, count).reshape(-1, count)])
    return model.read_inputs(np.clip(np.rint(rows), *model.count_limits) if inputs.counts else rows).reshape(-1, count)


def probing_sequences(model: Model) -> Sequences:
    """Where order matters they are also run backwards, which shows a reset, and ordinary steps after extreme ones."""
    rows = probing_rows(model, 64 + (model.program.stream.runs if model.program.stream else 0))
    rows = rows[:: rows.nbytes // _MOST_PROBING_BYTES + 1]
    return [rows, rows[::-1]] if model.program.is_stepwise else [rows]


def readings(
    model: Model, path: Path, columns: Sequence[str] | None, sequence_column: str | None = None
) -> dict[str, Sequences]:
    """The rows as the board takes them, by how they were read. The key is empty where there is no choice.

    For a counts model, whole numbers may be counts or physical values. Both are run, so that nothing is guessed.
    """
    counts = model.program.input_counts
    _, values, lengths, *_ = model.read_rows(path, columns, sequence_column, finite=bool(counts))

    def in_sequences(table: NDArray[Any]) -> Sequences:
        rows = model.read_inputs(table).reshape(table.shape)
        return [rows] if lengths is None else np.split(rows, np.cumsum(lengths)[:-1])

    if not counts:
        return {"": in_sequences(values)}
    with np.errstate(over="ignore"):
        converted = np.clip(np.rint(counts.unrounded(values)), *model.count_limits)
    found = {}
    with contextlib.suppress(QffError):
        found["as counts"] = in_sequences(values)
    if not np.array_equal(converted, values):
        found["as physical values, rounded to counts"] = in_sequences(converted)
    return found


def row_count(rows: dict[str, Sequences]) -> int:
    return max(sum(map(len, sequences)) for sequences in rows.values())


def _require_deployed(board: Board, model: Model, name: str) -> None:
    # The first bytes hold the length and the checksum of the rest, which load checks.
    try:
        is_there = board.call("kind", name) == "file"
    except BoardRaised as error:
        raise QffError(f"the board cannot look for {name}: {error}") from None
    if not is_there or board.call("head", name, CHECKED_FROM) != model.data[:CHECKED_FROM]:
        raise QffError(f"the board does not have this {name}; run qff deploy first")


def _batches(board: Board, inputs: list[bytes], output_bytes: int) -> Iterator[Any]:
    """What the agent's ``run_rows`` answers to one sequence, in requests that a small heap can hold."""
    board.call("reset_model")
    step = max(1, _BATCH_BYTES // (len(inputs[0]) + output_bytes + 64))
    for start in range(0, len(inputs), step):
        rows = inputs[start : start + step]
        for at in range(_BATCH_BYTES, len(rows[0]), _BATCH_BYTES):
            board.call("fill_input", at, rows[0][at : at + _BATCH_BYTES])
        yield board.call("run_rows", [row[:_BATCH_BYTES] for row in rows])


def _numbers(model: Model, answer: bytes) -> list[float]:
    if given := model.program.output_format:
        return list(struct.unpack(str(given), answer))
    return np.frombuffer(answer, np.int32 if model.program.output_counts else np.float32).tolist()


def verify_model(
    board: Board, model: Model, name: str, rows: dict[str, Sequences], progress: Callable[[float], None]
) -> Verified:
    """``rows`` are as ``readings`` gives them."""
    _require_deployed(board, model, name)
    try:
        backend, heap = board.call("load", name)
    except BoardRaised as error:
        raise QffError(f"{name} does not load on the board: {error}") from None
    _require_deployed(board, model, name)  # Importing uqff undoes a deployment that stopped half-way.
    slowest = allocated = 0
    for number, (reading, sequences) in enumerate(rows.items()):
        outputs, status = map(np.concatenate, zip(*map(model.program.run, sequences), strict=True))
        index, expected, given = 0, model.program.output_bytes(outputs), map(model.program.input_bytes, sequences)
        for answers, longest, used in (each for inputs in given for each in _batches(board, inputs, len(expected[0]))):
            slowest, allocated = max(slowest, longest), allocated + used
            for flags, answer in answers:
                if (flags, answer) != (status[index], expected[index]):
                    raise QffError(
                        f"row {index + 1}{reading and f', read {reading},'} differs: the board's {backend} back end "
                        f"answered {_numbers(model, answer)} with status {flags}, "
                        f"and the host {outputs[index].tolist()} with status {status[index]}"
                    )
                index += 1
            progress((number + index / len(status)) / len(rows))
    return Verified(backend, slowest, heap, allocated)
