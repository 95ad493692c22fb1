"""What a model says of itself, in the records that ONNX Runtime has for that."""

from dataclasses import dataclass

from onnx import ModelProto, TensorProto, ValueInfoProto, shape_inference


@dataclass(frozen=True, slots=True)
class NodeArg:
    """An input or an output. An axis is a size, a label, or None if nothing is known of it."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    """The fields of a model that are only for its readers."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: ModelProto) -> ModelMetadata:
    """Return a model's own description."""
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=model.graph.doc_string,
        version=model.model_version if model.HasField("model_version") else 2**63 - 1,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def node_arg(entry: ValueInfoProto) -> NodeArg:
    """Describe a value as it is declared."""
    declared = entry.type.tensor_type
    shape = [
        (dim.dim_value if dim.dim_value >= 0 else None)
        if dim.HasField("dim_value")
        else dim.dim_param or None
        for dim in declared.shape.dim
    ]
    return NodeArg(entry.name, f"tensor({TensorProto.DataType.Name(declared.elem_type).lower()})", shape)


def inferred_outputs(structure: bytes) -> list[NodeArg]:
    """Describe a model's outputs, with what inference adds to their declarations."""
    given = ModelProto.FromString(structure).graph
    labels = {size for entry in (*given.input, *given.output) for size in node_arg(entry).shape}
    outputs = list(map(node_arg, shape_inference.infer_shapes(structure).graph.output))
    for shape in (output.shape for output in outputs):  # Inference makes up a label for each unknown size.
        shape[:] = [size if isinstance(size, int) or size in labels else None for size in shape]
    return outputs
