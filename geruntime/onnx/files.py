"""Gets an ONNX model from a path, an address or bytes, in any of ONNX's encodings."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, parser, serialization

from geruntime.core.errors import GeTypeError, GeValueError
from geruntime.core.file_access import accessing
from geruntime.core.file_kinds import mistaken_data, mistaken_file
from geruntime.graph.limits import LimitError
from geruntime.onnx.functions import ONNX_ERRORS, all_nodes
from geruntime.onnx.hub import HUB_PREFIX, download
from geruntime.onnx.skeleton import read_skeleton
from geruntime.onnx.tensors import locate

# Of a model that is written as text or JSON, which protobuf parses in Python.
MAX_TEXT_BYTES = 1 << 28

_NO_MODEL = "is not an ONNX model, or is cut short"
_TEXT_ERRORS = (json_format.ParseError, text_format.ParseError, parser.ParseError, TypeError, *ONNX_ERRORS)


def read_model(given: str | PathLike[str] | bytes | BinaryIO | ModelProto) -> tuple[ModelProto, list[Path]]:
    """Return the model without its external data, and the folders where that may be."""
    if isinstance(given, ModelProto):
        return given, []
    if isinstance(given, str | PathLike):
        model, path = _read_file(given)
        return model, _folders(path)
    data = given.read() if hasattr(given, "read") else given
    if not isinstance(data, bytes | bytearray | memoryview):
        raise GeTypeError(
            f"expected a path, a ModelProto, or its bytes or binary file, got {type(given).__name__}"
        )
    with suppress(DecodeError):
        if (model := ModelProto.FromString(bytes(data))).HasField("graph") or not data:
            return model, []
    raise GeValueError(mistaken_data(bytes(data), "onnx") or f"the data {_NO_MODEL}")


def model_files(name: str) -> list[Path]:
    """Return a model's own file, and those of its external data."""
    model, path = _read_file(name)
    return [path, *(locate(location, _folders(path)) for location in _data_files(model))]


def _folders(path: Path) -> list[Path]:
    """A model may be a link, so its target's folder is the model's too."""
    return [path.parent.resolve(), path.resolve().parent]


def _data_files(model: ModelProto) -> list[str]:
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    inner = (x for node in nodes for entry in node.attribute for x in (entry.t, *entry.g.initializer))
    tensors = [*model.graph.initializer, *inner]
    named = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return sorted(name for name in named if isinstance(name, str))


def _read_file(given: str | PathLike[str]) -> tuple[ModelProto, Path]:
    if isinstance(given, str) and given.startswith(HUB_PREFIX):
        given = download(given, lambda path: _data_files(_read_file(path)[0]))
    model = ModelProto()
    with accessing(given, "read") as path:
        encoding = serialization.registry.get_format_from_file_extension(path.suffix.lower())
        if encoding in (None, "protobuf"):
            with suppress(DecodeError):
                model = read_skeleton(path)
        else:
            model = _read_text(path, encoding)
        # Protobuf takes much that is no model, an empty file too, for one with nothing in it.
        if not model.HasField("graph"):
            raise GeValueError(mistaken_file(path, "onnx") or f"{path} {_NO_MODEL}")
    return model, path


def _read_text(path: Path, encoding: str) -> ModelProto:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise LimitError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB of text; save the model as a .onnx file")
    try:
        text = path.read_text("utf-8-sig")
        if encoding == "onnxtxt":  # whose entry in the registry also warns that it is experimental
            return parser.parse_model(text)
        return serialization.registry.get(encoding).deserialize_proto(text, ModelProto())
    except _TEXT_ERRORS as error:
        complaint = f"{path} is not an ONNX model as {encoding}: {_reason(error)}"
        raise GeValueError(mistaken_file(path, "onnx text") or complaint) from None


def _reason(error: Exception) -> str:
    """Return a parser's message in one line. It may quote the whole file, between the place and the cause."""
    if isinstance(error, UnicodeDecodeError):
        return "it is not in UTF-8"
    message = error.args[0] if error.args else error
    text = " ".join(
        (message.decode(errors="replace") if isinstance(message, bytes) else str(message)).split()
    )
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
