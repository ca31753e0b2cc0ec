"""Runs rows on a board, and holds its answers to the host's."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.board.board import Board
from qff.board.link import BoardRaised
from qff.errors import QffError
from qff.model import Model
from qff.rows import read_rows
from uqff.layout import CHECKED_FROM

_BATCH_BYTES = 2048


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
        rows = np.clip(np.rint(rows), min(extremes), max(extremes))
    else:
        extremes = [0.0, -0.0, 1e-45, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan]
    return model.read_inputs(np.vstack([rows, np.repeat(extremes, count).reshape(-1, count)]))


def readings(model: Model, path: Path, columns: Sequence[str] | None) -> dict[str, NDArray[Any]]:
    """The rows as the board takes them, by how they were read. The key is empty where there is no choice.

    For a counts model, whole numbers may be counts or physical values. Both are run, so that nothing is guessed.
    """
    counts = model.program.input_counts
    if not counts:
        return {"": model.read_inputs(path, columns)}
    values = read_rows(path, len(model.input_names), model.input_names, columns).values
    limits = np.iinfo(np.int32)
    with np.errstate(over="ignore"):
        converted = np.clip(np.rint(counts.unrounded(values)), limits.min, limits.max)
    found = {}
    with contextlib.suppress(QffError):
        found["as counts"] = model.read_inputs(values)
    if not np.array_equal(converted, values):
        found["as physical values, rounded to counts"] = model.read_inputs(converted)
    return found


def _require_deployed(board: Board, model: Model, name: str) -> None:
    # The first bytes hold the length and the checksum of the rest, which load checks.
    try:
        is_there = board.call("kind", name) == "file"
    except BoardRaised as error:
        raise QffError(f"the board cannot look for {name}: {error}") from None
    if not is_there or board.call("head", name, CHECKED_FROM) != model.data[:CHECKED_FROM]:
        raise QffError(f"the board does not have this {name}; run qff deploy first")


def verify_model(
    board: Board, model: Model, name: str, rows: dict[str, NDArray[Any]], progress: Callable[[float], None]
) -> Verified:
    """``rows`` are as ``readings`` gives them."""
    _require_deployed(board, model, name)
    try:
        backend, heap = board.call("load", name)
    except BoardRaised as error:
        raise QffError(f"{name} does not load on the board: {error}") from None
    _require_deployed(board, model, name)  # Importing uqff undoes a deployment that stopped half-way.
    slowest = allocated = done = 0
    for reading, inputs in rows.items():
        outputs, status = model.program.run(inputs)
        step = max(1, _BATCH_BYTES // (inputs[0].nbytes + outputs[0].nbytes + 64))
        for start in range(0, len(inputs), step):
            answers, longest, used = board.call("run_rows", [row.tobytes() for row in inputs[start : start + step]])
            slowest, allocated, done = max(slowest, longest), allocated + used, done + len(answers)
            for index, (flags, answer) in enumerate(answers, start):
                if (flags, answer) != (status[index], outputs[index].tobytes()):
                    raise QffError(
                        f"row {index + 1}{reading and f', read {reading},'} differs: the board's {backend} back end "
                        f"answered {np.frombuffer(answer, outputs.dtype).tolist()} with status {flags}, "
                        f"and the host {outputs[index].tolist()} with status {status[index]}"
                    )
            progress(done / len(inputs) / len(rows))
    return Verified(backend, slowest, heap, allocated)
