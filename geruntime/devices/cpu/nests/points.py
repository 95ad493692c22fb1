"""Writes a pointwise loop inside out: each block of points takes all its trips, in vector C and in the nearest cache.

The loop's scalars run once by themselves, for their results and their checks, and then again for each block.
"""

from collections.abc import Sequence

from geruntime.codegen import vocabulary
from geruntime.codegen.elementwise_calls import converted, rounded
from geruntime.compiler.pointwise import Pointwise
from geruntime.core.dtypes import INT64
from geruntime.devices.cpu.nests import sharing
from geruntime.devices.cpu.nests.bodies import assign, variable, write_body
from geruntime.devices.cpu.nests.bounds import Bounds, Stretch
from geruntime.devices.cpu.nests.code import Code, as_dim
from geruntime.devices.cpu.nests.loops import LoopWriter
from geruntime.devices.cpu.nests.values import Uniform, Value
from geruntime.graph import dims, table
from geruntime.graph.bodies import body_graph
from geruntime.graph.control import Loop
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Node

# The vectors in a block. A small one settles sooner, and a large one spreads the cost of the scalars.
SETTLING_BLOCK, BLOCK = 16, 64
# One trip in so many is tested for whether it has changed anything.
TESTED_TRIPS = 8


def lanes_for(parts: Pointwise, register_bytes: int) -> int:
    """Return how many points a vector holds."""
    dtypes = (node.dtype for node in (*parts.state, *parts.steps, *parts.arrays))
    return register_bytes // max(4, *(x.itemsize // (2 if x.kind == "c" else 1) for x in dtypes))


