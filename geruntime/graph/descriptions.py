"""The GeTensors that describe a graph's inputs and outputs."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TypeAlias

from geruntime.core.descriptors import VARYING, GeTensor
from geruntime.core.dtypes import DType
from geruntime.graph.dims import Shape
from geruntime.graph.ir import Graph, GraphFamily

# The dtype and the shape of each input or output, by name. The shape is None where even the rank varies.
Types: TypeAlias = Mapping[str, tuple[DType, Shape | None]]


class DeclaredFamily(GraphFamily):
    """A family whose inputs and outputs are known before any of its graphs is."""

    @abstractmethod
    def input_types(self) -> Types:
        """Return the inputs that it takes."""

    @abstractmethod
    def output_types(self) -> Types:
        """Return the outputs that it gives."""


def input_types(source: Graph | DeclaredFamily) -> Types:
    """Return the inputs of a graph or a family."""
    if isinstance(source, DeclaredFamily):
        return source.input_types()
    return {name: (node.dtype, node.shape) for name, node in source.inputs.items()}


def output_types(source: Graph | DeclaredFamily) -> Types:
    """Return its outputs."""
    if isinstance(source, DeclaredFamily):
        return source.output_types()
    return {name: (node.dtype, node.shape) for name, node in source.outputs.items()}


def describe(dtype: DType, shape: Shape | None) -> GeTensor:
    """Return a GeTensor with no data. An axis that varies is -1, and `attributes["dims"]` has its formula.

    Where even the rank varies, that attribute is None and the shape is (-1,).
    """
    sizes = [VARYING] if shape is None else [size if isinstance(size, int) else VARYING for size in shape]
    description = GeTensor(sizes, dtype, placement="unset")
    dims = None if shape is None else tuple(size if isinstance(size, int) else str(size) for size in shape)
    description.attributes["dims"] = dims
    return description
