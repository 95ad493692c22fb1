"""The rules for reductions, products and running sums."""

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import COMPLEX128, FLOAT64, DType
from geruntime.devices.cpu.nests import scalars, values
from geruntime.devices.cpu.nests.accesses import Index
from geruntime.devices.cpu.nests.code import Code, Term, c_type, is_literal
from geruntime.devices.cpu.nests.rules import rule
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Uniform, Value, View, any_index
from geruntime.graph import dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Node
from geruntime.graph.op import Ints

# What lets the C compiler total floats in any order, as it does integers unasked.
_HINTS = {
    "add": "GE_SUMMING({})",
    "maximum": "GE_REDUCING(larger, {})",
    "minimum": "GE_REDUCING(smaller, {})",
}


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
        hint = _HINTS.get(op.combiner, "") if terms.dtype.kind == "f" else ""
        with code.each(inner, hint.format(total)) as index:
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
    if dtype.kind == "f" and 1 not in (rows, columns) and not is_literal((rows, k, columns)):
        return _in_blocks(code, a, b, shape)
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


def _in_blocks(code: Code, a: Value, b: Value, shape: Shape) -> Value:
    (*batch, rows, columns), dtype = shape, a.dtype
    code.includes.add("nest_product.h")
    code.definitions[f"GE_DEFINE_PRODUCT({dtype.name}, {c_type(dtype)}, {code.register_bytes})"] = None
    operands = [x if isinstance(x, View) else values.copied(code, x) for x in (a, b)]
    result = values.copied(code, Uniform(dtype, shape, 0))
    with code.each(tuple(batch)) as index:
        left, right = (_matrix(code, x, index) for x in operands)
        where, sizes = result.offset((*index, 0, 0)), f"{rows}, {a.shape[-1]}, {columns}"
        code.write(f"ge_product_{dtype.name}(&{result.pointer}[{where}], {left}, {right}, {sizes});")
    code.write(f"self.work += {dims.product(shape) * a.shape[-1]};")
    return result


def _matrix(code: Code, x: View, batch: Index) -> str:
    """Return the `ge_matrix` of one of a stack, which may be broadcast."""
    own = x.shape[:-2]
    index = tuple(0 if size == 1 else k for size, k in zip(own, batch[len(batch) - len(own) :], strict=True))
    code.reads.append(x.place((*index, *any_index(x.shape)[-2:])))
    first, below, beside = (x.offset((*index, *place)) for place in ((0, 0), (1, 0), (0, 1)))
    return f"(ge_matrix){{&{x.pointer}[{first}], {below - first}, {beside - first}}}"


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
