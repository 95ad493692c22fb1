"""Kernels raise no floating-point errors. Where NumPy would, a graph looks for their traces, or NumPy does the work."""

import contextvars
import warnings
from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from geruntime.graph import table
from geruntime.graph.faults import Fault
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Node
from geruntime.graph.op import Kind
from geruntime.tracing.trace import Trace

_MESSAGES = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCE, Kind.SCAN, Kind.MATMUL)
_EXACT = frozenset({"absolute", "negative", "maximum", "minimum", "where", "max", "min"})


class Handling(Enum):
    """What NumPy would do about a floating-point error, here and now."""

    PRINTED = "at most printed"
    RAISED = "raised"
    # An underflow leaves no trace, and a handler must be called as often as NumPy calls it.
    OBSERVED = "observed"


def _numpys_state() -> contextvars.ContextVar[Any]:
    """Return the variable in which NumPy keeps what np.errstate has set. np.geterr takes longer than a small call."""
    context = contextvars.Context()
    context.run(np.seterr, all="warn")
    (variable,) = context
    return variable


NUMPYS_STATE = _numpys_state()


def handling() -> Handling:
    """Return what np.errstate and the warning filters make of a floating-point error."""
    modes = np.geterr()
    raised = {
        error
        for error, mode in modes.items()
        if mode == "raise" or (mode == "warn" and warning_raises(error))
    }
    if "under" in raised or {"call", "log"} & set(modes.values()):
        return Handling.OBSERVED
    return Handling.RAISED if raised else Handling.PRINTED


def warning_raises(error: str) -> bool:
    """Tell whether NumPy's warning of this kind of error may be turned into an exception."""
    if not [x for x in warnings.filters if x[0] == "error" and issubclass(RuntimeWarning, x[2])]:
        return False  # as is usual, and every traced op asks
    text = f"{_MESSAGES[error]} encountered in "
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            pattern = message.pattern if message else ""
            if action == "error" and (not message or message.match(text) or pattern.startswith(text)):
                return True
            if not module and not line and (not message or message.match(text)):
                return False
    return False


def forbid_float_errors(trace: Trace, nodes: Iterable[Node]) -> None:
    """Have the graph raise if one of these nodes shows an overflow, a division by zero or an invalid operation."""
    for node in [*nodes]:
        if isinstance(node.op, HostCall):
            trace.refuse("a host task reports no floating-point errors, which are to be raised here")
        if (
            node.op.kind in _COMPUTING
            and node.op.name not in _EXACT
            and (sign := _sign_of_error(trace, node))
        ):
            trace.forbid(sign, Fault.FLOATING_POINT)


def _sign_of_error(trace: Trace, node: Node) -> Node | None:
    floats = [operand for operand in node.inputs if operand.dtype.kind in "fc"]
    if node.dtype.kind in "iu" and node.op.name in ("floor_divide", "remainder", "fmod"):
        return trace.apply("equal", node.inputs[1], trace.scalar(0, node.dtype))
    if node.dtype.kind in "iu" and isinstance(node.op, table.Cast) and floats:
        return trace.apply("invert", trace.apply("isfinite", floats[0]))
    if node.dtype.kind not in "fc" or (
        isinstance(node.op, table.Cast) and not floats and node.dtype.itemsize > 2
    ):
        return None

    def is_new(test: str) -> Node:
        """Where the result passes the test, and no operand explains that."""
        found = trace.apply(test, node)
        for operand in floats:
            explains = trace.apply(test, operand)
            if node.op.kind is not Kind.ELEMENTWISE:
                explains = trace.reshape(trace.reduce(table.Max, explains, range(explains.rank)), ())
            found = trace.apply("bitwise_and", found, trace.apply("invert", explains))
        return found

    return trace.apply("bitwise_or", is_new("isnan"), is_new("isinf"))
