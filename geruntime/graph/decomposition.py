"""Ops that are defined by other ops. A back end takes one whole, or gets its decomposition."""

from typing import Any

from geruntime.core.dtypes import as_dtype
from geruntime.graph import table
from geruntime.graph.builder import Builder
from geruntime.graph.dims import Sizes
from geruntime.graph.ir import Node
from geruntime.graph.op import Op
from geruntime.graph.reference import evaluate
from geruntime.graph.reference_ops import Array


class Composite(Op):
    """An op with a `decompose` rule, which is also its reference implementation unless it brings one."""

    def decompose(self, b: Builder, /, *inputs: Any, **_: Any) -> Node:
        """Add the op, written in primitives and in the composites that were defined before it."""
        raise NotImplementedError

    @classmethod
    def pass_name(cls) -> str:
        """Return the name of the pass that decomposes it."""
        return f"expand_{cls.name}"

    def reference(self, sizes: Sizes, /, *arrays: Any, **_: Any) -> Array:
        b = Builder()
        values: dict[Node, Array] = {b.add(table.Input(as_dtype(x.dtype), x.shape)): x for x in arrays}
        result = self.decompose(b, *values)
        for node in b.nodes[len(arrays) :]:
            values[node] = evaluate(node, [values[x] for x in node.inputs], sizes)
        return values[result]
