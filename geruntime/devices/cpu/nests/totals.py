"""The rules for reductions, products and running sums."""

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import COMPLEX128, FLOAT64, DType
from geruntime.devices.cpu.nests import scalars, values
from geruntime.devices.cpu.nests.accesses import Index
from geruntime.devices.cpu.nests.code import Code, Term, is_literal
from geruntime.devices.cpu.nests.rules import rule
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value, View
from geruntime.graph import table
from geruntime.graph.ir import Node
from geruntime.graph.op import Ints


def _widest(dtype: DType) -> DType:
    """Return the type in which terms are added one after another as accurately as NumPy adds them in pairs."""
    return {"f": FLOAT64, "c": COMPLEX128}.get(dtype.kind, dtype)


def _converted(x: Value, dtype: DType) -> Value:
    return values.combined(dtype, x.shape, lambda code, term: scalars.cast(code, term, x.dtype, dtype), [x])


def _take_in(code: Code, total: Term, combiner: str, dtype: DType, term: Term) -> None:
    code.write(f"{total} = {scalars.expression(code, table.function(combiner), dtype, [total, term])};")


def _along(code: Code, op: table.Reduce, terms: Value, dtype: DType) -> Value:
    """Total the terms of one result after another, in a register."""
    shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(terms.shape))
    inner = tuple(size if axis in op.axes else 1 for axis, size in enumerate(terms.shape))

    def total_at(outer: Index) -> Term:
        total = code.define(terms.dtype, vocabulary.identity(op, terms.dtype), "s", is_mutable=True)
        may_reorder = isinstance(op, table.Sum) and terms.dtype.kind == "f"
        with code.each(inner, f"GE_SUMMING({total})" if may_reorder else "") as index:
            term = terms.at(code, tuple(a + b for a, b in zip(outer, index, strict=True)))
            _take_in(code, total, op.combiner, terms.dtype, term)
        return scalars.cast(code, total, terms.dtype, dtype)

    if all(size == 1 for size in shape):
        return Uniform(dtype, shape, total_at(terms.origin))
    result = values.temporary(code, dtype, shape)
    with code.each(shape) as outer:
        result.put(code, outer, total_at(outer))
    return result


def _across(code: Code, op: table.Reduce, terms: Value, dtype: DType) -> Value:
    """Take whole rows of terms into a row of results."""
    shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(terms.shape))
    start = Uniform(terms.dtype, shape, code.define(terms.dtype, vocabulary.identity(op, terms.dtype)))
    totals = values.copied(code, start)
    with code.each(terms.shape, "GE_INDEPENDENT") as index:
        own = tuple(0 if axis in op.axes else k for axis, k in enumerate(index))
        both = totals.at(code, own), terms.at(code, index)
        totals.put(code, own, scalars.apply(code, table.function(op.combiner), terms.dtype, *both))
    return totals if dtype is terms.dtype else _converted(totals, dtype)


def _last_long_axis_is_in(axes: Ints, x: Value) -> bool:
    return max((axis for axis, size in enumerate(x.shape) if size != 1), default=axes[0]) in axes


@rule(table.Reduce)
def _reduce(scope: Scope, node: Node, op: table.Reduce) -> Value:
    x = scope[node.inputs[0]]
    is_along = is_literal(x.shape) or _last_long_axis_is_in(op.axes, x)
    is_exact = isinstance(op, table.Max | table.Min) and x.dtype.itemsize >= 4
    terms = x if is_exact else _converted(x, _widest(x.dtype))
    return (_along if is_along else _across)(scope.code, op, terms, node.dtype)


@rule(table.MatMul)
def _matmul(scope: Scope, node: Node, op: table.MatMul) -> Value:
    code, dtype, shape = scope.code, node.dtype, scope.code.shape(node.shape)
    a, b = map(scope.__getitem__, node.inputs)
    (*batch, rows, columns), k = shape, a.shape[-1]
    a = a if (*batch, columns) == (1,) * (len(batch) + 1) else values.computed(code, a)
    b = b if (*batch, rows) == (1,) * (len(batch) + 1) else values.computed(code, b)
    factors = (
        a.viewed((*a.shape, 1), lambda index: index[:-1]),
        b.viewed((*b.shape[:-2], 1, k, columns), lambda index: (*index[:-3], *index[-2:])),
    )
    multiply = table.function("multiply")
    terms = values.combined(
        dtype,
        (*batch, rows, k, columns),
        lambda code, *both: scalars.apply(code, multiply, dtype, *both),
        factors,
    )
    is_along = is_literal((columns,)) or _has_dense_columns(b)
    totals = (_along if is_along else _across)(code, table.Sum((len(batch) + 1,)), terms, dtype)
    return totals.viewed(shape, lambda index: (*index[:-1], 0, index[-1]), is_whole=True)


def _has_dense_columns(x: Value) -> bool:
    return isinstance(x, View) and x.offset((*x.origin[:-2], 1, 0)) - x.offset(x.origin) == 1


@rule(table.CumSum)
def _cumsum(scope: Scope, node: Node, op: table.CumSum) -> Value:
    code, axis = scope.code, op.axis
    x = _converted(scope[node.inputs[0]], wide := _widest(node.dtype))
    result = values.temporary(code, node.dtype, x.shape)
    with code.each((*x.shape[:axis], 1, *x.shape[axis + 1 :])) as outer:
        total = code.define(wide, "-0.0" if wide.kind in "fc" else 0, "s", is_mutable=True)
        with code.each((x.shape[axis],)) as (k,):
            index = (*outer[:axis], k, *outer[axis + 1 :])
            _take_in(code, total, "add", wide, x.at(code, index))
            result.put(code, index, scalars.cast(code, total, wide, node.dtype))
    return result
