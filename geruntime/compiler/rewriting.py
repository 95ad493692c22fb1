"""The one driver that rewrites graphs. A rule looks at a node and returns its replacement, or None."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from geruntime.graph.builder import Builder
from geruntime.graph.ir import Graph, Node

Rule: TypeAlias = Callable[[Builder, Node], Node | None]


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
