"""A quantized model, as Python programs use it."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Floats, Ints
from qff.atomic import replacing
from qff.errors import QffError
from qff.format.reader import decode
from qff.program import Answers
from qff.program.typed_ranges import shortest_decimals
from qff.rows import Rows, read_rows
from qff.stream_rows import StreamRows

MAX_FILE_BYTES = 256 << 20
_INT32 = np.iinfo(np.int32)

Columns = Sequence[str | int] | None


class Model:
    """The bytes of a .qff file, and a simulator of the board that runs them."""

    def __init__(self, data: bytes) -> None:
        contents = decode(data)
        self.data, self.contents = data, contents
        self.program = contents.program
        self.input_names, self.output_names = contents.input_names, contents.output_names
        self.decision = contents.decision
        self.measured_error = contents.measured_error
        self.proof, self.verdict, self.version = contents.proof, contents.verdict, contents.version

    @property
    def input_ranges(self) -> Floats:
        """The low and high end of each input, in physical units."""
        if self.version == 1 and not self.program.inputs.counts:  # Its limits are the typed ends themselves.
            return shortest_decimals(np.stack([self.program.inputs.low, self.program.inputs.high])).T
        return self.program.physical_ranges()

    @property
    def count_limits(self) -> Ints:
        """The least and the greatest count that each input can be given as."""
        given = self.program.input_format
        return given.limits if given else np.tile([[_INT32.min], [_INT32.max]], len(self.input_names))

    def run(self, rows: Any, columns: Columns = None, sequence_column: str | int | None = None) -> Answers:
        """The board's outputs and status for one row, a batch, or a CSV or .npy file. Counts go in as counts.

        With state or a stream, (sequences, steps, inputs) is answered in that shape, and a table line by line.
        """
        read = self.read_rows(rows, columns, sequence_column, finite=False)
        answers = self.program.run(self._as_given(read))
        if self.program.is_stepwise and (read.lengths is None or sequence_column is not None):
            answers = Answers(*(part[read.in_sequences()[1]] for part in answers))
        single = len(read.values) == 1 and np.ndim(rows) == 1
        return Answers(answers.outputs[0], answers.status[0]) if single else answers

    def predict(self, rows: Any) -> NDArray[Any]:
        """The outputs of ``run``, whatever their status."""
        return self.run(rows).outputs

    def read_rows(
        self,
        rows: Any,
        columns: Columns = None,
        sequence_column: str | int | None = None,
        finite: bool = True,
        label_columns: Sequence[str] = (),
    ) -> Rows:
        names = self.input_names
        if stream := self.program.stream:
            reader = StreamRows(stream, len(names) // stream.steps, names, label_columns=label_columns)
            return reader.runs(rows, columns, sequence_column, finite)
        return read_rows(
            rows, len(names), names, columns, finite, self.program.has_state, sequence_column, label_columns
        )

    def read_inputs(self, rows: Any, columns: Columns = None, sequence_column: str | int | None = None) -> NDArray[Any]:
        """Rows as ``net.input`` would hold them. With state or a stream, they are (sequences, steps, inputs)."""
        return self._as_given(self.read_rows(rows, columns, sequence_column, finite=False))

    def _as_given(self, rows: Rows) -> NDArray[Any]:
        values = rows.values
        if self.program.inputs.counts:
            given, (low, high) = self.program.input_format, self.count_limits
            for row, column in np.argwhere(np.clip(np.rint(values), low, high) != values)[:1]:
                kind = f"whole numbers that fit {given}" if given else "32-bit whole numbers"
                raise QffError(
                    f"this model takes counts, which are {kind}, "
                    f"but {self.input_names[column]} is {values[row, column]:.10g} in data row {row + 1}"
                )
            rows = rows._replace(values=np.minimum(values, _INT32.max))  # As a board reads an unsigned word.
        values = rows.in_sequences()[0] if self.program.is_stepwise else rows.values
        with np.errstate(over="ignore"):
            return values.astype(np.int32 if self.program.inputs.counts else np.float32)

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.data)


def load(path: str | os.PathLike[str]) -> Model:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise QffError(f"over {MAX_FILE_BYTES >> 20} MB, which no .qff file is")
            return Model(file.read(MAX_FILE_BYTES))
    except OSError as error:
        raise QffError(f"cannot read {path}: {error.strerror}") from None
    except QffError as error:
        raise QffError(f"{path}: {error}") from None
