"""The trace of one loop, and what its first tracings have taught the next."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, DType
from geruntime.graph import dims, table
from geruntime.graph.bodies import Body
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node, Origin
from geruntime.graph.op import Kind, Op
from geruntime.tracing.offsets import SizingTrace

# An axis up to this long, such as that of a point in space, is compiled in. Any other is a symbol.
LONGEST_FIXED_AXIS = 4


class Retrace(BaseException):
    """The hints have changed in a way that the trace so far does not agree with."""


@dataclass(slots=True)
class Hints:
    """What a loop has turned out to need. At first every integer is a value, and every axis has a size of its own."""

    has_whole_windows: bool = True
    # Whether no trip has been made yet, and else the types that the carried numbers had before the first.
    is_first: bool = False
    kinds: dict[str, frozenset[Hashable]] = field(default_factory=dict)
    # What to put for an integer or the size of an axis, by its label: a symbol, another's symbol, or its value.
    dims: dict[str, Dim] = field(default_factory=dict)
    examples: dict[str, int] = field(default_factory=dict)
    # Whether a list is given unlike items, whose order has to be kept.
    has_unlike_items: bool = False
    # The loops and the comprehensions whose items are taken one by one.
    unrolled: set[ast.AST] = field(default_factory=set)
    # The ids of the arrays that the loop reaches in several ways, which are all traced as views of them.
    bases: frozenset[int] = frozenset()
    # The arms of branches that Python takes over from, each with why. None where it may not.
    detours: dict[Hashable, tuple[Origin, str]] | None = field(default_factory=dict)
    # Of the arrays that are only read after the loop, those that are carried there rather than computed again.
    carried: set[str] = field(default_factory=set)
    may_carry: bool = True


class LoopTrace(SizingTrace):
    """A trace that adds no node twice, and takes sizes that meet to be equal: none is 1 by chance."""

    def __init__(self, hints: Hints) -> None:
        super().__init__()
        self.hints, self.has_whole_windows = hints, hints.has_whole_windows
        # Whether a hint has been added that would give a better graph.
        self.is_outdated = False
        # The line that is being interpreted.
        self.place = Origin()
        # The value that each label has in the call at hand.
        self.examples = hints.examples
        # The integers that may be compiled in: inputs by their labels, and counters by their loops.
        self.integers: dict[Node, str | ast.AST] = {}
        # The number that stands for each type where a variable may have several.
        self.tags: dict[Hashable, int] = {}
        # The wider node that each of these was converted from, without loss.
        self.narrowed: dict[Node, Node] = {}
        # While an op is traced for one of a variable's types: whether the variable has that type.
        self.premise: Node | None = None
        # While an op on Python's integers is traced: whether its bits past 64 matter.
        self.must_fit: Node | bool = True
        self.open_bodies = [Body(self.nodes)]
        self._known: dict[Body, dict[Hashable, Any]] = {self.open_bodies[0]: {}}
        self._binders: dict[str, Body] = {}
        self._at_most: set[tuple[Dim, Dim]] = set()

    def enter(self, call: str) -> None:
        """Attribute the nodes and errors that follow to `call`, on the line that is being interpreted."""
        if not self.is_composing:
            self.origin = Origin(call, "", self.place.scope, self.place.file, self.place.line)

    @contextmanager
    def body(self, body: Body | None = None) -> Iterator[Body]:
        """Add nodes to a body. What its checks prove is forgotten afterwards."""
        bounds = dict(self.bounds)
        with super().body(body) as opened:
            self._known.setdefault(opened, {})
            self.open_bodies.append(opened)
            try:
                yield opened
            finally:
                self.open_bodies.pop()
                self.bounds = bounds

    @contextmanager
    def at_top(self) -> Iterator[None]:
        """Add nodes before the loop, where every body can use them."""
        inner, self.open_bodies = self.open_bodies, []
        try:
            with self.body(inner[0]):
                yield
        finally:
            self.open_bodies = inner
            self.requirements.update(inner[0].requirements)

    def _recalled(self, key: Hashable) -> Any:
        return next((self._known[x][key] for x in self.open_bodies if key in self._known[x]), None)

    def add(self, op: Op, *inputs: Node) -> Node:
        """Append a node, unless the same is at hand."""
        if op.kind is Kind.LOAD or op.has_effect:
            return super().add(op, *inputs)
        node: Node | None = self._recalled((op, inputs))
        if node is None:
            node = self._known[self.open_bodies[-1]][op, inputs] = super().add(op, *inputs)
        return node

    def constant(self, value: Any) -> Node:
        """Add a constant. Equal numbers are one node."""
        if value.ndim:
            return super().constant(value)
        known, key = self._known[self.open_bodies[0]], (value.dtype, value.tobytes())
        node: Node = known.get(key) or known.setdefault(key, super().constant(value))
        return node

    def narrow(self, x: Node, dtype: DType) -> Node:
        """Convert a number that `dtype` is known to hold."""
        if x.dtype is dtype:
            return x
        self.narrowed[node := super().add(table.Cast(dtype), x)] = x
        return node

    def cast(self, x: Node, dtype: DType) -> Node:
        """Convert to `dtype`, by the shortest way."""
        wide = self.narrowed.get(x)
        if wide and (dtype is wide.dtype or wide.dtype.kind == dtype.kind == "f"):
            x = wide
        if isinstance(x.op, table.Constant) and not x.rank and np.can_cast(x.dtype.numpy, dtype.numpy):
            return self.constant(x.op.value.astype(dtype.numpy))
        return super().cast(x, dtype)

    def forbid(self, condition: Node, fault: Fault) -> None:
        """Have Python take over from every run in which any element of `condition` is true."""
        if fault is Fault.LONG_INTEGER and self.must_fit is not True:
            if self.must_fit is False:
                return
            condition = self.apply("bitwise_and", self.must_fit, condition)
        super().forbid(
            self.apply("bitwise_and", self.premise, condition) if self.premise else condition, fault
        )

    def leave_to_python(self, condition: Node | bool) -> None:
        """Have Python run each trip in which `condition` holds here."""
        if condition is not False:
            self.forbid(self.condition(condition), Fault.LEFT_TO_PYTHON)

    def condition(self, truth: Node | bool) -> Node:
        """Return a truth value as a node."""
        return truth if isinstance(truth, Node) else self.scalar(truth, BOOL)

    def negation(self, truth: Node | bool) -> Node | bool:
        """Return `not truth`."""
        return self.apply("invert", truth) if isinstance(truth, Node) else not truth

    def conjunction(self, a: Node | bool, b: Node | bool) -> Node | bool:
        """Return whether both hold."""
        if isinstance(a, Node) and isinstance(b, Node):
            return self.apply("bitwise_and", a, b)
        return a and b if isinstance(a, bool) else b and a

    # Sizes

    def dim(self, label: str, example: int) -> Dim:
        """Return the dimension for an axis or an integer that now has the value `example`."""
        self.examples[label] = example
        dim = self.hints.dims.get(label, example if example <= LONGEST_FIXED_AXIS else dims.symbol(label))
        for other in dims.symbols_in(dim) - {label}:
            dim += self.dim(other, self.examples[other]) - dims.symbol(other)
        return dim

    def size_of(self, length: Node, capacity: Dim, *, batch: Dim = 0) -> Dim:
        """Return a 0-d int64, which is from 0 to `capacity`, as a size."""
        size: Dim | None = self._recalled(length)
        if size is None:
            size = self._known[self.open_bodies[-1]][length] = self.bind_size(length, capacity, batch=batch)
        self._at_most.add((size, capacity))
        return size

    def bind_size(self, size: Node, capacity: Dim, *, batch: Dim = 0) -> Dim:
        """Return a new symbol for the rest of the open body."""
        symbol = super().bind_size(size, capacity, batch=batch)
        self._binders |= dict.fromkeys(dims.symbols_in(symbol), self.open_bodies[-1])
        return symbol

    def is_visible(self, size: Dim) -> bool:
        """Tell whether each symbol in a size has a value here."""
        return all(self._binders[x] in self.open_bodies for x in dims.symbols_in(size) & self.bound_labels)

    def is_bound(self, size: Dim) -> bool:
        """Tell whether a size depends on values."""
        return bool(dims.symbols_in(size) & self.bound_labels)

    def require_at_most(self, dim: Dim, limit: Dim, message: str, *details: Dim | Shape) -> None:
        """Insist that `dim` <= `limit`."""
        if (dim, limit) not in self._at_most:
            super().require_at_most(dim, limit, message, *details)

    def defer(self, dim: Dim, allowed: Shape, message: str, details: tuple[Dim | Shape, ...]) -> None:
        """Make it a requirement. Where that is for two axes to be equally long, the next trace has one symbol."""
        self._expect_equal(dim, allowed[0])
        super().defer(dim, allowed, message, details)

    def assume_shape(self, x: Node, shape: Shape) -> Node:
        """Spell x's shape differently. The next trace spells it so from the start."""
        for own, size in zip(x.shape, shape, strict=True):
            self._expect_equal(own, size)
        return super().assume_shape(x, shape)

    def _expect_equal(self, a: Dim, b: Dim) -> None:
        labels = sorted(dims.symbols_in(a - b))
        if self.examples.keys() >= set(labels) and not Sizes(self.examples)(a - b):
            if len(labels) == 2 and dims.symbols_in(a).isdisjoint(dims.symbols_in(b)):
                if self.examples[labels[0]] == self.examples[labels[1]]:
                    self.hint(*_follower_and_leader(*labels))
            elif len(labels) == 1 and dims.label_of(a) and isinstance(b, int):
                self.hint(labels[0], b)

    def hint(self, label: str, dim: Dim) -> None:
        """Have the next trace put `dim` for a label."""
        if self.hints.dims.get(label) != dim:
            self.hints.dims[label], self.is_outdated = dim, True

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        """Return the shape that `shapes` broadcast to."""
        message = "shapes " + " and ".join("{}" for _ in shapes) + " do not broadcast together"
        result = []
        for axis in range(-max(map(len, shapes), default=0), 0):
            sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
            result.append(min(sizes, key=lambda x: (not isinstance(x, int), self.is_bound(x)), default=1))
            for size in sizes:
                self.require(size, [result[-1]], message, *shapes)
        return tuple(result)

    def broadcast_to(self, x: Node, shape: Sequence[Dim]) -> Node:
        """Stretch axes of size 1, and add leading ones."""
        if x.rank <= len(shape):
            pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
            x = self.with_shape(x, tuple(1 if size == 1 else full for size, full in pairs))
        return super().broadcast_to(x, shape)

    def with_shape(self, x: Node, shape: Shape) -> Node:
        """Insist that x has `shape`, and return it spelled so."""
        for size, wanted in zip(x.shape, shape, strict=True):
            self.require(size, [wanted], "cannot broadcast shape {} to {}", x.shape, shape)
        return x if x.shape == shape else self.assume_shape(x, shape)


def _follower_and_leader(a: str, b: str) -> tuple[str, Dim]:
    leader, follower = sorted((a, b), key=lambda label: (".shape[" not in label, label))
    return follower, dims.symbol(leader)
