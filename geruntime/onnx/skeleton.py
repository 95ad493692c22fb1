"""Reads an ONNX file without its large weights, which become external data that points back into the file.

Protobuf parses only whole messages, and copies what it parses, so the plain way holds every weight twice. Just
enough of the wire format is walked here to step over them.
"""

from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from geruntime.onnx.functions import check_node_count

MIN_SKIPPED_BYTES = 1 << 16
_WAY_TO_WEIGHTS = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def read_skeleton(path: Path) -> ModelProto:
    """Return the model in the file at `path`."""
    if not path.is_file() or not path.name.isprintable():
        return ModelProto.FromString(path.read_bytes())
    with path.open("rb") as file:
        return ModelProto.FromString(_message(file, path.stat().st_size, _WAY_TO_WEIGHTS, path.name))


def _message(file: BinaryIO, end: int, way: tuple[int, ...], location: str) -> bytes:
    """Return the message that runs up to `end`, less the large values of the field that `way` leads to."""
    parts, pointers, nodes = [], [], 0
    while (start := file.tell()) < end:
        tag = _read_varint(file)
        number, kind = divmod(tag, 8)
        if kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise DecodeError
        value = _FIXED_BYTES.get(kind) or _read_varint(file)
        length = 0 if kind == _VARINT else value
        stop = file.tell() + length
        if stop > end:
            raise DecodeError
        if way == _WAY_TO_WEIGHTS[1:] and number == GraphProto.NODE_FIELD_NUMBER:
            check_node_count(nodes := nodes + 1)
        if number != way[0] or length < MIN_SKIPPED_BYTES:
            file.seek(start)
            parts.append(file.read(stop - start))
        elif way[1:]:
            inner = _message(file, stop, way[1:], location)
            parts += [_varint(tag), _varint(len(inner)), inner]
        else:
            pointer = TensorProto(data_location=TensorProto.EXTERNAL)
            for key, entry in {"location": location, "offset": file.tell(), "length": length}.items():
                pointer.external_data.add(key=key, value=str(entry))
            pointers.append(pointer.SerializeToString())
            file.seek(stop)
    # Messages that follow one another merge, and the last wins: a tensor may say outright that its data is inside.
    return b"".join(parts + pointers)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
