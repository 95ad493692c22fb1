"""The ops of loops and branches. Only `loop` and `if` hold graphs.

A body captures no value: its inputs are its holder's operands. It does see every size symbol around it.
"""

from collections.abc import Sequence
from dataclasses import replace

from geruntime.core.dtypes import BOOL, INT64
from geruntime.core.errors import GeTypeError
from geruntime.graph import dims
from geruntime.graph.checks import Checks, Value
from geruntime.graph.dims import Dim, Shape, Sizes
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Compound, Graph, Holder, Node
from geruntime.graph.limits import MAX_NESTING, LimitError
from geruntime.graph.op import Kind, Op, Type, row
from geruntime.graph.reference_ops import Array

CONDITION: Type = (BOOL, ())
# A holder's own value is empty. It only ties the results to it.
NOTHING: Type = (BOOL, (0,))


def _types(values: Sequence[Value]) -> list[Type]:
    return [(value.dtype, value.shape) for value in values]


def _require_types(check: Checks, what: str, values: Sequence[Value], wanted: list[Type]) -> None:
    if (found := _types(values)) != wanted:
        must, are = (", ".join(f"{dtype}{shape}" for dtype, shape in types) for types in (wanted, found))
        check.fail(f"{what} must be ({must}), not ({are})", GeTypeError)


def _require_body(check: Checks, body: Graph, operands: Sequence[Value], results: list[Type]) -> None:
    if body.depth >= MAX_NESTING:
        check.fail(f"loops and branches nest at most {MAX_NESTING} deep", LimitError)
    if body.updates:
        check.fail("a body cannot assign to an input or a variable")
    _require_types(check, "a body's inputs", [*body.inputs.values()], _types(operands))
    _require_types(check, "a body's outputs", body.results, results)
    inner = {label for node in body.nodes for label in node.op.binds}
    if inner & dims.symbols_among(shape for _, shape in results):
        check.fail("a size that is bound in a body cannot leave it")


@row("loop", Kind.CONTROL)
class Loop(Holder):
    """A while loop on (go, *carried, *invariants). Its results are the last carried values.

    The body takes (*carried, *invariants), and gives (go, *carried) for the next trip.
    """

    body: Graph
    carried: int

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Graph]) -> "Loop":
        return replace(self, body=bodies[0])

    @property
    def result_types(self) -> list[Type]:
        return _types(self.body.results[1:])

    def infer(self, check: Checks, go: Value, *operands: Value) -> Type:
        _require_types(check, "a loop's condition", [go], [CONDITION])
        if not 0 <= self.carried <= len(operands):
            check.fail(f"a loop cannot carry {self.carried} of {len(operands)} operands")
        _require_body(check, self.body, operands, [CONDITION, *_types(operands[: self.carried])])
        return NOTHING


@row("if", Kind.CONTROL)
class If(Holder):
    """Runs one of two bodies on all its operands but the first, which chooses. Its results are that body's."""

    then: Graph
    otherwise: Graph

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def with_bodies(self, bodies: Sequence[Graph]) -> "If":
        return If(*bodies)

    @property
    def result_types(self) -> list[Type]:
        return _types(self.then.results)

    def infer(self, check: Checks, condition: Value, *operands: Value) -> Type:
        _require_types(check, "a branch's condition", [condition], [CONDITION])
        for body in self.bodies:
            _require_body(check, body, operands, self.result_types)
        return NOTHING


@row("result", Kind.CONTROL)
class Result(Op):
    """One result of a loop, a branch or a host task."""

    index: int

    def infer(self, check: Checks, holder: Node) -> Type:
        types = holder.op.result_types if isinstance(holder.op, Compound) else []
        if not 0 <= self.index < len(types):
            check.fail(f"{holder.name} has no result {self.index}")
        return types[self.index]

    def reference(self, sizes: Sizes, results: Sequence[Array]) -> Array:
        return results[self.index]


@row("bind_size", Kind.CONTROL)
class BindSize(Op):
    """Gives `symbol` the value of a 0-d int64 for the rest of its graph, and fails unless that is 0 to `capacity`."""

    symbol: Dim
    capacity: Dim
    # For a batch, the size of a full one and of the last. A back end may then fail on a body with both, or a third.
    batches: Shape = ()
    fault = Fault.SIZE
    has_effect = True

    @property
    def label(self) -> str:
        """The symbol's."""
        return dims.label_of(self.symbol) or ""

    @property
    def binds(self) -> tuple[str, ...]:
        return (self.label,)

    def sizes_from(self, size: Array) -> dict[str, int]:
        return {self.label: int(size)}

    def infer(self, check: Checks, size: Value) -> Type:
        _require_types(check, "a size", [size], [(INT64, ())])
        if not self.label or self.label in dims.symbols_among([self.capacity, self.batches]):
            check.fail(f"{self.symbol} is no symbol to bind")
        check.require(len(self.batches), [0, 2], "batches are of two sizes, not {}", self.batches)
        return INT64, ()

    def reference(self, sizes: Sizes, size: Array) -> Array:
        if not 0 <= size <= sizes(self.capacity):
            raise self.fault.error(int(size), sizes(self.capacity))
        return size


def results_of(graph: Graph) -> dict[Node, list[Node]]:
    """Return the results of each node that has several, in order. One that the graph does not read is made up."""
    results = {
        node: [
            Node(Result(index), (node,), dtype, shape, node.origin, f"{node.name}/{index}")
            for index, (dtype, shape) in enumerate(node.op.result_types)
        ]
        for node in graph.nodes
        if isinstance(node.op, Compound)
    }
    for node in graph.nodes:
        if isinstance(node.op, Result):
            results[node.inputs[0]][node.op.index] = node
    return results
