"""Integers as positions, as sizes and as constants. One is compiled in only when the loop cannot do otherwise."""

import ast
import operator
from collections.abc import Iterable
from typing import Any

from geruntime.core.dtypes import INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS
from geruntime.graph.op import Kind
from geruntime.tracing.promotion import require_fitting
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.sizes import DynamicSize
from geruntime.tracing.staging.numbers import NUMBERS, for_each_type, kinds_of
from geruntime.tracing.staging.trace import LONGEST_FIXED_AXIS, LoopTrace, Retrace
from geruntime.tracing.staging.values import Mixed
from geruntime.tracing.tracer import Scalar

# An integer this near to the size of a long axis, as that of a grid with a border, is taken to follow it.
_BORDER, _LONG_AXIS = 2, 32


def is_integer(value: Any) -> bool:
    """Tell whether `value` is an integer, and no bool."""
    numbers = [NUMBERS[kind] for kind in kinds_of(value) or () if kind in NUMBERS]
    return bool(numbers) and all(dtype.kind in "iu" for dtype in numbers)


def as_index(trace: LoopTrace, value: Any) -> Any:
    """Return `operator.index(value)`."""
    if type(value) is Mixed:
        return for_each_type(trace, lambda x: as_index(trace, x), value)
    if not isinstance(value, Scalar):
        return operator.index(value)
    if not is_integer(value) and value.__class__ is not bool:
        trace.fail(f"a {value.__class__.__name__} cannot be interpreted as an integer", GeTypeError)
    if value.__class__ is int:
        return value
    require_fitting(trace, value.node, INT64)
    return python_number(trace, trace.cast(value.node, INT64))


def of_dim(trace: LoopTrace, dim: Dim) -> Any:
    """Return a dimension as a Python integer."""
    return dim if isinstance(dim, int) else DynamicSize(trace, dim)


def as_size(trace: LoopTrace, value: Any) -> Any:
    """Return an integer as something that a shape can hold."""
    value = as_index(trace, value)
    if type(value) is int or type(value) is DynamicSize:
        return value
    make_sizes(trace, [value])
    return of_dim(trace, trace.size_of(value.node, MAX_ELEMENTS))


def make_sizes(trace: LoopTrace, values: Iterable[Any]) -> None:
    """Have the integers from around the loop that these are computed from be sizes, of which more can be proved."""
    for value in values:
        if type(value) is Scalar and is_integer(value):
            for source in _sources(trace, value.node):
                if isinstance(source, str) and source in trace.integers.values():
                    trace.hint(source, _dim_for(trace, source))


def _dim_for(trace: LoopTrace, label: str) -> Dim:
    value = trace.examples[label]
    if value <= LONGEST_FIXED_AXIS:
        return value
    axes = {x: size for x, size in trace.examples.items() if ".shape[" in x and size > LONGEST_FIXED_AXIS}
    nearest = min(sorted(axes), key=lambda axis: abs(axes[axis] - value), default=None)
    if nearest is None or abs(gap := value - axes[nearest]) > _BORDER * (value > _LONG_AXIS):
        return dims.symbol(label)
    for axis in axes:
        if axes[axis] == axes[nearest] and axis != nearest:
            trace.hint(axis, dims.symbol(nearest))
    return dims.symbol(nearest) + gap


def as_constant(trace: LoopTrace, value: Any, reason: str) -> int:
    """Return an integer that has to be known when the loop is compiled, or refuse with `reason`."""
    value = as_index(trace, value)
    if type(value) is not int:
        compile_in(trace, [value])
        trace.refuse(reason)
    return value


def compile_in(trace: LoopTrace, values: Iterable[Any]) -> None:
    """Trace again with constants for these integers, if that is possible for any of them."""
    found = [_sources(trace, x.node) for x in values if isinstance(x, Scalar) and is_integer(x)]
    sources = {source for group in found if None not in group for source in group}
    for source in sources:
        if isinstance(source, str):
            trace.hint(source, trace.examples[source])
    loops = {source for source in sources if isinstance(source, ast.AST)} - trace.hints.unrolled
    trace.hints.unrolled |= loops
    if loops or trace.is_outdated:
        raise Retrace


def _sources(trace: LoopTrace, node: Node) -> set[str | ast.AST | None]:
    """Return the labels and the loops whose integers a node is computed from, and None for any other value."""
    found: set[str | ast.AST | None] = set()
    waiting, seen = [node], {node}
    while waiting:
        node = waiting.pop()
        if node in trace.integers:
            found.add(trace.integers[node])
        elif isinstance(node.op, table.Size):
            found |= {label if label in trace.examples else None for label in dims.symbols_in(node.op.dim)}
        elif node.op.kind is Kind.ELEMENTWISE:
            waiting += set(node.inputs) - seen
            seen.update(node.inputs)
        elif not isinstance(node.op, table.Constant):
            found.add(None)
    return found
