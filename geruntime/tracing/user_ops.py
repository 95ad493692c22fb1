"""Elementwise ops that a user defines."""

import inspect
from collections.abc import Callable
from typing import Any

from geruntime.core.dtypes import FLOAT64
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.graph.ir import Node
from geruntime.graph.op import OPS
from geruntime.graph.table import OPERAND_NAMES, Function
from geruntime.tracing.primitives import traceable
from geruntime.tracing.promotion import Operands
from geruntime.tracing.trace import Trace


def register_op(name: str, *, c: str, numpy: Callable[..., Any]) -> Callable[..., Any]:
    """Define an elementwise op on floats, and return the function that applies it. It fuses like any other.

    `c` is a C expression in x, and in y and z if `numpy` takes two or three arrays; it may call the functions of
    <tgmath.h>. `numpy` computes the same on arrays. Integer operands become float64. Registering a name again
    replaces the op for graphs that are traced or loaded afterwards.
    """
    if not isinstance(name, str) or not isinstance(c, str) or not callable(numpy):
        raise GeTypeError("register_op takes a name, c= as a string and numpy= as a function")
    if name in OPS and not (isinstance(earlier := OPS[name], Function) and earlier.expression is not None):
        raise GeValueError(f"{name!r} is a built-in op; choose another name")
    arity = getattr(numpy, "nin", None) or sum(
        parameter.default is parameter.empty for parameter in inspect.signature(numpy).parameters.values()
    )
    if not 1 <= arity <= len(OPERAND_NAMES):
        raise GeValueError(f"an op takes 1 to {len(OPERAND_NAMES)} arrays, but numpy= takes {arity}")
    op = OPS[name] = Function(name, numpy, arity=arity, accepts="f", cost=20, expression=c)

    def apply(*operands: Any) -> Any:
        def build(trace: Trace) -> Node:
            nodes = Operands(trace, operands).promoted() if operands else []
            return trace.apply(op, *(x if x.dtype.kind in "fc" else trace.cast(x, FLOAT64) for x in nodes))

        return traceable(name, build, *operands)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"Return {c} for each element."
    return apply
