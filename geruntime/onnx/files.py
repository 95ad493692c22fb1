"""Gets an ONNX model from a path or from bytes, and makes bytes of it again."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.file_access import accessing
from geruntime.core.file_kinds import mistaken_file
from geruntime.onnx.skeleton import read_skeleton
from geruntime.onnx.tensors import read_tensor

_NO_MODEL = "is not an ONNX model, or is cut short"


def read_model(given: str | PathLike[str] | bytes | ModelProto) -> tuple[ModelProto, list[Path]]:
    """Return the model without its external data, and the folders where that may be."""
    if isinstance(given, ModelProto):
        return given, []
    if not isinstance(given, str | PathLike | bytes):
        raise GeTypeError(f"expected a path, a ModelProto or its bytes, got {type(given).__name__}")
    if isinstance(given, bytes):
        try:
            return ModelProto.FromString(given), []
        except DecodeError:
            raise GeValueError(f"the data {_NO_MODEL}") from None
    model = ModelProto()
    with accessing(given, "read") as path:
        with suppress(DecodeError):
            model = read_skeleton(path)
        # Protobuf takes much that is no model, an empty file too, for one with nothing in it.
        if not model.HasField("graph"):
            raise GeValueError(mistaken_file(path, "onnx") or f"{path} {_NO_MODEL}")
    # A download cache links each file of a model to a blob, so the target's folder is the model's too.
    return model, [path.parent.resolve(), path.resolve().parent]


def self_contained(model: ModelProto, folders: Sequence[Path]) -> bytes:
    """Return the bytes of `model` with its external data inside."""
    whole = ModelProto()
    whole.CopyFrom(model)
    nodes = [*whole.graph.node, *(node for function in whole.functions for node in function.node)]
    for tensor in [*whole.graph.initializer, *(entry.t for node in nodes for entry in node.attribute)]:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = read_tensor(tensor, folders).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return bytes(whole.SerializeToString())
