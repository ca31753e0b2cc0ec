"""The integer stages of a model. Each has its arithmetic on a batch of rows, and bounds on that for any input.

The board's Python kernel is the definition, and each ``run`` here equals it bit for bit.
"""

from qff.program.stages.curve import Curve
from qff.program.stages.dense import Dense
from qff.program.stages.elementwise import Maximum, Normalise, Product, Sum
from qff.program.stages.flow import Move, Repeat
from qff.program.stages.inputs import Inputs
from qff.program.stages.outputs import Finish, Outputs
from qff.program.stages.rescale import Rescale
from qff.program.stages.softmax import Softmax
from qff.program.stages.stage import Operation, Stage
from qff.program.stages.stream import Delay, Hold

__all__ = [
    "Curve",
    "Delay",
    "Dense",
    "Finish",
    "Hold",
    "Inputs",
    "Maximum",
    "Move",
    "Normalise",
    "Operation",
    "Outputs",
    "Product",
    "Repeat",
    "Rescale",
    "Softmax",
    "Stage",
    "Sum",
]
