"""Builds the Graph of an ONNX model, one node at a time."""

import itertools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from geruntime.core.dtypes import FLOAT16
from geruntime.core.errors import GeError, GeTypeError, GeValueError, UnsupportedError
from geruntime.graph import composites, dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.limits import MAX_NODES, LimitError
from geruntime.graph.reference_ops import Array
from geruntime.onnx.containers import Value
from geruntime.onnx.flat_model import NOT_A_TENSOR, FlatModel
from geruntime.onnx.float16 import widen_float16
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.functions import check_node_count
from geruntime.onnx.nodes import FlatGraph, OnnxNode
from geruntime.onnx.rules import OnnxBuilder

# Integer values up to this size are taken for shape arithmetic, and folded at once.
_LARGEST_SHAPE = 32


def build_graph(flat: FlatModel, shapes: Mapping[str, Shape], fixed: Mapping[str, Array]) -> Graph:
    """Return the graph whose inputs have `shapes`, and in which the inputs in `fixed` are constants."""
    b = OnnxBuilder(flat.opset, flat.run_counter)
    values: dict[str, Value] = {}
    for name, shape in shapes.items():
        values[name] = b.input(name, flat.input_type(name)[0], shape)
    weights: dict[str, Node] = {}
    for name, array in {**flat.weights(), **fixed}.items():
        if name not in shapes:
            b.origin = Origin("Constant", name)
            values[name] = weights[name] = b.constant(array)
    b.packed = {weights[name]: packed for name, packed in flat.packed.items()}
    try:
        by_node = _Lowering(b).run(flat.nodes, values)
    except UndecidedError:
        raise UndecidedError(b.origin) from None
    except GeError as error:
        if b.has_assumed and not isinstance(error, UnsupportedError | LimitError):
            raise UndecidedError(b.origin) from error  # The model may be sound for the other sizes.
        raise

    outputs = {name: _output(b, value, values[value]) for name, value in flat.outputs.items()}
    # The large weights stay even if only their shapes are read, since the graph is what holds them for its family.
    _drop_unneeded(b, [*outputs.values(), *(weights[name] for name in flat.large_names if name in weights)])
    # A body may be held twice, so its nodes are counted where they are used.
    every = list(itertools.islice(Graph(tuple(b.nodes), {}, {}).walk(), MAX_NODES + 1))
    check_node_count(len(every))
    new = {node: node for node in b.nodes}
    if any(node.dtype is FLOAT16 for node in every):
        new = widen_float16(b, set(outputs.values()))
    named = values | {name: value for name, value in by_node.items() if name not in values}
    names = {name: new[x] for name, x in named.items() if isinstance(x, Node) and x in new}
    return b.finish({name: new[node] for name, node in outputs.items()}, names)


def _output(b: OnnxBuilder, name: str, value: Value) -> Node:
    if not isinstance(value, Node):
        raise UnsupportedError(f"output {name!r} {NOT_A_TENSOR}")
    if value in b.packed:
        raise UnsupportedError(f"output {name!r}: the element type {b.packed[value].name} is not supported")
    return value


def _drop_unneeded(b: OnnxBuilder, needed: list[Node]) -> None:
    live = {*b.inputs.values(), *needed}
    for node in reversed(b.nodes):
        if node in live or node.op.binds or isinstance(node.op, table.Check):
            live.update([node, *node.inputs])
    b.nodes = [node for node in b.nodes if node in live]


class _Lowering:
    """Adds the nodes of a model, and of its subgraphs each time that a rule calls for one."""

    def __init__(self, b: OnnxBuilder) -> None:
        self._b = b
        self._steps = 0

    def run(self, nodes: Sequence[OnnxNode], values: MutableMapping[str, Value]) -> dict[str, Value]:
        """Enter the outputs of `nodes` in `values`. Return the first of each by its node's name."""
        by_node: dict[str, Value] = {}
        for node in nodes:
            attributes = {
                key: partial(self._call, x, values) if isinstance(x, FlatGraph) else x
                for key, x in node.attributes.items()
            }
            results = _lower(
                self._b, node, [values[name] if name else None for name in node.inputs], attributes
            )
            values.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name)
            by_node.update((node.origin.name, x) for x in results[:1] if node.origin.name not in by_node)
        return by_node

    def _call(self, graph: FlatGraph, around: MutableMapping[str, Value], *arguments: Value) -> list[Value]:
        b = self._b
        if len(arguments) != len(graph.inputs):
            b.fail(f"its graph takes {len(graph.inputs)} inputs, and is given {len(arguments)}")
        # Loops within loops may each be tried in two ways, or add no node in any of their trips.
        self._steps += len(graph.nodes) + 1
        check_node_count(self._steps)
        values = ChainMap(dict(zip(graph.inputs, arguments, strict=True)), around)
        holder = b.origin, b.output_count
        try:
            self.run(graph.nodes, values)
        finally:
            b.origin, b.output_count = holder
        return [values[name] for name in graph.outputs]


def _lower(
    b: OnnxBuilder, onnx_node: OnnxNode, inputs: list[Value | None], attributes: Mapping[str, Any]
) -> list[Value]:
    b.origin, b.output_count = onnx_node.origin, len(onnx_node.outputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    rule, tensors = onnx_node.rule, [x if isinstance(x, Node) else None for x in inputs]
    if None in inputs[rule.optional :] and rule.is_variadic:
        b.fail("one of its inputs is left out")
    if tensors != inputs and not rule.containers:
        b.fail("it takes only tensors", GeTypeError)
    if not rule.reads_packed and (packed := [b.packed[x] for x in tensors if x in b.packed]):
        b.refuse(f"the element type {packed[0].name}")
    first = tensors[0] if tensors else None
    if first and first.dtype.kind not in onnx_node.kinds and not rule.containers:
        b.fail(f"ONNX does not define it for {first.dtype}", GeTypeError)
    operands = [x and composites.widened(b, x) for x in tensors] if rule.widens else inputs
    try:
        lowered = rule.lower(b, *operands, **attributes)
    except GeError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        # The schema says which attributes a node may have, not that their lengths fit its inputs' ranks.
        raise GeValueError(
            f"{onnx_node.origin}: its inputs and attributes do not fit together ({error})"
        ) from error
    results = list(lowered) if isinstance(lowered, Sequence) else [lowered]
    if any(onnx_node.outputs[len(results) :]):
        b.refuse(f"output {len(results) + 1}")
    for at, result in enumerate(results if rule.widens == "all" else results[: bool(rule.widens)]):
        if first and isinstance(result, Node):
            results[at] = b.cast(result, first.dtype)
    read = [x for position, x in enumerate(tensors) if x and position not in rule.unread]
    if all(isinstance(x.op, table.Constant) or x in b.folder.known for x in read):
        return [_folded(b, x) if isinstance(x, Node) else x for x in results]
    return results


def _folded(b: OnnxBuilder, node: Node) -> Node:
    """Return shape arithmetic as its result, so that a size used as data is one scalar and no kernel."""
    size = dims.product(node.shape)
    is_small = node.dtype.kind in "biu" and isinstance(size, int) and size <= _LARGEST_SHAPE
    if is_small and not (isinstance(node.op, table.Constant) or node in b.folder.known or node in b.packed):
        with suppress(UndecidedError, LimitError):
            return b.literal(b.folder.value(node), node.dtype)
    return node
