"""The table of ONNX ops, and the builder that each row writes its primitives to."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from geruntime.core.dtypes import INT64, DType
from geruntime.core.errors import GeTypeError, UnsupportedError
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_NODES, LimitError
from geruntime.graph.reference_ops import Array, widen
from geruntime.graph.table import Function
from geruntime.onnx.folding import Folder, UndecidedError
from geruntime.onnx.tensors import PackedType

OLDEST_OPSET = 7
NEWEST_OPSET = 29

# What is an attribute in old opsets and an input in new ones.
Static: TypeAlias = Node | Sequence[Any]
Lower = TypeVar("Lower", bound=Callable[..., Node | Sequence[Node]])


class OnnxBuilder(Builder):
    """A Builder that knows the opset, and can read the values of nodes that follow from constants and sizes."""

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        # How many outputs the ONNX node at hand has.
        self.output_count = 0
        self.folder = Folder()
        # The values whose bytes each hold an element of a smaller type.
        self.packed: dict[Node, PackedType] = {}

    def refuse(self, what: str) -> NoReturn:
        """Decline something that ONNX allows."""
        self.fail(f"{what} is not supported", UnsupportedError)

    def apply(self, op: Function | str, *operands: Node | float | Dim) -> Node:
        """Add an elementwise op. A number takes the dtype of the nodes beside it."""
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Node))
        return super().apply(op, *(x if isinstance(x, Node) else self.scalar(x, dtype) for x in operands))

    def dims(self, given: Static) -> list[Dim]:
        """Return the elements of an integer attribute or static input. They may be symbolic."""
        if not isinstance(given, Node):
            return list(given)
        if given.dtype.kind not in "biu":
            self.fail(f"expected integers, got {given.dtype}", GeTypeError)
        return [int(dim) if isinstance(dim, bool) else dim for dim in self._elements(given).tolist()]

    def ints(self, given: Static) -> list[int]:
        """Return the elements of an integer attribute or static input, which must not be symbolic."""
        return [self.fixed(dim) for dim in self.dims(given)]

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

    def fixed(self, dim: Dim) -> int:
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
    lower: Callable[..., Node | Sequence[Node]]
    parameters: tuple[str, ...]
    # Positions of the inputs whose values decide the graph's structure.
    static: frozenset[int]
    # Positions of the inputs that matter only for their shape or dtype.
    unread: frozenset[int]
    # Whether narrow floats are computed in float32, and the first output rounded once at the end.
    widens: bool
    # What ONNX allows and the rule refuses, for the manual.
    limits: str
    # Whether it takes any number of inputs. ONNX's checker lets those be left out.
    is_variadic: bool
    # Whether an input may have a packed type.
    reads_packed: bool


RULES: dict[str, Rule] = {}


def lowers(
    op_type: str,
    *,
    static: str = "",
    unread: str = "",
    widens: bool = False,
    limits: str = "",
    reads_packed: bool = False,
) -> Callable[[Lower], Lower]:
    """Make a function the rule for `op_type`. `static` and `unread` name some of its parameters."""

    def register(lower: Lower) -> Lower:
        declared = inspect.signature(lower).parameters
        parameters = tuple(declared)[1:]
        is_variadic = any(entry.kind is entry.VAR_POSITIONAL for entry in declared.values())
        static_at, unread_at = (frozenset(map(parameters.index, names.split())) for names in (static, unread))
        RULES[op_type] = Rule(
            lower, parameters, static_at, unread_at, widens, limits, is_variadic, reads_packed
        )
        return lower

    return register
