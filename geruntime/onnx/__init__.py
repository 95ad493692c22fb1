"""The ONNX importer. The `onnx` package is loaded by the first call, not by this module."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from geruntime.core.errors import GeRuntimeError
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.reference_ops import Array

if TYPE_CHECKING:
    from onnx import ModelProto

    from geruntime.onnx.imported import ImportedFamily


def from_onnx(path_or_proto: str | PathLike[str] | bytes | BinaryIO | ModelProto) -> Graph | GraphFamily:
    """Return the graph of an ONNX model, for `compile`: a path, an hf:// address, a `ModelProto` or its bytes.

    Named dimensions stay symbolic. Where the values fed decide a shape, the result stands for one graph
    for each set of them, and `compile` takes it all the same.
    """
    require_onnx()
    from geruntime.onnx.family import import_model
    from geruntime.onnx.files import read_model
    from geruntime.onnx.flat_model import FlatModel

    return import_model(FlatModel(*read_model(path_or_proto)))


def files_of(name: str) -> list[Path]:
    """Return the local files that hold the model with this path or address."""
    require_onnx()
    from geruntime.onnx.files import model_files

    return model_files(name)


def family_from(structure: bytes, weights: Mapping[str, Array]) -> ImportedFamily:
    """Return the family of a serialized model whose external data is `weights`."""
    require_onnx()
    from geruntime.onnx.family import restore_family

    return restore_family(structure, weights)


def family_of(graph: Graph) -> ImportedFamily | None:
    """Return the family of an imported graph, for the feeds that ONNX Runtime takes and the graph does not."""
    if not graph.onnx or find_spec("onnx") is None:
        return None
    from geruntime.onnx.imported import Constants

    return family_from(graph.onnx, Constants(graph))


def require_onnx() -> None:
    """Raise, and say how to install it, if the `onnx` package is missing."""
    if find_spec("onnx") is None:
        raise GeRuntimeError("reading ONNX models needs the onnx package: pip install 'geruntime[onnx]'")
