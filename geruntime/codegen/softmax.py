"""Recognises the parts of a softmax, for which shorter code gives the same bits."""

from geruntime.compiler.loop_ir import LoopIR
from geruntime.graph.op import OPS
from geruntime.graph.table import Max, Sum


def is_shifted_exp(ir: LoopIR, number: int) -> bool:
    """Tell whether an instruction is exp(x - max(x)), whose argument is never positive."""
    inst = ir.instructions[number]
    if inst.op is not OPS["exp"] or ir.instructions[inst.arguments[0]].op is not OPS["subtract"]:
        return False
    x, largest = ir.instructions[inst.arguments[0]].arguments
    return isinstance(ir.instructions[largest].op, Max) and ir.instructions[largest].arguments == (x,)


def may_drop_nan(ir: LoopIR, number: int) -> bool:
    """Tell whether a value is a maximum that only shifts a softmax, whose sum spreads any NaN over the row anyway."""

    def readers(number: int) -> list[int]:
        return [reader for reader, inst in enumerate(ir.instructions) if number in inst.arguments]

    if not isinstance(ir.instructions[number].op, Max) or len(shifts := readers(number)) != 1:
        return False
    if len(powers := readers(shifts[0])) != 1 or not is_shifted_exp(ir, powers[0]):
        return False
    if len(uses := readers(powers[0])) != 2 or not isinstance(ir.instructions[uses[0]].op, Sum):
        return False
    total, share = uses[0], ir.instructions[uses[1]]
    scale = ir.instructions[share.arguments[-1]]
    return share.op is OPS["multiply"] and scale.op is OPS["divide"] and scale.arguments[1] == total
