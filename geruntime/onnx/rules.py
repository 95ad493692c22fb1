"""The table of ONNX ops, and the builder that each row writes its primitives to."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np

from geruntime.core.dtypes import INT64, DType
from geruntime.core.errors import GeTypeError, UnsupportedError
from geruntime.graph import composites, dims
from geruntime.graph.block_quantized import Blocks
from geruntime.graph.bodies import Body
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.faults import Fault
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_ELEMENTS, MAX_NODES, LimitError
from geruntime.graph.reference_ops import Array, widen
from geruntime.graph.routines import Routine
from geruntime.graph.table import Function
from geruntime.onnx.containers import Value
from geruntime.onnx.folding import Folder, UndecidedError, is_unknown
from geruntime.onnx.tensors import PackedType

OLDEST_OPSET = 7
NEWEST_OPSET = 29
ASSUMED = "these sizes need a graph of their own"

# What is an attribute in old opsets and an input in new ones.
Static: TypeAlias = Node | Sequence[Any]
Lower = TypeVar("Lower", bound=Callable[..., Value | Sequence[Value]])


class OnnxBuilder(Builder):
    """A Builder that knows the opset, and can read the values of nodes that follow from constants and sizes."""

    def __init__(self, opset: int, run_counter: Routine) -> None:
        super().__init__()
        self.opset, self.run_counter = opset, run_counter
        # How many outputs the ONNX node at hand has.
        self.output_count = 0
        self.folder = Folder()
        # The values whose bytes each hold an element of a smaller type.
        self.packed: dict[Node, PackedType] = {}
        # The dequantised matrices whose columns a product can read as they are stored.
        self.columns_in_blocks: dict[Node, Blocks] = {}
        # The number of the trip of each loop around the node at hand.
        self.trips: list[Node] = []
        # Whether the graph is only for some of the sizes that the model takes.
        self.has_assumed = False
        # What a run's random numbers follow from, without a seed and with one, and how many ops have drawn some.
        self.entropy: Node | None = None
        self.run_number: Node | None = None
        self.draws = 0
        # The symbol of each formula that has been bound, in the open body or around it.
        self._bound: dict[Dim, Dim] = {}

    @contextmanager
    def body(self, body: Body | None = None) -> Iterator[Body]:
        around = self._bound
        self._bound = dict(around)
        try:
            with super().body(body) as opened:
                yield opened
        finally:
            self._bound = around

    @contextmanager
    def on_trip(self, number: Node) -> Iterator[None]:
        """Add the nodes of a loop's body."""
        self.trips.append(number)
        try:
            yield
        finally:
            self.trips.pop()

    def outside(self) -> AbstractContextManager[Body]:
        """Add nodes to the graph itself, ahead of any loop or branch that is open."""
        return super().body(Body(self._around[0] if self._around else self.nodes))

    def is_bound(self, dim: Dim) -> bool:
        """Tell whether a size depends on values."""
        labels = dims.symbols_in(dim)
        return bool(labels) and not labels <= dims.symbols_among(x.shape for x in self.inputs.values())

    def assume(self, dim: Dim, value: Dim) -> None:
        """Build on as if two sizes were equal. Feeds for which they are not get another graph."""
        if dim != value:
            if dims.when_large(dim - value) or self.is_bound(dim - value):
                raise UndecidedError
            self.require(dim, [value], ASSUMED)
            self.has_assumed = True

    def refuse(self, what: str) -> NoReturn:
        """Decline something that ONNX allows."""
        self.fail(f"{what} is not supported", UnsupportedError)

    def apply(self, op: Function | str, *operands: Node | float | Dim) -> Node:
        """Add an elementwise op. A number takes the dtype of the nodes beside it."""
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Node))
        return super().apply(op, *(x if isinstance(x, Node) else self.scalar(x, dtype) for x in operands))

    def formulas(self, given: Static) -> list[Dim]:
        """Return the elements of an integer attribute or input. `is_unknown` tells those that need a run."""
        if not isinstance(given, Node):
            return list(given)
        if given.dtype.kind not in "biu":
            self.fail(f"expected integers, got {given.dtype}", GeTypeError)
        try:
            elements = self._elements(given)
        except UndecidedError:
            if not self.folder.depends_on_values(given, self.is_bound):
                raise
            elements = self.folder.formulas(given).ravel()
        return [int(dim) if isinstance(dim, bool) else dim for dim in elements.tolist()]

    def entries(self, given: Static) -> list[Dim | Node]:
        """Return the same elements, with a 0-d int64 for each that needs a run."""
        return [
            self._element(given, at) if isinstance(given, Node) and is_unknown(formula) else formula
            for at, formula in enumerate(self.formulas(given))
        ]

    def _element(self, x: Node, at: int) -> Node:
        return self.cast(
            self.reshape(composites.span(self, composites.flattened(self, x), 0, at, 1), ()), INT64
        )

    def entry(self, given: Node) -> Dim | Node:
        """Return the one element of an input."""
        (only,) = self.entries(given)
        return only

    def as_node(self, entry: Dim | Node) -> Node:
        """Return such an element as a 0-d int64."""
        return entry if isinstance(entry, Node) else self.scalar(entry, INT64)

    def sizes(self, given: Static) -> list[Dim]:
        """Return elements that must not be negative. Each that needs a run becomes a new symbol."""
        formulas = self.formulas(given)
        for formula, entry in zip(formulas, self.entries(given), strict=True):
            if isinstance(entry, Node) and formula not in self._bound:
                self._bound[formula] = self.bind_size(entry, MAX_ELEMENTS)
        return [self._bound.get(formula, formula) for formula in formulas]

    def dims(self, given: Static) -> list[Dim]:
        """Return elements of either sign. Each that needs a run becomes the difference of two new symbols."""

        def signed(x: Node) -> Dim:
            above, below = (self.apply("maximum", part, 0) for part in (x, self.apply("negative", x)))
            return self.bind_size(above, MAX_ELEMENTS) - self.bind_size(below, MAX_ELEMENTS)

        return [signed(entry) if isinstance(entry, Node) else entry for entry in self.entries(given)]

    def ints(self, given: Static) -> list[int]:
        """Return the elements of an integer attribute or static input, which must not be symbolic."""
        return [self.fixed(dim) for dim in self.formulas(given)]

    def floats(self, given: Static) -> list[float]:
        """Return the elements of a float attribute or static input."""
        if not isinstance(given, Node):
            return list(given)
        return list(widen(self._elements(given)).tolist())

    def _elements(self, given: Node) -> Array:
        value = self.folder.value(given)
        if value.size > MAX_NODES:  # the longest list is Split's, with a length for each node that it gives
            self.fail(f"a list of sizes or axes has over {MAX_NODES:,} entries", LimitError)
        return value.ravel()

    def nonnegative(self, indices: Node) -> Node:
        """Return int64 indices that ONNX does not count from the end. A run fails if one is negative."""
        self.check_indices(self.cast(self.apply("less", indices, 0), INT64), 1, Fault.NEGATIVE_INDEX)
        return indices

    def fixed(self, dim: Dim | Node) -> int:
        """Return a dimension that must not be symbolic. If it is, the model gets a graph for each shape."""
        if not isinstance(dim, int):
            raise UndecidedError
        return dim

    def literal(self, value: Array, dtype: DType = INT64) -> Node:
        """Add a folded value, whose elements may be symbolic."""
        if value.dtype != object:
            return self.constant(value)
        parts = [self.scalar(dim, dtype) for dim in value.flat]
        flat = parts[0] if value.size == 1 else self.concat([self.reshape(part, [1]) for part in parts], 0)
        node = self.reshape(flat, value.shape)
        self.folder.known[node] = value
        return node

    def vector(self, sizes: Sequence[Dim]) -> Node:
        """Add some sizes as an int64 vector."""
        is_fixed = all(isinstance(size, int) for size in sizes)
        return self.literal(np.array(sizes, np.int64 if is_fixed else object))


