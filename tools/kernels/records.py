"""What the kernels' pointers point to. docs/format.md explains the fields."""

from tools.kernels.language import Record
from uqff import layout, native

Bytes = Record("B")
Levels = Record("H")
Words = Record("i")
Powers = Record("I")

# A header holds its table's distance, where the parser's stage holds the positions of its table and its payload.
Header = Record(layout.STAGE, (*layout.Stage._fields[:-2], "table"))
Input = Record(layout.INPUT, ("low", "span", "offset", "shift", "boost", "probe"))
Rescale = Record("<BBhi", ("first_shift", "last_shift", "multiplier", "bias"))
Finish = Record(Rescale.format + "ii", (*Rescale.names, "low", "high"))

# What uqff.native sets for a model, in its order, and then what one stage leaves for the next.
BOUND = ("first_stage", "codes", "values", "inputs", "outputs", "last_status", "entries", "nan_count", "spare_bits")
State = Record(native.STATE, (*BOUND, "status", "code_sum"))
