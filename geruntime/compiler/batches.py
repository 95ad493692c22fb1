"""Gives kernels to a loop over batches whose last one is short, by writing its body once for each of the two sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from geruntime.core.dtypes import INT64
from geruntime.graph import dims, table
from geruntime.graph.bodies import Body, body_graph
from geruntime.graph.builder import Builder
from geruntime.graph.control import BindSize, Loop
from geruntime.graph.dims import Dim
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.op import Kind
from geruntime.graph.rewriting import Rewriter


def split_batches(b: Builder, node: Node) -> Node | None:
    """Branch on the size of the batch, if the body multiplies matrices. For other work a nest does as well."""
    if not isinstance(node.op, Loop):
        return None
    body = node.op.body
    binders = [x.op for x in body.nodes if isinstance(x.op, BindSize)]
    if not binders or not all(op.batches for op in binders) or not all(map(_has_any_size, body.walk())):
        return None
    if not any(x.op.kind is Kind.MATMUL for x in body.walk()):
        return None
    return b.add(Loop(_split(body, binders), node.op.carried), *node.inputs)


def _has_any_size(node: Node) -> bool:
    """Tell whether a value can be planned even for a size that its checks refuse. Their axes take no memory."""
    is_axis = isinstance(node.op, table.Broadcast) and isinstance(node.inputs[0].op, table.Constant)
    return is_axis or all(map(dims.is_nonnegative, node.shape))


def _split(body: Graph, binders: Sequence[BindSize]) -> Graph:
    at = next(number for number, node in enumerate(body.nodes) if isinstance(node.op, BindSize))
    rest = [node for node in body.nodes[at:] if node not in body.input_positions]
    b = Rewriter()
    b.nodes, b.original, b.origin = (
        [*dict.fromkeys([*body.inputs.values(), *body.nodes[:at]])],
        rest[0],
        rest[0].origin,
    )

    def arm(batch: int, suffix: str) -> tuple[Body, list[Node]]:
        values: dict[str, Dim] = {}
        for op in binders:
            values[op.label] = dims.substituted(op.batches[batch], values)
        new: dict[Node, Node] = {}
        with b.body() as made:
            for node in rest:
                inputs = tuple(new.get(source, source) for source in node.inputs)
                if isinstance(node.op, BindSize):
                    new[node], size = inputs[0], b.scalar(values[node.op.label], INT64)
                    b.check_indices(b.cast(b.apply("not_equal", inputs[0], size), INT64), 1, node.op.fault)
                else:
                    new[node] = _sized(node, inputs, values, suffix)
                    b.nodes.append(new[node])
        return made, [new.get(node, node) for node in body.results]

    is_full = b.apply("equal", rest[0].inputs[0], b.scalar(binders[0].batches[0], INT64))
    results = b.branch(is_full, arm(0, ""), arm(1, "/last"))
    return body_graph(b.nodes, body.inputs.values(), results)


def _sized(node: Node, inputs: tuple[Node, ...], values: Mapping[str, Dim], suffix: str) -> Node:
    """Return a node with these values for some symbols, in its bodies too."""

    def given(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(given, value))
        return dims.substituted(value, values) if isinstance(value, dims.Expr) else value

    def sized_body(body: Graph) -> Graph:
        new: dict[Node, Node] = {}
        for own in body.nodes:
            new[own] = _sized(own, tuple(map(new.__getitem__, own.inputs)), values, suffix)
        return body_graph(
            new.values(), map(new.__getitem__, body.inputs.values()), map(new.__getitem__, body.results)
        )

    op = node.op
    if isinstance(op, Holder):
        op = op.with_bodies([*map(sized_body, op.bodies)])
    elif op.symbolic_dims:
        op = type(op)(**{key: given(value) for key, value in op.attributes.items()})
    shape = tuple(dims.substituted(size, values) for size in node.shape)
    return replace(node, op=op, inputs=inputs, shape=shape, name=node.name + suffix)
