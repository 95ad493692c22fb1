"""Builds graphs. Each op's rule checks its node; the methods here bring what front ends have into the form it wants."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NoReturn

import numpy as np

from geruntime.core.dtypes import BOOL, INT64, DType
from geruntime.core.errors import GeError, GeTypeError, GeValueError
from geruntime.graph import control, dims, table
from geruntime.graph.bodies import Body
from geruntime.graph.checks import Checks
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Graph, Node, Origin, Requirement
from geruntime.graph.limits import MAX_NODES, LimitError, shape_violation
from geruntime.graph.op import Ints, Kind, Op
from geruntime.graph.reference_ops import Array, cast
from geruntime.graph.table.views import CANNOT_RESHAPE


class Builder(Checks):
    """A graph under construction. New nodes take the current `origin`, and errors name it. It never promotes."""

    def __init__(self) -> None:
        self.origin = Origin()
        self.nodes: list[Node] = []
        self.inputs: dict[str, Node] = {}
        self.updates: dict[Node, Node] = {}
        self.requirements: dict[Requirement, None] = {}
        # The symbols that bodies bind.
        self.bound_labels: set[str] = set()
        # Each symbol that `new_size` has made, and whether a node binds it yet.
        self._new_sizes: dict[Dim, bool] = {}
        # The lists of nodes around the open body, outermost first, and how many nodes are in other lists than its own.
        self._around: list[list[Node]] = []
        self._elsewhere = 0

    def finish(self, outputs: Mapping[str, Node], names: Mapping[str, Node] | None = None) -> Graph:
        """Return the graph. Each node is called by its first name as an input, an output or in `names`."""
        aliases = dict(names or {})
        for group in (aliases, outputs, self.inputs):
            for name, node in reversed(list(group.items())):
                node.name = name
        requirements = tuple(self.requirements)
        return Graph(tuple(self.nodes), dict(self.inputs), dict(outputs), self.updates, requirements, aliases)

    def add(self, op: Op, *inputs: Node) -> Node:
        """Append a node, with the dtype and the shape that the op's rule gives."""
        node = self._new_node(op, inputs)
        if self._around and op.kind is Kind.LOAD:  # every body may use it
            self._around[0].append(node)
            self._elsewhere += 1
        else:
            self.nodes.append(node)
        return node

    def _new_node(self, op: Op, inputs: tuple[Node, ...]) -> Node:
        dtype, shape = op.infer(self, *inputs)
        if message := shape_violation(shape):
            self.fail(message, LimitError)
        if len(self.nodes) + self._elsewhere >= MAX_NODES:
            self.fail(f"a graph has at most {MAX_NODES:,} nodes", LimitError)
        return Node(op, inputs, dtype, shape, self.origin, self._new_name(op))

    def _new_name(self, op: Op) -> str:
        return f"{op.name}_{len(self.nodes) + self._elsewhere}"

    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        """Raise an error that names the current origin."""
        raise error(f"{self.origin}: {message}" if self.origin.op_type else message)

    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Make it a requirement of the graph, or a check if it depends on a size that a body binds."""
        if not self._has_bound_size((dim, allowed, *details)):
            self.requirements.setdefault(Requirement(dim, allowed, message, details, self.origin))
            return
        zero = self.scalar(0, INT64)
        misses = [self.apply("not_equal", self.scalar(dim - option, INT64), zero) for option in allowed]
        self.check_indices(
            self.cast(reduce(partial(self.apply, "bitwise_and"), misses), INT64), 1, Fault.SIZE
        )

    def _has_bound_size(self, sizes: Sequence[Dim | Shape]) -> bool:
        """Tell whether any of these dimensions and shapes depends on a size that a body binds."""
        return bool(self.bound_labels and self.bound_labels & dims.symbols_among(sizes))

    # Sources

    def input(self, name: str, dtype: DType, shape: Shape) -> Node:
        """Add an input. Each of its dimensions is an int or a bare symbol."""
        self.inputs[name] = self.add(table.Input(dtype, shape))
        return self.inputs[name]

    def constant(self, value: Array) -> Node:
        """Add a constant. The graph keeps `value` itself, which nobody may change afterwards."""
        flags = value.flags
        value = value.view() if flags.c_contiguous and flags.aligned else value.copy()
        value.flags.writeable = False
        return self.add(table.Constant(value))

    def scalar(self, value: complex | Dim, dtype: DType) -> Node:
        """Add a number, or a dimension's size, as a 0-d value."""
        if isinstance(value, dims.Expr):
            return self.cast(self.add(table.Size(value)), dtype)
        return self.constant(cast(np.asarray(value), dtype))

    def iota(self, length: Dim) -> Node:
        """Add 0, 1, ..., length - 1, in int64."""
        return self.add(table.Iota((length,)))

    # Elementwise ops

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        """Return the shape that `shapes` broadcast to."""
        message = "shapes " + " and ".join("{}" for _ in shapes) + " do not broadcast together"
        result = []
        for axis in range(-max(map(len, shapes), default=0), 0):
            sizes = {shape[axis]: None for shape in shapes if len(shape) >= -axis and shape[axis] != 1}
            fixed = [size for size in sizes if isinstance(size, int)]
            full = fixed[0] if fixed else dims.broadcast(*sizes) if sizes else 1
            for size in sizes:
                self.require(size, (full, 1), message, *shapes)
            result.append(full)
        return tuple(result)

    def _aligned(self, x: Node, shape: Shape) -> Node:
        """Spell out a broadcast that depends on sizes, so that implicit ones only ever stretch a literal 1."""
        own = shape[len(shape) - x.rank :]
        if all(size in (1, full) for size, full in zip(x.shape, own, strict=True)):
            return x
        return self.broadcast_to(x, tuple(1 if a == 1 else b for a, b in zip(x.shape, own, strict=True)))

    def _broadcasting(self, op: Op, *operands: Node) -> Node:
        if len({operand.shape for operand in operands if operand.shape}) < 2:
            return self.add(op, *operands)
        shape = self.broadcast_shapes(*(operand.shape for operand in operands))
        return self.add(op, *(self._aligned(operand, shape) for operand in operands))

    def apply(self, op: table.Function | str, *operands: Node) -> Node:
        """Add an elementwise function of operands of one dtype."""
        return self._broadcasting(table.function(op) if isinstance(op, str) else op, *operands)

    def cast(self, x: Node, dtype: DType) -> Node:
        """Convert to `dtype`."""
        return x if x.dtype is dtype else self.add(table.Cast(dtype), x)

    def where(self, condition: Node, yes: Node, no: Node) -> Node:
        """Choose elementwise between two values of one dtype."""
        return self._broadcasting(table.Where(), self.cast(condition, BOOL), yes, no)

    # Views

    def reshape(self, x: Node, shape: Sequence[Dim]) -> Node:
        """Give x another shape, in which one dimension may be -1."""
        asked = shape = tuple(shape)
        if shape.count(-1) == 1:
            count, rest = dims.product(x.shape), dims.product(size for size in shape if size != -1)
            if rest == 0:
                self.fail(CANNOT_RESHAPE.format(x.shape, asked))
            shape = tuple(count // rest if size == -1 else size for size in shape)
            self.require(dims.product(shape), [count], CANNOT_RESHAPE, x.shape, asked)
        return x if shape == x.shape else self.add(table.Reshape(shape), x)

    def transpose(self, x: Node, permutation: Sequence[int]) -> Node:
        """Reorder axes: axis i of the result is axis permutation[i] of x."""
        order = self.axes(permutation, x.rank)
        return x if order == tuple(range(x.rank)) else self.add(table.Transpose(order), x)

    def broadcast_to(self, x: Node, shape: Sequence[Dim]) -> Node:
        """Stretch axes of size 1, and add leading ones."""
        return x if tuple(shape) == x.shape else self.add(table.Broadcast(tuple(shape)), x)

    def slice(self, x: Node, starts: Shape, steps: Ints, shape: Shape) -> Node:
        """Take `shape` elements from `starts` on, `steps` apart. The caller has kept them within x."""
        op = table.Slice.plain(shape, starts, steps)
        return x if op.is_all_of(x) else self.add(op, x)

    def assume_shape(self, x: Node, shape: Shape) -> Node:
        """Spell x's shape differently. The caller has required that the two agree."""
        return self.slice(x, (0,) * x.rank, (1,) * x.rank, shape)

    def slide(self, x: Node, axis: int, size: Dim, step: int = 1, dilation: int = 1) -> Node:
        """Replace `axis` with one entry for each window that fits, and add a last axis through the window."""
        op = table.Slide(axis, size, step, dilation)
        # A step or a dilation that is never taken may be too large for an offset.
        if isinstance(room := x.shape[axis] - op.reach, int) and room >= 0:
            step = min(step, room + 1)
        return self.add(table.Slide(axis, size, step, min(dilation, 1) if size == 1 else dilation), x)

    # The rest

    def update_slice(self, x: Node, part: Node, starts: Shape, steps: Ints) -> Node:
        """Give x with `part` in place of the slice of part's shape at `starts`."""
        place = table.Slice.plain(part.shape, starts, steps)
        if place.is_all_of(x) and part.dtype is x.dtype:
            return part
        return self.add(table.UpdateSlice(place.starts, place.steps), x, part)

    def dynamic_slice(self, x: Node, starts: Sequence[Dim | Node], steps: Ints, shape: Shape) -> Node:
        """Take a slice, some of whose starts are 0-d integers. Each is an index among the places that fit."""
        place, axes, positions = self._placed(x, starts, steps, shape)
        if not axes:
            return self.slice(x, place.starts, place.steps, shape)
        return self.add(table.DynamicSlice(shape, place.starts, place.steps, axes), x, *positions)

    def dynamic_update_slice(self, x: Node, part: Node, starts: Sequence[Dim | Node], steps: Ints) -> Node:
        """Give x with `part` in place of what `dynamic_slice` would take."""
        place, axes, positions = self._placed(x, starts, steps, part.shape)
        if not axes:
            return self.update_slice(x, part, place.starts, place.steps)
        return self.add(table.DynamicUpdateSlice(place.starts, place.steps, axes), x, part, *positions)

    def _placed(
        self, x: Node, starts: Sequence[Dim | Node], steps: Ints, shape: Shape
    ) -> tuple[table.Slice, Ints, list[Node]]:
        """Return the fixed part of a slice, the axes that it moves along, and its checked positions on those."""
        place = table.Slice.plain(shape, tuple(0 if isinstance(at, Node) else at for at in starts), steps)
        place.infer(self, x)
        moved = {axis: self._indices(at) for axis, at in enumerate(starts) if isinstance(at, Node)}
        for axis, position in moved.items():
            self.check_indices(position, table.require_places(self, x.shape, shape, axis))
        return place, tuple(moved), list(moved.values())

    def _indices(self, x: Node) -> Node:
        if x.dtype.kind not in "iu":
            self.fail(f"indices must be integers, not {x.dtype}", GeTypeError)
        return self.cast(x, INT64)

    def check_indices(self, indices: Node, size: Dim, fault: Fault = Fault.INDEX) -> None:
        """Have every run fail in which these int64 values are not all indices into an axis of `size`."""
        indices = self.reshape(indices, indices.shape or (1,))
        axis = self.broadcast_to(self.scalar(False, BOOL), (size, *[1] * (indices.rank - 1)))
        self.add(table.Check(0, fault), axis, indices)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        """Join values of one dtype along `axis`."""
        if not parts:
            self.fail("there is nothing to concatenate")
        first = parts[0]
        axis = self.axis(axis, first.rank)
        message = f"shapes {{}} and {{}} may differ only along axis {axis}"
        fitted = []
        for part in parts:
            self.require(part.rank, [first.rank], message, first.shape, part.shape)
            shape = (*first.shape[:axis], part.shape[axis], *first.shape[axis + 1 :])
            for size, wanted in zip(part.shape, shape, strict=True):
                self.require(size, [wanted], message, first.shape, part.shape)
            fitted.append(self.assume_shape(part, shape))
        return first if len(parts) == 1 else self.add(table.Concat(axis), *fitted)

    def gather(self, x: Node, indices: Node, axis: int) -> Node:
        """Pick along `axis` as np.take_along_axis does: the ranks are equal, and other axes broadcast."""
        indices = self._indices(indices)
        self.require(
            indices.rank, [x.rank], "indices of shape {} lack the rank of {}", indices.shape, x.shape
        )
        axis = self.axis(axis, x.rank)
        shape = self.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
        x = self._aligned(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
        return self.add(table.Gather(axis), x, self._aligned(indices, shape))

    def reduce(self, op: type[table.Reduce], x: Node, axes: Sequence[int]) -> Node:
        """Reduce `axes` to size 1 with Sum, Prod, Max or Min. Empty axes give the op's identity."""
        axes = tuple(sorted(axis for axis in self.axes(axes, x.rank) if x.shape[axis] != 1))
        return self.add(op(axes), x) if axes else x

    def cumsum(self, x: Node, axis: int) -> Node:
        """Give the running sums along `axis`, in x's dtype."""
        axis = self.axis(axis, x.rank)
        return x if x.shape[axis] == 1 else self.add(table.CumSum(axis), x)

    def matmul(self, a: Node, b: Node) -> Node:
        """Multiply stacks of matrices of one dtype, with batch axes broadcast."""
        return self.add(table.MatMul(), *self.product_operands(a, b))

    def product_operands(self, a: Node, b: Node) -> tuple[Node, Node]:
        """Return stacks of matrices with their inner and batch axes spelled alike."""
        (rows, k), (b_k, columns) = a.shape[-2:], b.shape[-2:]
        self.require(b_k, [k], "the inner dimensions of {} and {} differ", a.shape, b.shape)
        batch = self.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = self._aligned(a, (*batch, rows, k))
        b = self._aligned(self.assume_shape(b, (*b.shape[:-2], k, columns)), (*batch, k, columns))
        return a, b

    # Loops and branches

    @contextmanager
    def body(self, body: Body | None = None) -> Iterator[Body]:
        """Add nodes to a new body, or more to `body`. They may use any value around it. One left unused is gone."""
        body, around = body or Body(), Body(self.nodes, self.requirements)
        self._around.append(self.nodes)
        self._switch_to(body)
        try:
            yield body
        finally:
            self._around.pop()
            self._switch_to(around)

    def _switch_to(self, body: Body) -> None:
        self._elsewhere += len(self.nodes) - len(body.nodes)
        self.nodes, self.requirements = body.nodes, body.requirements

    def parameter(self, dtype: DType, shape: Shape) -> Node:
        """Add to the open body a value that its loop will carry."""
        self.nodes.append(self._new_node(table.Input(dtype, shape), ()))
        return self.nodes[-1]

    def loop(
        self, go: Node, body: Body, go_on: Node, carried: Mapping[Node, tuple[Node, Node]]
    ) -> list[Node]:
        """Run `body` if `go`, and again while `go_on`. Return the last value of each parameter.

        `carried` gives each parameter its initial value and its successor.
        """
        outputs = [go_on, *(successor for _, successor in carried.values())]
        invariants = body.captured(outputs)
        op = control.Loop(body.closed([*carried], invariants, outputs), len(carried))
        return self._hold(op, [body], go, *(initial for initial, _ in carried.values()), *invariants)

    def branch(
        self, condition: Node, then: tuple[Body, Sequence[Node]], otherwise: tuple[Body, Sequence[Node]]
    ) -> list[Node]:
        """Run one of two bodies, each given with its values, and return those."""
        arms = (then, otherwise)
        shared = [*dict.fromkeys(node for body, values in arms for node in body.captured(values))]
        op = control.If(*(body.closed([], shared, values) for body, values in arms))
        return self._hold(op, [body for body, _ in arms], condition, *shared)

    def _hold(self, op: control.Loop | control.If, bodies: Sequence[Body], *operands: Node) -> list[Node]:
        for body in bodies:
            self.requirements.update(body.requirements)
        holder = self.add(op, *operands)
        return [self.add(control.Result(index), holder) for index in range(len(op.result_types))]

    def bind_size(self, size: Node, capacity: Dim, *, batch: Dim = 0) -> Dim:
        """Return a new symbol for the rest of the graph or the open body: a 0-d integer, from 0 to `capacity`.

        With `batch`, it is expected to be one of the sizes that cutting `capacity` into such batches gives.
        """
        (symbol,) = self.claim_sizes([self.new_size()])
        sizes = (batch, (capacity - 1) % batch + 1) if batch != 0 else ()
        batches = tuple(dims.minimum(own, capacity) for own in sizes)
        self.add(control.BindSize(symbol, capacity, batches), self._indices(size))
        return symbol

    def new_size(self) -> Dim:
        """Return a symbol for a size that depends on values. The next host task to give that size binds it."""
        symbol = dims.symbol(f"size#{len(self._new_sizes)}")
        self._new_sizes[symbol] = False
        return symbol

    def claim_sizes(self, sizes: Sequence[Dim]) -> Shape:
        """Return the new symbols among `sizes` that nothing binds yet. The caller adds the node that does."""
        claimed = tuple(size for size in dict.fromkeys(sizes) if self._new_sizes.get(size) is False)
        self._new_sizes |= dict.fromkeys(claimed, True)
        if self._around:
            self.bound_labels |= dims.symbols_among(claimed)
        return claimed

    @property
    def is_in_body(self) -> bool:
        """Whether new nodes go into a loop or a branch."""
        return bool(self._around)

    def stack(self, dtype: DType, item_shape: Shape, capacity: Dim) -> tuple[Node, Node]:
        """Return room for `capacity` results and their count, which is 0. A loop carries both."""
        return self.broadcast_to(self.scalar(0, dtype), (capacity, *item_shape)), self.scalar(0, INT64)

    def push(self, items: Node, count: Node, item: Node) -> tuple[Node, Node]:
        """Return a stack with one more item."""
        self.check_indices(count, items.shape[0], Fault.STACK_FULL)
        place = table.DynamicUpdateSlice((0,) * items.rank, (1,) * items.rank, (0,))
        items = self.add(place, items, self.reshape(item, (1, *item.shape)), count)
        return items, self.apply("add", count, self.scalar(1, INT64))
