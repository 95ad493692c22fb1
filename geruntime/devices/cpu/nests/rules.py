"""What each op that holds no body is in a nest."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from geruntime.codegen import vocabulary
from geruntime.core.dtypes import BOOL, INT64
from geruntime.devices.cpu.nests import scalars, values
from geruntime.devices.cpu.nests.accesses import Access, Index, IndexMap
from geruntime.devices.cpu.nests.code import Code, Term, as_dim, is_literal, operand
from geruntime.devices.cpu.nests.scope import Scope
from geruntime.devices.cpu.nests.values import Recipe, Uniform, Value, View
from geruntime.graph import control, dims, table
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Node
from geruntime.graph.op import Op

# It is given the scope, the node and its op, and returns the node's value if it has one.
Rule: TypeAlias = Callable[[Scope, Node, Any], Value | None]
R = TypeVar("R", bound=Rule)

_RULES: dict[type, Rule] = {}


def rule(op: type[Op]) -> Callable[[R], R]:
    """Enter the rule for an op, and for its subclasses that have none."""

    def enter(function: R) -> R:
        _RULES[op] = function
        return function

    return enter


def rule_for(op: Op) -> Rule | None:
    """Return the rule for an op."""
    return next((_RULES[base] for base in type(op).__mro__ if base in _RULES), None)


# Sources


def source_value(code: Code, node: Node) -> Value:
    """Return a constant or a size."""
    if isinstance(node.op, table.Size):
        return Uniform(INT64, (), code.size(node.op.dim))
    assert isinstance(node.op, table.Constant)
    if not node.rank:
        return Uniform(node.dtype, (), code.constant(node, node.dtype, node.op.value))
    shape = code.shape(node.shape)
    return View(node.dtype, shape, str(code.known[node]), shape)


@rule(table.Constant)
@rule(table.Size)
def _source(scope: Scope, node: Node, op: Op) -> Value:
    return source_value(scope.code, node)


@rule(table.Iota)
def _iota(scope: Scope, node: Node, op: table.Iota) -> Value:
    return Recipe(INT64, scope.code.shape(op.shape), lambda code, index: index[0], lambda index: [], 0)


@rule(control.BindSize)
def _bind_size(scope: Scope, node: Node, op: control.BindSize) -> Value:
    size, capacity = as_dim(scope.term(node.inputs[0])), scope.code.size(op.capacity)
    scope.bounds.forbid(f"{size} < 0 || {size} > {capacity}", node, size, capacity)
    scope.code.bind(op.symbol, size)
    return scope[node.inputs[0]]


# Elementwise ops


def spread(scope: Scope, node: Node, shape: Shape) -> Value:
    """Return an operand that is broadcast to `shape`, so that none of its elements is computed twice."""
    is_stretched = dims.product(node.shape) != dims.product(shape)
    return values.computed(scope.code, scope[node]) if is_stretched else scope[node]


def _elementwise(scope: Scope, node: Node, compute: Callable[..., Term]) -> Value:
    code, shape = scope.code, scope.code.shape(node.shape)
    if all(isinstance(scope[source], Uniform) for source in node.inputs):
        return Uniform(node.dtype, shape, compute(code, *map(scope.term, node.inputs)))
    return values.combined(node.dtype, shape, compute, [spread(scope, x, node.shape) for x in node.inputs])


@rule(table.Cast)
def _cast(scope: Scope, node: Node, op: table.Cast) -> Value:
    return _elementwise(scope, node, lambda code, x: scalars.cast(code, x, node.inputs[0].dtype, op.dtype))


@rule(table.ComplexPart)
def _complex_part(scope: Scope, node: Node, op: table.ComplexPart) -> Value:
    part = "GE_IM" if op.is_imaginary else "GE_RE"
    return _elementwise(scope, node, lambda code, z: code.define(node.dtype, f"{part}({z})"))


@rule(table.Where)
def _where(scope: Scope, node: Node, op: table.Where) -> Value:
    return _elementwise(
        scope, node, lambda code, *terms: code.define(node.dtype, "{} ? {} : {}".format(*map(operand, terms)))
    )


@rule(table.Function)
def _function(scope: Scope, node: Node, op: table.Function) -> Value:
    dtype = node.inputs[0].dtype
    is_overflow = op.name.endswith("_overflows") and dtype is INT64 and not node.rank
    if is_overflow and scope.bounds.are_small(*(as_dim(scope.term(x)) for x in node.inputs)):
        return Uniform(BOOL, (), 0)
    if _is_quicker_in_vectors(op, scope[node.inputs[0]]):
        return _in_vectors(scope.code, op, scope[node.inputs[0]])
    return _elementwise(scope, node, lambda code, *terms: scalars.apply(code, op, dtype, *terms))


def _is_quicker_in_vectors(op: table.Function, x: Value) -> bool:
    """Tell whether our vector C beats a call of the C library for each element, which no compiler vectorises."""
    has_vector_c = op.arity == 1 and op.header != "arithmetic.h" and op.cost < 100
    is_long = not isinstance(x, Uniform) and not is_literal(x.shape)
    return has_vector_c and is_long and x.dtype.kind == "f" and x.dtype.itemsize >= 4


def _in_vectors(code: Code, op: table.Function, x: Value) -> Value:
    result = values.copied(code, x)
    code.includes |= {op.header, vocabulary.format_header(x.dtype)}
    function = f"ge_{op.name}_{vocabulary.register(x.dtype)}"
    code.write(f"GE_APPLY({function}, {x.dtype.name}, {result.pointer}, {dims.product(x.shape)});")
    return result


# Views


@rule(table.Reshape)
def _reshape(scope: Scope, node: Node, op: table.Reshape) -> Value:
    x, shape = scope[node.inputs[0]], scope.code.shape(op.shape)
    old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (x.shape, shape))
    if isinstance(x, Uniform) or [x.shape[axis] for axis in old] == [shape[axis] for axis in new]:
        same = dict(zip(old, new, strict=False))
        axes = [same.get(axis) for axis in range(len(x.shape))]
        return x.viewed(shape, lambda index: tuple(0 if k is None else index[k] for k in axes), is_whole=True)
    return View(x.dtype, shape, values.dense(scope.code, x).pointer, shape)


@rule(table.Transpose)
def _transpose(scope: Scope, node: Node, op: table.Transpose) -> Value:
    x, back = scope[node.inputs[0]], [op.permutation.index(axis) for axis in range(node.rank)]
    shape = tuple(x.shape[axis] for axis in op.permutation)
    return x.viewed(shape, lambda index: tuple(index[axis] for axis in back), is_whole=True)


@rule(table.Broadcast)
def _broadcast(scope: Scope, node: Node, op: table.Broadcast) -> Value:
    code, (source,) = scope.code, node.inputs
    x, shape = spread(scope, source, op.shape), code.shape(op.shape)
    skipped = len(shape) - source.rank
    # An axis whose size is a symbol may turn out to be stretched.
    steps = [
        0 if own == 1 else 1 if own == full else code.integer(f"{own} != 1")
        for own, full in zip(x.shape, shape[skipped:], strict=True)
    ]
    return x.viewed(
        shape,
        lambda index: tuple(map(dims.product, zip(index[skipped:], steps, strict=True))),
        shape == x.shape,
    )


@rule(table.Slide)
def _slide(scope: Scope, node: Node, op: table.Slide) -> Value:
    code, axis = scope.code, op.axis
    step, dilation = code.shape((op.step, op.dilation))
    return values.computed(code, scope[node.inputs[0]]).viewed(
        code.shape(node.shape),
        lambda index: (*index[:axis], index[axis] * step + index[-1] * dilation, *index[axis + 1 : -1]),
    )


def _places(code: Code, count: Dim) -> Dim:
    """Return how many places a slice has, which is none if it does not fit."""
    return code.size(dims.maximum(count, 0))


def _placed(scope: Scope, node: Node, place: table.Slice, moved: dict[int, Node]) -> IndexMap:
    """Return where the elements of a slice of a node's first input lie, with its positions checked."""
    code = scope.code
    starts, steps = list(code.shape(place.starts)), code.shape(place.steps)
    for axis, position in moved.items():
        places = _places(code, table.place_count(node.inputs[0].shape, place.shape, axis))
        starts[axis] = scope.bounds.position(as_dim(scope.term(position)), places, node)
    return lambda index: tuple(start + k * step for start, k, step in zip(starts, index, steps, strict=True))


