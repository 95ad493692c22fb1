"""Builds the Graph of an ONNX model, one node at a time."""

from collections.abc import Mapping
from contextlib import suppress

from geruntime.core.errors import GeError, GeTypeError, GeValueError
from geruntime.graph import composites, dims, table
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Graph, Node, Origin
from geruntime.graph.limits import LimitError
from geruntime.graph.meanings import Array
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.rules import OnnxBuilder
from geruntime.onnx.source import Source, Step

# Integer values up to this size are taken for shape arithmetic, and folded at once.
_LARGEST_SHAPE = 32


def build_graph(source: Source, shapes: Mapping[str, Shape], fixed: Mapping[str, Array]) -> Graph:
    """Return the graph whose inputs have `shapes`, and in which the inputs in `fixed` are constants."""
    b = OnnxBuilder(source.opset)
    values: dict[str, Node] = {}
    for name, shape in shapes.items():
        values[name] = b.input(name, source.inputs[name][0], shape)
    for name, array in {**source.weights, **fixed}.items():
        b.origin = Origin("Constant", name)
        values[name] = b.constant(array)
    node_names: dict[str, Node] = {}
    for step in source.steps:
        results = _lower(b, step, [values[name] if name else None for name in step.inputs])
        values.update((name, node) for name, node in zip(step.outputs, results, strict=False) if name)
        node_names.setdefault(step.origin.name, results[0])

    outputs = {name: values[name] for name in source.outputs}
    live = {*b.inputs.values(), *outputs.values()}
    for node in reversed(b.nodes):
        if node in live:
            live.update(node.inputs)
    b.nodes = [node for node in b.nodes if node in live]
    names = values | {name: node for name, node in node_names.items() if name not in values}
    return b.finish(outputs, {name: node for name, node in names.items() if node in live})


def _lower(b: OnnxBuilder, step: Step, inputs: list[Node | None]) -> list[Node]:
    b.origin, b.output_count = step.origin, len(step.outputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    rule = step.rule
    if None in inputs and rule.is_variadic:
        b.fail("one of its inputs is left out")
    if inputs and inputs[0] and inputs[0].dtype.kind not in step.kinds:
        b.fail(f"ONNX does not define it for {inputs[0].dtype}", GeTypeError)
    operands = [x and composites.widened(b, x) for x in inputs] if rule.widens else inputs
    try:
        lowered = rule.lower(b, *operands, **step.attributes)
    except GeError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        # The schema says which attributes a node may have, not that their lengths fit its inputs' ranks.
        raise GeValueError(
            f"{step.origin}: its inputs and attributes do not fit together ({error})"
        ) from error
    results = [lowered] if isinstance(lowered, Node) else list(lowered)
    if any(step.outputs[len(results) :]):
        b.refuse(f"output {len(results) + 1}")
    if rule.widens and inputs[0] is not None:
        results[0] = b.cast(results[0], inputs[0].dtype)
    read = [x for position, x in enumerate(inputs) if x and position not in rule.unread]
    if all(x.op is table.CONSTANT or x in b.folder.known for x in read):
        return [_folded(b, result) for result in results]
    return results


def _folded(b: OnnxBuilder, node: Node) -> Node:
    """Return shape arithmetic as its result, so that a size used as data is one scalar and no kernel."""
    size = dims.product(node.shape)
    is_small = node.dtype.kind in "biu" and isinstance(size, int) and size <= _LARGEST_SHAPE
    if is_small and node.op is not table.CONSTANT and node not in b.folder.known:
        with suppress(UndecidedError, LimitError):
            return b.literal(b.folder.value(node), node.dtype)
    return node
