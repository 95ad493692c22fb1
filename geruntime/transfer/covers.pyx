"""Copies a view without making it dense. Its cover is copied instead, and the view is then spread over that.

A cover is the smaller of two things: the span of memory that the view lies in, and the view with its broadcast axes
cut to one element. Each function takes an ndarray or a Tensor, and reads no element.
"""

cimport numpy as cnp

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from geruntime.core.tensor cimport Tensor

cnp.import_array()


def element_strides(view):
    """Return a view's strides in elements, or None if it is dense. They must be whole."""
    if is_dense(view):
        return None
    return tuple([stride // view.dtype.itemsize for stride in view.strides])


def has_whole_strides(view):
    """Tell whether each step is a whole number of elements, which that between a structure's fields need not be."""
    return is_dense(view) or not any([stride % view.dtype.itemsize for n, stride in axes(view) if n > 1])


def span(view):
    """Return, as a dense vector, all from a view's lowest element to its highest. A dense view stays as it is."""
    if is_dense(view):
        return view
    if isinstance(view, Tensor):
        return (<Tensor>view).from_proxy(span((<Tensor>view).proxy()))
    return restrided(mirrored(view, view.strides), (span_length(view),), (view.itemsize,))


def cover(view):
    """Return the fewest elements from which `spread` can make a view like this one."""
    if is_dense(view) or is_covered_by_span(view):
        return span(view)
    return view[tuple([slice(None) if stride else slice(1) for stride in view.strides])]


def spread(copy, like):
    """Return a view with the shape and the values of `like`, given a dense copy of its cover, in any dtype."""
    strides = spread_strides(like)
    if strides is None:
        return copy
    if isinstance(copy, Tensor):
        return (<Tensor>copy).from_proxy(spread((<Tensor>copy).proxy(), like))
    return mirrored(restrided(copy, like.shape, [abs(stride) * copy.itemsize for stride in strides]), strides)


def spread_strides(like):
    """Return the strides, in elements, of what `spread` gives, or None if that is dense."""
    if is_dense(like):
        return None
    if is_covered_by_span(like):
        return element_strides(like)
    lengths = unbroadcast_shape(like)
    if lengths == list(like.shape):
        return None
    return tuple([math.prod(lengths[axis + 1:]) if stride else 0 for axis, stride in enumerate(like.strides)])


def converted(view, convert):
    """Return an ndarray with the values of `convert(view)`, for a conversion of each element on its own."""
    return convert(view) if is_dense(view) else spread(np.ascontiguousarray(convert(cover(view))), view)


cdef bint is_dense(view) except -1:
    return (<Tensor>view).dense() if isinstance(view, Tensor) else cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray?>view)


cdef bint is_covered_by_span(view) except -1:
    return has_whole_strides(view) and span_length(view) <= math.prod(unbroadcast_shape(view))


cdef object axes(view):
    return zip(view.shape, view.strides)


cdef list unbroadcast_shape(view):
    return [length if stride else 1 for length, stride in axes(view)]


cdef object span_length(view):
    return 1 + sum([(length - 1) * abs(stride) for length, stride in axes(view)]) // view.dtype.itemsize


cdef object restrided(array, shape, strides):
    # As plain bytes, since the array interface that NumPy does this by cannot name every narrow float.
    return as_strided(array.view(f"V{array.itemsize}"), shape, strides).view(array.dtype)


cdef object mirrored(array, strides):
    """Return an array with each axis reversed for which `strides` is negative."""
    return array[tuple([slice(None, None, -1 if stride < 0 else 1) for stride in strides])]
