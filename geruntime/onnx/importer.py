"""Builds the Graph of an ONNX model, one node at a time."""

from collections.abc import Mapping
from contextlib import suppress

from geruntime.core.dtypes import FLOAT16
from geruntime.core.errors import GeError, GeTypeError, GeValueError, UnsupportedError
from geruntime.graph import composites, dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.limits import LimitError
from geruntime.graph.reference_ops import Array
from geruntime.onnx.flat_model import FlatModel, OnnxNode
from geruntime.onnx.float16 import widen_float16
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.rules import OnnxBuilder

# Integer values up to this size are taken for shape arithmetic, and folded at once.
_LARGEST_SHAPE = 32


def build_graph(flat: FlatModel, shapes: Mapping[str, Shape], fixed: Mapping[str, Array]) -> Graph:
    """Return the graph whose inputs have `shapes`, and in which the inputs in `fixed` are constants."""
    b = OnnxBuilder(flat.opset)
    values: dict[str, Node] = {}
    for name, shape in shapes.items():
        values[name] = b.input(name, flat.input_type(name)[0], shape)
    for name, array in {**flat.weights(), **fixed}.items():
        if name not in shapes:
            b.origin = Origin("Constant", name)
            values[name] = b.constant(array)
    b.packed = {values[name]: packed for name, packed in flat.packed.items()}
    node_names: dict[str, Node] = {}
    for onnx_node in flat.nodes:
        results = _lower(b, onnx_node, [values[name] if name else None for name in onnx_node.inputs])
        values.update((name, node) for name, node in zip(onnx_node.outputs, results, strict=False) if name)
        node_names.setdefault(onnx_node.origin.name, results[0])

    for name in flat.outputs.values():
        if values[name] in b.packed:
            raise UnsupportedError(
                f"output {name!r}: the element type {b.packed[values[name]].name} is not supported"
            )
    # The large weights stay even if only their shapes are read, since the graph is what holds them for its family.
    _drop_unneeded(b, [values[name] for name in (*flat.outputs.values(), *flat.large_names)])
    new = {node: node for node in b.nodes}
    if any(node.dtype is FLOAT16 for node in b.nodes):
        new = widen_float16(b, {values[name] for name in flat.outputs.values()})
    names = values | {name: node for name, node in node_names.items() if name not in values}
    outputs = {name: new[values[value]] for name, value in flat.outputs.items()}
    return b.finish(outputs, {name: new[node] for name, node in names.items() if node in new})


def _drop_unneeded(b: OnnxBuilder, needed: list[Node]) -> None:
    live = {*b.inputs.values(), *needed}
    for node in reversed(b.nodes):
        if node in live:
            live.update(node.inputs)
    b.nodes = [node for node in b.nodes if node in live]


def _lower(b: OnnxBuilder, onnx_node: OnnxNode, inputs: list[Node | None]) -> list[Node]:
    b.origin, b.output_count = onnx_node.origin, len(onnx_node.outputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    rule = onnx_node.rule
    if None in inputs and rule.is_variadic:
        b.fail("one of its inputs is left out")
    if not rule.reads_packed and (packed := [b.packed[x] for x in inputs if x in b.packed]):
        b.refuse(f"the element type {packed[0].name}")
    if inputs and inputs[0] and inputs[0].dtype.kind not in onnx_node.kinds:
        b.fail(f"ONNX does not define it for {inputs[0].dtype}", GeTypeError)
    operands = [x and composites.widened(b, x) for x in inputs] if rule.widens else inputs
    try:
        lowered = rule.lower(b, *operands, **onnx_node.attributes)
    except GeError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        # The schema says which attributes a node may have, not that their lengths fit its inputs' ranks.
        raise GeValueError(
            f"{onnx_node.origin}: its inputs and attributes do not fit together ({error})"
        ) from error
    results = [lowered] if isinstance(lowered, Node) else list(lowered)
    if any(onnx_node.outputs[len(results) :]):
        b.refuse(f"output {len(results) + 1}")
    if rule.widens and inputs[0] is not None:
        results[0] = b.cast(results[0], inputs[0].dtype)
    read = [x for position, x in enumerate(inputs) if x and position not in rule.unread]
    if all(isinstance(x.op, table.Constant) or x in b.folder.known for x in read):
        return [_folded(b, result) for result in results]
    return results


def _folded(b: OnnxBuilder, node: Node) -> Node:
    """Return shape arithmetic as its result, so that a size used as data is one scalar and no kernel."""
    size = dims.product(node.shape)
    is_small = node.dtype.kind in "biu" and isinstance(size, int) and size <= _LARGEST_SHAPE
    if is_small and not (isinstance(node.op, table.Constant) or node in b.folder.known or node in b.packed):
        with suppress(UndecidedError, LimitError):
            return b.literal(b.folder.value(node), node.dtype)
    return node
