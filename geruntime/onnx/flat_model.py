"""An ONNX model read, checked and flattened: all that can be done before any size is known."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    checker,
    defs,
    helper,
    numpy_helper,
)

from geruntime.core.errors import GeValueError, UnsupportedError
from geruntime.graph import dims
from geruntime.graph.ir import Origin
from geruntime.graph.reference_ops import Array
from geruntime.graph.routines import allowed
from geruntime.onnx.contrib import check_contrib, is_contrib, rule_name
from geruntime.onnx.coverage import default_attributes, node_name, standard_opset
from geruntime.onnx.nodes import DeclaredType, FlatGraph, OnnxNode, find_deciding_inputs
from geruntime.onnx.ops import RULES
from geruntime.onnx.rules import Rule
from geruntime.onnx.structure import SCOPES_KEY, optional_inputs, structure_of
from geruntime.onnx.tensors import PACKED_TYPES, dtype_of, read_tensor

NOT_A_TENSOR = "is not a tensor: sequences and optionals are supported only inside a graph"

# ONNX Runtime had these ops before the opsets that brought them to ONNX, and exporters wrote them.
_ADOPTED = {"LayerNormalization": 17, "ThresholdedRelu": 10}
# For a value other than 0 and 1, runtimes differ: it is false, or true, or an error.
_FLAGS = (
    "allowzero", "antialias", "ceil_mode", "exclude_outside", "exclusive", "fmod", "keepdims",
    "noop_with_empty_axes", "reverse", "storage_order", "training_mode",
)  # fmt: skip
_KINDS = {
    "b": "tensor(bool",
    "i": "tensor(int",
    "u": "tensor(uint",
    "f": "tensor(float",
    "c": "tensor(complex",
}


class FlatModel:
    """A model's inputs, weights, nodes and outputs, apart from the protobuf that held them."""

    def __init__(
        self, model: ModelProto, folders: Sequence[Path] = (), known: Mapping[str, Array] = {}
    ) -> None:
        """External data is in `known`, by the tensor's name, or else in `folders`."""
        if not model.graph.output:
            raise GeValueError("the ONNX model has no outputs")
        model, apart = structure_of(model)
        graph = model.graph
        self.opset = standard_opset(model)
        self.outputs = _outputs(graph)
        for entry in graph.output:
            if entry.type.WhichOneof("value") not in (None, "tensor_type"):
                declared_type(entry, "output")
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = {entry.name: declared_type(entry) for entry in graph.input if entry.name not in stored}
        self.optional_inputs = {entry.name: declared_type(entry) for entry in optional_inputs(model)}
        self.nodes = list(_nodes(graph, self.opset, folders))
        # The inputs for each value of which there is a graph, and those to add if that is not enough.
        self.deciding_inputs, self.shaping_inputs = find_deciding_inputs(
            self.nodes, self.inputs | self.optional_inputs
        )
        self.large_names = list(apart)
        self.packed = {
            x.name: PACKED_TYPES[x.data_type] for x in graph.initializer if x.data_type in PACKED_TYPES
        }
        self._small = {x.name: read_tensor(x) for x in graph.initializer if x.name not in apart}
        self._large = known
        if not apart.keys() <= known.keys():
            self._large = {name: read_tensor(tensor, folders) for name, tensor in apart.items()}
        # One for all the graphs of a family, or each would draw the same numbers from a seed.
        self.run_counter = allowed("onnx.run_number")
        # With the large weights, the whole model.
        self.structure: bytes = model.SerializeToString()

    def large_weights(self) -> dict[str, Array]:
        """Return the initializers that `structure` declares as external data."""
        return {name: self._large[name] for name in self.large_names}

    def weights(self) -> dict[str, Array]:
        """Return all the initializers."""
        return self.large_weights() | self._small

    def input_type(self, name: str) -> DeclaredType:
        """Return what an input is declared as, whether it is optional or not."""
        return self.inputs.get(name) or self.optional_inputs[name]


def _outputs(graph: GraphProto) -> dict[str, str]:
    """Return a name for each place among the outputs, with the value that it holds. A repeat of "y" is "y#2"."""
    taken = {name for node in graph.node for name in node.output} | {x.name for x in graph.output}
    outputs: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for value in (entry.name for entry in graph.output):
        name = value
        while name in outputs or (name != value and name in taken):
            counts[value] += 1
            name = f"{value}#{counts[value] + 1}"
        outputs[name] = value
    return outputs


def declared_type(entry: onnx.ValueInfoProto, role: str = "input") -> DeclaredType:
    """Return the dtype and the shape that a model gives an input or an output."""
    owner = f"{role} {entry.name!r}"
    if not entry.type.HasField("tensor_type"):
        raise UnsupportedError(f"{owner} {NOT_A_TENSOR}")
    declared = entry.type.tensor_type
    # Some exporters write -1 or "?" for a size that they know nothing about.
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dims.symbol(f"{entry.name}[{axis}]" if dim.dim_param in ("", "?") else dim.dim_param)
        for axis, dim in enumerate(declared.shape.dim)
    )
    return dtype_of(declared.elem_type, owner), shape if declared.HasField("shape") else None


