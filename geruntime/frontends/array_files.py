"""The files of arrays that the command line reads and writes."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geruntime.core.atomic_write import replacing
from geruntime.core.errors import GeMemoryError, GeValueError
from geruntime.core.file_access import accessing
from geruntime.core.file_kinds import mistaken_file
from geruntime.core.tensor import Tensor
from geruntime.graph.ir import Graph
from geruntime.graph.reference_ops import is_narrow
from geruntime.runtime.introspection import definition_of
from geruntime.runtime.model import Model
from geruntime.runtime.tensor_files import load, save

SUFFIXES = (".npy", ".npz", ".safetensors")


def name_and_file(argument: str) -> tuple[str | None, Path]:
    """Return the name and the file of an INPUT. A file whose own name has an equals sign is taken whole."""
    name, equals, path = argument.partition("=")
    return (
        (name, Path(path).expanduser()) if equals and not Path(argument).exists() else (None, Path(argument))
    )


def read_feeds(arguments: Sequence[str], model: Model) -> dict[str, Any]:
    """Read each INPUT. A bare .npy file feeds the input that it is named after, or else the next that is free."""
    feeds: dict[str, Any] = {}
    unnamed = []
    for name, path in map(name_and_file, arguments):
        arrays = _read(path)
        if name is not None:
            if len(arrays) != 1:
                raise GeValueError(f"{path} holds {len(arrays)} arrays, so it cannot be the input {name!r}")
            arrays = {name: arrays.popitem()[1]}
        elif path.suffix == ".npy":
            unnamed.append(arrays.popitem())
        if twice := feeds.keys() & arrays.keys():
            raise GeValueError(f"input {min(twice)!r} is given twice")
        feeds |= arrays
    source = definition_of(model).source
    if not isinstance(source, Graph):
        return source.name_arguments(*(array for _, array in unnamed), **feeds)
    positional = []
    for stem, array in unnamed:
        if stem in source.inputs and stem not in feeds:
            feeds[stem] = array
        else:
            positional.append(array)
    remaining = [name for name in source.inputs if name not in feeds]
    if len(positional) > len(remaining):
        raise GeValueError(f"there are more files than inputs; the inputs are {list(source.inputs)}")
    return feeds | dict(zip(remaining, positional, strict=False))


def _read(path: Path) -> dict[str, Any]:
    check_suffix(path)
    if path.suffix == ".safetensors":
        return load(path)
    with accessing(path, "read"), path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except MemoryError as error:
            raise GeMemoryError(f"{path} is damaged, or too large: {error}") from None
        except Exception:  # NumPy passes on whatever its header's parser or a decompressor raises.
            arrays = {}
    if not arrays:
        damaged = f"{path} is damaged, or is not a NumPy file of numbers"
        raise GeValueError(mistaken_file(path, "npy", "zip") or damaged)
    return arrays


def check_suffix(path: Path) -> None:
    """Refuse a file whose name is of no format that we know."""
    if path.suffix not in SUFFIXES:
        raise GeValueError(f"{path}: expected a name that ends in {', '.join(SUFFIXES)}")


def write_outputs(path: Path, outputs: Mapping[str, Tensor]) -> None:
    """Write a file in the format of its suffix, whole or not at all."""
    if path.suffix == ".safetensors":
        save(path, outputs)
        return
    for name, value in outputs.items():
        if is_narrow(value.dtype) and value.dtype != "float16":
            raise GeValueError(f"a NumPy file cannot hold {name!r}, which is {value.dtype}; use .safetensors")
    if path.suffix == ".npy" and len(outputs) != 1:
        raise GeValueError(
            f"a .npy file holds one array, and there are {len(outputs)}; use .npz or .safetensors"
        )
    with replacing(path) as draft, draft.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(outputs.values())).numpy())
            return
        # np.savez would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value.numpy())
