"""From the stages that the parser found to a program's."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qff.arrays import Ints
from qff.format.records import KIND_OF_OP, inputs
from qff.format.records.record import Record, Shape
from qff.format.segments import unpack_windows
from qff.format.self_test import stored_rows
from qff.program.stages import Delay, Hold, Operation, Repeat, Stage
from qff.program.stages.stage import WritesMemory
from qff.program.windows import Windows
from uqff import graph, layout
from uqff.layout import Layout

_MISMATCH = "its notes do not match its stages"


def unpack_stages(file: Layout, neurons: Iterable[int]) -> tuple[Stage | Repeat, ...]:
    """``neurons`` has those of each layer, as a header counts them with their padding."""
    first, *headers = [file.graph.input_stage, *file.graph.body] if file.graph else file.stages
    low, high, _ = stored_rows(file).astype(np.float64) + 0.0
    target = first.table_at if file.graph else 0
    stages: list[Stage | Repeat] = [
        replace(inputs.unpack(_record(file, first), bool(file.graph), low, high), target=target)
    ]
    index_of = {header.payload_at - layout.STAGE_SIZE: index for index, header in enumerate(headers, 1)}
    layers, shape = iter(neurons), Shape(file.inputs, 0, 0, Windows.at_start(1))
    for header in headers:
        if header.op == graph.REPEAT:
            start = index_of[header.table_at]
            stages.insert(start, Repeat(header.count, len(stages) - start))
            continue
        if header.op in (graph.DELAY, graph.RING):
            stages.append(Delay.at(header.table_at, header.count, header.size, header.op == graph.RING))
            continue
        if header.op == graph.HOLD:
            stages.append(Hold(header.count))
            continue
        if header.op in graph.READS_WINDOWS:
            count = header.top if header.op == graph.MOVE else next(layers, 0)
            shape, target = (
                Shape(count, header.count, header.size, _windows(file, header, shape)),
                _target(file, header),
            )
        elif header.op == layout.FINISH and header.shift and file.graph and header.table_at != target:
            raise ValueError("an output is taken from another layer's codes")
        stage = _unpack(_record(file, header), shape)
        stages.append(replace(stage, target=target) if isinstance(stage, WritesMemory) else stage)
    if next(layers, None) is not None:
        raise ValueError(_MISMATCH)
    return tuple(stages)


def stored_codes(file: Layout) -> tuple[Ints, Ints]:
    """Those of a graph's padding, and of its first state."""
    assert file.graph
    codes = np.frombuffer(file.data, "<i2", file.graph.constants + file.graph.states, file.graph.constants_at)
    return codes[: file.graph.constants].astype(np.int64), codes[file.graph.constants :].astype(np.int64)


def _record(file: Layout, header: layout.Stage) -> Record:
    placed = file.graph and header.op in graph.READS_WINDOWS
    payload = file.data[header.payload_at + (graph.PLACE_SIZE if placed else 0) :]
    return Record._make((*header[:-2], file.data[header.table_at :], payload))


def _windows(file: Layout, header: layout.Stage, before: Shape) -> Windows:
    return unpack_windows(file.graph, header, stored_codes(file)[0]) if file.graph else Windows.at_start(before.neurons)


def _target(file: Layout, header: layout.Stage) -> int:
    return file.graph.place(header)[0] if file.graph else 0


def _unpack(record: Record, shape: Shape) -> Stage:
    """Packing it again shows that nothing was passed over which a board uses, such as the zeros that pad it."""
    if shape.neurons < 1:
        raise ValueError(_MISMATCH)
    kind = KIND_OF_OP[record.op]
    stage = kind.unpack(record, shape)
    again = kind.pack(stage, shape)
    same = (again.op, again.width) == (record.op, record.width) and all(
        part == stored[: len(part)] for part, stored in zip(again[-2:], record[-2:], strict=True)
    )
    if not same or (isinstance(stage, Operation) and stage.neurons != shape.neurons):
        raise ValueError(_MISMATCH)
    return stage
