"""The one driver that rewrites graphs. A rule looks at a node and returns its replacement, or None."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import NO_SIZES, Expr
from geruntime.graph.ir import Graph, Node
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array
from geruntime.graph.table import Kind

Rule: TypeAlias = Callable[[Builder, Node], Node | None]


def is_static(node: Node) -> bool:
    """Tell whether no symbol is in a node's shape or attributes."""
    items = [*node.shape]
    for value in node.attributes.values():
        items += value if isinstance(value, tuple) else [value]
    return not any(isinstance(item, Expr) for item in items)


def viewed_constant(node: Node) -> list[Node] | None:
    """Return the constant that `node` shows and the views on the way, or None if it shows something else."""
    chain = [node]
    while chain[-1].op.kind is Kind.VIEW and is_static(chain[-1]):
        chain.append(chain[-1].inputs[0])
    return chain[::-1] if chain[-1].op is table.CONSTANT else None


def chain_value(chain: list[Node]) -> Array:
    """Return what the last view of a chain shows."""
    value: Array = chain[0].attributes["value"]
    for view in chain[1:]:
        value = evaluate(view, [value], NO_SIZES)
    return value


def constant_value(node: Node) -> Array | None:
    """Return the elements of a constant or of a view of one, and None for any other node."""
    chain = viewed_constant(node)
    return chain_value(chain) if chain else None


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each node in order, after its inputs. A replacement answers to the old node's name."""
    builder = Builder()
    current: dict[Node, Node] = {}
    aliases: dict[str, Node] = {}
    for old in graph.nodes:
        inputs = tuple(current[source] for source in old.inputs)
        node = old if inputs == old.inputs else replace(old, inputs=inputs)
        builder.origin = node.origin
        known = len(builder.nodes)
        better = rule(builder, node) or node
        assert (better.dtype, better.shape) == (node.dtype, node.shape), f"{better} cannot stand for {node}"
        for number, added in enumerate(builder.nodes[known:]):
            added.name = node.name if added is better else f"{node.name}/{added.op.name}_{number}"
        if better is node:
            builder.nodes.append(node)
        elif better.name != node.name:
            aliases[node.name] = better
        current[old] = better
    return Graph(
        nodes=tuple(builder.nodes),
        inputs={name: current[node] for name, node in graph.inputs.items()},
        outputs={name: current[node] for name, node in graph.outputs.items()},
        updates={current[variable]: current[value] for variable, value in graph.updates.items()},
        requirements=(*graph.requirements, *builder.requirements),
        aliases={name: current[node] for name, node in graph.aliases.items()} | aliases,
    )
