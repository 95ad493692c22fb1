"""A graph as plain data and named arrays, and back. Saved models hold this, so what it reads must never shrink.

A record gives a node's op by name, its inputs by position and its attributes, and nothing that follows from
those. Reading it is building it: each op's rule derives every dtype and shape again and makes every check, so no
record, however it was edited, gives a graph whose kernels leave their buffers.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from pathlib import PurePath
from string import Formatter
from typing import Any, TypeAlias, TypeVar, get_type_hints

from geruntime.core.dtypes import DType, as_dtype
from geruntime.core.errors import UnsupportedError
from geruntime.graph import (  # noqa: F401  # which enter their ops in the table
    attention,
    block_quantized,
    convolution,
    dims,
    kv_cache,
    onnx_routines,
    scatter,
    table,
)
from geruntime.graph.bodies import Body, body_graph
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES, Atom, Dim, Shape
from geruntime.graph.faults import Fault
from geruntime.graph.host import HostCall
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.limits import MAX_ELEMENTS, MAX_NODES, LimitError
from geruntime.graph.op import OPS, Ints, Op
from geruntime.graph.reference_ops import Array
from geruntime.graph.routines import Routine, allowed
from geruntime.graph.verifier import verify_interface

Record: TypeAlias = dict[str, Any]
Item = TypeVar("Item")


def write_graph(graph: Graph) -> tuple[Record, dict[str, Array]]:
    """Return the record of a graph, and the constants and the variables' present values that it names."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    # By identity, which is what tells one layer from the next.
    used = [node.origin for node in graph.walk()] + [fact.origin for fact in graph.requirements]
    origins = {id(origin): origin for origin in used}
    origin_numbers = {key: number for number, key in enumerate(origins)}
    arrays: dict[str, Array] = {}
    formulas = _Formulas()

    def node_record(node: Node, numbers: Mapping[Node, int], scope: str = "") -> Record:
        if node.op.is_internal:
            raise UnsupportedError(f"{node.origin}: a model file cannot hold the op {node.op.name!r}")
        if isinstance(node.op, HostCall) and not node.op.routine.is_allowed:
            raise UnsupportedError(
                f"{node.origin}: a model file can name NumPy's and scipy.special's functions, and not {node.op}"
            )
        record: Record = {"op": node.op.name, "name": node.name, "origin": origin_numbers[id(node.origin)]}
        record["inputs"] = [numbers[source] for source in node.inputs]
        place = f"{scope}{numbers[node]}"
        if isinstance(node.op, table.Constant | table.Variable):
            record["tensor"] = key = f"{place}.{node.name}"
            arrays[key] = node.op.reference(NO_SIZES)
            return record
        if isinstance(node.op, table.Function) and node.op.expression is not None:
            record |= {"registered": True, "sha256": node.op.digest}
        return record | {
            key: body_record(value, f"{place}/{key}/") if isinstance(value, Graph) else formulas.write(value)
            for key, value in node.op.attributes.items()
        }

    def body_record(body: Graph, scope: str) -> Record:
        own = {node: number for number, node in enumerate(body.nodes)}
        return {
            "nodes": [node_record(node, own, scope) for node in body.nodes],
            "inputs": [own[node] for node in body.inputs.values()],
            "outputs": [own[node] for node in body.results],
        }

    def named(nodes: Mapping[str, Node]) -> list[list[str | int]]:
        return [[name, numbers[node]] for name, node in nodes.items()]

    record = {
        "formulas": formulas.records,
        "origins": [_write_origin(origin) for origin in origins.values()],
        "nodes": [node_record(node, numbers) for node in graph.nodes],
        "inputs": named(graph.inputs),
        "outputs": named(graph.outputs),
        "aliases": named(graph.aliases),
        "updates": [[numbers[variable], numbers[value]] for variable, value in graph.updates.items()],
        "requirements": [
            {
                "dim": formulas.write(fact.dim),
                "allowed": formulas.write(fact.allowed),
                "complaint": fact.message,
                "details": formulas.write(fact.details),
                "origin": origin_numbers[id(fact.origin)],
            }
            for fact in graph.requirements
        ],
    }
    return record, arrays


def _write_origin(origin: Origin) -> Record:
    # Not the folder, which would tell the file's readers about its author's machine.
    file = PurePath(origin.file).name.strip("<>")
    return {
        "op_type": origin.op_type,
        "name": origin.name,
        "scope": origin.scope,
        "file": file,
        "line": origin.line,
    }