@dataclass(frozen=True, slots=True)
class Rule:
    """How one ONNX op becomes primitives."""

    # Takes the builder, then the inputs by position and the attributes by name. The schema gives their
    # defaults, so a parameter has one of its own only if some opset's schema does not.
    lower: Callable[..., Value | Sequence[Value]]
    parameters: tuple[str, ...]
    # Positions of the inputs whose values decide the graph's structure.
    static: frozenset[int]
    # Positions of those whose values decide a size, or what runs, while one graph serves for all.
    varying: frozenset[int]
    # Positions of the inputs that matter only for their shape or dtype.
    unread: frozenset[int]
    # Whether narrow floats are computed in float32, and the first output, or all, rounded once at the end.
    widens: bool | Literal["all"]
    # What ONNX allows and the rule refuses, for the manual.
    limits: str
    # Whether it takes any number of inputs. ONNX's checker lets those be left out.
    is_variadic: bool
    # Whether an input may have a packed type.
    reads_packed: bool
    # Whether an input may be a sequence or an optional.
    containers: bool
    # How many of a variadic op's first inputs may be left out.
    optional: int


RULES: dict[str, Rule] = {}


def lowers(
    op_type: str,
    *,
    static: str = "",
    varying: str = "",
    unread: str = "",
    widens: bool | Literal["all"] = False,
    limits: str = "",
    reads_packed: bool = False,
    containers: bool = False,
    optional: int = 0,
    attributes: str = "",
) -> Callable[[Lower], Lower]:
    """Make a function the rule for `op_type`.

    `static`, `varying` and `unread` name some of its parameters, and `attributes` those that it takes as **keywords.
    """

    def register(lower: Lower) -> Lower:
        declared = inspect.signature(lower).parameters
        parameters = tuple(declared)[1:]
        is_variadic = any(entry.kind is entry.VAR_POSITIONAL for entry in declared.values())
        roles = (frozenset(map(parameters.index, names.split())) for names in (static, varying, unread))
        RULES[op_type] = Rule(
            lower, (*parameters, *attributes.split()), next(roles), next(roles), next(roles), widens, limits,
            is_variadic, reads_packed, containers, optional,
        )  # fmt: skip
        return lower

    return register
