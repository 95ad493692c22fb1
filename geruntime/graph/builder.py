"""Builds graphs from the primitive ops, checking dtypes and inferring shapes. It never promotes a dtype."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from geruntime.core.dtypes import BOOL, INT64, DType, as_dtype
from geruntime.core.errors import GeError, GeIndexError, GeTypeError, GeValueError
from geruntime.graph import dims, table
from geruntime.graph.dims import Dim, Shape
from geruntime.graph.ir import Graph, Node, Origin, Requirement
from geruntime.graph.limits import MAX_NODES, LimitError, shape_violation
from geruntime.graph.reference_ops import Array, cast
from geruntime.graph.table import Op, find_op


class GeAxisError(GeIndexError, np.exceptions.AxisError):
    """An axis is out of range. Like NumPy's error, it is both a ValueError and an IndexError."""


def _plain_slice(starts: Shape, steps: tuple[int, ...], shape: Shape) -> tuple[Shape, tuple[int, ...]]:
    """Drop a start that is never read and a step that is never taken: either may be too large for an offset."""
    return (
        tuple(0 if size == 0 else start for start, size in zip(starts, shape, strict=True)),
        tuple(1 if size in (0, 1) else step for step, size in zip(steps, shape, strict=True)),
    )


class Builder:
    """A graph under construction. New nodes take the current `origin`, and errors name it."""

    def __init__(self) -> None:
        self.origin = Origin()
        self.nodes: list[Node] = []
        self.inputs: dict[str, Node] = {}
        self.updates: dict[Node, Node] = {}
        self.requirements: dict[Requirement, None] = {}

    def finish(self, outputs: Mapping[str, Node], names: Mapping[str, Node] | None = None) -> Graph:
        """Return the graph. Each node is called by its first name as an input, an output or in `names`."""
        aliases = dict(names or {})
        for group in (aliases, outputs, self.inputs):
            for name, node in reversed(list(group.items())):
                node.name = name
        requirements = tuple(self.requirements)
        return Graph(tuple(self.nodes), dict(self.inputs), dict(outputs), self.updates, requirements, aliases)

    def add(self, op: Op, inputs: Sequence[Node], dtype: DType, shape: Shape, **attributes: Any) -> Node:
        """Append a node as it is described. Only the limits are checked."""
        if message := shape_violation(shape):
            self.fail(message, LimitError)
        if len(self.nodes) >= MAX_NODES:
            self.fail(f"a graph has at most {MAX_NODES:,} nodes", LimitError)
        node = Node(op, tuple(inputs), dtype, shape, attributes, self.origin, f"{op.name}_{len(self.nodes)}")
        self.nodes.append(node)
        return node

    # Checks

    def fail(self, message: str, error: type[GeError] = GeValueError) -> NoReturn:
        """Raise an error that names the current origin."""
        raise error(f"{self.origin}: {message}" if self.origin.op_type else message)

    def require(self, dim: Dim, allowed: Sequence[Dim], message: str, *details: Dim | Shape) -> None:
        """Insist that `dim` is one of `allowed`: now if that can be decided, else when the sizes are known."""
        if dim in allowed:
            return
        if all(isinstance(dim - option, int) for option in allowed):
            self.fail(message.format(*details))
        self.requirements.setdefault(Requirement(dim, tuple(allowed), message, details, self.origin))

    def require_at_most(self, dim: Dim, limit: Dim, message: str, *details: Dim | Shape) -> None:
        """Insist that `dim` <= `limit`."""
        self.require(dims.maximum(dim, limit), [limit], message, *details)

    def require_broadcastable(self, x: Node, shape: Shape) -> None:
        """Insist that x can be stretched to `shape`."""
        message = "cannot broadcast shape {} to {}"
        self.require_at_most(x.rank, len(shape), message, x.shape, shape)
        for size in shape:
            self.require_at_most(0, size, message, x.shape, shape)
        for size, full in zip(x.shape[::-1], shape[::-1], strict=False):
            self.require(size, (full, 1), message, x.shape, shape)

    def axis(self, axis: int, rank: int) -> int:
        """Return `axis` counted from the front."""
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of bounds for an array of {rank} dimensions", GeAxisError)
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> tuple[int, ...]:
        """Return `axes` counted from the front, refusing repeats."""
        counted = tuple(self.axis(axis, rank) for axis in axes)
        if len(set(counted)) < len(counted):
            self.fail(f"an axis is repeated in {tuple(axes)}")
        return counted

    def _common_dtype(self, op: Op, operands: Sequence[Node]) -> DType:
        dtype = operands[0].dtype
        if dtype.kind not in op.accepts or any(operand.dtype is not dtype for operand in operands):
            given = " and ".join(dict.fromkeys(operand.dtype.name for operand in operands))
            self.fail(f"{op.name} is not defined for {given}", GeTypeError)
        return dtype

    # Sources

    def input(self, name: str, dtype: DType, shape: Shape) -> Node:
        """Add an input. Each of its dimensions is an int or a bare symbol."""
        self.inputs[name] = self.add(table.INPUT, (), dtype, shape)
        return self.inputs[name]

    def constant(self, value: Array) -> Node:
        """Add a constant. The graph keeps `value` itself, which nobody may change afterwards."""
        value = np.require(value, requirements=["C", "A"]).view()
        value.flags.writeable = False
        return self.add(table.CONSTANT, (), as_dtype(value.dtype), value.shape, value=value)

    def scalar(self, value: complex | Dim, dtype: DType) -> Node:
        """Add a number, or a dimension's size, as a 0-d value."""
        if isinstance(value, dims.Expr):
            return self.cast(self.add(table.SIZE, (), INT64, (), dim=value), dtype)
        return self.constant(cast(np.asarray(value), dtype))

    def iota(self, length: Dim) -> Node:
        """Add 0, 1, ..., length - 1, in int64."""
        return self.add(table.IOTA, (), INT64, (length,))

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

    def _broadcasting(self, op: Op, operands: Sequence[Node], dtype: DType) -> Node:
        shape = self.broadcast_shapes(*(operand.shape for operand in operands))
        return self.add(op, [self._aligned(operand, shape) for operand in operands], dtype, shape)

    def apply(self, op: Op | str, *operands: Node) -> Node:
        """Add an elementwise op on operands of one dtype."""
        op = find_op(op) if isinstance(op, str) else op
        if len(operands) != op.arity:
            self.fail(f"{op.name} takes {op.arity} operands, not {len(operands)}", GeTypeError)
        dtype = self._common_dtype(op, operands)
        return self._broadcasting(op, operands, BOOL if op.is_predicate else dtype)

    def cast(self, x: Node, dtype: DType) -> Node:
        """Convert to `dtype`."""
        return x if x.dtype is dtype else self.add(table.CAST, [x], dtype, x.shape)

    def where(self, condition: Node, yes: Node, no: Node) -> Node:
        """Choose elementwise between two values of one dtype."""
        dtype = self._common_dtype(table.WHERE, [yes, no])
        return self._broadcasting(table.WHERE, [self.cast(condition, BOOL), yes, no], dtype)

    # Views

    def reshape(self, x: Node, shape: Sequence[Dim]) -> Node:
        """Give x another shape, in which one dimension may be -1."""
        asked = shape = tuple(shape)
        message = "cannot reshape an array of shape {} into shape {}"
        count = dims.product(x.shape)
        if shape.count(-1) == 1:
            rest = dims.product(size for size in shape if size != -1)
            if rest == 0:
                self.fail(message.format(x.shape, asked))
            shape = tuple(count // rest if size == -1 else size for size in shape)
        for size in shape:
            self.require_at_most(0, size, message, x.shape, asked)
        self.require(dims.product(shape), [count], message, x.shape, asked)
        return x if shape == x.shape else self.add(table.RESHAPE, [x], x.dtype, shape)

    def transpose(self, x: Node, permutation: Sequence[int]) -> Node:
        """Reorder axes: axis i of the result is axis permutation[i] of x."""
        order = self.axes(permutation, x.rank)
        if len(order) != x.rank:
            self.fail(f"{tuple(permutation)} is not a permutation of {x.rank} axes")
        if order == tuple(range(x.rank)):
            return x
        return self.add(table.TRANSPOSE, [x], x.dtype, tuple(x.shape[i] for i in order), permutation=order)

    def broadcast_to(self, x: Node, shape: Sequence[Dim]) -> Node:
        """Stretch axes of size 1, and add leading ones."""
        shape = tuple(shape)
        self.require_broadcastable(x, shape)
        return x if shape == x.shape else self.add(table.BROADCAST, [x], x.dtype, shape)

    def slice(self, x: Node, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Node:
        """Take `shape` elements from `starts` on, `steps` apart. The caller has kept them within x."""
        starts, steps = _plain_slice(starts, steps, shape)
        if shape == x.shape and all(step == 1 for step in steps):
            return x
        return self.add(table.SLICE, [x], x.dtype, shape, starts=starts, steps=steps)

    def slide(self, x: Node, axis: int, size: Dim, step: int = 1, dilation: int = 1) -> Node:
        """Replace `axis` with one entry for each window that fits, and add a last axis through the window."""
        count = self._window_count(x.shape[axis], size, step, dilation)
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], size)
        step, dilation = 1 if count == 1 else step, 1 if size == 1 else dilation
        return self.add(table.SLIDE, [x], x.dtype, shape, axis=axis, step=step, dilation=dilation)

    def _window_count(self, length: Dim, size: Dim, step: int, dilation: int) -> Dim:
        if min(step, dilation) < 1:
            self.fail(f"strides and dilations must be positive, not {step} and {dilation}")
        reach = (size - 1) * dilation + 1
        self.require_at_most(1, size, "a window cannot have size {}", size)
        self.require_at_most(reach, length, "a window that spans {} does not fit in {}", reach, length)
        return (length - reach) // step + 1

    # The rest

    def update_slice(self, x: Node, part: Node, starts: Shape, steps: tuple[int, ...]) -> Node:
        """Give x with `part` in place of the slice of part's shape at `starts`."""
        dtype = self._common_dtype(table.UPDATE_SLICE, [x, part])
        starts, steps = _plain_slice(starts, steps, part.shape)
        if part.shape == x.shape and all(step == 1 for step in steps):
            return part
        return self.add(table.UPDATE_SLICE, [x, part], dtype, x.shape, starts=starts, steps=steps)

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
        dtype = self._common_dtype(table.CONCAT, parts)
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        return first if len(parts) == 1 else self.add(table.CONCAT, fitted, dtype, shape, axis=axis)

    def assume_shape(self, x: Node, shape: Shape) -> Node:
        """Spell x's shape differently. The caller has required that the two agree."""
        return self.slice(x, (0,) * x.rank, (1,) * x.rank, shape)

    def gather(self, x: Node, indices: Node, axis: int) -> Node:
        """Pick along `axis` as np.take_along_axis does: the ranks are equal, and other axes broadcast."""
        if indices.dtype.kind not in "iu":
            self.fail(f"indices must be integers, not {indices.dtype}", GeTypeError)
        self.require(
            indices.rank, [x.rank], "indices of shape {} lack the rank of {}", indices.shape, x.shape
        )
        axis = self.axis(axis, x.rank)
        shape = self.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
        x = self._aligned(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
        return self.add(
            table.GATHER, [x, self._aligned(self.cast(indices, INT64), shape)], x.dtype, shape, axis=axis
        )

    def reduce(self, op: Op, x: Node, axes: Sequence[int]) -> Node:
        """Reduce `axes` to size 1 with SUM, PROD, MAX or MIN. Empty axes give the op's identity."""
        dtype = self._common_dtype(op, [x])
        axes = tuple(sorted(axis for axis in self.axes(axes, x.rank) if x.shape[axis] != 1))
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return self.add(op, [x], dtype, shape, axes=axes) if axes else x

    def cumsum(self, x: Node, axis: int) -> Node:
        """Give the running sums along `axis`, in x's dtype. Floats accumulate in float64."""
        dtype, axis = self._common_dtype(table.CUMSUM, [x]), self.axis(axis, x.rank)
        return x if x.shape[axis] == 1 else self.add(table.CUMSUM, [x], dtype, x.shape, axis=axis)

    def conv(
        self, x: Node, filters: Node, strides: Sequence[int], dilations: Sequence[int], groups: int
    ) -> Node:
        """Correlate x (N, C, ...) with filters (O, C / groups, ...) of the same rank, without padding."""
        dtype = self._common_dtype(table.CONV, [x, filters])
        (batch, channels, *lengths), (outputs, k, *sizes) = x.shape, filters.shape
        message = f"filters of shape {{}} in {groups} groups do not fit an input of shape {{}}"
        self.require_at_most(1, groups, message, filters.shape, x.shape)
        self.require(channels, [k * groups], message, filters.shape, x.shape)
        self.require(outputs % groups, [0], message, filters.shape, x.shape)
        counts = [
            self._window_count(*along) for along in zip(lengths, sizes, strides, dilations, strict=True)
        ]
        operands = [self.assume_shape(x, (batch, k * groups, *lengths)), filters]
        steps = {"strides": tuple(strides), "dilations": tuple(dilations)}
        return self.add(table.CONV, operands, dtype, (batch, outputs, *counts), groups=groups, **steps)

    def matmul(self, a: Node, b: Node) -> Node:
        """Multiply stacks of matrices of one dtype, with batch axes broadcast."""
        dtype = self._common_dtype(table.MATMUL, [a, b])
        (rows, k), (b_k, columns) = a.shape[-2:], b.shape[-2:]
        self.require(b_k, [k], "the inner dimensions of {} and {} differ", a.shape, b.shape)
        batch = self.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = self._aligned(a, (*batch, rows, k))
        b = self._aligned(self.assume_shape(b, (*b.shape[:-2], k, columns)), (*batch, k, columns))
        return self.add(table.MATMUL, [a, b], dtype, (*batch, rows, columns))
