"""ONNX's element types and stored tensors, as our dtypes and as arrays."""

import math
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from geruntime.core import dtypes
from geruntime.core.dtypes import DType
from geruntime.core.errors import GeMemoryError, GeValueError, UnsupportedError
from geruntime.core.file_access import accessing
from geruntime.core.file_kinds import mistaken_file, stand_in
from geruntime.core.integers import ceil_div
from geruntime.graph.limits import LimitError, shape_violation
from geruntime.graph.reference_ops import Array

_TYPE_NAMES = {code: name for name, code in TensorProto.DataType.items()}
_DTYPES = {
    **{dtype.name.upper().replace("_", ""): dtype for dtype in dtypes.DTYPES},
    "FLOAT": dtypes.FLOAT32,
    "DOUBLE": dtypes.FLOAT64,
}


@dataclass(frozen=True, slots=True)
class PackedType:
    """An integer type of under a byte. Its values are held a byte each, and only the quantised ops read them."""

    name: str
    bits: int
    carrier: DType


PACKED_TYPES = {
    code: PackedType(name, int(name[-1]), dtypes.UINT8 if name.startswith("U") else dtypes.INT8)
    for code, name in _TYPE_NAMES.items()
    if name in ("INT4", "UINT4", "INT2", "UINT2")
}


def has_dtype(code: int) -> bool:
    """Tell whether `dtype_of` knows this code."""
    return _TYPE_NAMES.get(code) in _DTYPES


def dtype_of(code: int, owner: object) -> DType:
    """Return the dtype with this ONNX code. `owner` is what an error names."""
    name = _TYPE_NAMES.get(code, str(code))
    if name not in _DTYPES:
        raise UnsupportedError(f"{owner}: the element type {name} is not supported")
    return _DTYPES[name]


def read_tensor(tensor: TensorProto, folders: Sequence[Path] = ()) -> Array:
    """Return a stored tensor's elements. External data is read only from within `folders`."""
    owner = f"tensor {tensor.name!r}"
    packed = PACKED_TYPES.get(tensor.data_type)
    dtype = packed.carrier if packed else dtype_of(tensor.data_type, owner)
    count = math.prod(tensor.dims)
    if min(tensor.dims, default=0) < 0:
        raise GeValueError(f"{owner} has a negative size: {list(tensor.dims)}")
    if message := shape_violation(tensor.dims):
        raise LimitError(f"{owner}: {message}")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with accessing(locate(entries.get("location", ""), folders), f"read {owner} from") as path:
                data = _read_external(
                    ceil_div(count * packed.bits, 8) if packed else count * dtype.itemsize, path, entries
                )
        elif packed:
            data = np.frombuffer(tensor.raw_data or bytes(iter(tensor.int32_data)), np.uint8)
        else:
            return numpy_helper.to_array(tensor)
        data = data.view(dtype.numpy)
        return (unpacked(data, packed.bits)[:count] if packed else data).reshape(tensor.dims)
    except ValueError as error:
        raise GeValueError(f"cannot read {owner}: {error}") from None
    except MemoryError as error:
        raise GeMemoryError(f"cannot read {owner}: {error}") from None


def unpacked(data: Array, bits: int) -> Array:
    """Return the integers that the bytes along the last axis hold, lowest bits first. Signed bytes hold signed ones."""
    topmost: Array = data[..., np.newaxis] << np.arange(8 - bits, -1, -bits, dtype=data.dtype)
    topmost >>= 8 - bits
    return topmost.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def _read_external(length: int, path: Path, entries: dict[str, str]) -> Array:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe could keep us waiting for ever
        raise ValueError(f"{path} is not a regular file")
    offset = int(entries.get("offset", 0))
    if int(entries.get("length", length)) != length:
        raise ValueError(f"its shape needs {length} bytes, and its length is given as {entries['length']}")
    if message := stand_in(path):  # which may well be long enough for a small tensor
        raise ValueError(message)
    if not 0 <= offset <= path.stat().st_size - length:
        too_short = f"{path} is too short for {length} bytes at offset {offset}"
        raise ValueError(mistaken_file(path, "onnx") or too_short)
    # Read, not mapped: exporting the model again must not change or break a graph that is in use.
    return np.fromfile(path, np.uint8, length, offset=offset)


def locate(location: str, folders: Sequence[Path]) -> Path:
    """Return the file of external data that a model in `folders` names. A model may not read just any file."""
    if not isinstance(location, str):
        raise GeValueError(f"the name of its data file, {location!r}, is not text")
    if not folders:
        raise GeValueError(
            f"its data is in the file {location!r}; pass the model's path, so that it is found"
        )
    candidates = [Path(os.path.realpath(folder / location)) for folder in folders]
    path = next(filter(os.path.exists, candidates), candidates[0])
    # Hugging Face's cache links the files of a snapshot to blobs, which are the repository's or shared by all.
    snapshots = [folder for folder in folders[0].parents if folder.name == "snapshots"]
    roots = [*folders, *(owner / "blobs" for folder in snapshots for owner in folder.parents[:2])]
    if not any(map(path.is_relative_to, roots)):
        raise GeValueError(f"its data file {location!r} lies outside the model's folder")
    return path
