"""Numbers with Python's own types, also where only a run knows which type a variable has."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from geruntime.core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, as_dtype
from geruntime.graph.bounds import is_within
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.op import Type
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.arguments import lift
from geruntime.tracing.promotion import convert
from geruntime.tracing.python_numbers import python_number
from geruntime.tracing.staging.trace import LoopTrace
from geruntime.tracing.staging.values import UNBOUND, Mixed, is_array
from geruntime.tracing.tracer import Scalar, Tracer

PYTHON_NUMBERS: dict[Any, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
NUMBERS = PYTHON_NUMBERS | {np.dtype(code).type: as_dtype(np.dtype(code)) for code in "?bBhHiIlLefdFD"}
# An op is traced once for each combination of its operands' types.
MAX_CASES = 64

Kinds = frozenset[Hashable]


def kinds_of(value: Any) -> Kinds | None:
    """Return what `value` may be, or None if that is neither a number nor a constant that may stand for one."""
    if type(value) is Mixed:
        return value.kinds
    if value is None or value is UNBOUND or type(value) is str:
        return frozenset([value])
    is_number = type(value) in NUMBERS or (isinstance(value, Scalar) and value.__class__ in NUMBERS)
    return frozenset([value.__class__]) if is_number else None


def is_only(value: Any, kind: type) -> bool:
    """Tell whether `value` is a number that always has this type."""
    return kinds_of(value) == frozenset([kind])


def number(trace: LoopTrace, node: Node, kind: Any) -> Tracer:
    """Return a 0-d value as a number of this type."""
    if kind in PYTHON_NUMBERS:
        return python_number(trace, node)
    return Tracer(trace, Memory(node), is_scalar=True)


def boolean(trace: LoopTrace, truth: Node | bool) -> Any:
    """Return a truth value as Python's bool."""
    return python_number(trace, truth) if isinstance(truth, Node) else truth


@cache
def _storage(kinds: Kinds) -> DType:
    dtypes = {NUMBERS[kind] for kind in kinds if kind in NUMBERS} or {BOOL}
    families = {dtype.kind for dtype in dtypes}
    widest = COMPLEX128 if "c" in families else FLOAT64 if "f" in families else INT64
    return dtypes.pop() if len(dtypes) == 1 else widest


@dataclass(frozen=True, slots=True)
class Number:
    """The form of a number: its value, and a tag for its type if it may have several."""

    kinds: Kinds

    @property
    def types(self) -> list[Type]:
        """The dtype and the shape of each node that holds it."""
        return [(_storage(self.kinds), ()), *[(INT64, ())] * (len(self.kinds) > 1)]

    def nodes(self, trace: LoopTrace, value: Any) -> list[Node]:
        """Return the nodes that hold `value`."""
        storage = _storage(self.kinds)
        if type(value) is Mixed:
            return [_widened(trace, value.node, storage), value.tag]
        kind = next(iter(kinds_of(value) or ()))
        node = convert(trace, value, NUMBERS[kind]) if kind in NUMBERS else trace.scalar(0, storage)
        return [_widened(trace, node, storage), trace.scalar(_tag(trace, kind), INT64)][: len(self.types)]

    def value(self, trace: LoopTrace, nodes: Iterator[Node]) -> Any:
        """Return the value that the next of these nodes hold."""
        node, kind = next(nodes), next(iter(self.kinds))
        if len(self.kinds) > 1:
            for other in _in_order(self.kinds):
                _tag(trace, other)
            return Mixed(next(nodes), node, self.kinds)
        return number(trace, node, kind) if kind in NUMBERS else kind

    def encoded(self, value: Any, tags: Sequence[Hashable]) -> list[Any] | None:
        """Return what to feed for a real value, or None if it has another form."""
        kind = type(value) if type(value) in NUMBERS else value
        if kinds_of(value) is None or kind not in self.kinds:
            return None
        storage = _storage(self.kinds)
        if kind in NUMBERS and NUMBERS[kind].kind in "iu":
            if (storage.kind in "fc" and abs(int(value)) > 2**53) or (
                kind is int and not -(2**63) <= value < 2**63
            ):
                return None
            value = NUMBERS[kind].numpy.type(value)
        stored = storage.numpy.type(value if kind in NUMBERS else 0)
        return [stored, np.int64(tags.index(kind))] if len(self.kinds) > 1 else [stored]

    def decoded(self, results: Iterator[Any], tags: Sequence[Hashable]) -> Any:
        """Return the real value that the next of these results hold."""
        stored = next(results)[()]
        kind: Any = tags[int(next(results))] if len(self.kinds) > 1 else next(iter(self.kinds))
        if kind not in NUMBERS:
            return kind
        return kind(stored if NUMBERS[kind].kind == "c" else stored.real)


def _in_order(kinds: Iterable[Hashable]) -> list[Any]:
    return sorted(kinds, key=repr)


def _tag(trace: LoopTrace, kind: Hashable) -> int:
    return trace.tags.setdefault(kind, len(trace.tags))


