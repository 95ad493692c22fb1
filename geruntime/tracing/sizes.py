"""The stand-in for the size of a dynamic axis."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeZeroDivisionError
from geruntime.graph import dims
from geruntime.graph.dims import Dim, Expr
from geruntime.graph.faults import USE_FLOATS, Fault
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.handlers import handles
from geruntime.tracing.trace import Trace
from geruntime.tracing.tracer import DYNAMIC_SIZE, Scalar, Tracer


@handles(DYNAMIC_SIZE)
def _size(trace: Trace, dim: Dim) -> int | DynamicSize:
    return DynamicSize(trace, dim) if isinstance(dim, Expr) else dim


def _size_operators(name: str, *, divides: bool = False) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the methods behind `n + 1` and `1 + n`, which stay sizes while both operands are integers."""
    function = getattr(operator, name)

    def define(method_name: str, direction: int) -> Callable[..., Any]:
        def method(self: DynamicSize, other: Any) -> Any:
            if (dim := _exact(other)) is None:
                return getattr(Tracer, method_name)(self, other)
            self.builder.enter(name)
            left, right = (self.dim, dim)[::direction]
            if divides:
                _require_divisor(self.builder, right)
            return _size(self.builder, function(left, right))

        return method

    return define(f"__{name}__", 1), define(f"__r{name}__", -1)


def _size_comparison(name: str) -> Callable[..., Any]:
    """Return the method behind `n < m`, which gives a bool where the answer is the same at every size."""
    compare = getattr(operator, name)

    def method(self: DynamicSize, other: Any) -> Any:
        if (dim := _exact(other)) is not None:
            gap = self.dim - dim
            signs = [sign for sign, never in {-1: gap, 1: -gap}.items() if not dims.is_nonnegative(never)]
            signs += [] if dims.is_nonnegative(gap - 1) or dims.is_nonnegative(-gap - 1) else [0]
            if len(answers := {compare(sign, 0) for sign in signs}) == 1:
                return answers.pop()
        return getattr(Tracer, f"__{name}__")(self, other)

    return method


def _exact(number: Any) -> Dim | None:
    return number.dim if isinstance(number, DynamicSize) else number if type(number) is int else None


def _require_divisor(trace: Trace, divisor: Dim) -> None:
    if divisor == 0:
        trace.fail("division by zero", GeZeroDivisionError)
    if isinstance(divisor, Expr) and not dims.is_nonnegative(divisor - 1):
        is_zero = trace.apply("equal", trace.scalar(divisor, INT64), trace.scalar(0, INT64))
        trace.forbid(is_zero, Fault.ZERO_DIVISION)


class DynamicSize(Scalar):
    """The size of a dynamic axis. It is a Python int to arithmetic and to shapes, but has no value to branch on."""

    __slots__ = ("dim",)

    def __init__(self, trace: Trace, dim: Expr, /) -> None:
        if any(len(factors) > 1 or abs(scale) > 2**16 for factors, scale in dim.terms):
            message = f"the Python integer {{}} outgrows 64 bits; {USE_FLOATS}"
            trace.require_at_most(dims.maximum(dim, -dim), 2**63 - 1, message, dim)
        super().__init__(trace, Memory(trace.scalar(dim, INT64)), is_scalar=True)
        self.dim = dim
        self.is_weak = True

    def __repr__(self) -> str:
        return repr(self.dim)

    def __index__(self) -> NoReturn:
        self.builder.enter("int")
        self.builder.refuse(
            f"the size {self.dim} is dynamic, so it has no value while the graph is being built; "
            "compute with .shape and Python's operators, or leave the axis out of dynamic="
        )

    def __neg__(self) -> int | DynamicSize:
        return _size(self.builder, -self.dim)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is not int or exponent < 0:
            return self._power(exponent)
        self.builder.enter("power")
        return _size(self.builder, dims.product(self.dim for _ in range(exponent)))

    __int__ = __float__ = __ceil__ = __floor__ = __trunc__ = __hash__ = __index__
    __add__, __radd__ = _size_operators("add")
    __sub__, __rsub__ = _size_operators("sub")
    __mul__, __rmul__ = _size_operators("mul")
    __floordiv__, __rfloordiv__ = _size_operators("floordiv", divides=True)
    __mod__, __rmod__ = _size_operators("mod", divides=True)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _size_comparison, ("eq", "ne", "lt", "le", "gt", "ge")
    )
