"""Checks what a caller feeds against a graph's inputs, and finds the sizes of its symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from geruntime.core.dtypes import FLOAT64, DType, as_dtype
from geruntime.core.errors import GeError, GeTypeError, GeValueError, MissingArgumentError
from geruntime.core.tensor import Tensor, tensor
from geruntime.graph.dims import Sizes, format_shape, label_of, symbols_in
from geruntime.graph.ir import Graph, Node, Requirement
from geruntime.graph.limits import LimitError, shape_violation
from geruntime.graph.reference_ops import Array, cast
from geruntime.transfer import covers


def name_arguments(
    names: Sequence[str], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the feeds of a call on inputs called `names`."""
    if len(arguments) > len(names):
        raise GeTypeError(f"expected {len(names)} inputs ({', '.join(names)}), got {len(arguments)}")
    feeds = dict(zip(names, arguments, strict=False))
    if twice := feeds.keys() & keywords.keys():
        raise GeTypeError(f"input {min(twice)!r} was given both by position and by name")
    return feeds | dict(keywords)


def as_array(name: str, value: Any) -> Array | Tensor:
    """Return the input called `name` as an array or a Tensor of one of our dtypes."""
    if isinstance(value, Tensor):
        return value
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):  # np.ma is slow to import
        raise GeTypeError(f"input {name!r} is a masked array, and the mask would be lost; pass .filled()")
    if not isinstance(value, np.ndarray) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    ):
        shared = tensor(value)
        return np.asarray(shared) if shared.device == "cpu" else shared
    try:
        array = np.asarray(value)
        native = as_dtype(array.dtype.newbyteorder("=")).numpy
        return array if array.dtype == native else covers.converted(array, lambda part: part.astype(native))
    except (TypeError, ValueError) as error:
        raise GeTypeError(f"input {name!r} is not an array of numbers: {error}") from None


def coerce_feeds(graph: Graph, feeds: Mapping[str, Any]) -> list[Array | Tensor]:
    """Return the feeds in the order and the dtypes of the graph's inputs."""
    for name in feeds:
        if name not in graph.inputs:
            raise GeValueError(f"there is no input named {name!r}; the inputs are {list(graph.inputs)}")
    return [_coerce(name, node, feeds.get(name)) for name, node in graph.inputs.items()]


def _coerce(name: str, node: Node, value: Any) -> Array | Tensor:
    if value is None:
        expected = f"{node.dtype} of shape {format_shape(node.shape)}"
        raise MissingArgumentError(f"input {name!r} is missing: expected {expected}, got nothing")
    array = as_array(name, value)
    given = as_dtype(array.dtype)
    if given is node.dtype:
        return array
    converted = covers.converted(array, lambda x: cast(x.numpy() if isinstance(x, Tensor) else x, node.dtype))
    if isinstance(value, int | float | complex | list | tuple | range) and not isinstance(value, np.generic):
        # Python's numbers have no width: floats are rounded, as NumPy rounds them, and integers must fit.
        fits = given.kind in {"f": "biuf", "c": "biufc"}.get(node.dtype.kind, "")
        if fits or np.array_equal(converted, array):
            return converted
    elif _is_lossless(given, node.dtype):
        return converted
    raise GeTypeError(f"input {name!r} has the wrong dtype: expected {node.dtype}, got {given}")


def _is_lossless(given: DType, wanted: DType) -> bool:
    if given.itemsize == 1:  # few enough values to try them all
        values = np.arange(2 if given.kind == "b" else 256, dtype=np.uint8).view(given.numpy)
        return np.array_equal(cast(cast(values, wanted), FLOAT64), cast(values, FLOAT64), equal_nan=True)
    if given.kind in "iu" and wanted.kind in "fc":
        # NumPy calls int64 to float64 safe, and it is not.
        return given.itemsize < wanted.itemsize // (2 if wanted.kind == "c" else 1)
    if wanted.kind == "f" and wanted.itemsize < 4:
        return False
    return np.can_cast(np.float32 if given.kind == "f" and given.itemsize < 4 else given.numpy, wanted.numpy)


def bind_sizes(graph: Graph, shapes: Sequence[tuple[int, ...]]) -> Sizes:
    """Return the size of each symbol, given the shape of each input, or raise if the graph cannot take them."""
    given = dict(zip(graph.inputs, shapes, strict=True))
    values: dict[str, int] = {}
    decided_by: dict[str, str] = {}
    for name, shape in given.items():
        expected = graph.inputs[name].shape
        if len(shape) != len(expected):
            raise _wrong_shape(name, format_shape(expected), shape)
        for dim, size in zip(expected, shape, strict=True):
            label = label_of(dim)
            if label is None:
                if size != dim:
                    raise _wrong_shape(name, format_shape(expected), shape)
            elif values.setdefault(label, size) != size:
                binding = f"{label} = {values[label]}, as in {decided_by[label]!r}"
                raise _wrong_shape(name, f"{format_shape(expected)} with {binding}", shape)
            else:
                decided_by.setdefault(label, name)
    sizes = Sizes(values)
    late = graph.late_requirements
    for requirement in graph.requirements:
        if not (late and requirement in late) and sizes(requirement.dim) not in sizes.shape(
            requirement.allowed
        ):
            raise _unmet(requirement, sizes, given, decided_by)
    for dynamic, origin in graph.dynamic_shapes.items():
        if message := shape_violation(sizes.shape(dynamic)):
            raise LimitError(f"with inputs of shapes {given}, {origin}: {message}")
    return sizes


def with_bound_sizes(graph: Graph, sizes: Sizes, binder: Node, value: Any) -> Sizes:
    """Return `sizes` with those that a node binds, given its value. Raise if the rest of the graph cannot take them."""
    sizes = Sizes({**sizes.values, **binder.op.sizes_from(value)})
    for fact, labels in graph.late_requirements.items():
        if labels <= sizes.values.keys() and sizes(fact.dim) not in sizes.shape(fact.allowed):
            raise fact.error(_complaint(fact, sizes))
    return sizes


def _complaint(requirement: Requirement, sizes: Sizes) -> str:
    details = [sizes.shape(item) if isinstance(item, tuple) else sizes(item) for item in requirement.details]
    return f"{requirement.origin}: {requirement.message.format(*details)}"


def _wrong_shape(name: str, expected: str, shape: tuple[int, ...]) -> GeError:
    return GeValueError(f"input {name!r} has the wrong shape: expected {expected}, got {shape}")


def _unmet(
    requirement: Requirement,
    sizes: Sizes,
    given: Mapping[str, tuple[int, ...]],
    decided_by: Mapping[str, str],
) -> GeError:
    labels = set().union(*map(symbols_in, (requirement.dim, *requirement.allowed)))
    culprits = sorted({decided_by[label] for label in labels})
    inputs = " and ".join(f"input {name!r} of shape {given[name]}" for name in culprits)
    return requirement.error(f"with {inputs}, {_complaint(requirement, sizes)}")