def _widened(trace: LoopTrace, node: Node, storage: DType) -> Node:
    is_exact = node in trace.narrowed or node.dtype.kind not in "iu" or storage.kind not in "fc"
    if not is_exact and not is_within(trace.bounds, node, -(2**53), 2**53):
        size = trace.apply("absolute", trace.cast(node, FLOAT64))
        trace.forbid(trace.apply("less_equal", trace.scalar(2.0**53, FLOAT64), size), Fault.LONG_INTEGER)
    return trace.cast(node, storage)


def has_kind(trace: LoopTrace, value: Any, kind: Hashable) -> Node | bool:
    """Return whether `value` is of this type, or is this constant."""
    kinds = kinds_of(value) or ()
    if type(value) is not Mixed or kind not in kinds:
        return kind in kinds
    return trace.apply("equal", value.tag, trace.scalar(_tag(trace, kind), INT64))


def without(trace: LoopTrace, value: Any, kind: Hashable) -> Any:
    """Return `value` where it is known not to be the constant `kind`."""
    if type(value) is not Mixed or kind not in value.kinds:
        return value
    return Number(value.kinds - {kind}).value(trace, iter([value.node, value.tag]))


def chosen(trace: LoopTrace, cases: Sequence[tuple[Node | bool, Any]]) -> Any:
    """Return the value of the first case whose condition holds, or else of the last."""
    values = [value for _, value in cases]
    if all(value is values[0] for value in values):
        return values[0]
    if all(type(value) is tuple and len(value) == len(values[0]) for value in values):
        return tuple(chosen(trace, [(when, x[at]) for when, x in cases]) for at in range(len(values[0])))
    if all(map(is_array, values)) and len({(x.node.dtype, x.node.shape) for x in values}) == 1:
        if any(x.is_view or x.memory.strides for x in values):
            trace.refuse("which array this gives depends on the type of a number; convert that with float()")
        return Tracer(trace, Memory(_picked(trace, [(when, value.node) for when, value in cases])))
    if None in (kinds := list(map(kinds_of, values))):
        trace.refuse(
            "the dtype of this depends on the type of a number; start it with the type that it ends with"
        )
    form = Number(frozenset().union(*filter(None, kinds)))
    columns = []
    for when, value in cases:
        premise, trace.premise = trace.premise, when if isinstance(when, Node) else None
        columns.append([(when, node) for node in form.nodes(trace, value)])
        trace.premise = premise
    return form.value(trace, map(partial(_picked, trace), zip(*columns, strict=True)))


def _picked(trace: LoopTrace, cases: Sequence[tuple[Node | bool, Node]]) -> Node:
    result = cases[-1][1]
    for when, node in cases[-2::-1]:
        result = node if node is result else trace.where(trace.condition(when), node, result)
    return result


def for_each_type(trace: LoopTrace, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, which writes nothing, for whichever types the numbers among them have.

    The cases mostly give the same nodes, and then nothing of them is left in the graph.
    """
    mixed = list(dict.fromkeys(_mixed_in(arguments)))
    if not mixed:
        return function(*arguments)
    combinations = list(product(*(_in_order(value.kinds) for value in mixed)))
    if len(combinations) > MAX_CASES:
        trace.refuse(
            "too many of these numbers change their types; start each with the type that it ends with"
        )
    cases, around = [], trace.premise
    for kinds in combinations:
        when = reduce(trace.conjunction, map(partial(has_kind, trace), mixed, kinds))
        known = {value: _as_kind(trace, value, kind) for value, kind in zip(mixed, kinds, strict=True)}
        trace.premise = trace.condition(trace.conjunction(around or True, when))
        try:
            cases.append((when, function(*_replaced(arguments, known))))
        except Exception:
            if NUMBERS.keys() >= set(kinds) or (kinds is combinations[-1] and not cases):
                raise
            trace.leave_to_python(True)  # which raises for None, too
        finally:
            trace.premise = around
    return chosen(trace, cases)


def _as_kind(trace: LoopTrace, value: Mixed, kind: Any) -> Any:
    return number(trace, trace.narrow(value.node, NUMBERS[kind]), kind) if kind in NUMBERS else kind


def _mixed_in(value: Any) -> Iterator[Mixed]:
    if type(value) is Mixed:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _mixed_in(item)


def _replaced(value: Any, known: dict[Mixed, Any]) -> Any:
    if isinstance(value, tuple | list):
        return (tuple if type(value) is tuple else list)(_replaced(item, known) for item in value)
    return known[value] if type(value) is Mixed else value


def truth_of(trace: LoopTrace, value: Any) -> Node | bool:
    """Return `bool(value)` for a number, an array of one element, or a constant."""
    if type(value) is Mixed:
        if NUMBERS.keys() >= value.kinds:
            return trace.cast(value.node, BOOL)
        return truth_of(trace, for_each_type(trace, lambda x: boolean(trace, truth_of(trace, x)), value))
    if not isinstance(value, Tracer):
        return bool(value)
    if any(size != 1 for size in value.last_node.shape):
        trace.fail("the truth value of an array is ambiguous; use .any() or .all()")
    return trace.cast(trace.reshape(lift(trace, value), ()), BOOL)