@rule(table.Slice)
def _slice(scope: Scope, node: Node, op: table.Slice) -> Value:
    return scope[node.inputs[0]].viewed(scope.code.shape(op.shape), _placed(scope, node, op, {}))


@rule(table.DynamicSlice)
def _dynamic_slice(scope: Scope, node: Node, op: table.DynamicSlice) -> Value:
    to_whole = _placed(scope, node, op.place, dict(zip(op.axes, node.inputs[1:], strict=True)))
    return scope[node.inputs[0]].viewed(scope.code.shape(op.shape), to_whole)


# Moving elements


@rule(table.Update)
def _update(scope: Scope, node: Node, op: table.Update) -> Value:
    old, part, *positions = node.inputs
    to_whole = _placed(scope, node, op.place(part.shape), dict(zip(op.moved_axes, positions, strict=True)))
    whole = scope.claim(old)
    values.write(scope.code, whole.viewed(scope[part].shape, to_whole), scope[part])
    return whole


@rule(table.Concat)
def _concat(scope: Scope, node: Node, op: table.Concat) -> Value:
    whole, axis = values.temporary(scope.code, node.dtype, scope.code.shape(node.shape)), op.axis

    def moved_by(start: Dim) -> IndexMap:
        return lambda index: (*index[:axis], start + index[axis], *index[axis + 1 :])

    start: Dim = 0
    for part in map(scope.__getitem__, node.inputs):
        values.write(scope.code, whole.viewed(part.shape, moved_by(start)), part)
        start += part.shape[axis]
    return whole


