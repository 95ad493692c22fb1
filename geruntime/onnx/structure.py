"""Brings a model into one plain form: its large weights apart, no functions, and only the nodes needed, in order."""

import heapq
import itertools
import math
from collections.abc import Iterable, MutableSequence, Set
from typing import TypeVar

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from geruntime.core.errors import GeValueError, UnsupportedError
from geruntime.graph.ir import Origin
from geruntime.onnx.coverage import in_supported_ops, node_name
from geruntime.onnx.functions import (
    STANDARD_DOMAINS,
    all_nodes,
    check_node_count,
    graphs_in,
    inlined,
    reads_of,
    sources_of,
)
from geruntime.onnx.tensors import PACKED_TYPES, has_dtype

SCOPES_KEY = "pkg.torch.onnx.name_scopes"
# Shapes and axes stay inside, where ONNX's type inference looks for them.
_MOST_INNER_ELEMENTS = 64

Item = TypeVar("Item")


def structure_of(model: ModelProto) -> tuple[ModelProto, dict[str, TensorProto]]:
    """Return a small model that means the same, and the tensors that it declares as external data, by name."""
    given = model.graph
    check_node_count(len(given.node))
    _check_text(model)
    apart: dict[str, TensorProto] = {}
    graph = GraphProto(input=given.input, output=given.output, value_info=given.value_info)
    for node in given.node:
        try:
            graph.node.append(node)
        except DecodeError:  # Copying parses, and protobuf limits the depth of that.
            raise GeValueError(f"{_origin(node)} holds graphs that are nested too deeply") from None
    graph.initializer.extend(_declared(tensor.name, tensor, apart) for tensor in given.initializer)
    structure = inlined(
        ModelProto(
            ir_version=model.ir_version,
            opset_import=model.opset_import,
            functions=model.functions,
            graph=graph,
        )
    )
    sparse = [tensor.values.name for tensor in given.sparse_initializer]
    _keep_needed(structure.graph, sparse, optional={entry.name for entry in optional_inputs(structure)})
    _lift_constants(structure.graph, apart)
    _lift_inner_weights(structure.graph, apart)
    for node in all_nodes(structure.graph.node):
        _strip(node)
    structure = in_supported_ops(structure)
    structure.graph.ClearField("value_info")
    structure.ClearField("functions")
    return structure, {x.name: apart[x.name] for x in structure.graph.initializer if x.name in apart}


def optional_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Return the inputs for which an initializer is a default. Before IR version 4, every weight was listed so."""
    stored = {tensor.name for tensor in model.graph.initializer} if model.ir_version >= 4 else ()
    return [x for x in model.graph.input if x.name in stored and has_dtype(x.type.tensor_type.elem_type)]


def _check_text(model: ModelProto) -> None:
    """Refuse a name that is not UTF-8, which protobuf hands over as bytes."""
    graph = model.graph
    names = [entry.name for entry in (*graph.input, *graph.output)] + [x.name for x in graph.initializer]
    names += [dim.dim_param for entry in graph.input for dim in entry.type.tensor_type.shape.dim]
    nodes = list(graph.node)
    for function in model.functions:
        names += [function.name, function.domain, function.overload, *function.input, *function.output]
        nodes += function.node
    for node in all_nodes(nodes):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [entry.name for entry in node.attribute]
        names += [
            name
            for inner in graphs_in(node)
            for name in (*sources_of(inner), *(x.name for x in inner.output))
        ]
    for name in names:
        if not isinstance(name, str):
            raise GeValueError(f"the ONNX model is damaged: the name {name!r} is not text")


def _is_large(tensor: TensorProto) -> bool:
    """A packed type counts too, since only an initializer may have one."""
    is_apart = tensor.data_location == TensorProto.EXTERNAL or tensor.data_type in PACKED_TYPES
    return is_apart or math.prod(tensor.dims) > _MOST_INNER_ELEMENTS


def _declared(name: str, tensor: TensorProto, apart: dict[str, TensorProto]) -> TensorProto:
    """Return a small tensor, and for a large one its type alone, putting the tensor in `apart`."""
    if not _is_large(tensor):
        return tensor
    apart[name] = tensor
    return TensorProto(
        name=name, data_type=tensor.data_type, dims=tensor.dims, data_location=TensorProto.EXTERNAL
    )


def _lift_constants(graph: GraphProto, apart: dict[str, TensorProto]) -> None:
    """Make an initializer of each large Constant. Some exporters write all weights so."""
    rest = []
    for node in graph.node:
        match node.op_type, node.domain in STANDARD_DOMAINS, list(node.output), list(node.attribute):
            case "Constant", True, [name], [value] if name and _is_large(value.t):
                graph.initializer.append(_declared(name, value.t, apart))
            case _:
                rest.append(node)
    _refill(graph.node, rest)


def _lift_inner_weights(graph: GraphProto, apart: dict[str, TensorProto]) -> None:
    """Leave no initializer in a subgraph: a small one becomes a Constant, and a large one the model's own."""
    taken = sources_of(graph)
    taken.update(name for node in all_nodes(graph.node) for name in node.output)
    names = (name for number in itertools.count() if (name := f"weight#{number}") not in taken)

    def lift(inner: GraphProto) -> None:
        large: dict[str, TensorProto] = {}
        _lift_constants(inner, large)
        sources = []
        for tensor in inner.initializer:
            if _is_large(tensor):
                graph.initializer.append(
                    _declared(name := next(names), large.get(tensor.name, tensor), apart)
                )
                sources.append(helper.make_node("Identity", [name], [tensor.name]))
            else:
                sources.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        stored = {tensor.name for tensor in inner.initializer}
        _refill(inner.input, [entry for entry in inner.input if entry.name not in stored])
        for nested in (nested for node in inner.node for nested in graphs_in(node)):
            lift(nested)
        _refill(inner.node, [*sources, *inner.node])
        inner.ClearField("initializer")

    for inner in (inner for node in graph.node for inner in graphs_in(node)):
        lift(inner)