class _Formulas:
    """Writes dimensions. Each atom but a symbol is written once, in `records`, and referred to by position."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._references: dict[Atom, Record] = {}

    def write(self, value: Any) -> Any:
        """Return a dtype, an integer, a dimension or nested tuples of them as plain data."""
        if isinstance(value, tuple | list):
            return [self.write(item) for item in value]
        if isinstance(value, DType | Routine):
            return value.name
        if isinstance(value, str):
            return value
        if isinstance(value, Atom):
            return self._references[value]
        if not isinstance(value, dims.Expr):
            return int(value)
        for atom in dims.atoms_in(value, self._references):
            if atom.kind == "symbol":
                self._references[atom] = {"symbol": atom.key}
            else:
                self.records.append({atom.kind: self.write(atom.arguments)})
                self._references[atom] = {"formula": len(self.records) - 1}
        products = [
            self.write(factors if factors and scale == 1 else (scale, *factors))
            for factors, scale in value.terms
        ]
        terms = [factors[0] if len(factors) == 1 else {"product": factors} for factors in products]
        return terms[0] if len(terms) == 1 else {"sum": terms}


def read_graph(record: Record, arrays: Mapping[str, Array], new_variable: Callable[[Array], Any]) -> Graph:
    """Build the graph of a record.

    One that makes no sense raises ValueError, TypeError, LookupError, ArithmeticError or RecursionError.
    """
    return _Reader(record, arrays, new_variable).graph()


def checked(value: object, kind: type[Item]) -> Item:
    """Return a piece of plain data, which must be exactly a `kind`."""
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.60}")
    return value


def _integer(value: Any) -> int:
    if abs(checked(value, int)) >= 2**63:
        raise OverflowError("an integer does not fit in 64 bits")
    return int(value)


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(_integer, checked(values, list)))


def _at(items: list[Item], position: Any) -> Item:
    if not 0 <= _integer(position) < len(items):
        raise IndexError(f"entry {position} is used where there are only {len(items)}")
    return items[int(position)]


def _read_origin(record: Record) -> Origin:
    op_type, name, scope, file = (checked(record[key], str) for key in ("op_type", "name", "scope", "file"))
    # Python's brackets for "not a file", so that nothing which shows source lines opens it.
    return Origin(op_type, name, scope, file and f"<{file}>", _integer(record["line"]))


class _Reader(Builder):
    """A Builder that also checks what the front ends guarantee by construction."""

    def __init__(
        self, record: Record, arrays: Mapping[str, Array], new_variable: Callable[[Array], Any]
    ) -> None:
        super().__init__()
        self._record, self._arrays, self._new_variable = record, arrays, new_variable
        self._origins = [_read_origin(origin) for origin in checked(record["origins"], list)]
        self._formulas: list[Dim] = []
        # The shape of each pool's result, by origin.
        self._pooled = {
            node["origin"]: node["shape"]
            for node in checked(record["nodes"], list)
            if node["op"] == "reshape" and _at(self._origins, node["origin"]).op_type.endswith("Pool")
        }

    def graph(self) -> Graph:
        if len(checked(self._record["nodes"], list)) > MAX_NODES:
            raise LimitError(f"a graph has at most {MAX_NODES:,} nodes")
        for formula in checked(self._record.get("formulas", []), list):
            self._formulas.append(self._dim(formula))
        # First, so that a wrong shape gets the message that it got before the model was saved.
        for fact in checked(self._record["requirements"], list):
            self._requirement(fact)
        nodes = self._read_nodes(self._record, is_body=False)
        for target, value in checked(self._record["updates"], list):
            self.updates[_at(nodes, target)] = _at(nodes, value)
        inputs, outputs, aliases = (
            {checked(name, str): _at(nodes, at) for name, at in checked(self._record[key], list)}
            for key in ("inputs", "outputs", "aliases")
        )
        graph = Graph(tuple(self.nodes), inputs, outputs, self.updates, tuple(self.requirements), aliases)
        verify_interface(graph)
        return graph

    def _read_nodes(self, graph: Record, *, is_body: bool) -> list[Node]:
        """Add the nodes of a graph or a body, and return them. The checks that they need are added among them."""
        nodes: list[Node] = []
        limited: set[Shape] = set()
        for record in checked(graph["nodes"], list):
            self.origin = _at(self._origins, record["origin"])
            inputs = [_at(nodes, number) for number in checked(record["inputs"], list)]
            node = self._node(record, inputs)
            node.name, position = checked(record["name"], str), len(self.nodes) - 1
            node.op.check_bounds(self, *inputs)
            if node.shape not in limited and self._has_bound_size(node.shape):
                limited.add(node.shape)
                self._limit(node.shape)
            if self.nodes[position] is node:
                self.nodes.append(self.nodes.pop(position))  # behind its checks
            if is_body:
                self.bound_labels.update(node.op.binds)
            nodes.append(node)
        return nodes

    def _limit(self, shape: Shape) -> None:
        """Check as it runs what a plan checks of other shapes."""
        room: Dim = MAX_ELEMENTS
        for size in shape:
            self.require_at_most(0, size, "no array can have the shape {}", shape)
            self.require_at_most(size, room, "no array can have the shape {}", shape)
            room //= dims.maximum(size, 1)

    def _body(self, record: Any) -> Graph:
        origin, body, around = self.origin, Body([], self.requirements), Body(self.nodes, self.requirements)
        self._switch_to(body)
        nodes = self._read_nodes(checked(record, dict), is_body=True)
        self._switch_to(around)
        self.origin = origin
        inputs, outputs = (
            [_at(nodes, at) for at in checked(record[key], list)] for key in ("inputs", "outputs")
        )
        return body_graph(body.nodes, inputs, outputs)

    def _requirement(self, record: Record) -> None:
        self.origin, message = _at(self._origins, record["origin"]), checked(record["complaint"], str)
        details = [
            self._shape(item) if isinstance(item, list) else self._dim(item)
            for item in checked(record["details"], list)
        ]
        gaps = [field for _, *field in Formatter().parse(message) if field[0] is not None]
        if len(gaps) > len(details) or any(map(any, gaps)):
            self.fail("a requirement's message may hold only a bare {} for each detail")
        self.require(self._dim(record["dim"]), self._shape(record["allowed"]), message, *details)

    def _dim(self, record: Any) -> Dim:
        match list(record.items()) if isinstance(record, dict) else None:
            case None:
                return checked(record, int)
            case [("symbol", str(label))]:
                return dims.symbol(label)
            case [("formula", position)]:
                return _at(self._formulas, position)
            case [("broadcast", sizes)]:
                return dims.broadcast(*self._shape(sizes))
            case [("sum", terms)]:
                return sum(self._shape(terms))
            case [("product", factors)]:
                return dims.product(self._shape(factors))
            case [("positive", [argument])]:
                return dims.maximum(self._dim(argument), 0)
            case [("quotient", [dividend, divisor])]:
                return self._dim(dividend) // self._dim(divisor)
        raise ValueError(f"{record!r:.60} is not a dimension")

    def _shape(self, record: Any) -> Shape:
        return tuple(map(self._dim, checked(record, list)))

    def _node(self, record: Record, inputs: list[Node]) -> Node:
        name = checked(record["op"], str)
        found = OPS.get(name)
        is_users = isinstance(found, table.Function) and found.expression is not None
        if record.get("registered") and not is_users:
            raise UnsupportedError(f"it uses the op {name!r}; define that with register_op before loading")
        if is_users:  # Version 1 has the name alone.
            found = table.function(name, record.get("sha256"))
        if found is None or found.is_internal:
            self.fail(f"there is no op {name!r}")
        if found is table.Constant:
            return self.constant(self._arrays[record["tensor"]])
        if found is table.Variable:
            found = table.Variable(self._new_variable(self._arrays[record["tensor"]]))
        elif not isinstance(found, Op):
            found = found(**{key: self._attribute(kind, record[key]) for key, kind in _attribute_types(name)})
        if isinstance(found, table.Slide) and record["origin"] in self._pooled:
            # Version 1 has a step of 1 for any that fits only one window.
            step = MAX_ELEMENTS if self._pooled[record["origin"]][found.axis] == 1 else found.step
            (x,) = inputs
            return self.slide(x, found.axis, found.size, step, found.dilation)
        return self.add(found, *inputs)

    def _attribute(self, kind: object, record: Any) -> object:
        readers: dict[object, Callable[[Any], object]] = {
            int: _integer,
            bool: lambda number: bool(_integer(number)),
            Fault: lambda number: Fault(_integer(number)),
            Ints: _integers,
            Dim: self._dim,
            Shape: self._shape,
            Graph: self._body,
            DType: lambda name: as_dtype(checked(name, str)),
            Routine: lambda name: allowed(checked(name, str)),
            tuple[DType, ...]: lambda names: tuple(self._attribute(DType, x) for x in checked(names, list)),
            tuple[Shape, ...]: lambda shapes: tuple(map(self._shape, checked(shapes, list))),
            str: lambda text: checked(text, str),
        }
        return readers[kind](record)


@cache
def _attribute_types(name: str) -> list[tuple[str, object]]:
    op: Any = OPS[name]
    hints = get_type_hints(op)
    return [(field.name, hints[field.name]) for field in fields(op)]
