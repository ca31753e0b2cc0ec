"""From a program's stages to the section of a file that holds them: as a chain if they are one, or else as a graph."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qff.format.records import KIND_OF_STAGE, formats, inputs
from qff.format.records.record import Record, Shape
from qff.format.segments import Constants, pack_windows
from qff.program import Program
from qff.program.stages import Curve, Delay, Dense, Finish, Hold, Inputs, Operation, Outputs, Repeat, Softmax, Stage
from qff.program.stages.stage import ReadsMemory, WritesMemory, padded
from qff.program.windows import Windows
from uqff import graph, layout


class Stored(NamedTuple):
    record: Record
    link: int = 0  # What the header's last field holds if there is no table.

    @property
    def size(self) -> int:
        return layout.STAGE_SIZE + len(self.record.payload)


def pack_stages(program: Program, scores: range | None) -> bytes:
    """``scores`` are the outputs that a decision is about."""
    is_chain = _is_chain(program) and scores in (None, range(program.layers[-1].operation.neurons))
    return _joined(chain_records(program) if is_chain else _graph_records(program, scores or range(0)))


def _is_chain(program: Program) -> bool:
    stages, layers = program.stages, program.layers
    codes = [len(program.inputs.low), *(layer.operation.neurons for layer in layers)]
    return (
        not (program.is_stepwise or program.input_format or program.output_format)
        and all(isinstance(stage, Inputs | Dense | Curve | Softmax | Finish | Outputs) for stage in stages)
        and not any(stage.target for stage in stages if isinstance(stage, WritesMemory))
        and not any(stage.by_octaves for stage in stages if isinstance(stage, Curve))
        and not any(layer.outputs for layer in layers[:-1])
        and all(
            np.array_equal(layer.operation.windows.addresses, Windows.at_start(count).addresses)
            for layer, count in zip(layers, codes, strict=False)
        )
    )


def _shape(stage: ReadsMemory, after: Stage | Repeat | None) -> Shape:
    columns = stage.windows.addresses[0].size
    neurons = stage.neurons if isinstance(stage, Operation) else columns
    in_pairs = isinstance(stage, Dense) and stage.bits == 16 and not isinstance(after, Curve)
    return Shape(neurons, padded(neurons, 2 if in_pairs else 4), padded(columns, 2), stage.windows)


def _pack(stage: Stage, shape: Shape) -> Record:
    return KIND_OF_STAGE[type(stage)].pack(stage, shape)


def chain_records(program: Program) -> list[Stored]:
    records = [inputs.pack(program.inputs, in_graph=False)]
    columns = padded(len(program.inputs.low), 2)
    for layer in program.layers:
        shape = _shape(layer.operation, layer.activation)._replace(columns=columns)
        records.append(_pack(layer.operation, shape)._replace(top=0))
        for stage in layer.stages[1:]:
            record = _pack(stage, shape)
            from_codes = isinstance(stage, Finish) and isinstance(layer.activation, Curve)
            records.append(record._replace(shift=1) if from_codes else record)
        columns = shape.lanes
    return [Stored(record) for record in records]


def _with_windows(record: Record, windows: Windows, target: int, constants: Constants) -> Record:
    table, whole_taps = pack_windows(windows, constants)
    payload = struct.pack(graph.PLACE, target, windows.positions) + record.payload
    return record._replace(below=whole_taps and record.op in graph.READS_TAPS, table=table, payload=payload)


def _graph_stages(stages: Sequence[Stage], constants: Constants) -> Iterator[Stored]:
    outputs = 0
    for before, stage, after in zip([None, *stages], stages, [*stages[1:], None], strict=False):
        if isinstance(stage, Inputs):
            yield Stored(inputs.pack(stage, in_graph=True), stage.target)
        elif isinstance(stage, Delay):
            op = graph.RING if stage.is_ring else graph.DELAY
            yield Stored(Record(op, width=stage.frame, size=stage.frames), stage.target)
        elif isinstance(stage, Hold):
            yield Stored(Record(graph.HOLD, width=stage.runs))
        elif isinstance(stage, ReadsMemory):
            shape = _shape(stage, after)
            target = (
                stage.target if isinstance(stage, WritesMemory) else after.target if isinstance(after, Curve) else 0
            )
            yield Stored(_with_windows(_pack(stage, shape), stage.windows, target, constants))
        elif isinstance(stage, Finish) and isinstance(before, WritesMemory):
            yield Stored(_pack(stage, shape)._replace(shift=1), before.target)
        elif isinstance(stage, Outputs):
            record = _pack(stage, shape)
            yield Stored(record._replace(top=outputs, payload=_in_words(record.payload)))
            outputs += shape.neurons
        else:
            yield Stored(_pack(stage, shape))


def _graph_records(program: Program, scores: range) -> list[Stored]:
    constants, state = Constants(), program.state
    stored = list(_graph_stages([stage for stage in program.stages if isinstance(stage, Stage)], constants))
    for start, repeat in enumerate(program.stages):
        if isinstance(repeat, Repeat):  # In a file it stands after its stages, so later ones keep their index.
            distance = sum(each.size for each in stored[start : start + repeat.length])
            stored.insert(start + repeat.length, Stored(Record(graph.REPEAT, width=repeat.turns), distance))
    headers = [layout.Stage(*each.record[:-2], 0, 0) for each in stored]
    sizes = program.cells, state.at, len(constants.data) // 2, scores.start, len(scores)
    opening = Record(
        layout.GRAPH,
        width=len(state.initial),
        size=max(graph.gathered(each) for each in headers if each.op in graph.READS_WINDOWS),
        top=max((each.size for each in headers if each.op in graph.READS_TAPS), default=0),
        centre=max(each.count for each in headers if each.op in (*graph.LEAVES_VALUES, layout.FINISH)),
        table=constants.data + state.initial.astype("<i2").tobytes(),
        payload=struct.pack(graph.SIZES, *sizes),
    )
    if program.input_format:
        stored.insert(0, Stored(formats.pack(graph.BYTES_IN, program.input_format)))
    if program.output_format:
        stored.append(Stored(formats.pack(graph.BYTES_OUT, program.output_format)))
    return [Stored(opening), *stored, Stored(Record(graph.END))]


def _in_words(data: bytes | bytearray | memoryview) -> bytes:
    return bytes(data).ljust(padded(len(data), 4), b"\0")


def _joined(stored: list[Stored]) -> bytes:
    """The stages, then each distinct table once."""
    tables_at = padded(sum(each.size for each in stored), 4)
    data, tables, positions = bytearray(), bytearray(), dict[bytes | memoryview, int]()
    for record, link in stored:
        if record.table not in positions:
            positions[record.table] = tables_at + len(tables)
            tables += _in_words(record.table)
        data += struct.pack(layout.STAGE, *record[:-2], positions[record.table] - len(data) if record.table else link)
        data += record.payload
    return _in_words(data) + tables
