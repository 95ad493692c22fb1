"""A graph as plain data and named arrays, and back. Saved models hold this, so what it reads must never shrink.

A record gives a node's op by name, its inputs by position and its parameters, and nothing that follows from
those. Reading it is building it: the Builder derives every dtype and shape again and makes every check, so no
record, however it was edited, gives a graph whose kernels leave their buffers.
"""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from string import Formatter
from typing import Any, TypeAlias, TypeVar

from geruntime.core.dtypes import INT64, DType, as_dtype
from geruntime.core.errors import UnsupportedError
from geruntime.graph import dims, table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Atom, Dim, Shape
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.reference_ops import Array
from geruntime.graph.table import OPS, Kind

Record: TypeAlias = dict[str, Any]
Item = TypeVar("Item")

# The ops for which the shape is a parameter.
_SHAPED = (table.INPUT, table.IOTA, table.RESHAPE, table.BROADCAST, table.SLICE)


def write_graph(graph: Graph) -> tuple[Record, dict[str, Array]]:
    """Return the record of a graph, and the constants and the variables' present values that it names."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    # By identity, which is what tells one layer from the next.
    used = [node.origin for node in graph.nodes] + [fact.origin for fact in graph.requirements]
    origins = {id(origin): origin for origin in used}
    origin_numbers = {key: number for number, key in enumerate(origins)}
    arrays: dict[str, Array] = {}
    formulas = _Formulas()

    def node_record(node: Node) -> Record:
        record: Record = {"op": node.op.name, "name": node.name, "origin": origin_numbers[id(node.origin)]}
        record["inputs"] = [numbers[source] for source in node.inputs]
        if node.op in (table.CONSTANT, table.VARIABLE):
            record["tensor"] = key = f"{numbers[node]}.{node.name}"
            arrays[key] = (
                node.attributes["value"] if node.op is table.CONSTANT else node.attributes["variable"].value
            )
            return record
        if node.op in (table.INPUT, table.CAST):
            record["dtype"] = node.dtype.name
        if node.op in _SHAPED:
            record["shape"] = formulas.write(node.shape)
        if node.op is table.SLIDE:
            record["size"] = formulas.write(node.shape[-1])
        if node.op.expression is not None:
            record["registered"] = True
        return record | {key: formulas.write(value) for key, value in node.attributes.items()}

    def named(nodes: Mapping[str, Node]) -> list[list[str | int]]:
        return [[name, numbers[node]] for name, node in nodes.items()]

    record = {
        "formulas": formulas.records,
        "origins": [_write_origin(origin) for origin in origins.values()],
        "nodes": [node_record(node) for node in graph.nodes],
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
        """Return an integer, a dimension or nested tuples of them as plain data."""
        if isinstance(value, tuple | list):
            return [self.write(item) for item in value]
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
        self._read: list[Node] = []
        self._labels: set[str] = set()
        self._formulas: list[Dim] = []

    def graph(self) -> Graph:
        for formula in checked(self._record.get("formulas", []), list):
            self._formulas.append(self._dim(formula))
        # First, so that a wrong shape gets the message that it got before the model was saved.
        for fact in checked(self._record["requirements"], list):
            self._requirement(fact)
        for record in checked(self._record["nodes"], list):
            self.origin, known = _at(self._origins, record["origin"]), len(self.nodes)
            node = self._node(record, [_at(self._read, number) for number in checked(record["inputs"], list)])
            if node in self.nodes[known:]:
                node.name = checked(record["name"], str)
            self._read.append(node)
        self.origin = Origin()
        inputs = self._inputs()
        for pair in checked(self._record["updates"], list):
            variable, value = (_at(self._read, number) for number in pair)
            if variable.op is not table.VARIABLE or (variable.dtype, variable.shape) != (
                value.dtype,
                value.shape,
            ):
                self.fail(f"{value.name} cannot be assigned to {variable.name}")
            self.updates[variable] = value
        outputs, aliases = self._named("outputs"), self._named("aliases")
        return Graph(tuple(self.nodes), inputs, outputs, self.updates, tuple(self.requirements), aliases)

    def _named(self, key: str) -> dict[str, Node]:
        return {checked(name, str): _at(self._read, at) for name, at in checked(self._record[key], list)}

    def _inputs(self) -> dict[str, Node]:
        inputs, fed = self._named("inputs"), {node for node in self.nodes if node.op is table.INPUT}
        if len(inputs) != len(fed) or set(inputs.values()) != fed:
            self.fail("the list of inputs does not match the input nodes")
        labels = {dims.label_of(size) for node in fed for size in node.shape if not isinstance(size, int)}
        if None in labels or not self._labels <= labels:
            self.fail("a dimension does not follow from the inputs' shapes")
        return inputs

    def _requirement(self, record: Record) -> None:
        self.origin, message = _at(self._origins, record["origin"]), checked(record["complaint"], str)
        details = [
            self._shape(item) if isinstance(item, list) else self._dim(item)
            for item in checked(record["details"], list)
        ]
        fields = [field for _, *field in Formatter().parse(message) if field[0] is not None]
        if len(fields) > len(details) or any(map(any, fields)):
            self.fail("a requirement's message may hold only a bare {} for each detail")
        self.require(self._dim(record["dim"]), self._shape(record["allowed"]), message, *details)

    def _dim(self, record: Any) -> Dim:
        match list(record.items()) if isinstance(record, dict) else None:
            case None:
                return checked(record, int)
            case [("symbol", str(label))]:
                self._labels.add(label)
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

    def _slice_in(self, x: Node, record: Record, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        """Return the starts and steps of a slice, requiring that it lies within x."""
        starts, steps = self._shape(record["starts"]), _integers(record["steps"])
        message = ("a slice of shape {} at {} does not lie within shape {}", shape, starts, x.shape)
        for length, start, step, size in zip(x.shape, starts, steps, shape, strict=True):
            if step == 0:
                self.fail("a slice's step cannot be zero")
            if (start, step, size) != (0, 1, length):
                is_used = dims.minimum(size, 1)  # an empty slice may start anywhere
                last = start + (size - 1) * step
                lowest, highest = (start, last) if step > 0 else (last, start)
                self.require_at_most(0, is_used * lowest, *message)
                self.require_at_most(is_used * (highest + 1), length, *message)
        return starts, steps

    def _product_operands(self, inputs: list[Node], least_rank: int) -> list[Node]:
        if any(x.rank < least_rank or x.dtype.itemsize < 4 for x in inputs):
            self.fail(f"a product takes operands of 32 bits or more, with {least_rank} axes or more")
        return inputs

    def _node(self, record: Record, inputs: list[Node]) -> Node:
        name = checked(record["op"], str)
        if record.get("registered"):
            if name not in OPS or OPS[name].expression is None:
                raise UnsupportedError(
                    f"it uses the op {name!r}; define that with register_op before loading"
                )
            return self.apply(name, *inputs)
        match name, inputs:
            case "input", []:
                return self.add(table.INPUT, (), _dtype(record), self._shape(record["shape"]))
            case "constant", []:
                return self.constant(self._arrays[record["tensor"]])
            case "variable", []:
                variable = self._new_variable(self._arrays[record["tensor"]])
                return self.add(table.VARIABLE, (), variable.dtype, variable.shape, variable=variable)
            case "size", []:
                return self.scalar(self._dim(record["dim"]), INT64)
            case "iota", []:
                (length,) = self._shape(record["shape"])
                return self.iota(length)
            case "cast", [x]:
                return self.cast(x, _dtype(record))
            case "where", [condition, yes, no]:
                return self.where(condition, yes, no)
            case "reshape", [x]:
                return self.reshape(x, self._shape(record["shape"]))
            case "transpose", [x]:
                return self.transpose(x, _integers(record["permutation"]))
            case "broadcast", [x]:
                return self.broadcast_to(x, self._shape(record["shape"]))
            case "slice", [x]:
                shape = self._shape(record["shape"])
                return self.slice(x, *self._slice_in(x, record, shape), shape)
            case "update_slice", [x, part]:
                return self.update_slice(x, part, *self._slice_in(x, record, part.shape))
            case "slide", [x]:
                axis, step, dilation = _integers([record["axis"], record["step"], record["dilation"]])
                return self.slide(x, self.axis(axis, x.rank), self._dim(record["size"]), step, dilation)
            case "concat", _:
                return self.concat(inputs, _integer(record["axis"]))
            case "gather", [x, indices]:
                return self.gather(x, indices, _integer(record["axis"]))
            case "sum" | "prod" | "max" | "min", [x]:
                return self.reduce(OPS[name], x, _integers(record["axes"]))
            case "cumsum", [x]:
                return self.cumsum(x, _integer(record["axis"]))
            case "matmul", [_, _]:
                return self.matmul(*self._product_operands(inputs, 2))
            case "conv", [_, _]:
                x, filters = self._product_operands(inputs, 3)
                strides, dilations = _integers(record["strides"]), _integers(record["dilations"])
                return self.conv(x, filters, strides, dilations, _integer(record["groups"]))
        if name not in OPS or OPS[name].kind is not Kind.ELEMENTWISE or name in ("cast", "where"):
            self.fail(f"there is no op {name!r} of {len(inputs)} inputs")
        return self.apply(name, *inputs)


def _dtype(record: Record) -> DType:
    return as_dtype(checked(record["dtype"], str))
