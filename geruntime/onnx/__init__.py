"""The ONNX importer. The `onnx` package is loaded by the first call, not by this module."""

from __future__ import annotations

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING

from geruntime.core.errors import GeRuntimeError
from geruntime.graph.ir import Graph, GraphFamily

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(path_or_proto: str | PathLike[str] | bytes | ModelProto) -> Graph | GraphFamily:
    """Return the graph of an ONNX model, given as a path, a `ModelProto` or its bytes, for `compile`.

    Named dimensions stay symbolic. Where the values fed decide a shape, the result stands for one graph
    for each set of them, and `compile` takes it all the same.
    """
    if find_spec("onnx") is None:
        raise GeRuntimeError("reading ONNX models needs the onnx package: pip install 'geruntime[onnx]'")
    from geruntime.onnx.family import import_model

    return import_model(path_or_proto)
