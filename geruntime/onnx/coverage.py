"""Which ops a model may use: those with a rule, and functions that inline to them."""

import functools
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, defs, helper, inliner, shape_inference

from geruntime.core.errors import UnsupportedError
from geruntime.onnx.contrib import is_contrib, rule_name
from geruntime.onnx.functions import ONNX_ERRORS, all_nodes, standard_versions
from geruntime.onnx.ops import RULES
from geruntime.onnx.rules import NEWEST_OPSET, OLDEST_OPSET


def node_name(node: NodeProto) -> str:
    """Return a node's name, or its first output's if it has none."""
    return str(node.name or next(filter(None, node.output), ""))


def standard_opset(model: ModelProto) -> int:
    """Return the version of the standard ops that `model` means."""
    opset, newest = max([1, *standard_versions(model)]), min(NEWEST_OPSET, defs.onnx_opset_version())
    if opset > newest:
        raise UnsupportedError(
            f"the model has opset {opset}; with onnx {onnx.__version__}, the newest supported is {newest}"
        )
    return int(opset)


@functools.cache
def default_attributes(op_type: str, opset: int) -> tuple[AttributeProto, ...]:
    """Return what the schema of a standard op gives the attributes that a node leaves out."""
    declared = defs.get_schema(op_type, opset).attributes.values()
    return tuple(entry.default_value for entry in declared if entry.default_value.type)


def in_supported_ops(model: ModelProto) -> ModelProto:
    """Return `model` with ONNX's definitions of the ops that have no rule, or raise an error that lists the rest."""
    missing = _missing_ops(model)
    for op_type in sorted(missing):
        # One op at a time, so that the error names what the user wrote and not the inside of a definition.
        expanded = _expanded(model, op_type)
        if expanded and _missing_ops(expanded).keys() <= missing.keys() - {op_type}:
            model = expanded
            del missing[op_type]
    if missing:
        listed = [
            f"{op} (node {names[0]!r}" + (f" and {len(names) - 1} more)" if names[1:] else ")")
            for op, names in sorted(missing.items())
        ]
        raise UnsupportedError("the model uses ops that are not supported: " + ", ".join(listed))
    return model


def _defined_ops(opset: int) -> list[str]:
    """Return the standard ops that have no rule, and that ONNX defines in terms of other ops."""
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain} - RULES.keys()
    # Its stubs lack these two properties.
    schemas: Iterator[Any] = (defs.get_schema(name, opset) for name in sorted(names) if defs.has(name, opset))
    return [schema.name for schema in schemas if schema.has_function or schema.has_context_dependent_function]


def _expanded(model: ModelProto, op_type: str) -> ModelProto | None:
    """Return `model` with ONNX's definition in place of each `op_type`, or None if it has none."""
    defined = _defined_ops(standard_opset(model))
    if op_type not in defined:
        return None
    pending = {op_type}
    others = _missing_ops(model).keys() - pending
    try:
        # A definition depends on the types of the inputs, and may use other defined ops.
        for _ in defined:
            model = _typed(model)
            _spell_out_defaults(model, pending)
            model = inliner.inline_selected_functions(
                model, [("", name) for name in pending], inline_schema_functions=True
            )
            inner = (_missing_ops(model).keys() - others) & set(defined)
            if not inner or inner == pending:
                break
            pending = inner
    except ONNX_ERRORS:
        return None
    return model


def _spell_out_defaults(model: ModelProto, op_types: set[str]) -> None:
    """Before onnx 1.24, the inliner ignores a schema's default attributes."""
    opset = standard_opset(model)
    for node in all_nodes(model.graph.node):
        if node.op_type in op_types and not node.domain:
            given = {entry.name for entry in node.attribute}
            node.attribute.extend(x for x in default_attributes(node.op_type, opset) if x.name not in given)


def _typed(model: ModelProto) -> ModelProto:
    """Return `model` with the type of every value declared. Inference leaves out those of the weights."""
    typed = shape_inference.infer_shapes(model)
    graph = typed.graph
    declared = {entry.name for entry in (*graph.input, *graph.value_info)}
    for tensor in graph.initializer:
        if tensor.name not in declared:
            graph.value_info.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return typed


def _missing_ops(model: ModelProto) -> dict[str, list[str]]:
    """Return the names of the nodes of each op that has no rule."""
    opset = standard_opset(model)
    missing: dict[str, list[str]] = {}
    for node in all_nodes(model.graph.node):
        op = rule_name(node)
        if (
            op in RULES
            and opset < OLDEST_OPSET
            and not is_contrib(node)
            and not _is_unchanged_since(op, opset)
        ):
            op = f"{op} as of opset {opset}"
        if op not in RULES:
            missing.setdefault(op, []).append(node_name(node))
    return missing


def _is_unchanged_since(op_type: str, opset: int) -> bool:
    return defs.has(op_type, OLDEST_OPSET) and defs.get_schema(op_type, OLDEST_OPSET).since_version <= opset
