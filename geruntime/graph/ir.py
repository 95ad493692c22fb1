"""The graph: nodes in topological order, each computing one value of a known dtype and a symbolic shape."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from textwrap import indent
from typing import Any

from geruntime.core.dtypes import DType
from geruntime.core.errors import GeError, GeValueError, did_you_mean
from geruntime.core.forks import cached_property
from geruntime.core.hooks import Displayable
from geruntime.graph.dims import Dim, Shape, format_shape, symbols_among
from geruntime.graph.op import Op, Type
from geruntime.graph.table import Constant

# The names that IPython and ipykernel make up for a cell, which mean nothing to a reader.
_CELL_FILE = re.compile(r"^<ipython-input-|/ipykernel_\d+/\d+\.py$")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a node came from. All the nodes that one NumPy call or ONNX node became share one."""

    op_type: str = ""
    name: str = ""
    scope: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        file = self.file
        if _CELL_FILE.search(file):
            file = "cell" if self.scope.startswith("<") else self.scope
        place = f"{file}, line {self.line}" if self.line else self.name
        return f"{self.op_type} ({place})" if place else self.op_type


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One op and the value that it gives. Nodes compare by identity, and passes replace them, never edit."""

    op: Op
    inputs: tuple[Node, ...]
    dtype: DType
    shape: Shape
    origin: Origin
    name: str

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        """The graphs that it holds, if it is a loop or a branch."""
        return self.op.bodies if isinstance(self.op, Holder) else ()

    @property
    def has_results(self) -> bool:
        """Whether it has no value of its own, and is read through its results."""
        return isinstance(self.op, Compound)

    @property
    def is_static(self) -> bool:
        """Whether no symbol is in its shape or its op's attributes."""
        return all(isinstance(size, int) for size in self.shape) and not self.op.symbolic_dims

    def __repr__(self) -> str:
        arguments = [node.name for node in self.inputs]
        if not isinstance(self.op, Constant):
            shown = self.op.attributes.items()
            hidden = ("dtype", "shape", "dtypes", "shapes", "new_sizes")
            arguments += [f"{key}={x}" for key, x in shown if key not in hidden and not isinstance(x, Graph)]
        elif all(size == 1 for size in self.shape):
            arguments.append(str(self.op.value.flat[0]))
        kind = "" if self.has_results else f": {self.dtype}{format_shape(self.shape)}"
        return f"{self.name}{kind} = {self.op.name}({', '.join(arguments)})"


class Compound(Op):
    """An op with several results: a loop, a branch or a host task."""

    @property
    def result_types(self) -> list[Type]:
        """The dtype and the shape of each result."""
        raise NotImplementedError


