"""Makes a graph compute the numbers of low-precision hardware, by rounding values where that would.

Every value keeps its dtype: a rounding is a cast to the narrow type and a cast back, which no pass drops.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geruntime.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, as_dtype
from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.tensor import as_tensor
from geruntime.graph import composites, table
from geruntime.graph.attention import Attention
from geruntime.graph.builder import Builder
from geruntime.graph.ir import Graph, Holder, Node
from geruntime.graph.layers import Layer, find_layers, select_nodes, view_chain
from geruntime.graph.op import Kind
from geruntime.graph.reference_ops import Array, is_narrow
from geruntime.graph.rewriting import Rewriter, rewrite
from geruntime.transfer.quantize import QUANTIZED_PEAKS, quantize

# Some forms of these calls become a multiply and a sum, and hardware still runs them on its matrix unit.
PRODUCT_CALLS = {"matmul", "dot", "einsum", "tensordot", "inner"}


@dataclass(frozen=True)
class Precision(ABC):
    """A narrow float type, and the rule for where and how a layer rounds to it."""

    dtype: DType

    @abstractmethod
    def operands(self, layer: Layer) -> list[Node]:
        """Return the operands that a layer rounds before it computes."""

    @abstractmethod
    def results(self, layer: Layer) -> list[Node]:
        """Return the results that a layer rounds."""

    @abstractmethod
    def commutes_with(self, view: Node) -> bool:
        """Tell whether rounding a view gives the view of the rounded value."""

    @abstractmethod
    def round_node(self, b: Builder, x: Node) -> Node:
        """Add the nodes that round x at run time."""

    @abstractmethod
    def round_array(self, x: Array, *, is_constant: bool) -> Array:
        """Return x rounded, in its own dtype."""

    def count_overflows(self, x: Array) -> int:
        """Return how many finite elements of x are too large for the rounding. With a scale, none is."""
        return 0

    def applies_to(self, layer: Layer) -> bool:
        """Tell whether a layer rounds anything, so that keeping it makes a difference."""
        if layer.is_control:
            return any(self.applies_to(own) for body in layer.nodes[0].bodies for own in find_layers(body))
        return bool(self.operands(layer) or self.results(layer))


class SixteenBits(Precision):
    """Every layer reads and writes 16-bit values, and computes in its own dtype between the two."""

    def operands(self, layer: Layer) -> list[Node]:
        steps = sum(
            node.op.kind is not Kind.VIEW and not isinstance(node.op, table.Cast) for node in layer.nodes
        )

        def is_inner(x: Node) -> bool:  # like a mean's count or a normalisation's epsilon
            return steps > 1 and isinstance(x.op, table.Constant) and not x.rank and x.origin is layer.origin

        return [] if layer.is_view else [x for x in layer.operands if _is_wide(x) and not is_inner(x)]

    def results(self, layer: Layer) -> list[Node]:
        return [] if layer.is_view else [x for x in layer.results if _is_wide(x)]

    def commutes_with(self, view: Node) -> bool:
        return True

    def round_node(self, b: Builder, x: Node) -> Node:
        return b.cast(b.cast(x, self.dtype), x.dtype)

    def round_array(self, x: Array, *, is_constant: bool) -> Array:
        rounded = as_tensor(x).astype(self.dtype, saturate=is_constant).astype(x.dtype).numpy()
        if is_constant:
            np.copyto(rounded, x, where=np.isinf(x))
        return rounded

    def count_overflows(self, x: Array) -> int:
        return int(np.count_nonzero(np.isinf(self.round_array(x, is_constant=False)) & np.isfinite(x)))


class EightBits(Precision):
    """Matrix products and convolutions read 8-bit operands, each scaled as `quantize` scales it."""

    def operands(self, layer: Layer) -> list[Node]:
        products = [node for node in layer.nodes if node.op.kind is Kind.MATMUL]
        if not products and layer.origin.op_type.lower() in PRODUCT_CALLS:
            products = [node for node in layer.nodes if node.op.name == "multiply"][:1]
        multiplied = {
            x for product in products for x in product.inputs[: 3 if isinstance(product.op, Attention) else 2]
        }
        for node in reversed(layer.nodes):
            if node in multiplied:
                multiplied.update(node.inputs)
        return [x for x in layer.operands if x in multiplied and x.rank and _is_quantizable(x)]

    def results(self, layer: Layer) -> list[Node]:
        return []

    def commutes_with(self, view: Node) -> bool:
        return isinstance(view.op, table.Reshape | table.Transpose)  # a part has a scale of its own

    def round_node(self, b: Builder, x: Node) -> Node:
        wide = composites.widened(b, x)
        zero, one, tiny, top = (
            b.scalar(float(number), wide.dtype)
            for number in (0, 1, np.finfo(wide.dtype.numpy).tiny, QUANTIZED_PEAKS[self.dtype])
        )
        magnitudes = b.where(b.apply("isfinite", wide), b.apply("absolute", wide), zero)
        peak = b.reduce(table.Max, magnitudes, range(x.rank))
        scale = b.where(
            b.apply("less", zero, peak), b.apply("maximum", b.apply("divide", peak, top), tiny), one
        )
        codes = composites.saturating_cast(b, b.apply("divide", wide, scale), self.dtype)
        return b.cast(b.apply("multiply", b.cast(codes, wide.dtype), scale), x.dtype)

    def round_array(self, x: Array, *, is_constant: bool) -> Array:
        codes, scale = quantize(x, self.dtype)
        rounded = codes.astype(FLOAT32 if is_narrow(as_dtype(x.dtype)) else x.dtype).numpy()
        with np.errstate(all="ignore"):
            rounded *= scale
            return rounded.astype(x.dtype, copy=False)


def _is_wide(node: Node) -> bool:
    return node.dtype in (FLOAT32, FLOAT64)


def _is_quantizable(node: Node) -> bool:
    return node.dtype.kind == "f" and node.dtype.itemsize > 1


PRECISIONS: dict[str, Precision] = {
    **{dtype.name: SixteenBits(dtype) for dtype in (FLOAT16, BFLOAT16)},
    **{dtype.name: EightBits(dtype) for dtype in QUANTIZED_PEAKS},
}


def as_precision(given: Any) -> Precision | None:
    """Return what a user's `precision=` means. None and float32 leave a graph as it is."""
    try:
        name = (
            given.lower() if isinstance(given, str) else "float32" if given is None else as_dtype(given).name
        )
    except GeTypeError:
        name = ""
    found = PRECISIONS.get(name) or PRECISIONS.get(f"float8_{name}")
    if found is None and name != "float32":
        raise GeValueError(f"precision= must be one of {', '.join(PRECISIONS)} or None, got {given!r}")
    return found


