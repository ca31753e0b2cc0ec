"""A loaded model: its buffers, and what users ask of it besides ``run``."""

from array import array
from builtins import isinstance, len, list  # noqa: UP029  # As globals they spare predict a fifth of its cycles.
from struct import pack, pack_into, unpack, unpack_from

from .layout import DISTURBED, NOT_FINITE, OUT_OF_RANGE, SELF_TEST_STEPS, WARMING_UP, crc32
from .modules import if_supported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from .layout import Layout


class RangeError(ValueError):
    """``predict`` met a status other than 0."""


def _no_decision() -> int:
    raise ValueError("this model is not a classifier; quantize it with --classes")


def _float(bits: int, upward: bool) -> float:
    """The float32 with these bits or, where floats have only 30, the nearest on that side of it."""
    step = -1 if upward == bits >> 31 else 1
    for distance in range(5):
        value = unpack("f", pack("I", bits + step * distance))[0]
        if (unpack("I", pack("f", value))[0] - bits) * step >= 0:
            break
    return value + 0  # A range from 0 is stored from -0.


def _buffers(kind: str, count: int, as_bytes: "Any") -> tuple[memoryview, memoryview]:
    """The kernel's, and the user's. Bytes lie after the words that the kernel makes of them."""
    whole = memoryview(bytearray(4 * count + as_bytes.top) if as_bytes else array(kind, bytes(4 * count)))
    return whole, whole[4 * count :] if as_bytes else whole


class Net:
    def __init__(self, model: "Layout", backend: str, kernel: "Any") -> None:
        self._model = model
        self._input_type = "i" if model.counts_in else "f"
        graph: Any = model.graph
        self._bytes_in, self._bytes_out = graph and graph.bytes_in, graph and graph.bytes_out
        x, self._input = _buffers(self._input_type, model.inputs, self._bytes_in)
        y, self._output = _buffers("i" if model.counts_out else "f", model.outputs, self._bytes_out)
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
            scores = graph.scores_in(y) if graph else y
            self.decision = (native or if_supported("decide")).bind(model, scores, last_status)
        self._self_test()
        self.reset()

    def _self_test(self) -> None:
        model: Any = self._model
        x, (records, run) = self._input, model.input_pattern
        if self._bytes_in:
            model.graph.pack(self._bytes_in, x, (model.input_words(i)[2] for i in range(model.inputs)))
        else:
            for first in range(0, records * run, run):
                word = model.input_words(first)[2]
                for start in range(first, len(x), records * run):
                    for i in range(start, start + run):
                        pack_into("<I", x, 4 * i, word)
        checksum = 0
        for _ in range(SELF_TEST_STEPS if model.graph and model.graph.states else 1):
            checksum ^= self.run()
            checksum = crc32(bytes(self._output), checksum)
        if checksum != model.self_test:
            raise ValueError("the self-test failed on the %s back end" % self.backend)
        pack_into("%ds" % (len(x) if self._bytes_in else 4 * len(x)), x, 0, b"")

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

    @property
    def input_names(self) -> "Sequence[str]":
        return self._model.names(0)

    @property
    def output_names(self) -> "Sequence[str]":
        return self._model.names(1)

    @property
    def input_ranges(self) -> "Sequence[tuple[Any, ...]]":
        graph, count = self._model.graph, self._model.inputs
        return graph.sequence(self._range, count) if graph else tuple(map(self._range, range(count)))

    def _range(self, index: int) -> "tuple[Any, ...]":
        low, high, _ = self._model.input_words(index)
        return (
            unpack("2i", pack("2I", low, high)) if self._model.counts_in else (_float(low, True), _float(high, False))
        )

    @property
    def proven_error(self) -> tuple[float | None, ...]:
        bounds = unpack_from("<%dI" % self._model.outputs, self._model.data, self._model.errors_at)
        return tuple(None if bits >> 31 else _float(bits, True) for bits in bounds)

    def predict(self, values: "Iterable[Any]") -> list[float]:
        if not isinstance(values, list):
            values = list(values)
        if len(values) != self._model.inputs:
            raise ValueError("the model takes %d inputs, not %d" % (self._model.inputs, len(values)))
        graph: Any = self._model.graph
        stored: Any = array(self._input_type, self._counts(values) if self._input_type == "i" else values)
        if self._bytes_in:
            graph.pack(self._bytes_in, self._input, stored)
            if graph.unpack(self._bytes_in, self._input) != list(stored):
                raise RangeError(self._complaint(values, stored))
        else:
            self._input[:] = stored
        if self.run():
            raise RangeError(self._complaint(values, stored))
        return graph.unpack(self._bytes_out, self._output) if self._bytes_out else list(self._output)

    def _counts(self, values: "list[Any]") -> list[int]:
        for value in values:
            if not -0x80000000 <= value <= 0x7FFFFFFF:  # An array would wrap it round.
                raise RangeError(self._complaint(values, values))
            if value % 1:
                raise ValueError("the model takes whole counts, not %s" % value)
        return list(map(int, values))

    def _complaint(self, given: "list[Any]", stored: "Iterable[float]") -> str:
        for name, text, value, (low, high) in zip(self.input_names, given, stored, self.input_ranges):
            if not low <= value <= high:
                ends = ("%d to %d" if self._input_type == "i" else "%.7g to %.7g") % (low, high)
                return "%s is %s, outside %s" % (name, text, ends)
        if self._last_status[0] == DISTURBED:
            return "an earlier step was clipped, so the state may be wrong until reset()"
        if self._last_status[0] & WARMING_UP:
            return "the window is not full yet"
        if self._last_status[0] & OUT_OF_RANGE:
            return "an earlier step was out of range, and is still in the window"
        return "a value %s did not fit, and was clipped" % ("or an output" if self._bytes_out else "inside the network")
