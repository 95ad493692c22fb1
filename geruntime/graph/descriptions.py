"""The GeTensors that describe a graph's inputs and outputs."""

from geruntime.core.descriptors import VARYING, GeTensor
from geruntime.core.dtypes import DType
from geruntime.graph.dims import Shape


def describe(dtype: DType, shape: Shape | None) -> GeTensor:
    """Return a GeTensor with no data. An axis that varies is -1, and `attributes["dims"]` has its formula.

    Where even the rank varies, that attribute is None and the shape is (-1,).
    """
    sizes = [VARYING] if shape is None else [size if isinstance(size, int) else VARYING for size in shape]
    description = GeTensor(sizes, dtype, placement="unset")
    dims = None if shape is None else tuple(size if isinstance(size, int) else str(size) for size in shape)
    description.attributes["dims"] = dims
    return description
