"""The files of arrays that the command line reads and writes."""

import os
import re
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
from geruntime.graph.reference_ops import is_narrow
from geruntime.runtime.tensor_files import load, save

SUFFIXES = (".npy", ".npz", ".safetensors")
# What np.savez calls the arrays that it is given by position.
_UNNAMED = re.compile(r"arr_\d+")


def name_and_file(argument: str) -> tuple[str | None, Path]:
    """Return the name and the file of an INPUT. A file whose own name has an equals sign is taken whole."""
    name, equals, path = argument.partition("=")
    is_named = equals and not Path(argument).exists()
    return name if is_named else None, Path(os.path.expanduser(path if is_named else argument))  # noqa: PTH111


def read_feeds(arguments: Sequence[str], required: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    """Read each INPUT. An array with no name feeds the input that its file is named after, or the next that is free."""
    feeds: dict[str, Any] = {}
    unnamed = []
    for name, path in map(name_and_file, arguments):
        arrays = _read(path)
        is_alone = len(arrays) == 1
        if name is not None and not is_alone:
            raise GeValueError(f"{path} holds {len(arrays)} arrays, so it cannot be the input {name!r}")
        own = _input_called(path.stem, [*required, *optional]) if is_alone else None
        for key, array in arrays.items():
            is_unnamed = path.suffix.lower() == ".npy" or (_UNNAMED.fullmatch(key) and key not in required)
            if (fed := name or (own if is_unnamed else key)) is None:
                unnamed.append(array)
            elif feeds.setdefault(fed, array) is not array:
                raise GeValueError(f"input {fed!r} is given twice")
    remaining = [name for name in required if name not in feeds]
    if len(unnamed) > len(remaining):
        raise GeValueError(f"there are more files than inputs; the inputs are {list(required)}")
    return feeds | dict(zip(remaining, unnamed, strict=False))


def _input_called(stem: str, names: Sequence[str]) -> str | None:
    """Return the input that a file is named after, in whichever case."""
    alike = [name for name in names if name.casefold() == stem.casefold()]
    return stem if stem in names else alike[0] if len(alike) == 1 else None


def _read(path: Path) -> dict[str, Any]:
    """Return a file's arrays by name. That of a .npy file is called as in an archive that holds it alone."""
    check_suffix(path)
    if path.suffix.lower() == ".safetensors":
        return load(path)
    arrays, name = {}, path.stem
    with accessing(path, "read"), path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            members = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else loaded
            for name in members:
                arrays[name] = members[name]
        except MemoryError as error:
            raise GeMemoryError(f"{path} is damaged, or too large: {error}") from None
        except Exception as error:  # NumPy passes on whatever its header's parser or a decompressor raises.
            if str(error).startswith("Object arrays"):
                pickled = f"it holds {name!r} as pickled objects, which are never loaded"
                raise GeValueError(f"{path} is not a NumPy file of numbers: {pickled}") from None
            arrays = {}
    if not arrays:
        damaged = f"{path} is damaged, or is not a NumPy file of numbers"
        raise GeValueError(mistaken_file(path, "npy", "zip") or damaged)
    return arrays


def check_suffix(path: Path) -> None:
    """Refuse a file whose name is of no format that we know."""
    if path.suffix.lower() not in SUFFIXES:
        raise GeValueError(f"{path}: expected a name that ends in {', '.join(SUFFIXES)}")


def write_outputs(path: Path, outputs: Mapping[str, Tensor]) -> None:
    """Write a file in the format of its suffix, whole or not at all."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        save(path, outputs)
        return
    for name, value in outputs.items():
        if is_narrow(value.dtype) and value.dtype != "float16":
            raise GeValueError(f"a NumPy file cannot hold {name!r}, which is {value.dtype}; use .safetensors")
    if suffix == ".npy" and len(outputs) != 1:
        raise GeValueError(
            f"a .npy file holds one array, and there are {len(outputs)}; use .npz or .safetensors"
        )
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, next(iter(outputs.values())).numpy())
            return
        # np.savez would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value.numpy())
