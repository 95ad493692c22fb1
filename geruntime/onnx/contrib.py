"""Checks nodes of ONNX Runtime's own ops. The `onnx` package has no schema for those, so a rule's signature is one."""

import inspect
from collections.abc import Sequence

from onnx import AttributeProto, NodeProto, defs

from geruntime.core.errors import GeValueError
from geruntime.graph.ir import Origin
from geruntime.onnx.functions import STANDARD_DOMAINS
from geruntime.onnx.rules import Rule

_ATTRIBUTE_TYPES: dict[object, int] = {
    int: AttributeProto.INT,
    int | None: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    float | None: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Sequence[int]: AttributeProto.INTS,
    Sequence[float]: AttributeProto.FLOATS,
    Sequence[bytes]: AttributeProto.STRINGS,
}


def rule_name(node: NodeProto) -> str:
    """Return the name of a node's op in the table of rules."""
    return str(node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def is_contrib(node: NodeProto) -> bool:
    """Tell whether a node that has a rule has no schema. ONNX Runtime put a few ops into the standard domain."""
    return node.domain not in STANDARD_DOMAINS or not defs.has(node.op_type)


def check_contrib(node: NodeProto, rule: Rule, origin: Origin) -> None:
    """Insist that a node has the inputs and the attributes that its rule needs, of their types."""
    _, *parameters = inspect.signature(rule.lower).parameters.values()
    inputs = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
    if not rule.is_variadic and any(node.input[len(inputs) :]):
        raise GeValueError(f"{origin}: it takes at most {len(inputs)} inputs")
    for parameter, name in zip(inputs, [*node.input, *[""] * len(inputs)], strict=False):
        if not name and not isinstance(None, parameter.annotation):
            raise GeValueError(f"{origin}: the input {parameter.name!r} is left out")
    given = {entry.name: entry.type for entry in node.attribute}
    for parameter in parameters:
        if parameter.name not in given:
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
                raise GeValueError(f"{origin}: the attribute {parameter.name!r} is left out")
        elif given[parameter.name] != _ATTRIBUTE_TYPES.get(parameter.annotation):
            raise GeValueError(f"{origin}: the attribute {parameter.name!r} has the wrong type")
