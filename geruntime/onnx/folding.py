"""Evaluates shape arithmetic while a model is imported, on arrays whose elements may be symbolic sizes."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, INT32, INT64
from geruntime.graph import dims, table
from geruntime.graph.dims import NO_SIZES, Dim, Expr
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_FOLDED_ELEMENTS, LimitError
from geruntime.graph.op import Kind
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array

# Symbolic elements take microseconds each. Beyond this many, a graph for each shape is quicker to build.
_MOST_SYMBOLIC_ELEMENTS = 4096
# How far back `formulas` follows arithmetic on values that only a run can tell.
_MOST_UNKNOWN_STEPS = 32
_UNKNOWN = "unknown#"
# What is as true of such a value, which may be negative, as of a size.
_SIGNLESS = ("add", "subtract", "multiply", "negative", "cast", "concat")


class UndecidedError(Exception):
    """A value is needed that symbolic sizes cannot give."""


def _is_positive(dim: Dim) -> Dim:
    return 1 if dims.is_nonnegative(dim - 1) else dims.minimum(dims.maximum(dim, 0), 1)


def _differ(a: Dim, b: Dim) -> Dim:
    return _is_positive(a - b) + _is_positive(b - a)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    return 0 if b == 0 else a // b


def _remainder(a: Dim, b: Dim) -> Dim:
    return 0 if b == 0 else a % b


def _fmod(a: Dim, b: Dim) -> Dim:
    size = dims.maximum(b, -b)
    return _remainder(dims.maximum(a, 0), size) - _remainder(dims.maximum(-a, 0), size)


# A truth value is the dimension 0 or 1.
_ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": lambda a: dims.maximum(a, -a),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "equal": lambda a, b: 1 - _differ(a, b),
    "not_equal": _differ,
    "less": lambda a, b: _is_positive(b - a),
    "less_equal": lambda a, b: 1 - _is_positive(a - b),
    "where": lambda condition, yes, no: no + condition * (yes - no),
    "cast": lambda a: a,
}
_ON_TRUTHS: dict[str, Callable[..., Dim]] = {
    "invert": lambda a: 1 - a,
    "bitwise_and": dims.minimum,
    "bitwise_or": dims.maximum,
    "cast": lambda a: _differ(a, 0),
    **{name: _ON_INTEGERS[name] for name in ("equal", "not_equal", "less", "less_equal", "where")},
}


class Folder:
    """Finds the values of nodes that depend only on constants and sizes. Symbolic ones have dtype object."""

    def __init__(self) -> None:
        self.known: dict[Node, Array] = {}
        self._elements = 0
        self._formulas: dict[Node, Array] = {}
        self._unknowns = itertools.count()

    def value(self, node: Node) -> Array:
        """Return the value of `node`, or raise UndecidedError."""
        pending = [node]
        while pending:
            top = pending[-1]
            unknown = [source for source in top.inputs if source not in self.known]
            if _is_opaque(top) or _is_symbolic(top.shape):
                raise UndecidedError
            if unknown:
                pending += unknown
            elif pending.pop() not in self.known:
                self._count(top)
                self.known[top] = _fold(top, [self.known[source] for source in top.inputs])
        return self.known[node]

    def depends_on_values(self, node: Node, is_bound: Callable[[Dim], bool]) -> bool:
        """Tell whether the inputs' shapes are not enough to give the value of `node`."""
        seen, pending = {node}, [node]
        while pending:
            top = pending.pop()
            if _is_opaque(top) or any(map(is_bound, (*top.shape, *top.op.symbolic_dims))):
                return True
            pending += (source for source in top.inputs if source not in seen)
            seen.update(top.inputs)
        return False

    def formulas(self, node: Node, steps: int = _MOST_UNKNOWN_STEPS) -> Array:
        """Return the elements of a few integers, with a symbol for each value that only a run can tell."""
        if not _is_few_integers(node):
            raise UndecidedError
        with suppress(UndecidedError):
            return self.value(node)
        if node not in self._formulas:
            is_move = node.op.kind is Kind.VIEW or isinstance(node.op, table.Gather)
            is_plain = (is_move or node.op.name in _SIGNLESS) and not node.op.symbolic_dims
            with suppress(UndecidedError):
                if steps and is_plain and node.dtype is not BOOL:
                    self._formulas[node] = _fold(node, [self.formulas(x, steps - 1) for x in node.inputs])
        if node not in self._formulas:
            unknowns = [dims.symbol(f"{_UNKNOWN}{next(self._unknowns)}") for _ in range(_size(node))]
            self._formulas[node] = np.array(unknowns, object).reshape(NO_SIZES.shape(node.shape))
        return self._formulas[node]

    def _count(self, node: Node) -> None:
        elements = self._elements + (0 if isinstance(node.op, table.Constant) else _size(node))
        if elements > MAX_FOLDED_ELEMENTS:
            raise LimitError(
                f"{node.origin}: working out the model's shapes takes over {MAX_FOLDED_ELEMENTS:,} elements"
            )
        self._elements = elements


