"""The record of each kind of stage, in both directions. The input stage, which is part of no layer, is apart."""

from qff.format.records import activations, dense, elementwise, moves, outputs
from qff.format.records.record import Kind
from qff.program.stages import Curve, Dense, Finish, Maximum, Move, Normalise, Outputs, Product, Softmax, Sum
from uqff import graph, layout

KINDS = (
    Kind(Dense, (layout.DENSE8, layout.DENSE16), dense.pack, dense.unpack),
    Kind(Sum, (graph.SUM,), elementwise.pack_sum, elementwise.unpack_sum),
    Kind(Product, (graph.PRODUCT,), elementwise.pack_product, elementwise.unpack_product),
    Kind(Maximum, (graph.MAXIMUM,), elementwise.pack_maximum, elementwise.unpack_maximum),
    Kind(Normalise, (graph.NORMALISE,), elementwise.pack_normalise, elementwise.unpack_normalise),
    Kind(Move, (graph.MOVE,), moves.pack, moves.unpack),
    Kind(Curve, graph.CURVES, activations.pack_curve, activations.unpack_curve),
    Kind(Softmax, (layout.SOFTMAX,), activations.pack_softmax, activations.unpack_softmax),
    Kind(Finish, (layout.FINISH,), outputs.pack_finish, outputs.unpack_finish),
    Kind(Outputs, (layout.FLOATS_OUT, layout.COUNTS_OUT), outputs.pack_outputs, outputs.unpack_outputs),
)
KIND_OF_STAGE = {kind.stage: kind for kind in KINDS}
KIND_OF_OP = {op: kind for kind in KINDS for op in kind.ops}