class Holder(Compound):
    """An op that holds graphs. control.py has the two."""

    @property
    def bodies(self) -> tuple[Graph, ...]:
        """The graphs."""
        raise NotImplementedError

    def with_bodies(self, bodies: Sequence[Graph]) -> Holder:
        """Return the same op on other graphs."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Requirement:
    """A fact about sizes that could not be proved, and so is checked for each new set of input shapes."""

    dim: Dim
    allowed: tuple[Dim, ...]
    # What goes wrong otherwise, with a {} for each entry of `details`.
    message: str = field(compare=False)
    details: tuple[Dim | Shape, ...] = field(compare=False)
    origin: Origin = field(compare=False)
    error: type[GeError] = field(default=GeValueError, compare=False)

    @property
    def labels(self) -> frozenset[str]:
        """The symbols that it speaks of."""
        return symbols_among([self.dim, self.allowed, *self.details])


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Displayable):
    """A computation on tensors, as `trace` and `from_onnx` give it and `compile` takes it."""

    # First, so that pickling meets each node after its inputs and never recurses deeply.
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    # Each variable or input that a run assigns, with its new value.
    updates: Mapping[Node, Node] = field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    # Names besides the nodes' own: a value may have several.
    aliases: Mapping[str, Node] = field(default_factory=dict)
    # The ONNX model that it was imported from, without the large weights, which are among its constants.
    onnx: bytes = b""

    @property
    def results(self) -> list[Node]:
        """The values that outlive a run."""
        return [*self.outputs.values(), *self.updates.values()]

    @cached_property
    def input_positions(self) -> dict[Node, int]:
        """The position of each input node."""
        return {node: position for position, node in enumerate(self.inputs.values())}

    @cached_property
    def depth(self) -> int:
        """How deep loops and branches nest in it."""
        return max((1 + body.depth for node in self.nodes for body in node.bodies), default=0)

    def walk(self) -> Iterator[Node]:
        """Yield every node, each holder before those of its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    @cached_property
    def given_labels(self) -> frozenset[str]:
        """The symbols in the inputs' shapes. Any other is bound by a node."""
        return symbols_among(node.shape for node in self.inputs.values())

    @cached_property
    def late_requirements(self) -> dict[Requirement, frozenset[str]]:
        """The requirements on sizes that nodes bind, each with its symbols."""
        return {fact: fact.labels for fact in self.requirements if not fact.labels <= self.given_labels}

    @cached_property
    def dynamic_shapes(self) -> dict[Shape, Origin]:
        """Each shape that depends on the inputs' sizes, and where it first arises."""
        shapes = {node.shape: node.origin for node in reversed([*self.walk()])}
        given = self.given_labels
        return {shape: shapes[shape] for shape in shapes if (own := symbols_among(shape)) and own <= given}

    @property
    def names(self) -> dict[str, Node]:
        """The node that each name stands for, at any depth. Outer names hide inner ones."""
        inner = {name: x for node in self.nodes for body in node.bodies for name, x in _inner_names(body)}
        return (
            inner | {node.name: node for node in self.nodes} | {**self.aliases, **self.inputs, **self.outputs}
        )

    def find(self, name: str) -> Node:
        """Return the value called `name`, or the one that the source node of that name gave."""
        known = self.names
        if name not in known:
            hint = did_you_mean(str(name), known)
            raise GeValueError(f"the graph has no value or node named {name!r}{hint}")
        return known[name]

    def computing(self, names: Iterable[str]) -> Graph:
        """Return the graph that gives the named values as its outputs, and assigns no variable."""
        outputs = {name: self.find(name) for name in names}
        for name, node in outputs.items():
            if node.has_results or node not in self.nodes:
                where = "is" if node.has_results else "is inside"
                what = "a host task" if node.has_results and not node.bodies else "a loop or a branch"
                raise GeValueError(f"{name!r} {where} {what}, and has no one value; take a result of that")
        return replace(self, outputs=outputs, updates={}, onnx=b"")

    def __reduce__(self) -> tuple[type[Graph], tuple[Any, ...]]:
        return Graph, tuple(getattr(self, part.name) for part in fields(self))  # and nothing that is cached

    def __repr__(self) -> str:
        lines = []
        for node in self.nodes:
            lines.append(repr(node))
            for role, body in node.op.attributes.items() if node.bodies else ():
                if isinstance(body, Graph):
                    lines += [f"  {role}:", indent(repr(body), "    ")]
        lines += [f"{variable.name} <- {value.name}" for variable, value in self.updates.items()]
        return "\n".join([*lines, "return " + ", ".join(node.name for node in self.outputs.values())])


def _inner_names(body: Graph) -> Iterator[tuple[str, Node]]:
    for node in body.nodes:
        for inner in node.bodies:
            yield from _inner_names(inner)
        yield node.name, node
    yield from body.aliases.items()


class GraphFamily(ABC):
    """A source of graphs whose structure depends on the inputs: on their shapes, or on some of their values."""

    @abstractmethod
    def name_arguments(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Return the feeds of a call."""

    @abstractmethod
    def key(self, feeds: Mapping[str, Any]) -> Hashable:
        """Return something that is equal for feeds that share a graph."""

    @abstractmethod
    def specialize(self, feeds: Mapping[str, Any]) -> Graph:
        """Build the graph for these feeds. It may leave out of its inputs those that only decide its shape."""