def narrowed(graph: Graph, precision: Precision, keep: Iterable[str]) -> Graph:
    """Return `graph` with each layer rounding to `precision`, except those that `keep` selects."""
    return _Narrowing(graph, precision, select_nodes(graph, keep) if keep else set()).result()


def with_narrow_bodies(holder: Holder, precision: Precision, kept: Set[Node] = frozenset()) -> Holder:
    """Return a loop or a branch whose layers round. It rounds nothing itself."""
    bodies = (_Narrowing(body, precision, kept).result() for body in holder.bodies)
    return holder.with_bodies([replace(body, requirements=()) for body in bodies])


class _Narrowing:
    """Adds the roundings. Within a layer values are as it computed them, and others see its results rounded."""

    def __init__(self, graph: Graph, precision: Precision, kept: Set[Node]) -> None:
        self._graph, self._precision, self._kept = graph, precision, kept
        layers = (layer for layer in find_layers(graph) if not layer.is_control)
        self._layers = {node: layer for layer in layers for node in layer.nodes if node not in kept}
        # What a narrow layer sees of each old node.
        self._rounded = {node: node for node in kept if node.op.kind is Kind.LOAD}
        # The current layer's nodes before they are rounded, and what it rounds.
        self._wide: dict[Node, Node] = {}
        self._operands: list[Node] = []
        self._results: list[Node] = []

    def result(self) -> Graph:
        return rewrite(self._graph, self._rule)

    def _rule(self, b: Rewriter, node: Node) -> Node | None:
        old = b.original
        if isinstance(node.op, Holder) and old not in self._kept:
            return b.add(with_narrow_bodies(node.op, self._precision, self._kept), *node.inputs)
        if (layer := self._layers.get(old)) is None:
            return None
        if old is layer.nodes[0]:
            self._operands, self._results = self._precision.operands(layer), self._precision.results(layer)
            self._wide = {}
        inputs = [
            self._operand(b, x) if x in self._operands else self._wide.get(x, b.current[x])
            for x in old.inputs
        ]
        self._wide[old] = wide = b.add(old.op, *inputs)
        if old not in self._results:
            return wide
        wide.name = f"{old.name}/wide"
        self._rounded[old] = self._round(b, wide, old.name)
        return self._rounded[old]

    def _operand(self, b: Rewriter, node: Node) -> Node:
        views = []
        for source in view_chain(node):
            if source in self._rounded or source.op.kind is not Kind.VIEW:
                break
            if not self._precision.commutes_with(source):
                break
            views.append(source)
        if self._rounded.get(source) is b.current[source]:
            return b.current[node]
        if source not in self._rounded:
            self._rounded[source] = self._round(b, b.current[source], self._narrow_name(source))
        rounded = self._rounded[source]
        for view in reversed(views):
            rounded = self._rounded[view] = b.add(view.op, rounded)
            rounded.name, rounded.origin = self._narrow_name(view), view.origin
        return rounded

    def _narrow_name(self, node: Node) -> str:
        return f"{node.name}/{self._precision.dtype}"

    def _round(self, b: Builder, node: Node, name: str) -> Node:
        known = len(b.nodes)
        if isinstance(node.op, table.Constant):
            rounded = b.constant(self._precision.round_array(node.op.value, is_constant=True))
        else:
            rounded = self._precision.round_node(b, node)
        for number, added in enumerate(b.nodes[known:]):
            added.name = name if added is rounded else f"{name}/{added.op.name}_{number}"
        return rounded
