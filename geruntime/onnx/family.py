"""Chooses between one graph for a model and, where the feeds decide its structure, a graph for each."""

import functools
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, shape_inference

from geruntime.core.errors import GeError, UnsupportedError
from geruntime.graph import dims
from geruntime.graph.builder import Builder
from geruntime.graph.descriptions import Types
from geruntime.graph.dims import Shape
from geruntime.graph.feeds import as_array, bind_sizes, coerce_feeds, name_arguments
from geruntime.graph.ir import Graph, GraphFamily
from geruntime.graph.limits import FormulaLimitError
from geruntime.graph.reference_ops import Array
from geruntime.onnx.files import read_model
from geruntime.onnx.flat_model import FlatModel, declared_type
from geruntime.onnx.folding import UndecidedError
from geruntime.onnx.imported import ImportedFamily
from geruntime.onnx.importer import build_graph
from geruntime.onnx.rules import ASSUMED

# For how many kinds of feeds a family remembers the graph.
MAX_MEMBERS = 64


def import_model(flat: FlatModel) -> Graph | GraphFamily:
    """Return one graph for every call that a model declares if there is one, else the family of its graphs."""
    shapes = {name: shape for name, (_, shape) in flat.inputs.items() if shape is not None}
    if len(shapes) == len(flat.inputs) and flat.deciding_inputs.isdisjoint(shapes):
        with suppress(UndecidedError, FormulaLimitError):
            return replace(build_graph(flat, shapes, {}), onnx=flat.structure)
    return OnnxFamily(flat)


def restore_family(structure: bytes, weights: Mapping[str, Array]) -> "OnnxFamily":
    """Return the family that has this `structure` and these `weights`."""
    return OnnxFamily(FlatModel(*read_model(structure), weights))


@dataclass(frozen=True, slots=True)
class _Request:
    """What a graph is built for: the shapes of its inputs, and the values of those that decide structure."""

    shapes: tuple[tuple[str, Shape], ...]
    values: tuple[tuple[str, tuple[int, ...], bytes], ...]

    def build(self, flat: FlatModel) -> Graph:
        fixed = {
            name: np.frombuffer(data, flat.input_type(name)[0].numpy).reshape(shape)
            for name, shape, data in self.values
        }
        return build_graph(flat, dict(self.shapes), fixed)


def _if_decided(flat: FlatModel, request: _Request) -> Graph | None:
    with suppress(UndecidedError, FormulaLimitError):
        return request.build(flat)
    return None


def _member(
    flat: FlatModel,
    symbolic: Callable[[_Request], Graph | None],
    request: _Request,
    shapes: tuple[tuple[int, ...], ...],
) -> Graph | UndecidedError:
    """Return the graph for inputs of `shapes`. Sizes stay symbolic where they can, so that one serves many."""
    names = list(dict(request.shapes))
    # Most of what a formula does not cover, and most branches on sizes, are about an axis of 0 or 1.
    long_only = tuple(
        (name, tuple(size if size < 2 else dim for dim, size in zip(declared, shape, strict=True)))
        for (name, declared), shape in zip(request.shapes, shapes, strict=True)
    )
    complaint = None
    for attempt in (request, replace(request, shapes=long_only)):
        try:
            if graph := symbolic(attempt):
                bind_sizes(graph, shapes)
                return graph
        except GeError as error:
            # A formula covers the usual case only: a size that comes out as -1 or 0 means more to Reshape.
            complaint = complaint or error
    try:
        return replace(request, shapes=tuple(zip(names, shapes, strict=True))).build(flat)
    except UndecidedError as error:
        return error.with_traceback(None)
    except GeError:
        if complaint is None or ASSUMED in str(complaint):
            raise
    raise complaint


class OnnxFamily(ImportedFamily):
    """The graphs of a model, each built at the first call that needs it."""

    def __init__(self, flat: FlatModel) -> None:
        self.structure, self.optional_names = flat.structure, list(flat.optional_inputs)
        self._flat = flat
        symbolic = functools.lru_cache(MAX_MEMBERS)(functools.partial(_if_decided, flat))
        self._member = functools.lru_cache(MAX_MEMBERS)(functools.partial(_member, flat, symbolic))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_family, (self.structure, self.weights())

    def __repr__(self) -> str:
        flat = self._flat
        values = "".join(f" and value of {name}" for name in flat.inputs if name in flat.deciding_inputs)
        return f"<ONNX model of ({', '.join(flat.inputs)}): a graph for each shape{values}>"

    def weights(self) -> dict[str, Array]:
        return self._flat.large_weights()

    def input_types(self) -> Types:
        return self._flat.inputs

    def output_types(self) -> Types:
        outputs = ModelProto.FromString(self.structure).graph.output
        if not all(entry.type.tensor_type.HasField("shape") for entry in outputs):
            outputs = shape_inference.infer_shapes(self.structure).graph.output
        return {name: declared_type(x, "output") for name, x in zip(self._flat.outputs, outputs, strict=True)}

    def name_arguments(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        return name_arguments(list(self._flat.inputs), arguments, keywords)

    def key(self, feeds: Mapping[str, Any]) -> Hashable:
        return self.specialize(feeds)

    def specialize(self, feeds: Mapping[str, Any]) -> Graph:
        shapes, arrays = self._checked(feeds)
        for wanted in (self._flat.deciding_inputs, self._flat.shaping_inputs):
            request = _Request(
                tuple((name, shape) for name, shape in shapes.items() if name not in wanted),
                tuple((name, x.shape, x.tobytes()) for name, x in arrays.items() if name in wanted),
            )
            member = self._member(request, tuple(arrays[name].shape for name, _ in request.shapes))
            if isinstance(member, Graph):
                return member
        raise UnsupportedError(f"{member}: its structure depends on values that only a run can tell")

    def _checked(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Shape], dict[str, Any]]:
        """Return each input's symbolic shape and its array, or raise as a single graph would."""
        flat, b = self._flat, Builder()
        names = [*flat.inputs, *(name for name in flat.optional_inputs if name in feeds)]
        given = {name: () if feeds.get(name) is None else as_array(name, feeds[name]).shape for name in names}
        shapes = _symbolic_shapes({name: flat.input_type(name)[1] for name in names}, given)
        for name in names:
            b.input(name, flat.input_type(name)[0], shapes[name])
        signature = b.finish({})
        arrays = coerce_feeds(signature, feeds)
        bind_sizes(signature, [array.shape for array in arrays])
        return shapes, dict(zip(names, arrays, strict=True))


def _symbolic_shapes(
    declared: Mapping[str, Shape | None], given: Mapping[str, tuple[int, ...]]
) -> dict[str, Shape]:
    """Return the declared shapes, with a symbol of its own for each axis whose label the `given` ones belie."""
    sizes: dict[dims.Dim, set[int]] = {}
    for name, shape in declared.items():
        for dim, size in zip(shape or (), given[name], strict=False):
            sizes.setdefault(dim, set()).add(size)

    def fitted(name: str, shape: Shape | None) -> Shape:
        if shape is None:
            return tuple(dims.symbol(f"{name}[{axis}]") for axis in range(len(given[name])))
        if not shape and set(given[name]) == {1}:  # a scalar, fed as an array of one element
            return given[name]
        return tuple(
            dim if isinstance(dim, int) or len(sizes.get(dim, ())) < 2 else dims.symbol(f"{name}[{axis}]")
            for axis, dim in enumerate(shape)
        )

    return {name: fitted(name, shape) for name, shape in declared.items()}
