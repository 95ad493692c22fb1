"""Recognises the parts of a softmax, for which shorter code gives the same bits."""

from geruntime.compiler.kernel import Body
from geruntime.graph.table import MAX, OPS, SUM


def is_shifted_exp(body: Body, number: int) -> bool:
    """Tell whether a step is exp(x - max(x)), whose argument is never positive."""
    step = body.steps[number]
    if step.op is not OPS["exp"] or body.steps[step.arguments[0]].op is not OPS["subtract"]:
        return False
    x, largest = body.steps[step.arguments[0]].arguments
    return body.steps[largest].op is MAX and body.steps[largest].arguments == (x,)


def may_drop_nan(body: Body, number: int) -> bool:
    """Tell whether a step is a maximum that only shifts a softmax, whose sum spreads any NaN over the row anyway."""

    def readers(number: int) -> list[int]:
        return [reader for reader, step in enumerate(body.steps) if number in step.arguments]

    if body.steps[number].op is not MAX or len(shifts := readers(number)) != 1:
        return False
    if len(powers := readers(shifts[0])) != 1 or not is_shifted_exp(body, powers[0]):
        return False
    if len(uses := readers(powers[0])) != 2 or body.steps[uses[0]].op is not SUM:
        return False
    total, share = uses[0], body.steps[uses[1]]
    scale = body.steps[share.arguments[-1]]
    return share.op is OPS["multiply"] and scale.op is OPS["divide"] and scale.arguments[1] == total
