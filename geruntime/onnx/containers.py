"""Sequences and optionals. Both exist only during an import: a graph holds their tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from geruntime.core.dtypes import DType
from geruntime.graph import composites
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Node
from geruntime.graph.limits import MAX_UNROLLED, LimitError
from geruntime.onnx.folding import UndecidedError


@dataclass(frozen=True, slots=True, eq=False)
class TensorSequence:
    """The entries along the first axis of `rows`, whose number need not be known, and then `items`."""

    dtype: DType
    items: tuple[Node, ...] = ()
    rows: Node | None = None
    # In a loop's body, it stands for what earlier trips appended, which cannot be read there.
    earlier: object = None

    def length(self) -> Dim:
        """Return the number of tensors."""
        if self.earlier:
            raise UndecidedError
        return len(self.items) + (self.rows.shape[0] if self.rows else 0)

    def listed(self, b: Builder) -> list[Node]:
        """Return each tensor."""
        if not isinstance(length := self.length(), int):
            raise UndecidedError
        if not (rows := self.rows):
            return list(self.items)
        if length > MAX_UNROLLED:
            b.fail(f"a sequence that is taken apart has at most {MAX_UNROLLED:,} tensors", LimitError)
        spans = (composites.span(b, rows, 0, at, 1) for at in range(length - len(self.items)))
        return [*(b.reshape(span, rows.shape[1:]) for span in spans), *self.items]

    def stacked(self, b: Builder) -> Node:
        """Return the tensors along a new first axis. They must be known to have one shape."""
        parts = [*([self.rows] if self.rows else []), *(b.reshape(x, (1, *x.shape)) for x in self.items)]
        if self.earlier or len({part.shape[1:] for part in parts}) != 1:
            raise UndecidedError
        return b.concat(parts, 0)


@dataclass(frozen=True, slots=True)
class Absent:
    """An optional that holds nothing. One that holds something is that value."""


Value: TypeAlias = Node | TensorSequence | Absent


class Subgraph(Protocol):
    """An attribute that is a graph, as a rule gets it."""

    def __call__(self, *arguments: Value) -> Sequence[Value]:
        """Add its nodes to the builder, and return its outputs."""
