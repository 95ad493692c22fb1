"""Models in safetensors files: the weights as tensors, and the graph and the options as JSON in the metadata.

docs/saving.md defines the format. Every version that was ever written must stay readable.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from geruntime.compiler.options import pass_names
from geruntime.core.device import get_device
from geruntime.core.errors import GeError, GeValueError, UnsupportedError
from geruntime.core.tensor import Tensor, as_tensor, stored_bytes
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.records import Record, checked, read_graph, write_graph
from geruntime.graph.reference_ops import Array
from geruntime.onnx import family_from
from geruntime.onnx.imported import ImportedFamily
from geruntime.runtime.definition import Definition, PythonFunction
from geruntime.runtime.session import Session, variables_of
from geruntime.runtime.tensor_files import load_with_metadata, save

VERSION = 2
READABLE = [str(version) for version in range(1, VERSION + 1)]
VERSION_KEY = "geruntime.version"
MODEL_KEY = "geruntime.model"
CHECKSUM_KEY = "geruntime.crc32"

_NONSENSE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


def write_model(model: Definition, path: str | os.PathLike[str]) -> None:
    """Write a model's graph, options and weights. If that fails, the old file is untouched."""
    document, arrays = _write_source(model.source)
    options = model.options
    document["options"] = {
        "device": model.device,
        "precision": options.precision and options.precision.dtype.name,
        "weights": options.weights,
        "compute": options.compute,
        "keep": options.keep,
        "disable": sorted(options.disabled),
        "streams": options.streams,
        "tf32": options.tf32,
    }
    tensors = {name: as_tensor(array) for name, array in arrays.items()}
    document["tensors"] = _describe(tensors)
    text = json.dumps(document, separators=(",", ":"))
    save(path, tensors, metadata={VERSION_KEY: str(VERSION), MODEL_KEY: text, CHECKSUM_KEY: _checksum(text)})


@contextmanager
def reading_model(
    path: str | os.PathLike[str], device: str | None
) -> Iterator[tuple[Graph | GraphFamily, dict[str, Any]]]:
    """Give a file's graph and the options to compile it with. What goes wrong in that is laid to the file."""
    tensors, metadata = load_with_metadata(path)
    version = metadata.get(VERSION_KEY)
    if version is None:
        raise GeValueError(f"{path} holds tensors but no model; geruntime.load reads those")
    if version not in READABLE and version.isdecimal() and version.lstrip("0"):
        raise UnsupportedError(
            f"{path} has the newer format version {version}, and this geruntime reads up to {VERSION}; upgrade it"
        )
    wanted = None if device is None else get_device(device).name
    try:
        document = _verified(tensors, metadata)
        options = _read_options(document["options"])
        options["device"] = wanted or _available(options["device"])
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        yield _read_source(document, arrays, options["device"]), options
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot load {path}: {error}") from None
    except _NONSENSE as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise GeValueError(f"{path} is corrupt: {reason}") from error


def _write_source(source: Graph | GraphFamily | PythonFunction) -> tuple[Record, dict[str, Array]]:
    if isinstance(source, Graph):
        variables = variables_of(source)
        with variables[0].session._lock if variables else nullcontext():  # all as of one moment
            record, arrays = write_graph(source)
        if not source.onnx:
            return {"graph": record}, arrays
        return {"graph": record, "onnx": "onnx"}, arrays | {"onnx": np.frombuffer(source.onnx, np.uint8)}
    if isinstance(source, ImportedFamily):
        weights = source.weights()
        keys = {name: f"{number}.{name}" for number, name in enumerate(weights)}
        arrays = {keys[name]: weight for name, weight in weights.items()}
        return {"onnx": "onnx", "weights": keys}, arrays | {"onnx": np.frombuffer(source.structure, np.uint8)}
    raise UnsupportedError(
        "a jit model is Python code, which a model file never holds; "
        "save geruntime.compile(geruntime.trace(fn, *arguments, dynamic=...)) instead"
    )


def _read_source(document: Record, arrays: Mapping[str, Array], device: str) -> Graph | GraphFamily:
    onnx = arrays[document["onnx"]].tobytes() if "onnx" in document else b""
    if onnx and "graph" not in document:
        return family_from(onnx, {name: arrays[key] for name, key in document.get("weights", {}).items()})
    session = cache(lambda: Session(device=device))
    return replace(read_graph(document["graph"], arrays, lambda value: session().variable(value)), onnx=onnx)


def _read_options(record: Record) -> dict[str, Any]:
    options = {key: record[key] for key in ("device", "precision", "keep", "streams", "tf32")}
    options |= {key: record.get(key) for key in ("weights", "compute")}
    # A pass that no longer exists is as good as disabled.
    passes = [name for name in checked(record["disable"], list) if name in pass_names()]
    if not any(
        options[key] for key in ("precision", "weights", "compute")
    ):  # earlier releases saved a keep= that did nothing
        options["keep"] = ()
    return options | {"disable": passes}


def _available(device: Any) -> str:
    checked(device, str)
    try:
        return get_device(device).name
    except GeError as error:
        raise UnsupportedError(f"it was saved on {device!r} ({error}); choose another with device=") from None


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


def _describe(tensors: Mapping[str, Tensor]) -> Record:
    return {
        name: {"dtype": x.dtype.name, "shape": list(x.shape), "crc32": zlib.crc32(stored_bytes(x).data)}
        for name, x in tensors.items()
    }


def _verified(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> Record:
    """Return the model's description, if it and the tensors are what was written."""
    if metadata[VERSION_KEY] not in READABLE:
        raise ValueError(f"its version is {metadata[VERSION_KEY]!r}")
    if _checksum(metadata[MODEL_KEY]) != metadata[CHECKSUM_KEY]:
        raise ValueError("the graph does not match its checksum")
    document = checked(json.loads(metadata[MODEL_KEY]), dict)
    written, found = document["tensors"], _describe(tensors)
    for name in sorted({*written, *found}):
        if written.get(name) != found.get(name):
            raise ValueError(f"the tensor {name!r} is not the one that was saved")
    return document
