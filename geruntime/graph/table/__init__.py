"""The primitive ops, which every back end has. A row is all that the builder, the passes and files know of an op."""

from geruntime.graph.table.elementwise import OPERAND_NAMES, Cast, ComplexPart, Function, Where, function
from geruntime.graph.table.movement import Check, Concat, Gather, Roll
from geruntime.graph.table.products import BlockedConv, MatMul, Solve
from geruntime.graph.table.reductions import CumSum, Max, Min, Prod, Reduce, SecondSum, Sum
from geruntime.graph.table.slices import (
    DynamicSlice,
    DynamicUpdateSlice,
    Update,
    UpdateSlice,
    place_count,
    require_places,
)
from geruntime.graph.table.sources import Constant, Input, Iota, Size, Variable
from geruntime.graph.table.views import Broadcast, Reshape, Slice, Slide, Transpose

__all__ = [
    "OPERAND_NAMES", "BlockedConv", "Broadcast", "Cast", "Check", "ComplexPart", "Concat", "Constant", "CumSum",
    "DynamicSlice", "DynamicUpdateSlice", "Function", "Gather", "Input", "Iota", "MatMul", "Max", "Min", "Prod",
    "Reduce", "Reshape", "Roll", "SecondSum", "Size", "Slice", "Slide", "Solve", "Sum", "Transpose", "Update",
    "UpdateSlice", "Variable", "Where", "function", "place_count", "require_places",
]  # fmt: skip
