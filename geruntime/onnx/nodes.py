"""The nodes of a model apart from their protobuf, and which of its inputs decide the structure of its graph."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from geruntime.core.dtypes import BOOL, DType
from geruntime.graph import dims
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Origin
from geruntime.onnx.rules import Rule

# A dtype, and a shape unless even the rank is open.
DeclaredType: TypeAlias = tuple[DType, Shape | None]
# The inputs that a value follows from. The empty name stands for a loop's own values.
_Sources: TypeAlias = frozenset[str]

# An input that is declared with more elements is data, and no setting.
_LARGEST_SETTING = 64


@dataclass(frozen=True, slots=True)
class OnnxNode:
    """One ONNX node. An empty name stands for an input or output that is left out."""

    rule: Rule
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # With the schema's defaults for those that the node leaves out.
    attributes: Mapping[str, Any]
    # The kinds of dtype that the op is defined for, as its first input.
    kinds: frozenset[str]
    origin: Origin


@dataclass(frozen=True, slots=True)
class FlatGraph:
    """An attribute that is a graph. Its nodes may also read the values around it."""

    inputs: tuple[str, ...]
    nodes: Sequence[OnnxNode]
    outputs: tuple[str, ...]


def find_deciding_inputs(
    nodes: Sequence[OnnxNode], inputs: Mapping[str, DeclaredType]
) -> tuple[set[str], set[str]]:
    """Return the inputs that a graph is built for the values of, and all those that reach a size or a condition.

    The first are small inputs that by themselves give a shape or an axis, and flags that choose a branch.
    """
    counts = {name: dims.product(shape) for name, (_, shape) in inputs.items() if shape is not None}
    settings = {
        name for name, count in counts.items() if isinstance(count, int) and count <= _LARGEST_SETTING
    }
    flags = {name for name in settings if inputs[name][0] is BOOL and counts[name] == 1}
    deciding, shaping = set[str](), set[str]()

    def follow(nodes: Sequence[OnnxNode], sources: MutableMapping[str, _Sources]) -> None:
        for node in nodes:
            given = [sources.get(name, _Sources()) for name in node.inputs]
            reached = _Sources().union(*(x for at, x in enumerate(given) if at not in node.rule.unread))
            for at, own in enumerate(given):
                if at in node.rule.static or at in node.rule.varying:
                    shaping.update(own)
                if (at in node.rule.static and own <= settings) or (
                    node.origin.op_type == "If" and own <= flags
                ):
                    deciding.update(own)
            for graph in (x for x in node.attributes.values() if isinstance(x, FlatGraph)):
                scope = ChainMap(dict.fromkeys(graph.inputs, reached | {""}), sources)
                follow(graph.nodes, scope)
                reached = reached.union(*(scope.get(name, ()) for name in graph.outputs))
                if (
                    node.origin.op_type == "Loop"
                ):  # To unroll it, all that its condition follows from is needed.
                    shaping.update(reached)
            sources.update((name, reached) for name in node.outputs if name)

    follow(nodes, {name: _Sources([name]) for name in inputs})
    return deciding, shaping - {""}
