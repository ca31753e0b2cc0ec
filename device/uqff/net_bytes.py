"""A graph whose input or output is bytes."""

from struct import pack_into, unpack_from

from .net import WRONG_LENGTH, Net, RangeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from .layout import Stage


class BytesNet(Net):
    def _buffers(self, model: "Any") -> "tuple[memoryview, memoryview]":
        """Bytes lie after the words that the kernel makes of them."""
        self._graph = graph = model.graph
        x, y = super()._buffers(model)
        if graph.bytes_in:
            x = memoryview(bytearray(4 * model.inputs + graph.bytes_in.top))
            self._input = x[4 * model.inputs :]
        if graph.bytes_out:
            y = memoryview(bytearray(4 * model.outputs + graph.bytes_out.top))
            self._output = y[4 * model.outputs :]
        return x, y

    def _places(self, stage: "Stage") -> "Iterator[tuple[str, int, int]]":
        for at, count, size, signed in self._graph.fields(stage):
            for index in range(count):
                yield "<>"[stage.shift] + "BbHhIi"[size // 2 * 2 + signed], at + index * size, size

    def _pack(self, counts: "Iterable[int]") -> None:
        """Of a count that does not fit, its low bytes."""
        for (field, at, size), count in zip(self._places(self._graph.bytes_in), counts):
            pack_into(field.upper(), self._input, at, count & ((1 << 8 * size) - 1))

    def _unpack(self, stage: "Stage", data: memoryview) -> "list[int]":
        return [unpack_from(field, data, at)[0] for field, at, _ in self._places(stage)]

    def _self_test(self, model: "Any", x: memoryview) -> None:
        if self._graph.bytes_in:
            self._pack(model.input_words(i)[2] for i in range(model.inputs))
            self._check_answer(model)
            pack_into("%ds" % len(x), x, 0, b"")
        else:
            super()._self_test(model, x)

    def predict(self, values: "Iterable[Any]") -> "list[Any]":
        graph, values = self._graph, list(values)
        if not graph.bytes_in:
            super().predict(values)
        elif len(values) != self._model.inputs:
            raise ValueError(WRONG_LENGTH % (self._model.inputs, len(values)))
        else:
            counts = self._counts(values)
            self._pack(counts)
            if self._unpack(graph.bytes_in, self._input) != counts or self.run():
                raise RangeError(self._complaint(values, counts))
        return self._unpack(graph.bytes_out, self._output) if graph.bytes_out else list(self._output)