def _strip(node: NodeProto) -> None:
    """Drop what is not read, such as stack traces, and spell the standard domain as ONNX's tools expect it."""
    node.ClearField("doc_string")
    _refill(node.metadata_props, [entry for entry in node.metadata_props if entry.key == SCOPES_KEY])
    if node.domain in STANDARD_DOMAINS:
        node.ClearField("domain")


def _refill(field: MutableSequence[Item], items: list[Item]) -> None:
    del field[:]
    field.extend(items)


def _keep_needed(
    graph: GraphProto, sparse: Iterable[str], optional: Set[str], outer: Set[str] = frozenset()
) -> None:
    """Leave only the nodes and the initializers that an output needs, each node after those that it reads."""
    nodes, stored = list(graph.node), {tensor.name for tensor in graph.initializer}
    sources = {"", *stored, *sparse, *(entry.name for entry in graph.input)}
    givers = _givers(nodes, sources)
    sources |= outer
    needed = [entry.name for entry in graph.output]
    for name in needed:
        if not name or (name not in givers and name not in sources):
            raise GeValueError(f"no node gives the output {name!r}")
    # The positions of the nodes that each needed node waits for.
    waits: dict[int, set[int]] = {}
    for name in needed:
        if name in givers and givers[name] not in waits:
            node = nodes[givers[name]]
            for inner in graphs_in(node):
                # Whatever it does not give itself is taken to be around it, and is looked for just below.
                inner_sparse = [tensor.values.name for tensor in inner.sparse_initializer]
                _keep_needed(inner, inner_sparse, frozenset(), set(reads_of(node)))
            reads = reads_of(node)
            if unknown := [x for x in reads if x not in givers and x not in sources]:
                raise GeValueError(f"{_origin(node)} reads {unknown[0]!r}, which no node gives")
            waits[givers[name]] = {givers[x] for x in reads if x in givers}
            needed += reads
    used = {*optional, *needed}
    if used.intersection(sparse):
        raise UnsupportedError("sparse initializers are not supported")
    _refill(graph.node, _in_order(nodes, waits))
    _refill(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in used])
    _refill(graph.input, [entry for entry in graph.input if entry.name in used or entry.name not in stored])


def _givers(nodes: list[NodeProto], sources: set[str]) -> dict[str, int]:
    """Return the position of the node that gives each value."""
    givers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in givers or name in sources:
                raise GeValueError(f"{_origin(node)} gives {name!r}, which already has a value")
            givers[name] = position
    return givers


def _in_order(nodes: list[NodeProto], waits: dict[int, set[int]]) -> list[NodeProto]:
    """Sort topologically, always taking the first node that is ready: a sound order stays as it is."""
    readers: dict[int, list[int]] = {position: [] for position in waits}
    for position, earlier in waits.items():
        for giver in earlier:
            readers[giver].append(position)
    ready, order = sorted(position for position, earlier in waits.items() if not earlier), []
    while ready:
        order.append(position := heapq.heappop(ready))
        for reader in readers[position]:
            waits[reader].remove(position)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if stuck := waits.keys() - set(order):
        raise GeValueError(f"{_origin(nodes[min(stuck)])} depends on a cycle of nodes")
    return [nodes[position] for position in order]


def _origin(node: NodeProto) -> Origin:
    return Origin(node.op_type, node_name(node))