@rule(table.Gather)
def _gather(scope: Scope, node: Node, op: table.Gather) -> Value:
    code, axis, shape = scope.code, op.axis, scope.code.shape(node.shape)
    x = values.computed(code, scope[node.inputs[0]])
    indices, length = spread(scope, node.inputs[1], node.shape).stretched(shape), x.shape[axis]
    anywhere = [Access(pointer, (), None) for pointer in sorted(x.pointers)]

    def pick(code: Code, index: Index) -> Term:
        position = scope.bounds.position(as_dim(indices.at(code, index)), length, node)
        own = [0 if size == 1 else k for k, size in zip(index, x.shape, strict=True)]
        return x.at(code, (*own[:axis], position, *own[axis + 1 :]))

    return Recipe(
        node.dtype, shape, pick, lambda index: indices.accesses(index) + anywhere, indices.depth + 1
    )


@rule(table.Roll)
def _roll(scope: Scope, node: Node, op: table.Roll) -> Value:
    code, x = scope.code, values.computed(scope.code, scope[node.inputs[0]])
    code.includes.add("roll.h")
    seams = {
        axis: code.integer(f"ge_roll_seam({scope.term(shift)}, {x.shape[axis]})")
        for axis, shift in zip(op.axes, node.inputs[1:], strict=True)
    }
    anywhere = [Access(pointer, (), None) for pointer in sorted(x.pointers)]

    def pick(code: Code, index: Index) -> Term:
        steps = {
            axis: code.integer(f"ge_roll_step({index[axis]}, {seam}, {x.shape[axis]})")
            for axis, seam in seams.items()
        }
        return x.at(code, tuple(k + steps.get(axis, 0) for axis, k in enumerate(index)))

    return Recipe(node.dtype, x.shape, pick, lambda index: anywhere, 1)


@rule(table.Check)
def _check(scope: Scope, node: Node, op: table.Check) -> None:
    (axis, given), code = node.inputs, scope.code
    indices, size = scope[given], _places(code, axis.shape[op.axis])
    while isinstance(given.op, table.Reshape):
        given = given.inputs[0]
    is_condition = size == 1 and isinstance(given.op, table.Cast) and given.inputs[0].dtype is BOOL
    with code.each(indices.shape) as index:
        if is_condition:
            scope.bounds.forbid(indices.at(code, index), node)
        else:
            scope.bounds.position(as_dim(indices.at(code, index)), size, node)
