"""What the kernels' pointers point to. docs/format.md explains the fields."""

from tools.kernels.language import Record
from uqff import graph, layout, native_graph

Bytes = Record("B")
Cells = Record("h")
Levels = Record("H")
Words = Record("i")
Powers = Record("I")

# A header holds its table's distance, where the parser's stage holds the positions of its table and its payload.
Header = Record(layout.STAGE, (*layout.Stage._fields[:-2], "table"))
Input = Record(layout.INPUT, ("low", "span", "offset", "shift", "boost", "probe"))
Rescale = Record("<BBhi", ("first_shift", "last_shift", "multiplier", "bias"))
Finish = Record(Rescale.format + "ii", (*Rescale.names, "low", "high"))

Graph = Record(graph.SIZES, ("cells", "state_at", "constants", "decision_first", "decision_count"))
Place = Record(graph.PLACE, ("target", "positions"))
Segment = Record(graph.SEGMENT, ("base", "count", "pattern"))
Run = Record(graph.RUN, ("offset", "length", "advance"))
Fields = Record(graph.FIELDS, ("at", "count", "bytes", "signed"))
# What a run leaves for the next. The last three say for how many more runs a stream raises those flags.
Kept = Record("<BBHHH", ("status", "marks", "warming_up", "out_of_range", "clipped"))
Steps = Record("<ii", ("source", "target"))
Deviation = Record("<ii", ("origin", "floor"))

# What uqff.native sets for a model, in its order, and then what one stage leaves for the next.
_BOUND = ("first_stage", "codes", "values", "inputs", "outputs", "last_status", "entries", "nan_count", "spare_bits")
_WORKING = ("status", "code_sum")
# A graph's state goes on with more of each. Its ``codes`` is the room for windows.
_GRAPH_BOUND = ("memory", "ops", "window_room", "value_room")
_GRAPH_WORKING = (
    "operation",  # The header of the layer that is under way.
    "left",  # Its positions that are not yet in a batch.
    "segment",  # That of the first of those,
    "index",  # and which of the segment's positions it is.
    "batch",  # The positions whose windows are ready.
    "filled",  # The values that they gave.
    "target",  # Where their codes go.
    "turn",
)
BOUND, WORKING = _BOUND + _GRAPH_BOUND, _WORKING + _GRAPH_WORKING
State = Record(native_graph.STATE, _BOUND + _WORKING + _GRAPH_BOUND + _GRAPH_WORKING)
