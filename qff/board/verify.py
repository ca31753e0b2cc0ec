"""Runs rows on a board, and holds its answers to the host's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.board.connection import Board, BoardRaised
from qff.errors import QffError
from qff.model import Model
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


def verify_model(
    board: Board, model: Model, name: str, rows: NDArray[Any], progress: Callable[[float], None]
) -> Verified:
    # The first bytes hold the length and the checksum of the rest, which load then checks.
    if not board.call("exists", name) or board.call("head", name, CHECKED_FROM) != model.data[:CHECKED_FROM]:
        raise QffError(f"the board does not have this {name}; run qff deploy first")
    try:
        backend, heap = board.call("load", name)
    except BoardRaised as error:
        raise QffError(f"{name} does not load on the board: {error}") from None
    outputs, status = model.program.run(rows)
    step = max(1, _BATCH_BYTES // (rows[0].nbytes + outputs[0].nbytes + 64))
    slowest = allocated = 0
    for start in range(0, len(rows), step):
        answers, longest, used = board.call("run_rows", [row.tobytes() for row in rows[start : start + step]])
        slowest, allocated = max(slowest, longest), allocated + used
        for index, (flags, answer) in enumerate(answers, start):
            if (flags, answer) != (status[index], outputs[index].tobytes()):
                raise QffError(
                    f"row {index + 1} differs: the board's {backend} back end answered "
                    f"{np.frombuffer(answer, outputs.dtype).tolist()} with status {flags}, "
                    f"and the host {outputs[index].tolist()} with status {status[index]}"
                )
        progress((start + step) / len(rows))
    return Verified(backend, slowest, heap, allocated)
