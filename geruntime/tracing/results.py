"""Makes the array that a call returns, laid out in memory as NumPy's would be.

Ufuncs and reductions follow one rule. The other functions have many, which change between NumPy's releases, so those
are rehearsed: NumPy makes the same call on miniatures of the operands, and the result shows its order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from geruntime.core.dtypes import DType
from geruntime.graph import dims
from geruntime.graph.ir import Node
from geruntime.graph.reference_ops import Array
from geruntime.tracing.aliasing import Memory
from geruntime.tracing.memory_order import Layout, axis_order, element_strides, miniature, ordered_strides
from geruntime.tracing.trace import Trace, current_trace
from geruntime.tracing.tracer import Tracer


def new_array(trace: Trace, node: Node) -> Tracer:
    """Return `node` as an array in C order, even if it has no axes."""
    return Tracer(trace, Memory(node))


def laid_out_like(trace: Trace, node: Node, *operands: Any, as_array: bool = False) -> Tracer:
    """Return `node` as a ufunc would on `operands`. Without axes it is a scalar, unless wanted `as_array`."""
    order = None
    if node.rank > 1 and not all(map(_is_row_major, operands)):
        layouts = [layout for layout in map(_layout, operands) if len(layout[0]) <= node.rank]
        order = axis_order(node.rank, layouts)
    return _in_order(trace, node, order, as_array)


def laid_out_by(
    trace: Trace, node: Node, call: Callable[..., Any], *operands: Any, as_array: bool = False
) -> Tracer:
    """Return `node` as `call(*operands)` would, for a call that keeps C order."""
    if all(map(_is_row_major, operands)):
        return _in_order(trace, node, None, as_array)
    return rehearsed(trace, node, call, *operands, as_array=as_array)


def rehearsed(
    trace: Trace, node: Node, call: Callable[..., Any], *operands: Any, as_array: bool = False
) -> Tracer:
    """Return `node` as `call(*operands)` would. The call is made on miniatures, so it must not depend on sizes."""
    order = None
    if sum(size != 1 for size in node.shape) > 1 and 0 not in node.shape:
        with np.errstate(all="ignore"):
            strides = call(*map(miniature_of, operands)).strides
        order = sorted(range(node.rank), key=lambda axis: -strides[axis])
    return _in_order(trace, node, order, as_array)


def _in_order(trace: Trace, node: Node, order: list[int] | None, as_array: bool) -> Tracer:
    strides = None
    if order and (long_axes := [axis for axis in order if node.shape[axis] != 1]) != sorted(long_axes):
        strides = ordered_strides(node.shape, order)
    return Tracer(trace, Memory(node, strides=strides), is_scalar=not node.rank and not as_array)


def _is_row_major(operand: Any) -> bool:
    """Tell, quickly, whether an operand is sure to be in C order. What NumPy makes an array of will be."""
    if isinstance(operand, Tracer):
        return not operand.memory.strides and operand.chain.link is None
    return not isinstance(operand, np.ndarray) or operand.flags.c_contiguous


def _layout(operand: Any) -> Layout:
    if isinstance(operand, Tracer):
        return operand.last_node.shape, operand.steps
    if isinstance(operand, np.ndarray) and (strides := element_strides(operand)):
        return operand.shape, strides
    shape, _ = _measured(operand)
    return shape, dims.dense_strides(shape)


def _measured(operand: Any) -> tuple[dims.Shape, np.dtype[Any]]:
    """Return the shape of the array that NumPy makes of an operand, and the dtype of its first element."""
    if isinstance(operand, Tracer):
        return operand.last_node.shape, operand.dtype
    if isinstance(operand, list | tuple) and operand:
        shape, dtype = _measured(operand[0])
        return (len(operand), *shape), dtype
    if isinstance(getattr(operand, "dtype", None), DType):  # a node, a Tensor or a variable
        return operand.shape, operand.dtype.numpy
    array = np.asarray(operand)
    return array.shape, array.dtype


def miniature_of(operand: Any, *, keeps_dtype: bool = False) -> Array:
    """Return zeros that are laid out like an operand, with at most two along each axis."""
    _, dtype = _measured(operand)
    trace = current_trace()
    return miniature(
        *_layout(operand),
        dtype if keeps_dtype or issubclass(dtype.type, np.number | np.bool_) else np.dtype(np.float32),
        trace.ones if trace else (),
    )
