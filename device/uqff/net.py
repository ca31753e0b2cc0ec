"""A loaded model: its buffers, and what users ask of it besides ``run``."""

from array import array
from builtins import isinstance, len, list  # noqa: UP029  # As globals they spare predict a fifth of its cycles.
from struct import pack_into

from .description import Description
from .layout import NOT_FINITE, SELF_TEST_STEPS, crc32
from .modules import if_supported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .layout import Layout

WRONG_LENGTH = "the model takes %d inputs, not %d"


class RangeError(ValueError):
    """``predict`` met a status other than 0."""


def _no_decision() -> int:
    raise ValueError("this model is not a classifier; quantize it with --classes")


class Net(Description):
    def __init__(self, model: "Layout", backend: str, kernel: "Any") -> None:
        self._model = model
        self._input_type = "i" if model.counts_in else "f"
        x, y = self._buffers(model)
        try:  # MicroPython reads an instance before its class, so the properties then cost nothing but still guard.
            object.__setattr__(self, "input", self._input)
            object.__setattr__(self, "output", self._output)
        except AttributeError:
            pass
        self._all_outputs = "%ds" % len(bytes(self._output))
        # The other bytes are a graph's kernel's own. A 0 in the second makes it start afresh.
        self._last_status = last_status = bytearray(8)
        self.backend = backend
        self.run = kernel.bind(model, x, y, last_status)
        self.classes = model.names(2)
        self.decision = _no_decision
        if self.classes:
            native = backend != "python" and if_supported("decide_viper", or_no_room=True)
            scores = model.graph.scores_in(y) if model.graph else y
            self.decision = (native or if_supported("decide")).bind(model, scores, last_status)
        self._self_test(model, self._input)
        self.reset()

    def _buffers(self, model: "Layout") -> "tuple[memoryview, memoryview]":
        """Makes the user's, and returns the kernel's."""
        self._input = x = memoryview(array(self._input_type, bytes(4 * model.inputs)))
        self._output = y = memoryview(array("i" if model.counts_out else "f", bytes(4 * model.outputs)))
        return x, y

    def _self_test(self, model: "Layout", x: memoryview) -> None:
        records, run = model.input_pattern
        for first in range(0, records * run, run):
            word = model.input_words(first)[2]
            for start in range(first, len(x), records * run):
                for i in range(start, start + run):
                    pack_into("<I", x, 4 * i, word)
        self._check_answer(model)
        pack_into("%ds" % (4 * len(x)), x, 0, b"")

    def _check_answer(self, model: "Layout") -> None:
        checksum = 0
        for _ in range(SELF_TEST_STEPS if model.graph and model.graph.states else 1):
            checksum ^= self.run()
            checksum = crc32(bytes(self._output), checksum)
        if checksum != model.self_test:
            raise ValueError("the self-test failed on the %s back end" % self.backend)

    def reset(self) -> None:
        self._last_status[0] = NOT_FINITE  # Nothing is decided before the first run.
        self._last_status[1] = 0
        pack_into(self._all_outputs, self._output, 0, b"")

    @property
    def input(self) -> memoryview:
        return self._input

    @property
    def output(self) -> memoryview:
        return self._output

    def predict(self, values: "Iterable[Any]") -> "list[Any]":
        if not isinstance(values, list):
            values = list(values)
        if len(values) != self._model.inputs:
            raise ValueError(WRONG_LENGTH % (self._model.inputs, len(values)))
        stored: Any = array(self._input_type, self._counts(values) if self._input_type == "i" else values)
        self._input[:] = stored
        if self.run():
            raise RangeError(self._complaint(values, stored))
        return list(self._output)

    def _counts(self, values: "list[Any]") -> "list[int]":
        for value in values:
            if not -0x80000000 <= value <= 0x7FFFFFFF:  # An array would wrap it round.
                raise RangeError(self._complaint(values, values))
            if value % 1:
                raise ValueError("the model takes whole counts, not %s" % value)
        return list(map(int, values))