def _scope(node: NodeProto) -> str:
    """Return the path of the module that a node was exported from."""
    for entry in node.metadata_props:
        if entry.key == SCOPES_KEY and isinstance(entry.value, str):
            # A printed list: the module paths from the outermost inwards, then the node's own name.
            return "".join(re.findall(r"'([^']*)'", entry.value)[-2:-1])
    return ".".join(filter(None, node.name.split("/")[:-1]))


def _nodes(graph: GraphProto, opset: int, folders: Sequence[Path]) -> Iterator[OnnxNode]:
    for node in graph.node:
        origin, rule = Origin(node.op_type, node_name(node), _scope(node)), RULES[rule_name(node)]
        defaults, kinds = _checked(node, rule, opset, origin)
        attributes = {
            entry.name: _attribute(entry, origin, opset, folders) for entry in (*defaults, *node.attribute)
        }
        if unknown := attributes.keys() - rule.parameters:
            raise UnsupportedError(f"{origin}: the attribute {min(unknown)!r} is not supported")
        yield OnnxNode(rule, tuple(node.input), tuple(node.output), attributes, kinds, origin)


def _checked(
    node: NodeProto, rule: Rule, opset: int, origin: Origin
) -> tuple[Sequence[AttributeProto], frozenset[str]]:
    """Hold a node to its schema. Return the schema's default attributes, and the kinds of dtype of its first input."""
    if is_contrib(node):
        check_contrib(node, rule, origin)
        return (), frozenset(_KINDS)
    version = _version_to_check(node.op_type, max(opset, _ADOPTED.get(node.op_type, 0)))
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": version}
    try:
        checker.check_node(_without_tensors(node), context)
    except (checker.ValidationError, ValueError) as error:
        raise GeValueError(f"{origin}: {str(error).splitlines()[0]}") from None
    return default_attributes(node.op_type, version), _kinds(node.op_type, version)


@functools.cache
def _version_to_check(op_type: str, opset: int) -> int:
    """Return `opset`, unless ONNX has withdrawn that form of the op: models still use GroupNormalization's first."""
    is_withdrawn = defs.has(op_type, opset) and defs.get_schema(op_type, opset).deprecated
    return max(defs.get_schema(op_type).since_version, opset) if is_withdrawn else opset


@functools.cache
def _kinds(op_type: str, opset: int) -> frozenset[str]:
    """Types that only a later opset allows are let through, since they mean the same in this one."""
    schemas = (defs.get_schema(op_type, opset), defs.get_schema(op_type))
    allowed = [name for schema in schemas for name in _first_input_types(schema)]
    return frozenset(
        kind for kind, start in _KINDS.items() if any(name.startswith(start) for name in allowed)
    )


def _first_input_types(schema: defs.OpSchema) -> list[str]:
    """A parameter's own `types` raises in onnx 1.20."""
    choices = {entry.type_param_str: entry.allowed_type_strs for entry in schema.type_constraints}
    return [name for first in schema.inputs[:1] for name in choices.get(first.type_str, [first.type_str])]


def _without_tensors(node: NodeProto) -> NodeProto:
    """Return a node for the checker, which would look for external data elsewhere, and for the scope of a graph.

    Reading a tensor or a graph checks it.
    """
    empty: dict[int, dict[str, Any]] = {
        AttributeProto.TENSOR: {"t": TensorProto(data_type=TensorProto.FLOAT, dims=[0])},
        AttributeProto.GRAPH: {"g": GraphProto(name="body")},
    }
    if all(entry.type not in empty for entry in node.attribute):
        return node
    bare = NodeProto(op_type=node.op_type, name=node.name, input=node.input, output=node.output)
    for entry in node.attribute:
        is_kept = entry.type not in empty
        bare.attribute.append(
            entry if is_kept else AttributeProto(name=entry.name, type=entry.type, **empty[entry.type])
        )
    return bare


def _attribute(entry: AttributeProto, origin: Origin, opset: int, folders: Sequence[Path]) -> Any:
    if entry.ref_attr_name or entry.type == AttributeProto.UNDEFINED:
        raise GeValueError(f"{origin}: the attribute {entry.name!r} has no value")
    if entry.name in _FLAGS and entry.i not in (0, 1):
        raise GeValueError(f"{origin}: {entry.name} must be 0 or 1, not {entry.i}")
    if entry.name == "auto_pad" and entry.s not in (b"", b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"):
        raise GeValueError(f"{origin}: auto_pad cannot be {entry.s.decode(errors='replace')!r}")
    if entry.type == AttributeProto.TENSOR:
        dtype_of(entry.t.data_type, origin)
        value = read_tensor(entry.t, folders)
        entry.t.CopyFrom(numpy_helper.from_array(value))  # The structure must not depend on a file.
        return value
    if entry.type == AttributeProto.GRAPH:
        inputs, outputs = (tuple(x.name for x in ends) for ends in (entry.g.input, entry.g.output))
        return FlatGraph(inputs, list(_nodes(entry.g, opset, folders)), outputs)
    if entry.type == AttributeProto.STRING:
        return entry.s.decode(errors="replace")
    return helper.get_attribute_value(entry)
