"""Inlines the functions that a model defines."""

from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from onnx import ModelProto, NodeProto, checker, inliner, shape_inference, version_converter

from geruntime.core.errors import GeValueError
from geruntime.graph.limits import MAX_NESTING, MAX_NODES, LimitError

# What the C++ behind the onnx package raises, which shares no base class.
ONNX_ERRORS = (
    RuntimeError, ValueError, IndexError, MemoryError, checker.ValidationError, shape_inference.InferenceError,
    version_converter.ConvertError,
)  # fmt: skip

# A domain, a name and an overload.
Callee: TypeAlias = tuple[str, str, str]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield `nodes`, and then those in the graphs that they hold."""
    pending = list(nodes)
    for node in pending:
        yield node
        for entry in node.attribute:
            pending += [inner for graph in (entry.g, *entry.graphs) for inner in graph.node]


def inlined(model: ModelProto) -> ModelProto:
    """Return `model` with the body of each of its functions in place of the calls."""
    _check_growth(model)
    if not model.functions:
        return model
    try:
        return inliner.inline_local_functions(model, convert_version=True)
    except ONNX_ERRORS as error:
        raise GeValueError(f"cannot inline the model's functions: {error}") from None


def _calls(nodes: Iterable[NodeProto]) -> Counter[Callee]:
    return Counter((node.domain, node.op_type, node.overload) for node in all_nodes(nodes))


def _check_growth(model: ModelProto) -> None:
    """Count what inlining would give: forty functions that each call the next twice are 2**40 nodes."""
    bodies = {(x.domain, x.name, x.overload): _calls(x.node) for x in model.functions}
    if len(bodies) < len(model.functions):
        raise GeValueError("the model defines a function twice")
    sizes: dict[Callee, int] = {}
    depths: Counter[Callee] = Counter()

    def size(calls: Counter[Callee]) -> int:
        return sum(count * sizes.get(callee, 1) for callee, count in calls.items())

    try:
        callees_first = [name for name in TopologicalSorter(bodies).static_order() if name in bodies]
    except CycleError as error:
        raise GeValueError(f"the model's function {error.args[1][0][1]!r} calls itself") from None
    for name in callees_first:
        sizes[name] = max(size(bodies[name]), 1)
        depths[name] = 1 + max((depths[callee] for callee in bodies[name]), default=0)
        if depths[name] > MAX_NESTING:
            raise LimitError(f"the model's functions call one another over {MAX_NESTING} deep")
    if (size(_calls(model.graph.node)) if bodies else len(model.graph.node)) > MAX_NODES:
        raise LimitError(f"the model has over {MAX_NODES:,} nodes, with its functions inlined")