class PointwiseWriter:
    """Writes an outermost loop whose operands are `values`, and leaves the carried ones there."""

    def __init__(
        self, code: Code, loop: Loop, parts: Pointwise, values: Sequence[Value], kept: set[str]
    ) -> None:
        self._code, self._body, self._parts, self._kept = code, loop.body, parts, kept
        self._values = dict(zip(loop.body.inputs.values(), values, strict=True))
        self._successors = dict(zip(self._values, loop.body.results[1:], strict=False))
        self._carried = [node for node in self._successors if node not in parts.state]
        self._invariants = [*values[loop.carried :]]
        self._size = SETTLING_BLOCK if parts.may_settle else BLOCK
        for node in (*parts.state, *parts.steps, *parts.arrays, *parts.scalars):
            code.includes.add(vocabulary.format_header(node.dtype))

    def write(self, go: Value) -> None:
        """Write it."""
        code, homes = self._code, [self._values[node] for node in self._carried]
        starts = [variable(code, value) for value in (go, *homes)]
        scalars = Loop(self._scalar_body([]), len(homes))
        LoopWriter(code, scalars, homes, self._invariants, self._kept, is_outermost=True).write(go, homes)

        count = code.integer(dims.product(code.shape(self._parts.shape)), "n")
        blocks = code.integer(
            f"{starts[0].term} ? ({count} - 1 + {self._points}) / ({self._points}) : 0", "n"
        )
        block, steady = as_dim(code.define(INT64, 0, "x", is_mutable=True)), set(code.variables)
        with code.aside() as lines:
            self._write_block(count, block, starts)
            code.write(f"{block}++;")
        stretch = Stretch(block, 1, blocks, lambda name: name != str(block) and name in steady | code.fixed)
        sharing.share(code, stretch, lines, [], {})

    @property
    def _points(self) -> str:
        return f"{self._size} * GE_LANES"

    def _scalar_body(self, also: Sequence[Node]) -> Graph:
        """Return the body without its points. It gives the values of `also` after its own results."""
        body, points = self._body, {*self._parts.state, *self._parts.steps}
        return body_graph(
            (node for node in body.nodes if node not in points),
            (node for node in body.inputs.values() if node not in points),
            [body.results[0], *(self._successors[node] for node in self._carried), *also],
        )

    def _write_block(self, count: Dim, block: Dim, starts: Sequence[Uniform]) -> None:
        code, parts = self._code, self._parts
        places = {node: f"now.s{at}[k]" for at, node in enumerate(parts.state)}
        places |= {node: f"given.s{at}[k]" for at, node in enumerate(parts.arrays)}
        code.write(
            f"const ge_span span = ge_stretch((ge_span){{0, {count}}}, {block} * {self._points}, {self._points});",
            "const int vectors = (span.end - span.begin + GE_LANES - 1) / GE_LANES;",
            self._record(parts.state, "now, before" if parts.may_settle else "now"),
            *([self._record(parts.arrays, "given")] if parts.arrays else []),
        )
        each_vector = "for (int64_t k = 0, i = span.begin; k < vectors; k++, i += GE_LANES)"
        with code.block(each_vector):
            code.write("const int n = GE_LANES_LEFT(i, span);")
            code.write(
                *(f"{at} = ge_load_{x.dtype.name}({self._pointer(x)} + i, n);" for x, at in places.items())
            )
        self._write_trips(places, [variable(code, start) for start in starts])
        with code.block(each_vector):
            code.write("const int n = GE_LANES_LEFT(i, span);")
            code.write(
                *(f"ge_store_{x.dtype.name}({self._pointer(x)} + i, {places[x]}, n);" for x in parts.state)
            )

    def _record(self, nodes: Sequence[Node], names: str) -> str:
        fields = (f"ge_{vocabulary.register(x.dtype)} s{at}[{self._size}];" for at, x in enumerate(nodes))
        return f"struct {{ {' '.join(fields)} }} {names};"

    def _pointer(self, node: Node) -> str:
        return self._values[node].pointers.pop() if node in self._values else str(self._code.known[node])

    def _write_trips(self, places: dict[Node, str], homes: Sequence[Uniform]) -> None:
        code, parts = self._code, self._parts
        is_tested = f"trip % {TESTED_TRIPS} == 0"
        with code.block(f"for (int64_t trip = 1; {homes[0].term}; trip++)"):
            body = self._scalar_body(parts.scalars)
            results = write_body(Bounds(code), body, [*homes[1:], *self._invariants], self._kept)
            names = {
                node: self._define(node, _splat(node, value.at(code, value.origin)), "scalar")
                for node, value in zip(parts.scalars, results[len(homes) :], strict=True)
            }
            code.write(*([f"if ({is_tested}) before = now;"] if parts.may_settle else []))
            with code.block("for (int k = 0; k < vectors; k++)"):
                names |= {node: self._define(node, place, "load") for node, place in places.items()}
                for node in parts.steps:
                    value = self._expression(node, [names[source] for source in node.inputs])
                    names[node] = self._define(node, value, node.op.name)
                code.write(*(f"{places[x]} = {names[self._successors[x]]};" for x in parts.state))
            assign(code, homes, results[: len(homes)])
            code.write(f"GE_POLL(vectors * {2 * len(names)});")
            if parts.may_settle:
                code.write(
                    f"if ({is_tested} && !__builtin_memcmp(&before, &now, sizeof now)) break;  // settled"
                )

    def _define(self, node: Node, value: str, note: str) -> str:
        name = self._code.name("v", type_ := f"ge_{vocabulary.register(node.dtype)}")
        self._code.write(f"const {type_} {name} = {value};  // {note}")
        return name

    def _expression(self, node: Node, operands: Sequence[str]) -> str:
        op, source = node.op, node.inputs[-1].dtype
        if isinstance(op, table.Cast):
            return converted(operands[0], source, node.dtype)
        if isinstance(op, table.ComplexPart):
            return f"{operands[0]}.{'im' if op.is_imaginary else 're'}"
        call = f"{vocabulary.register(source)}({', '.join(operands)})"
        if not isinstance(op, table.Function):
            return f"ge_select_{call}"
        self._code.includes.add(vocabulary.op_header(op, source))
        return rounded(f"ge_{op.name}_{call}", node.dtype)


def _splat(node: Node, term: object) -> str:
    parts = f"GE_RE({term}), GE_IM({term})" if node.dtype.kind == "c" else term
    return f"ge_splat_{vocabulary.register(node.dtype)}({parts})"
