"""Tensors in safetensors files.

A file holds each tensor's storage. Where that does not say everything, because of a format or of a dtype that
safetensors lacks, the metadata entry "geruntime" maps the tensor's name to its dtype, shape, format and C0.
"""

import json
import os
import re
from collections.abc import Mapping
from io import BufferedReader
from typing import Any

from safetensors import SafetensorError, TensorSpec, safe_open, serialize_file

from geruntime.core import formats
from geruntime.core.atomic_write import replacing
from geruntime.core.dtypes import as_dtype
from geruntime.core.errors import GeError, GeTypeError, GeValueError, UnsupportedError
from geruntime.core.file_access import accessing
from geruntime.core.file_kinds import mistaken_file
from geruntime.core.tensor import Tensor, allocate, as_tensor, stored_bytes, wrap_storage

LAYOUTS_KEY = "geruntime"
HEADER_LENGTH_BYTES = 8
FILE_DTYPES = {
    "BOOL": "bool", "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_LIBRARY_NAMES = {as_dtype(name): name for name in FILE_DTYPES.values()}


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, object], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write named tensors or arrays to a safetensors file. If that fails, the old file is untouched."""
    _check_names(tensors, "tensors", reserved="__metadata__")
    _check_names({} if metadata is None else metadata, "metadata", reserved=LAYOUTS_KEY)
    notes = dict(metadata or {})
    for key, note in notes.items():
        _check_text(note, f"metadata[{key!r}]")

    specs, layouts, contents = {}, {}, []
    for name, value in tensors.items():
        tensor = as_tensor(value, f"tensors[{name!r}]")
        shape, itemsize = tensor.storage_shape, tensor.dtype.itemsize
        known = tensor.dtype in _LIBRARY_NAMES
        if not known or tensor.format != "ND":
            layouts[name] = {
                "dtype": tensor.dtype.name, "shape": tensor.shape, "format": tensor.format, "c0": tensor.c0,
            }  # fmt: skip
        contents.append(stored_bytes(tensor))  # A spec holds only the address.
        specs[name] = TensorSpec(
            dtype=_LIBRARY_NAMES.get(tensor.dtype, "uint8"),
            shape=shape if known or itemsize == 1 else (*shape, itemsize),
            data_ptr=contents[-1].ctypes.data,
            data_len=tensor.nbytes,
        )
    if layouts:
        notes[LAYOUTS_KEY] = json.dumps(layouts)
    with replacing(path) as draft:
        try:
            serialize_file(specs, draft, metadata=notes or None)
        except SafetensorError as error:
            raise _system_error(error) from None


def _system_error(error: SafetensorError) -> OSError:
    """The library passes on the system's error number only in its message."""
    number = re.search(r"\(os error (\d+)\)", str(error))
    return OSError(int(number[1]), os.strerror(int(number[1]))) if number else OSError(str(error))


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file by name. They are writable, and do not depend on the file."""
    return load_with_metadata(path)[0]


def load_with_metadata(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return what `load` does, and the metadata that `save` was given."""
    with accessing(path, "read") as named:
        try:
            while True:
                with named.open("rb") as file, safe_open(named, "numpy") as header:
                    # Another process may have saved over the file between the two opens.
                    if os.path.samestat(os.fstat(file.fileno()), named.stat()):
                        return _read(file, header)
        except (SafetensorError, _CorruptError) as error:
            damaged = f"{path} is truncated, corrupt or not a safetensors file: {error}"
            raise GeValueError(mistaken_file(named, "safetensors") or damaged) from None


class _CorruptError(Exception):
    pass


def _read(file: BufferedReader, header: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read the data straight into tensors, since the library has no NumPy form for narrow floats."""
    # It has checked that the tensors follow one another with no gap, and fill the file.
    file.seek(HEADER_LENGTH_BYTES + int.from_bytes(file.read(HEADER_LENGTH_BYTES), "little"))
    tensors = {}
    for name in header.offset_keys():
        entry = header.get_slice(name)
        if entry.get_dtype() not in FILE_DTYPES:
            raise UnsupportedError(f"{file.name}: {name!r} has the unknown dtype {entry.get_dtype()}")
        tensor = tensors[name] = allocate(entry.get_shape(), FILE_DTYPES[entry.get_dtype()])
        if file.readinto(stored_bytes(tensor).data) != tensor.nbytes:
            raise _CorruptError(f"the data of {name!r} ends early")

    metadata = header.metadata() or {}
    try:
        for name, layout in json.loads(metadata.pop(LAYOUTS_KEY, "{}")).items():
            if name in tensors:  # Another library may have kept the metadata and dropped the tensor.
                tensors[name] = _restore(tensors[name], **layout)
    except (AttributeError, GeError, RecursionError, TypeError, ValueError) as error:
        raise _CorruptError(f"its {LAYOUTS_KEY!r} metadata is wrong: {error}") from None
    return dict(sorted(tensors.items())), metadata


def _restore(stored: Tensor, *, dtype: str, shape: list[int], format: str, c0: int | None) -> Tensor:
    if stored.dtype not in (dtype, "uint8"):
        raise GeValueError(f"{dtype} is stored as {stored.dtype}")
    kind = formats.as_format(format)
    storage_shape = formats.storage_shape(kind, tuple(shape), formats.resolve_c0(kind, as_dtype(dtype), c0))
    return wrap_storage(stored.reshape(-1).view(dtype).reshape(storage_shape), kind, shape, c0)


def _check_names(mapping: object, what: str, reserved: str) -> None:
    if not isinstance(mapping, Mapping):
        raise GeTypeError(f"{what} must be a dict, not {type(mapping).__name__}")
    for key in mapping:
        _check_text(key, f"a key of {what}")
    if reserved in mapping:
        raise GeValueError(f"the key {reserved!r} of {what} is reserved")


def _check_text(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise GeTypeError(f"{what} must be a string, not {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise GeValueError(f"{what} cannot be written as UTF-8: {value!r}") from None
