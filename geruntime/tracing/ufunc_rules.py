"""The ufuncs that are not simply the op of the same name. A rule gets operands of the dtypes of NumPy's loop."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from geruntime.core.dtypes import BOOL, INT32, INT64, UINT8, UINT64, DType, as_dtype
from geruntime.graph import composites, dims, table
from geruntime.graph.bounds import is_within
from geruntime.graph.builder import Builder
from geruntime.graph.composites import apply
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.tracing.trace import Trace


def _compare(b: Builder, op: str, x: Node, y: Node) -> Node:
    if x.dtype is y.dtype:
        return b.apply(op, x, y)
    # int64 against uint64, which NumPy compares exactly: a negative number is the smaller one.
    signed = x if x.dtype is INT64 else y
    outcome = op == "not_equal" or (op != "equal" and signed is x)
    as_unsigned = b.apply(op, b.cast(x, UINT64), b.cast(y, UINT64))
    return b.where(b.apply("less", signed, b.scalar(0, INT64)), b.scalar(outcome, BOOL), as_unsigned)


def _logical(op: str) -> Callable[..., Node]:
    return lambda b, *operands: b.apply(op, *(b.cast(operand, BOOL) for operand in operands))


def _scaled(factor: float) -> Callable[..., Node]:
    return lambda b, x: b.apply("multiply", x, b.scalar(factor, x.dtype))


def _on_floats(op: str, otherwise: bool | None = None) -> Callable[..., Node]:
    """Return an op that leaves integers as they are, or is the constant `otherwise` on them."""

    def lower(b: Builder, x: Node) -> Node:
        if x.dtype.kind in "fc":
            return b.apply(op, x)
        return x if otherwise is None else composites.full(b, x.shape, otherwise, BOOL)

    return lower


def _absolute(b: Builder, x: Node) -> Node:
    return b.cast(
        b.apply("absolute", x), as_dtype(np.finfo(x.dtype.numpy).dtype) if x.dtype.kind == "c" else x.dtype
    )


def plain_power(trace: Trace, base: Node, exponent: Node) -> Node:
    """Raise to a power. An integer to a negative one is an error."""
    power = trace.apply("power", base, exponent)
    if (
        base.dtype.kind == "i"
        and 0 not in power.shape
        and not is_within(trace.bounds, exponent, 0, 2**63 - 1)
    ):
        if isinstance(exponent.op, table.Constant):
            trace.fail(Fault.NEGATIVE_POWER.message)
        trace.forbid(trace.apply("less", exponent, trace.scalar(0, base.dtype)), Fault.NEGATIVE_POWER)
    return power


@cache
def takes_root(dtype: DType, *, is_operator: bool, is_weak: bool) -> bool:
    """Tell whether NumPy takes a root for one exponent of 0.5, which shows at -0.0 and at -inf. Releases differ."""
    if dtype.kind != "f":
        return dtype.kind == "c"
    zeros, half = np.full(2, -0.0, dtype.numpy), 0.5 if is_weak else dtype.numpy.type(0.5)
    return bool(np.signbit((zeros**half if is_operator else np.power(zeros, half))[0]))


def root_or_power(trace: Trace, base: Node, exponent: Node) -> Node:
    """Raise to a power, but take a root for one exponent of 0.5."""
    if dims.product(exponent.shape) != 1:
        return plain_power(trace, base, exponent)
    if isinstance(exponent.op, table.Constant) and not exponent.rank:
        return trace.apply("sqrt", base) if exponent.op.value == 0.5 else trace.apply("power", base, exponent)
    is_half = trace.apply("equal", exponent, trace.scalar(0.5, base.dtype))
    return trace.where(is_half, trace.apply("sqrt", base), trace.apply("power", base, exponent))


def _reciprocal(b: Builder, x: Node) -> Node:
    if x.dtype.kind in "fc":
        return b.apply("divide", b.scalar(1, x.dtype), x)
    return b.where(apply(b, "equal", b.apply("absolute", x), 1), x, b.scalar(0, x.dtype))


def _heaviside(b: Builder, x: Node, at_zero: Node) -> Node:
    return b.where(apply(b, "equal", x, 0), at_zero, apply(b, "maximum", b.apply("sign", x), 0))


def _lcm(b: Builder, x: Node, y: Node) -> Node:
    share = b.apply("floor_divide", b.apply("absolute", x), b.apply("gcd", x, y))
    return b.apply("multiply", share, b.apply("absolute", y))


def _modf(b: Builder, x: Node) -> tuple[Node, Node]:
    whole = b.apply("trunc", x)
    fraction = b.where(b.apply("isinf", x), b.scalar(0, x.dtype), b.apply("subtract", x, whole))
    return b.apply("copysign", fraction, x), whole


def _ldexp(b: Builder, x: Node, exponent: Node) -> Node:
    """Three factors span the range. The largest comes last, so that only it can round a result that is not 0."""
    result = composites.widened(b, x)
    rest, steps, limit = b.cast(exponent, result.dtype), [], np.finfo(result.dtype.numpy).maxexp - 2
    for _ in range(3):
        steps.append(apply(b, "minimum", apply(b, "maximum", rest, -limit), limit))
        rest = b.apply("subtract", rest, steps[-1])
    for step in reversed(steps):
        result = b.apply("multiply", result, b.apply("exp2", step))
    return b.cast(result, x.dtype)


def _nextafter(trace: Trace, x: Node, towards: Node) -> Node:
    if x.dtype.itemsize < 4:
        trace.refuse(f"the neighbours of {x.dtype} cannot be traced")
    return trace.apply("nextafter", x, towards)


def _spacing(trace: Trace, x: Node) -> Node:
    above, below = (trace.scalar(end, x.dtype) for end in (math.inf, -math.inf))
    return trace.apply(
        "subtract", _nextafter(trace, x, trace.where(apply(trace, "less", x, 0), below, above)), x
    )


RULES: dict[str, Callable[..., Node | tuple[Node, Node]]] = {
    "equal": lambda b, x, y: _compare(b, "equal", x, y),
    "not_equal": lambda b, x, y: _compare(b, "not_equal", x, y),
    "less": lambda b, x, y: _compare(b, "less", x, y),
    "less_equal": lambda b, x, y: _compare(b, "less_equal", x, y),
    "greater": lambda b, x, y: _compare(b, "less", y, x),
    "greater_equal": lambda b, x, y: _compare(b, "less_equal", y, x),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "positive": lambda b, x: x,
    "conjugate": lambda b, x: b.apply("conjugate", x) if x.dtype.kind == "c" else x,
    "square": lambda b, x: b.apply("multiply", x, x),
    "reciprocal": _reciprocal,
    "absolute": _absolute,
    "fabs": _absolute,
    "power": plain_power,
    "float_power": plain_power,
    "heaviside": _heaviside,
    "lcm": _lcm,
    "bitwise_count": lambda b, x: b.cast(b.apply("bitwise_count", x), UINT8),
    "divmod": lambda b, x, y: (b.apply("floor_divide", x, y), b.apply("remainder", x, y)),
    "modf": _modf,
    "frexp": lambda b, x: (b.apply("mantissa", x), b.cast(b.apply("exponent", x), INT32)),
    "ldexp": _ldexp,
    "nextafter": _nextafter,
    "spacing": _spacing,
    "matmul": composites.matmul,
    **dict.fromkeys(["deg2rad", "radians"], _scaled(math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], _scaled(180 / math.pi)),
    **{op: _on_floats(op) for op in ("floor", "ceil", "trunc")},
    **{op: _on_floats(op, op == "isfinite") for op in ("isnan", "isinf", "isfinite")},
}
