"""Chooses between one graph for a model and, where the feeds decide its structure, a graph for each."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
from onnx import ModelProto, checker, shape_inference

from geruntime.core.errors import UnsupportedError
from geruntime.graph import dims
from geruntime.graph.builder import Builder
from geruntime.graph.descriptions import DeclaredFamily, Types
from geruntime.graph.dims import Shape
from geruntime.graph.feeds import as_array, bind_sizes, coerce_feeds, name_arguments
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.limits import FormulaLimitError
from geruntime.onnx.files import read_model, self_contained
from geruntime.onnx.flat_model import FlatModel, declared_type
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.importer import build_graph


def import_model(given: str | PathLike[str] | bytes | ModelProto) -> Graph | GraphFamily:
    """Return one graph for every call of a model if there is one, else the family of its graphs."""
    model, folders = read_model(given)
    flat = FlatModel(model, folders)
    shapes = {name: shape for name, (_, shape) in flat.inputs.items() if shape is not None}
    if len(shapes) == len(flat.inputs) and not flat.deciding_inputs:
        with suppress(UndecidedError, FormulaLimitError):
            return build_graph(flat, shapes, {})
    if sum(weight.nbytes for weight in flat.weights.values()) >= checker.MAXIMUM_PROTOBUF:
        raise UnsupportedError("a model whose inputs decide its structure must fit in one protobuf, of 2 GB")
    return OnnxFamily(self_contained(model, folders), flat)


class OnnxFamily(DeclaredFamily):
    """A model with a graph for each set of input shapes, and of values of the inputs that decide a shape.

    `onnx_bytes` is the whole model, external data included: `from_onnx` of it gives the family again.
    """

    def __init__(self, onnx_bytes: bytes, flat: FlatModel | None = None) -> None:
        self.onnx_bytes = onnx_bytes
        self._flat = flat or FlatModel(*read_model(onnx_bytes))

    def __reduce__(self) -> tuple[type["OnnxFamily"], tuple[bytes]]:
        return OnnxFamily, (self.onnx_bytes,)

    def __repr__(self) -> str:
        values = "".join(f" and value of {name}" for name in self._flat.deciding_inputs)
        return f"<ONNX model of ({', '.join(self._flat.inputs)}): a graph for each shape{values}>"

    def input_types(self) -> Types:
        return self._flat.inputs

    def output_types(self) -> Types:
        outputs = ModelProto.FromString(self.onnx_bytes).graph.output
        if not all(entry.type.tensor_type.HasField("shape") for entry in outputs):
            outputs = shape_inference.infer_shapes(self.onnx_bytes).graph.output
        return {entry.name: declared_type(entry, "output") for entry in outputs}

    def name_arguments(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        return name_arguments(list(self._flat.inputs), arguments, keywords)

    def key(self, feeds: Mapping[str, Any]) -> Hashable:
        _, arrays = self._check(feeds)
        values = (np.asarray(arrays[name]).tobytes() for name in self._flat.deciding_inputs)
        return (*(array.shape for array in arrays.values()), *values)

    def specialize(self, feeds: Mapping[str, Any]) -> Graph:
        declared, arrays = self._check(feeds)
        fixed = {name: np.array(arrays.pop(name)) for name in self._flat.deciding_inputs}
        # Sizes stay symbolic where they can, so that the members of a family share their kernels.
        with suppress(UndecidedError, FormulaLimitError):
            return build_graph(self._flat, {name: declared[name] for name in arrays}, fixed)
        return build_graph(self._flat, {name: array.shape for name, array in arrays.items()}, fixed)

    def _check(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Shape], dict[str, Any]]:
        """Return each input's symbolic shape and its array, or raise as a single graph would."""
        b = Builder()
        for name, (dtype, shape) in self._flat.inputs.items():
            if shape is None:
                rank = 0 if feeds.get(name) is None else len(as_array(name, feeds[name]).shape)
                shape = tuple(dims.symbol(f"{name}[{axis}]") for axis in range(rank))
            b.input(name, dtype, shape)
        signature = b.finish({})
        arrays = coerce_feeds(signature, feeds)
        bind_sizes(signature, [array.shape for array in arrays])
        return {name: node.shape for name, node in b.inputs.items()}, dict(zip(b.inputs, arrays, strict=True))