def is_unknown(formula: Dim) -> bool:
    """Tell whether an element that `formulas` gave needs a run."""
    return any(label.startswith(_UNKNOWN) for label in dims.symbols_in(formula))


def _is_opaque(node: Node) -> bool:
    return isinstance(node.op, table.Input) or node.op.kind is Kind.CONTROL or node.op.has_effect


def _is_few_integers(node: Node) -> bool:
    is_fixed = not _is_symbolic(node.shape)
    return is_fixed and node.dtype.kind in "biu" and _size(node) <= _MOST_SYMBOLIC_ELEMENTS


def _size(node: Node) -> int:
    return NO_SIZES(dims.product(node.shape))


def _is_symbolic(items: Iterable[Any]) -> bool:
    return any(isinstance(item, Expr) for item in items)


def _fold(node: Node, arguments: list[Array]) -> Array:
    if isinstance(node.op, table.Size):
        return np.array(node.op.dim, object)
    if node.op.symbolic_dims:
        raise UndecidedError
    if all(argument.dtype != object for argument in arguments):
        return evaluate(node, arguments, NO_SIZES)
    if node.dtype not in (BOOL, INT32, INT64) or any(
        argument.dtype.kind not in "biO" for argument in arguments
    ):
        raise UndecidedError
    if max(map(_size, (node, *node.inputs))) > _MOST_SYMBOLIC_ELEMENTS:
        raise UndecidedError
    result = np.asarray(_fold_symbolic(node, arguments), object)
    # Python's integers do not wrap, as the model's do.
    if any(isinstance(item, int) and not -(2**63) <= item < 2**63 for item in result.flat):
        raise UndecidedError
    return result if _is_symbolic(result.flat) else result.astype(np.int64).astype(node.dtype.numpy)


def _fold_symbolic(node: Node, arguments: list[Array]) -> Any:
    op = node.op
    arguments = [
        argument.astype(np.int64) if argument.dtype != object else argument for argument in arguments
    ]
    if op.kind in (Kind.VIEW, Kind.STORE) or (isinstance(op, table.Gather) and arguments[1].dtype != object):
        return op.reference(NO_SIZES, arguments[0].astype(object), *arguments[1:])
    name = op.combiner if isinstance(op, table.Reduce) else op.name
    function = (_ON_TRUTHS if node.dtype is BOOL else _ON_INTEGERS).get(name)
    if function is None:
        raise UndecidedError
    if isinstance(op, table.Reduce):
        each = np.frompyfunc(function, 2, 1)
        return functools.reduce(lambda x, axis: each.reduce(x, axis, keepdims=True), op.axes, arguments[0])
    return np.frompyfunc(function, len(arguments), 1)(*(argument.astype(object) for argument in arguments))
