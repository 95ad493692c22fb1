"""Inlines the functions that a model defines."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    checker,
    helper,
    inliner,
    shape_inference,
    version_converter,
)

from geruntime.core.errors import GeValueError, UnsupportedError
from geruntime.graph.limits import MAX_NESTING, MAX_NODES, LimitError

# What the C++ behind the onnx package raises, which shares no base class.
ONNX_ERRORS = (
    RuntimeError, ValueError, IndexError, MemoryError, checker.ValidationError, shape_inference.InferenceError,
    version_converter.ConvertError,
)  # fmt: skip

STANDARD_DOMAINS = ("", "ai.onnx")

# A domain, a name and an overload.
Callee: TypeAlias = tuple[str, str, str]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield `nodes`, and then those in the graphs that they hold."""
    pending = list(nodes)
    for node in pending:
        yield node
        for entry in node.attribute:
            pending += [inner for graph in (entry.g, *entry.graphs) for inner in graph.node]


def graphs_in(node: NodeProto) -> list[GraphProto]:
    """Return the graphs among a node's attributes."""
    return [entry.g for entry in node.attribute if entry.HasField("g")]


def sources_of(graph: GraphProto) -> set[str]:
    """Return the names of a graph's inputs and initializers."""
    return {x.name for x in graph.input} | {x.name for x in graph.initializer}


def reads_of(node: NodeProto) -> list[str]:
    """Return a node's inputs, and the values around it that its graphs use."""
    reads = list(node.input)
    for graph in graphs_in(node):
        own = sources_of(graph).union(*(x.output for x in graph.node))
        used = [*(name for inner in graph.node for name in reads_of(inner)), *(x.name for x in graph.output)]
        reads += dict.fromkeys(name for name in used if name not in own)
    return reads


def standard_versions(owner: ModelProto | FunctionProto) -> list[int]:
    """Return the versions of the standard ops that a model or a function imports."""
    return [entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS]


def check_node_count(count: int) -> None:
    """Refuse a model that has at least `count` nodes, if that is too many."""
    if count > MAX_NODES:
        raise LimitError(f"the model has over {MAX_NODES:,} nodes, with its functions inlined")


def inlined(model: ModelProto) -> ModelProto:
    """Return `model` with the body of each of its functions in place of the calls. It edits its argument."""
    _spell_out_opset(model)
    if not model.functions:
        return model
    callees_first = _check_growth(model)
    _spell_out_defaults(model, callees_first)
    try:
        return inliner.inline_local_functions(model, convert_version=True)
    except ONNX_ERRORS as error:
        raise GeValueError(f"cannot inline the model's functions: {error}") from None


def _spell_out_opset(model: ModelProto) -> None:
    """Name the standard opset as the inliner expects it. A model made only of calls may name none."""
    versions = standard_versions(model) or [v for x in model.functions for v in standard_versions(x)]
    others = [entry for entry in model.opset_import if entry.domain not in STANDARD_DOMAINS]
    del model.opset_import[:]
    model.opset_import.extend([*others, helper.make_opsetid("", max([1, *versions]))])


def _spell_out_defaults(model: ModelProto, callees_first: Sequence[Callee]) -> None:
    """Give each call the default attributes of its function, which the inliner would ignore."""
    functions = {_name(function): function for function in model.functions}
    # The attributes whose absence would bring in a default, in the function itself or further down.
    defaulted: dict[Callee, set[str]] = {}

    def complete(nodes: Iterable[NodeProto]) -> set[str]:
        passed_on = set()
        for call in (node for node in all_nodes(nodes) if _callee(node) in functions):
            callee, given = _callee(call), {entry.name for entry in call.attribute}
            call.attribute.extend(x for x in functions[callee].attribute_proto if x.name not in given)
            if missing := defaulted[callee] - {entry.name for entry in call.attribute}:
                raise UnsupportedError(
                    f"a call of {call.op_type!r} leaves out {min(missing)!r}, whose default is in another function"
                )
            passed_on |= {x.ref_attr_name for x in call.attribute if x.name in defaulted[callee]}
        return passed_on - {""}

    for name in callees_first:
        defaulted[name] = complete(functions[name].node) | {x.name for x in functions[name].attribute_proto}
    complete(model.graph.node)


def _name(function: FunctionProto) -> Callee:
    return function.domain, function.name, function.overload


def _callee(node: NodeProto) -> Callee:
    return node.domain, node.op_type, node.overload


def _calls(nodes: Iterable[NodeProto]) -> Counter[Callee]:
    return Counter(map(_callee, all_nodes(nodes)))


def _check_growth(model: ModelProto) -> list[Callee]:
    """Count what inlining would give: forty functions that each call the next twice are 2**40 nodes.

    Return the functions, each after those that it calls.
    """
    bodies = {_name(function): _calls(function.node) for function in model.functions}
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
    check_node_count(size(_calls(model.graph.node)))
    return callees_first
